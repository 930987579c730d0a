//! Provenance, forwards: what each register may point into.

mod escape;
mod identity;

use cranelift_bpf_asm::{AluOp, Size, Width};

pub(crate) use self::escape::Escapes;
pub(crate) use self::identity::Identities;
use crate::mir::{Op, Src, Ssa, Unary, VReg, VRegData};
use crate::value::{Guess, Known, Pointee, Provenance};

/// What the result of a load or a computation points into.
pub(crate) fn of_result(ssa: &Ssa, op: &Op<VReg>, known: &Known) -> Pointee {
    let mut pointee = match *op {
        Op::Load { size: Size::W, .. } => Pointee::WORD,
        Op::Load { size: Size::DW, .. }
        | Op::LoadAcquire { size: Size::DW, .. }
        | Op::Atomic { .. } => Pointee::UNKNOWN,
        Op::Unary {
            op: Unary::Copy | Unary::Opaque | Unary::Patched(AluOp::Add | AluOp::Sub, Width::W64, _),
            src,
            ..
        } => ssa.vregs[src].pointee(),
        Op::Alu {
            op: op @ (AluOp::Add | AluOp::Sub),
            width: Width::W64,
            lhs,
            rhs,
            ..
        } => match rhs {
            Src::Imm(_) => ssa.vregs[lhs].pointee(),
            Src::Reg(rhs) => moved(op, &ssa.vregs[lhs], &ssa.vregs[rhs]),
        },
        _ => Pointee::NUMBER,
    };
    // An address may be taken apart and put together again, but none fits in 32 bits.
    if pointee.provenance == Provenance::NUMBER && !known.actual.is_signed(33) {
        pointee.provenance = Provenance::ANY;
    }
    pointee
}

/// What a sum or a difference of two registers points into.
fn moved(op: AluOp, lhs: &VRegData, rhs: &VRegData) -> Pointee {
    let provenance = match op {
        AluOp::Add => lhs.provenance.sum(rhs.provenance),
        _ => lhs.provenance.difference(rhs.provenance),
    };
    let may_be_a_distance =
        op == AluOp::Sub && (rhs.provenance).may_be(Provenance::STACK | Provenance::MEMORY);
    let guess = match (lhs.guess, rhs.guess) {
        (left, right) if left.is_pointer() && (right.is_pointer() || may_be_a_distance) => {
            Guess::Unknown
        }
        (base, _) if base.is_pointer() => base,
        (_, base) if base.is_pointer() && op == AluOp::Add => base,
        // The context takes no variable offset, but may take a wide constant.
        _ if lhs.known.exact || rhs.known.exact => Guess::Unknown,
        _ => Guess::NotContext,
    };
    Pointee::new(provenance, guess)
}

/// What a choice among `sources` points into.
pub(crate) fn of_merge(ssa: &Ssa, sources: &[VReg]) -> Pointee {
    let all = (sources.iter()).fold(Provenance::NONE, |all, &reg| {
        all | ssa.vregs[reg].provenance
    });
    let not_null = sources.iter().filter(|&&reg| ssa.int_value(reg) != Some(0));
    let guess = not_null
        .map(|&reg| ssa.vregs[reg].guess)
        .reduce(Guess::meet);
    Pointee::new(all, guess.unwrap_or(Guess::Unknown))
}
