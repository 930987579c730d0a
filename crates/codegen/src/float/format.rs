//! Takes floats apart, and puts them together with rounding.

use super::word::Word;

/// One of IEEE 754's binary formats. A float's word may hold anything above its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub bits: i64,
    pub fraction_bits: i64,
}

/// Where a normal significand has its leading bit.
pub(super) const LEAD: i64 = 62;

/// A magnitude with room to work in. If it is normal, `exponent` is one less than the float's
/// field: the leading bit adds that one when the two are packed.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    pub exponent: Word<'a>,
    pub significand: Word<'a>,
}

/// What the operands decide of a result, apart from any arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Class<'a> {
    /// The sign bit, and the quiet bit if it is a NaN.
    marks: Word<'a>,
    /// It is an infinity or a NaN.
    is_special: Word<'a>,
}

impl Format {
    pub const SINGLE: Self = Self {
        bits: 32,
        fraction_bits: 23,
    };
    pub const DOUBLE: Self = Self {
        bits: 64,
        fraction_bits: 52,
    };

    pub fn bias(self) -> i64 {
        (1 << (self.bits - self.fraction_bits - 2)) - 1
    }

    pub fn power_of_two(self, exponent: i64) -> i64 {
        (self.bias() + exponent) << self.fraction_bits
    }

    pub fn infinity(self) -> i64 {
        self.power_of_two(self.bias() + 1)
    }

    pub(super) fn sign(self, float: Word) -> Word {
        (float << (64 - self.bits)).is_negative()
    }

    /// The float without its sign. Magnitudes are ordered as integers are, with NaNs last.
    pub(super) fn magnitude(self, float: Word) -> Word {
        float.low_bits(self.bits - 1)
    }

    pub(super) fn is_nan(self, magnitude: Word) -> Word {
        magnitude.is_above(self.infinity())
    }

    pub(super) fn is_special(self, magnitude: Word) -> Word {
        (magnitude >> self.fraction_bits).is_above(2 * self.bias())
    }

    pub(super) fn with_sign<'a>(self, magnitude: Word<'a>, sign: Word<'a>) -> Word<'a> {
        magnitude | (sign << (self.bits - 1))
    }

    pub(super) fn quiet_if(self, is_nan: Word) -> Word {
        is_nan << (self.fraction_bits - 1)
    }

    /// `is_special` must be set if `is_nan` is.
    pub(super) fn class<'a>(
        self,
        sign: Word<'a>,
        is_special: Word<'a>,
        is_nan: Word<'a>,
    ) -> Class<'a> {
        Class {
            marks: self.with_sign(self.quiet_if(is_nan), sign),
            is_special,
        }
    }

    pub(super) fn unpack(self, magnitude: Word) -> Number {
        let exponent = ((magnitude >> self.fraction_bits) - 1).at_least_zero();
        let significand = magnitude - (exponent << self.fraction_bits);
        Number {
            exponent,
            significand: significand << (LEAD - self.fraction_bits),
        }
    }

    pub(super) fn unpack_normal(self, magnitude: Word) -> Number {
        self.unpack(magnitude).normalised(self.fraction_bits)
    }

    /// Rounds to nearest, with ties to even. The exponent is not negative, and a carry goes into it.
    pub(super) fn round(self, number: Number) -> Word {
        let (significand, spare) = (number.significand, LEAD - self.fraction_bits);
        let is_odd = (significand >> spare) & 1;
        let rounded = (significand + is_odd + ((1 << (spare - 1)) - 1)) >> spare;
        rounded + (number.exponent << self.fraction_bits)
    }

    /// The float nearest to a number that is normal or zero, however large or small it is.
    pub(super) fn pack<'a>(self, number: Number<'a>, class: Class<'a>) -> Word<'a> {
        let exponent = number.exponent.at_least_zero();
        let deficit = (exponent - number.exponent).at_most(63);
        let magnitude = self.round(Number {
            exponent: exponent * number.is_normal(),
            significand: number.significand.sticky_shr(deficit),
        });
        let is_special = class.is_special | magnitude.is_above(self.infinity());
        self.finish(
            magnitude,
            Class {
                is_special,
                ..class
            },
        )
    }

    pub(super) fn finish<'a>(self, magnitude: Word<'a>, class: Class<'a>) -> Word<'a> {
        class.is_special.choose(self.infinity(), magnitude) | class.marks
    }
}

impl<'a> Number<'a> {
    pub fn is_normal(self) -> Word<'a> {
        self.significand >> LEAD
    }

    /// Brings up a leading bit that is at most `most` places too low, by a binary search.
    pub fn normalised(mut self, most: i64) -> Self {
        for power in (0..=i64::from(most.ilog2())).rev() {
            let has_room = (self.significand >> (LEAD + 1 - (1 << power))).is_zero();
            let count = has_room << power;
            self.significand = self.significand << count;
            self.exponent = self.exponent - count;
        }
        self
    }

    /// Gives zero the exponent that `round` needs.
    pub fn or_zero(self) -> Self {
        Self {
            exponent: self.exponent * self.is_normal(),
            ..self
        }
    }
}
