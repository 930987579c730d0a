//! What the verifier attaches to an instruction, and so requires to be the same on every path.

use std::hash::BuildHasher;

use cranelift_bpf_asm::{AluOp, Width};
use rustc_hash::FxBuildHasher;

use super::{Addr, CallKind, Constant, Op, RefId, Region, Src, Ssa, SsaInst, Tables, Unary, VReg};

/// The kernel compiles the map and the index of this helper into the instruction.
pub(crate) const TAIL_CALL: i32 = 12;

/// How many loads and calls back a pointer is traced.
const MOST_STEPS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Identity {
    Anonymous,
    /// A store to the stack of which the verifier need not know the value.
    Bytes,
    /// An access that the kernel may rewrite for its pointer's type. This stands for the way in
    /// which the pointer was got.
    Pointer(u32),
    /// A call on this map.
    Map(RefId),
    Unique,
}

impl Identity {
    pub(crate) fn of(inst: &SsaInst, ssa: &Ssa, tables: &Tables) -> Self {
        match (inst.op, inst.op.addr()) {
            _ if inst.stores_bytes => Identity::Bytes,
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
            (op, Some(Addr::Reg(base, _))) => match (ssa.vregs[base].region, op) {
                (Region::Stack | Region::Packet, _)
                | (Region::Memory, Op::Store { .. } | Op::Atomic { .. }) => Identity::Anonymous,
                _ => Identity::Pointer(provenance(ssa, base, MOST_STEPS)),
            },
            (
                Op::Call {
                    kind: CallKind::Linked(callee),
                    ..
                },
                _,
            ) if !tables.is_function(callee) => Identity::Unique,
            (
                Op::Call {
                    kind:
                        CallKind::Helper {
                            number: TAIL_CALL, ..
                        },
                    ..
                },
                _,
            ) => Identity::Unique,
            (
                Op::Call {
                    kind: CallKind::Helper { .. },
                    args,
                    ..
                },
                _,
            ) => args.iter().fold(Identity::Anonymous, |identity, arg| {
                match ssa.constant_in(arg) {
                    Some(Constant::Address(map))
                        if identity == Identity::Anonymous && !tables.is_function(map) =>
                    {
                        Identity::Map(map)
                    }
                    Some(Constant::Address(_)) => Identity::Unique,
                    _ => identity,
                }
            }),
            _ => Identity::Anonymous,
        }
    }
}

/// A hash that is the same for pointers that were got in the same way, and so have one type.
fn provenance(ssa: &Ssa, reg: VReg, steps: u32) -> u32 {
    let of = |source| provenance(ssa, source, steps - 1);
    let hash = match ssa.defining(reg).map(|inst| inst.op).filter(|_| steps > 0) {
        Some(Op::Const {
            value: Constant::Data(..),
            ..
        }) => 0,
        Some(Op::Alu {
            op: AluOp::Add,
            width: Width::W64,
            lhs,
            rhs: Src::Imm(_),
            ..
        }) if ssa.vregs[lhs].region != Region::Unknown => of(lhs).into(),
        Some(Op::Load {
            addr: Addr::Reg(base, offset),
            ..
        }) if ssa.vregs[base].region != Region::Stack => FxBuildHasher.hash_one((of(base), offset)),
        Some(Op::Call {
            kind: kind @ CallKind::Helper { .. },
            args,
            ..
        }) if let Some(map @ Constant::Address(_)) =
            args.iter().next().and_then(|first| ssa.constant_in(first)) =>
        {
            FxBuildHasher.hash_one((kind, map))
        }
        _ => FxBuildHasher.hash_one(reg),
    };
    (hash ^ (hash >> 32)) as u32
}
