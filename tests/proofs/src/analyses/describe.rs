//! The backend's `known.rs` and parts of its `numbers.rs`, line for line, on terms.

use cranelift_bpf_asm::{AluOp, JumpCond, Width};

use crate::model::arithmetic::{leading_zeros, trailing_zeros};
use crate::model::bpf::holds;
use crate::term::{Op, Term};

/// `signs` and every count have eight bits.
#[derive(Clone, Copy)]
pub struct Bits {
    pub zeros: Term,
    pub ones: Term,
    pub signs: Term,
}

/// Whether there is a value, and the value.
pub type Maybe = (Term, Term);

pub fn count(n: u32) -> Term {
    Term::constant(8, n.into())
}

fn low_mask(bits: Term) -> Term {
    !(Term::word(!0) << bits.zext(64))
}

impl Bits {
    pub fn any() -> Self {
        Self::new(Term::word(0), Term::word(0))
    }

    pub fn new(zeros: Term, ones: Term) -> Self {
        let signs = leading_zeros(!zeros)
            .greater(leading_zeros(!ones))
            .greater(count(1));
        Self { zeros, ones, signs }
    }

    pub fn constant(value: Term) -> Self {
        Self::new(!value, value)
    }

    pub fn unsigned(bits: Term) -> Self {
        Self::new(!low_mask(bits), Term::word(0))
    }

    pub fn contains(self, value: Term) -> Term {
        let signs = Self::constant(value).signs;
        (value & self.zeros).is(0) & (!value & self.ones).is(0) & self.signs.at_most(signs)
    }

    pub fn as_constant(self) -> Maybe {
        ((self.zeros | self.ones).is(!0), self.ones)
    }

    pub fn max(self) -> Term {
        !self.zeros
    }

    pub fn is_unsigned(self, bits: Term) -> Term {
        self.max().at_most(low_mask(bits))
    }

    pub fn is_signed(self, bits: Term) -> Term {
        (count(64) - bits).less(self.signs)
    }

    pub fn meet(self, other: Self) -> Self {
        Self {
            zeros: self.zeros & other.zeros,
            ones: self.ones & other.ones,
            signs: self.signs.lesser(other.signs),
        }
    }

    pub fn zero_extend(self, bits: u32) -> Self {
        let kept = low_mask(count(bits));
        Self::new(self.zeros | !kept, self.ones & kept)
    }

    pub fn sign_extend(self, bits: u32) -> Self {
        let unused = count(64 - bits);
        let raised = |mask: Term| mask << unused.zext(64);
        Self::new(raised(self.zeros), raised(self.ones)).shift_signed(unused)
    }

    pub fn apply(op: AluOp, width: Width, lhs: Self, rhs: Self) -> Self {
        let (is_known, by) = rhs.zero_extend(width.bits().ilog2()).as_constant();
        let by = (is_known, by.low(8));
        match (width, op) {
            (Width::W64, _) => Self::apply64(op, lhs, rhs, by),
            (Width::W32, AluOp::Arsh) => {
                Self::apply64(op, lhs.sign_extend(32), rhs, by).zero_extend(32)
            }
            (Width::W32, _) => {
                Self::apply64(op, lhs.zero_extend(32), rhs.zero_extend(32), by).zero_extend(32)
            }
        }
    }

    fn either(cond: Term, yes: Self, no: Self) -> Self {
        Self {
            zeros: cond.select(yes.zeros, no.zeros),
            ones: cond.select(yes.ones, no.ones),
            signs: cond.select(yes.signs, no.signs),
        }
    }

    fn apply64(op: AluOp, a: Self, b: Self, (is_known, n): Maybe) -> Self {
        let at_most = |max: Term| Self::unsigned(count(64) - leading_zeros(max));
        let (none, by) = (Term::word(0), n.zext(64));
        match op {
            AluOp::Add => a.sum(b, 0),
            AluOp::Sub => a.sum(Self::new(b.ones, b.zeros), 1),
            AluOp::And => Self::new(a.zeros | b.zeros, a.ones & b.ones),
            AluOp::Or => Self::new(a.zeros & b.zeros, a.ones | b.ones),
            AluOp::Xor => Self::new(
                (a.zeros & b.zeros) | (a.ones & b.ones),
                (a.zeros & b.ones) | (a.ones & b.zeros),
            ),
            AluOp::Mul => {
                let (trailing, significant) = a.bits_of_product(b);
                Self::new(low_mask(trailing) | !low_mask(significant), none)
            }
            AluOp::Mod => at_most(b.ones.is(0).select(a.max(), a.max().lesser(b.max()))),
            AluOp::Div => at_most(a.max()),
            AluOp::Lsh => Self::either(
                is_known,
                Self::new((a.zeros << by) | low_mask(n), a.ones << by),
                Self::new(low_mask(trailing_zeros(a.max())), none),
            ),
            AluOp::Rsh => Self::either(
                is_known,
                Self::new(!(a.max() >> by), a.ones >> by),
                at_most(a.max()),
            ),
            AluOp::Arsh => Self::either(is_known, a.shift_signed(n), Self::any()),
            AluOp::SDiv | AluOp::SMod => Self::any(),
        }
    }

    /// How many of the lowest bits are clear, and how many bits may be set at all.
    pub fn bits_of_product(self, other: Self) -> (Term, Term) {
        let (a, b) = (self.max(), other.max());
        let trailing = trailing_zeros(a) + trailing_zeros(b);
        let significant = count(128) - leading_zeros(a) - leading_zeros(b);
        (trailing.lesser(count(64)), significant.lesser(count(64)))
    }

    fn shift_signed(self, by: Term) -> Self {
        let lowered = |mask: Term| mask.binary(Op::Sar, by.zext(64));
        let shifted = Self::new(lowered(self.zeros), lowered(self.ones));
        Self {
            signs: shifted.signs.greater((self.signs + by).lesser(count(64))),
            ..shifted
        }
    }

    fn sum(self, other: Self, carry: u64) -> Self {
        let least = self.ones + other.ones + Term::word(carry);
        let greatest = self.max() + other.max() + Term::word(carry);
        let known = (self.zeros | self.ones) & (other.zeros | other.ones) & !(least ^ greatest);
        Self::new(!least & known, least & known)
    }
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

pub fn outcome(cond: JumpCond, bits: u32, lhs: Bits, rhs: Bits) -> Maybe {
    let unsigned = match cond {
        JumpCond::SGt => JumpCond::Gt,
        JumpCond::SGe => JumpCond::Ge,
        JumpCond::SLt => JumpCond::Lt,
        JumpCond::SLe => JumpCond::Le,
        _ => cond,
    };
    let flip = Term::word(u64::from(cond != unsigned) << (bits - 1));
    let range = |known: Bits| {
        let Bits { zeros, ones, .. } = known.zero_extend(bits);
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
