//! An interval of whole numbers, in which offsets and sizes are reckoned.

use cranelift_codegen::ir::Type;

use crate::value::{Order, Range};

/// In the packet, a longer mask would leave no room for a check.
const MOST_MASKED: i64 = (1 << 15) - 1;

/// The least and the greatest of some numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub min: i64,
    pub max: i64,
}

impl Span {
    pub fn of(range: &Range) -> Self {
        let interval = range.interval(Order::S64);
        Self {
            min: interval.min as i64,
            max: interval.max as i64,
        }
    }

    /// The same, from the first to the last number whose low bits are as clear as those of `range`.
    pub fn of_multiples(range: &Range) -> Self {
        let (span, low) = (Self::of(range), Self::clear_bits(range));
        let (min, max) = (span.min.saturating_add(low) & !low, span.max & !low);
        if (span.min..=max).contains(&min) {
            Self { min, max }
        } else {
            span
        }
    }

    pub fn only(number: i64) -> Self {
        Self {
            min: number,
            max: number,
        }
    }

    /// The mask of the lowest bits that are clear throughout `range`.
    pub fn clear_bits(range: &Range) -> i64 {
        (1 << range.bits.max().trailing_zeros().min(32)) - 1
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
        }
    }

    pub fn plus(self, by: i64) -> Self {
        Self {
            min: self.min.saturating_add(by),
            max: self.max.saturating_add(by),
        }
    }

    pub fn contains(self, number: i64) -> bool {
        (self.min..=self.max).contains(&number)
    }

    /// Whether it is between `least` and `most`. An empty one, in code that never runs, is not.
    pub fn lies_within(self, least: i64, most: i64) -> bool {
        least <= self.min && self.min <= self.max && self.max <= most
    }

    /// Whether its numbers are those of the type, with room to spare in a word.
    pub fn fits(self, ty: Type, is_signed: bool) -> bool {
        let half = 1 << (ty.bits().min(62) - 1);
        match is_signed {
            true => self.lies_within(-half, half - 1),
            false => self.lies_within(0, 2 * half - 1),
        }
    }

    /// The least span around it that a mask can show, if that is short.
    pub fn as_mask(self) -> Option<Self> {
        // From zero, no offset need be taken off first.
        let min = self.min.min(0);
        let max = || min + Self { min, ..self }.mask(1) as i64;
        (self.lies_within(-MOST_MASKED, MOST_MASKED)).then(|| Self { min, max: max() })
    }

    /// The least mask that keeps how far a multiple of `unit` lies above its least.
    pub fn mask(self, unit: u64) -> u64 {
        ((self.width() + 1).next_power_of_two() - 1) & !(unit - 1)
    }

    pub fn width(self) -> u64 {
        self.max.abs_diff(self.min)
    }
}
