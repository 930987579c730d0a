//! The backend's `value/`, line for line, on terms. This file has parts of its `numbers.rs`.

mod interval;
mod range;
mod steps;
mod tnum;
mod transfer;

use cranelift_bpf_asm::{AluOp, JumpCond, Width};
use cranelift_bpf_codegen::internals::as_unsigned;

pub use self::interval::{Interval, Order};
pub use self::range::Range;
pub use self::steps::{Given, Holding, Steps};
pub use self::tnum::Tnum;
use crate::model::bpf::holds;
use crate::term::Term;

/// Whether there is a value, and the value.
pub type Maybe = (Term, Term);

/// A number of bits.
pub fn count(n: u32) -> Term {
    Term::constant(8, n.into())
}

pub fn immediate(width: Width, value: Term) -> Maybe {
    let fits = match width {
        Width::W32 => Term::truth(true),
        Width::W64 => value.low(32).sext(64).equals(value),
    };
    (fits, value.low(32))
}

pub fn width_of(bits: u32) -> Width {
    if bits <= 32 { Width::W32 } else { Width::W64 }
}

pub fn alu_immediate(op: AluOp, bits: u32, value: Term) -> Maybe {
    let (width, typed) = (width_of(bits), value.low(bits));
    match op {
        AluOp::Lsh | AluOp::Rsh | AluOp::Arsh => {
            (Term::truth(true), value.low(width.bits().ilog2()).zext(32))
        }
        AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod => {
            let (fits, imm) = immediate(width, typed.zext(64));
            (fits & !typed.is(0), imm)
        }
        AluOp::Add | AluOp::Sub => immediate(width, typed.sext(64)),
        _ => immediate(width, typed.zext(64)),
    }
}

pub fn outcome(cond: JumpCond, bits: u32, lhs: Tnum, rhs: Tnum) -> Maybe {
    let unsigned = as_unsigned(cond);
    let flip = Term::word(u64::from(cond != unsigned) << (bits - 1));
    let range = |known: Tnum| {
        let Tnum { zeros, ones } = known.zero_extend(bits);
        (
            (ones & !flip) | (zeros & flip),
            !((zeros & !flip) | (ones & flip)),
        )
    };
    let ((lhs_min, lhs_max), (rhs_min, rhs_max)) = (range(lhs), range(rhs));
    match cond {
        JumpCond::Set => (Term::truth(false), Term::truth(false)),
        JumpCond::Eq | JumpCond::Ne => {
            let differ = !((lhs_min & !rhs_max) | (rhs_min & !lhs_max)).is(0);
            let are_constant = lhs_min.equals(lhs_max) & rhs_min.equals(rhs_max);
            (
                differ | are_constant,
                differ.equals(Term::truth(cond == JumpCond::Ne)),
            )
        }
        _ => {
            let at_least = holds(unsigned, lhs_min, rhs_max);
            (at_least.equals(holds(unsigned, lhs_max, rhs_min)), at_least)
        }
    }
}
