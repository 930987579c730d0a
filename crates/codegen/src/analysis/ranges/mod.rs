//! Ranges, forwards: what is true of each register, and how much of that the verifier sees.

mod masks;
mod narrowest;

use cranelift_bpf_asm::{AluOp, Size, Width};

pub(crate) use self::masks::greatest_by_masks;
pub(crate) use self::narrowest::{Narrowest, without_steps};
use crate::mir::{Op, Src, Ssa, Unary, VReg};
use crate::value::{Guess, Known, Range};

/// What is known of the result of a load or a computation.
pub(crate) fn of_result(ssa: &Ssa, op: &Op<VReg>) -> Known {
    match *op {
        Op::Load { size, signed, .. } if signed => Known::NOTHING.sign_extend(size.bits()),
        Op::Load { size, .. } | Op::LoadAcquire { size, .. } => {
            Known::visible(Range::unsigned(size.bits()))
        }
        Op::Atomic { width, .. } => Known::visible(Range::unsigned(width.bits())),
        Op::Unary { op, src, .. } => of_unary(op, &ssa.vregs[src].known),
        // The verifier knows nothing of a difference of pointers, not even that its upper half is clear.
        Op::Alu {
            op: op @ AluOp::Sub,
            width: width @ Width::W32,
            lhs,
            rhs: Src::Reg(rhs),
            ..
        } if may_point(ssa, lhs) && may_point(ssa, rhs) => {
            let [lhs, rhs] = [lhs, rhs].map(|it| &ssa.vregs[it].known.actual);
            Known::hidden(Range::apply(op, width, lhs, rhs))
        }
        Op::Alu {
            op,
            width,
            lhs,
            rhs,
            ..
        } => Known::apply(op, width, &ssa.vregs[lhs].known, &of_operand(ssa, rhs)),
        _ => Known::NOTHING,
    }
}

/// A word that is loaded is a pointer only if it comes from the context, whose address is not computed.
fn may_point(ssa: &Ssa, reg: VReg) -> bool {
    let base = ssa.operation(reg).and_then(|it| it.addr()?.base());
    let is_computed = |it| {
        matches!(
            ssa.operation(it),
            Some(
                Op::Alu { .. }
                    | Op::Unary {
                        op: Unary::Patched(..),
                        ..
                    }
            )
        )
    };
    ssa.vregs[reg].guess != Guess::Unknown && !base.is_some_and(is_computed)
}

pub(crate) fn of_operand(ssa: &Ssa, operand: Src<VReg>) -> Known {
    match operand {
        Src::Reg(reg) => ssa.vregs[reg].known,
        Src::Imm(imm) => Known::constant(imm as u64),
    }
}

fn of_unary(op: Unary, operand: &Known) -> Known {
    match op {
        Unary::Copy => *operand,
        Unary::Patched(op, width, _) => {
            Known::apply(op, width, operand, &Known::visible(Range::unsigned(31)))
        }
        Unary::Neg(width) => Known::hidden(Range::apply(
            AluOp::Sub,
            width,
            &Range::constant(0),
            &operand.actual,
        )),
        Unary::Swap(size) => Known::hidden(Range::unsigned(Size::from(size).bits())),
        Unary::ZeroExtend => operand.zero_extend(),
        Unary::SignExtend(size) => operand.move_signed(Size::from(size).bits()),
        Unary::ShiftPair(size) => operand.sign_extend(Size::from(size).bits()),
        Unary::Opaque | Unary::Cast(_) | Unary::Extend(..) | Unary::ShiftInHalf(..) => {
            Known::NOTHING
        }
    }
}

/// Whether `op` changes no bit of its first operand.
pub(crate) fn is_redundant(ssa: &Ssa, op: &Op<VReg>) -> bool {
    let actual = |reg: VReg| &ssa.vregs[reg].known.actual;
    match *op {
        Op::Unary { op, src, .. } => match op {
            Unary::ZeroExtend => actual(src).is_unsigned(32),
            Unary::SignExtend(size) | Unary::ShiftPair(size) => {
                actual(src).is_signed(Size::from(size).bits())
            }
            _ => false,
        },
        Op::Alu {
            op: AluOp::And,
            width,
            lhs,
            rhs,
            ..
        } => {
            let mask = of_operand(ssa, rhs).actual.bits.zero_extend(width.bits());
            actual(lhs).bits.max() & !mask.ones == 0
        }
        _ => false,
    }
}
