//! What the verifier attaches to an instruction, and so requires to be the same on every path.

use cranelift_bpf_asm::{AluOp, Width};
use rustc_hash::FxHashMap;

use crate::mir::{
    Addr, CallKind, Constant, Identity, Op, RefId, Src, Ssa, SsaInst, Tables, Unary, VReg,
};
use crate::unit::Control;
use crate::value::Guess;

/// How many loads and calls back a pointer is traced. Beyond that it equals only itself.
const MOST_STEPS: u32 = 3;

/// Pointers that were got in the same way have one type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Way {
    Data,
    Loaded { from: u32, offset: i16 },
    Returned(CallKind, RefId),
    Other(VReg),
}

/// Numbers the ways of one function.
#[derive(Default)]
pub(crate) struct Identities(FxHashMap<Way, u32>);

impl Identities {
    pub(crate) fn of(&mut self, inst: &SsaInst, ssa: &Ssa, tables: &Tables) -> Identity {
        match (inst.op, inst.op.addr()) {
            _ if inst.stores_bytes => Identity::Bytes,
            (Op::Load { .. }, Some(Addr::Slot(slot, _))) if tables.slots[slot].forgets => {
                Identity::Forgotten
            }
            (_, Some(Addr::Field(..)))
            | (
                Op::Unary {
                    op: Unary::Patched(..),
                    ..
                }
                | Op::Const {
                    value: Constant::Core { .. },
                    ..
                },
                _,
            ) => Identity::Unique,
            (op, Some(Addr::Reg(base, _))) => match (ssa.vregs[base].guess, op) {
                (Guess::Stack | Guess::Packet, _)
                | (Guess::Memory, Op::Store { .. } | Op::Atomic { .. }) => Identity::Anonymous,
                _ => Identity::Pointer(self.way_of(ssa, base, MOST_STEPS)),
            },
            (Op::Call { kind, args, .. }, _) => match kind {
                CallKind::Linked(callee) if !tables.is_function(callee) => Identity::Unique,
                _ if kind.control() == Control::TailCalls => Identity::Unique,
                CallKind::Helper { .. } => {
                    args.iter().fold(Identity::Anonymous, |identity, arg| {
                        match ssa.constant_in(arg) {
                            Some(Constant::Address(map))
                                if identity == Identity::Anonymous && !tables.is_function(map) =>
                            {
                                Identity::Map(map)
                            }
                            Some(Constant::Address(_)) => Identity::Unique,
                            _ => identity,
                        }
                    })
                }
                _ => Identity::Anonymous,
            },
            _ => Identity::Anonymous,
        }
    }

    fn way_of(&mut self, ssa: &Ssa, reg: VReg, steps: u32) -> u32 {
        let way = match ssa.operation(reg).filter(|_| steps > 0) {
            Some(Op::Const {
                value: Constant::Data(..),
                ..
            }) => Way::Data,
            Some(Op::Alu {
                op: AluOp::Add,
                width: Width::W64,
                lhs,
                rhs: Src::Imm(_),
                ..
            }) if ssa.vregs[lhs].guess != Guess::Unknown => {
                return self.way_of(ssa, lhs, steps - 1);
            }
            Some(Op::Load {
                addr: Addr::Reg(base, offset),
                ..
            }) if ssa.vregs[base].guess != Guess::Stack => Way::Loaded {
                from: self.way_of(ssa, base, steps - 1),
                offset,
            },
            Some(Op::Call {
                kind: kind @ CallKind::Helper { .. },
                args,
                ..
            }) if let Some(Constant::Address(map)) =
                args.iter().next().and_then(|first| ssa.constant_in(first)) =>
            {
                Way::Returned(kind, map)
            }
            _ => Way::Other(reg),
        };
        let next = self.0.len() as u32;
        *self.0.entry(way).or_insert(next)
    }
}
