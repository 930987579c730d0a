//! Intervals, and the orders in which a register has one.

use cranelift_bpf_asm::{AluOp, Width};

use super::{Tnum, low_mask};

/// A way to read a register as a number: its lowest bits, with or without a sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    /// How many bits are read.
    pub bits: u32,
    /// Whether the highest of them is a sign.
    pub signed: bool,
}

impl Order {
    pub(super) const U32: Order = Order::new(Width::W32, false);
    pub(super) const S32: Order = Order::new(Width::W32, true);
    pub(crate) const U64: Order = Order::new(Width::W64, false);
    pub(crate) const S64: Order = Order::new(Width::W64, true);

    /// The orders in which the kernel keeps an interval.
    pub const ALL: [Order; 4] = [Self::U32, Self::S32, Self::U64, Self::S64];

    pub(super) const fn new(width: Width, signed: bool) -> Self {
        let bits = width.bits();
        Self { bits, signed }
    }

    /// The rank of zero. A number's rank is how many numbers are less.
    pub(super) fn bias(self) -> u64 {
        u64::from(self.signed) << (self.bits - 1)
    }

    /// The ranks of the least and the greatest number that a value in `interval` is read as.
    pub(super) fn ranks(self, interval: Interval) -> [u64; 2] {
        let last = low_mask(self.bits);
        let first = (interval.min ^ self.bias()) & last;
        if interval.span() <= last - first {
            [first, first + interval.span()]
        } else {
            [0, last]
        }
    }

    /// The same for the values that have `bits`. A rank is a value with its sign flipped.
    #[inline]
    pub(super) fn ranks_with(self, bits: Tnum) -> [u64; 2] {
        let (sign, read) = (self.bias(), low_mask(self.bits));
        let min = (bits.ones & !sign) | (bits.zeros & sign);
        let max = !((bits.zeros & !sign) | (bits.ones & sign));
        [min & read, max & read]
    }

    /// The numbers between two ranks, extended to 64 bits.
    pub(super) fn numbers(self, [min, max]: [u64; 2]) -> Interval {
        Interval::new(min.wrapping_sub(self.bias()), max.wrapping_sub(self.bias()))
    }

    pub(super) fn all_numbers(self) -> Interval {
        self.numbers([0, low_mask(self.bits)])
    }
}

/// The 64-bit values that are met in counting up from `min` to `max`, through zero if need be.
/// So one type serves for numbers with and without a sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    /// The first value.
    pub min: u64,
    /// The last value.
    pub max: u64,
}

impl Interval {
    const ANY: Interval = Interval::new(0, u64::MAX);

    /// The values from `min` to `max`.
    pub const fn new(min: u64, max: u64) -> Self {
        Self { min, max }
    }

    pub(super) fn span(self) -> u64 {
        self.max.wrapping_sub(self.min)
    }

    /// Bounds a result, before it is cut to the instruction's width. The operands are signed for
    /// `Arsh`, of either kind for `Add` and `Sub`, and otherwise unsigned.
    #[inline]
    pub(super) fn apply(op: AluOp, a: Self, b: Self, count: Option<u32>) -> Self {
        match (op, count) {
            (AluOp::Add, _) if a.span() <= !b.span() => {
                Self::new(a.min.wrapping_add(b.min), a.max.wrapping_add(b.max))
            }
            (AluOp::Sub, _) if a.span() <= !b.span() => {
                Self::new(a.min.wrapping_sub(b.max), a.max.wrapping_sub(b.min))
            }
            (AluOp::Mul, _) if a.max.leading_zeros() + b.max.leading_zeros() >= 64 => {
                Self::new(a.min.wrapping_mul(b.min), a.max * b.max)
            }
            (AluOp::And, _) => Self::new(0, a.max.min(b.max)),
            (AluOp::Mod, _) if b.min > 0 => Self::new(0, a.max.min(b.max.wrapping_sub(1))),
            (AluOp::Div | AluOp::Mod, _) | (AluOp::Rsh, None) => Self::new(0, a.max),
            (AluOp::Lsh, Some(n)) if a.max << n >> n == a.max => Self::new(a.min << n, a.max << n),
            (AluOp::Rsh, Some(n)) => Self::new(a.min >> n, a.max >> n),
            (AluOp::Arsh, Some(n)) => {
                Self::new((a.min as i64 >> n) as u64, (a.max as i64 >> n) as u64)
            }
            _ => Self::ANY,
        }
    }
}
