//! A set of values as the kernel keeps one: known bits, and an interval in each of four orders.

use cranelift_bpf_asm::JumpCond;

use super::{Interval, Order, Tnum, as_unsigned, low_mask};

/// The 64-bit values that have these bits and lie in all four intervals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// The known bits.
    pub bits: Tnum,
    /// The least and the greatest rank, without a sign and with one.
    whole: [[u64; 2]; 2],
    /// The same for the lower half.
    lower: [[u32; 2]; 2],
}

fn halved([min, max]: [u64; 2]) -> [u32; 2] {
    [min as u32, max as u32]
}

impl From<Tnum> for Range {
    #[inline]
    fn from(bits: Tnum) -> Self {
        let ranks = |order: Order| order.ranks_with(bits);
        Self {
            bits,
            whole: [ranks(Order::U64), ranks(Order::S64)],
            lower: [halved(ranks(Order::U32)), halved(ranks(Order::S32))],
        }
    }
}

impl Range {
    /// Every value.
    pub const ANY: Range = Range {
        bits: Tnum::ANY,
        whole: [[0, u64::MAX]; 2],
        lower: [[0, u32::MAX]; 2],
    };

    /// One value.
    #[inline]
    pub fn constant(value: u64) -> Self {
        Self::from(Tnum::new(!value, value))
    }

    /// The values that are zero-extended from `bits` bits.
    #[inline]
    pub fn unsigned(bits: u32) -> Self {
        Self::from(Tnum::ANY.zero_extend(bits))
    }

    #[inline]
    fn ranks(&self, order: Order) -> [u64; 2] {
        match order.bits {
            32 => {
                let [min, max] = self.lower[usize::from(order.signed)];
                [min.into(), max.into()]
            }
            _ => self.whole[usize::from(order.signed)],
        }
    }

    #[inline]
    fn set_ranks(&mut self, order: Order, ranks: [u64; 2]) {
        match order.bits {
            32 => self.lower[usize::from(order.signed)] = halved(ranks),
            _ => self.whole[usize::from(order.signed)] = ranks,
        }
    }

    #[inline]
    fn narrow_ranks(&mut self, order: Order, [min, max]: [u64; 2]) {
        let [old_min, old_max] = self.ranks(order);
        self.set_ranks(order, [min.max(old_min), max.min(old_max)]);
    }

    /// The numbers that the values are read as, in one of [`Order::ALL`].
    #[inline]
    pub fn interval(&self, order: Order) -> Interval {
        order.numbers(self.ranks(order))
    }

    /// Narrows one interval, given that some value in `interval` has the bits that `order` reads.
    #[inline]
    pub fn narrow(&mut self, order: Order, interval: Interval) {
        self.narrow_ranks(order, order.ranks(interval));
    }

    /// Those of the values that have `bits` too.
    pub fn with_bits(mut self, bits: Tnum) -> Self {
        self.bits = self.bits.intersect(bits);
        for order in Order::ALL {
            self.narrow_ranks(order, order.ranks_with(self.bits));
        }
        self
    }

    /// Carries what each interval says over to the others, and to the bits.
    pub fn sync(&mut self) {
        self.narrow(Order::U32, self.interval(Order::U64));
        self.narrow(Order::S32, self.interval(Order::S64));
        self.narrow(Order::S32, self.interval(Order::U32));
        self.narrow(Order::U32, self.interval(Order::S32));
        if self.is_unsigned(32) {
            self.narrow(Order::U64, self.interval(Order::U32));
        }
        if self.is_signed(32) {
            self.narrow(Order::S64, self.interval(Order::S32));
        }
        self.narrow(Order::S64, self.interval(Order::U64));
        self.narrow(Order::U64, self.interval(Order::S64));
        for order in [Order::U32, Order::U64] {
            let Interval { min, max } = self.interval(order);
            let shared = Tnum::spanning(min, max).only(low_mask(order.bits));
            self.bits = self.bits.intersect(shared);
        }
    }

    /// The values that are met in counting up from `min` to `max`, through zero if need be.
    pub(crate) fn between(min: u64, max: u64) -> Self {
        let mut range = Self::ANY;
        Order::ALL
            .into_iter()
            .for_each(|order| range.narrow(order, Interval::new(min, max)));
        range.sync();
        range
    }

    /// A set that holds the values that are in both.
    pub(crate) fn intersect(mut self, other: Self) -> Self {
        Order::ALL
            .into_iter()
            .for_each(|order| self.narrow_ranks(order, other.ranks(order)));
        self = self.with_bits(other.bits);
        self.sync();
        self
    }

    /// Whether some value may stand in the relation `cond` to some of `rhs`, in a 64-bit `order`.
    pub(crate) fn admits(mut self, cond: JumpCond, order: Order, rhs: &Self) -> bool {
        let ([min, max], [rhs_min, rhs_max]) = (self.ranks(order), rhs.ranks(order));
        match as_unsigned(cond) {
            JumpCond::Gt if max <= rhs_min => return false,
            JumpCond::Lt if min >= rhs_max => return false,
            JumpCond::Ne => return [min, max, rhs_min] != [rhs_max; 3],
            _ => self.narrow_by(cond, order, rhs),
        }
        let ([min, max], sign) = (self.ranks(order), order.bias());
        let swapped = (self.bits.zeros ^ self.bits.ones) & sign;
        let of_ranks = Tnum::new(self.bits.zeros ^ swapped, self.bits.ones ^ swapped);
        of_ranks.least_from(min).is_some_and(|least| least <= max)
    }

    /// Whether it plainly has no member.
    pub(crate) fn is_empty(&self) -> bool {
        let is_crossed = |order| matches!(self.ranks(order), [min, max] if min > max);
        self.bits.zeros & self.bits.ones != 0 || Order::ALL.into_iter().any(is_crossed)
    }

    /// A set that holds both.
    pub fn union(mut self, other: Self) -> Self {
        self.bits.zeros &= other.bits.zeros;
        self.bits.ones &= other.bits.ones;
        for order in Order::ALL {
            let ([min, max], [other_min, other_max]) = (self.ranks(order), other.ranks(order));
            self.set_ranks(order, [min.min(other_min), max.max(other_max)]);
        }
        self
    }

    /// Whether the bits show that every value is zero-extended from `bits` bits.
    #[inline]
    pub fn is_unsigned(&self, bits: u32) -> bool {
        self.bits.max() <= low_mask(bits)
    }

    /// Whether every value is sign-extended from `bits` bits.
    #[inline]
    pub fn is_signed(&self, bits: u32) -> bool {
        let (interval, greatest) = (self.interval(Order::S64), low_mask(bits - 1) as i64);
        interval.min as i64 >= !greatest && interval.max as i64 <= greatest
    }

    /// Whether every value has a set bit among its lowest `bits`.
    pub fn is_nonzero(&self, bits: u32) -> bool {
        let is_extended = self.is_unsigned(bits) || self.is_signed(bits);
        let excludes_zero = |order: Order| {
            let [min, max] = self.ranks(order);
            (order.bits <= bits || is_extended) && !(min..=max).contains(&order.bias())
        };
        self.bits.ones & low_mask(bits) != 0 || Order::ALL.into_iter().any(excludes_zero)
    }
}
