//! Where an access needs no barrier: after another, or as a load-acquire or a store-release.
//!
//! The verifier refuses those two on the context, a packet, a socket and a kernel object that may fault, and
//! wherever it does not see that the address is aligned. A plain access has none of these limits.

use cranelift_bpf_asm::{AluOp, AtomicOp, Width};
use cranelift_codegen::ir::Type;

use super::Lower;
use crate::RelocationTarget;
use crate::mir::{CallKind, Constant, Op, Src, VReg};
use crate::unit::Symbol;
use crate::value::{Guess, Provenance};

/// How many instructions back an address is traced, or a barrier is looked for.
const MOST_STEPS: usize = 8;

impl Lower<'_> {
    pub(super) fn is_after_barrier(&self) -> bool {
        let recent = self.mir.ssa.insts.iter().rev().take(MOST_STEPS);
        let mut here = recent.take_while(|it| it.block == self.mir.at.block);
        let last = here.find(|it| it.op.addr().is_some() || it.op.writes_memory());
        // A compare-and-swap that fails orders nothing.
        last.is_some_and(|it| {
            matches!(
                it.op,
                Op::Atomic {
                    op: AtomicOp::Exchange | AtomicOp::Fetch(_),
                    ..
                }
            )
        })
    }

    /// Whether `address` leads into data or a map value, by an offset that is seen to be aligned.
    pub(super) fn is_aligned_memory(&self, ty: Type, mut address: VReg) -> bool {
        let low_bits = u64::from(ty.bytes()) - 1;
        let is_aligned = |offset: i32| offset as u64 & low_bits == 0;
        let is_aligned_number = |reg: VReg| {
            self.mir.provenance(reg) == Provenance::NUMBER
                && self.mir.known(reg).seen.bits.max() & low_bits == 0
        };
        for _ in 0..MOST_STEPS {
            if let Some(constant) = self.mir.ssa.constant_in(address) {
                return matches!(constant, Constant::Data(_, offset) if is_aligned(offset));
            }
            address = match self.mir.ssa.operation(address) {
                Some(Op::Alu {
                    op: AluOp::Add,
                    width: Width::W64,
                    lhs,
                    rhs,
                    ..
                }) => match rhs {
                    Src::Imm(offset) if is_aligned(offset) => lhs,
                    Src::Reg(rhs) if is_aligned_number(rhs) => lhs,
                    Src::Reg(rhs) if is_aligned_number(lhs) => rhs,
                    _ => return false,
                },
                Some(Op::Call {
                    kind: CallKind::Helper { .. },
                    args,
                    ..
                }) => {
                    return self.mir.guess(address) == Guess::Memory
                        && args.iter().next().is_some_and(|map| self.holds_bytes(map));
                }
                _ => return false,
            };
        }
        false
    }

    fn holds_bytes(&self, map: VReg) -> bool {
        let Some(Constant::Address(map)) = self.mir.ssa.constant_in(map) else {
            return false;
        };
        let RelocationTarget::Symbol(name) = &self.mir.ssa.tables.references[map] else {
            return false;
        };
        let symbol = self.job.environment.symbol(name);
        matches!(symbol, Ok(Symbol::Map { holds_bytes: true }))
    }
}
