//! Known bits, which the kernel calls a tnum.

use cranelift_bpf_asm::{AluOp, Width};

/// The lowest `bits` bits, for 0 to 64.
pub(crate) fn low_mask(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits).unwrap_or(0)
}

/// The 64-bit values that agree in some bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tnum {
    /// The bits that are always clear.
    pub zeros: u64,
    /// The bits that are always set.
    pub ones: u64,
}

impl Tnum {
    /// Every value.
    pub const ANY: Tnum = Tnum::new(0, 0);

    /// The values with these bits clear and set.
    pub const fn new(zeros: u64, ones: u64) -> Self {
        Self { zeros, ones }
    }

    /// The leading bits that all values from `min` to `max` share.
    pub fn spanning(min: u64, max: u64) -> Self {
        let shared = !low_mask(64 - (min ^ max).leading_zeros());
        Self::new(!min & shared, min & shared)
    }

    /// The value, if there is only one.
    pub fn as_constant(self) -> Option<u64> {
        (self.zeros | self.ones == u64::MAX).then_some(self.ones)
    }

    /// The bits that may be set. No value is greater, as unsigned.
    pub fn max(self) -> u64 {
        !self.zeros
    }

    /// The least of the values that is `from` or greater.
    pub(super) fn least_from(self, from: u64) -> Option<u64> {
        let wrong = (from & self.zeros) | (!from & self.ones);
        let Some(highest) = wrong.checked_ilog2() else {
            return Some(from);
        };
        // A clear bit must be set, at or above the highest that is wrong. All below it start afresh.
        let settable = !from & !self.zeros & (u64::MAX << highest);
        let bit = (settable != 0).then(|| settable & settable.wrapping_neg())?;
        Some((from & !(bit - 1)) | bit | (self.ones & (bit - 1)))
    }

    /// What is known of the bits in `mask` alone.
    pub(super) fn only(self, mask: u64) -> Self {
        Self::new(self.zeros & mask, self.ones & mask)
    }

    pub(super) fn intersect(self, other: Self) -> Self {
        Self::new(self.zeros | other.zeros, self.ones | other.ones)
    }

    /// The low `bits` bits, zero-extended.
    pub fn zero_extend(self, bits: u32) -> Self {
        Self::new(self.zeros | !low_mask(bits), self.ones & low_mask(bits))
    }

    /// The low `bits` bits, sign-extended.
    pub fn sign_extend(self, bits: u32) -> Self {
        let unused = 64 - bits;
        Self::new(self.zeros << unused, self.ones << unused).shift_signed(unused)
    }

    /// By how much a shift of this width moves its operand, if that is known.
    pub(super) fn as_count(self, width: Width) -> Option<u32> {
        let count = self.zero_extend(width.bits().ilog2()).as_constant()?;
        Some(count as u32)
    }

    /// What an instruction gives for operands from these sets.
    pub fn apply(op: AluOp, width: Width, lhs: Self, rhs: Self) -> Self {
        let (bits, count) = (width.bits(), rhs.as_count(width));
        let (a, b) = (lhs.zero_extend(bits), rhs.zero_extend(bits));
        let result = match (op, count) {
            (AluOp::Add, _) => a.sum(b, 0),
            (AluOp::Sub, _) => a.sum(Self::new(b.ones, b.zeros), 1),
            (AluOp::And, _) => Self::new(a.zeros | b.zeros, a.ones & b.ones),
            (AluOp::Or, _) => Self::new(a.zeros & b.zeros, a.ones | b.ones),
            (AluOp::Xor, _) => Self::new(
                (a.zeros & b.zeros) | (a.ones & b.ones),
                (a.zeros & b.ones) | (a.ones & b.zeros),
            ),
            (AluOp::Mul, _) => {
                let trailing = (a.zeros.trailing_ones() + b.zeros.trailing_ones()).min(64);
                let significant = (128 - a.zeros.leading_ones() - b.zeros.leading_ones()).min(64);
                Self::new(low_mask(trailing) | !low_mask(significant), 0)
            }
            (AluOp::Div | AluOp::Mod, _) | (AluOp::Rsh, None) => Self::spanning(0, a.max()),
            (AluOp::Lsh, Some(n)) => Self::new((a.zeros << n) | low_mask(n), a.ones << n),
            (AluOp::Lsh, None) => Self::new(low_mask(a.zeros.trailing_ones()), 0),
            (AluOp::Rsh, Some(n)) => Self::new(!(a.max() >> n), a.ones >> n),
            (AluOp::Arsh, Some(n)) => a.sign_extend(bits).shift_signed(n),
            (AluOp::Arsh, None) | (AluOp::SDiv | AluOp::SMod, _) => Self::ANY,
        };
        result.zero_extend(bits)
    }

    fn shift_signed(self, count: u32) -> Self {
        Self::new(
            (self.zeros as i64 >> count) as u64,
            (self.ones as i64 >> count) as u64,
        )
    }

    /// A bit of a sum is known where both operands are, and the least and the greatest sum
    /// carry the same into it.
    fn sum(self, other: Self, carry: u64) -> Self {
        let least = self.ones.wrapping_add(other.ones).wrapping_add(carry);
        let greatest = self.max().wrapping_add(other.max()).wrapping_add(carry);
        let known = (self.zeros | self.ones) & (other.zeros | other.ones) & !(least ^ greatest);
        Self::new(!least & known, least & known)
    }
}
