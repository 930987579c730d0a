//! Conversions between the formats, and to and from integers.

use super::format::{Class, Format, LEAD, Number};
use super::word::Word;

/// A float's number and class in another format, before any rounding.
fn rebased(from: Format, to: Format, x: Word) -> (Number, Class) {
    let magnitude = from.magnitude(x);
    let is_special = from.is_special(magnitude);
    let class = to.class(from.sign(x), is_special, from.is_nan(magnitude));
    let mut number = from.unpack(magnitude);
    number.exponent = number.exponent + (to.bias() - from.bias());
    (number, class)
}

pub(super) fn promote(x: Word) -> Word {
    let (from, to) = (Format::SINGLE, Format::DOUBLE);
    let (number, class) = rebased(from, to, x);
    let number = number.normalised(from.fraction_bits).or_zero();
    to.finish(to.round(number), class)
}

pub(super) fn demote(x: Word) -> Word {
    // A subnormal rounds to zero whatever its bits are.
    let (number, class) = rebased(Format::DOUBLE, Format::SINGLE, x);
    Format::SINGLE.pack(number, class)
}

/// A word as a number, with a sticky bit if all 64 are in use.
fn unpack_word(format: Format, word: Word) -> Number {
    let is_full = word.is_negative();
    Number {
        exponent: is_full + (format.bias() - 1 + LEAD),
        significand: (word >> is_full) | (word & is_full),
    }
}

pub(super) fn from_unsigned(format: Format, word: Word) -> Word {
    format.round(unpack_word(format, word).normalised(LEAD).or_zero())
}

pub(super) fn from_signed(format: Format, word: Word) -> Word {
    let sign = word.is_negative();
    format.with_sign(from_unsigned(format, word.negated_if(sign)), sign)
}

pub(super) fn from_unsigned_pair<'a>(format: Format, low: Word<'a>, high: Word<'a>) -> Word<'a> {
    let is_long = high.has_any_bit();
    let (first, rest) = (is_long.choose(high, low), low * is_long);
    let rest = (rest >> 2) | (rest & 3).is_above(0);
    let mut number = unpack_word(format, first).normalised(LEAD);
    // The exponent now tells how far the first word's lowest bit is from the leading place.
    let rest = rest.sticky_shr(number.exponent - (format.bias() - 1));
    number.significand = number.significand | rest;
    number.exponent = number.exponent + (is_long << 6);
    format.round(number.or_zero())
}

fn pair_negated_if<'a>(low: Word<'a>, high: Word<'a>, flag: Word<'a>) -> [Word<'a>; 2] {
    let borrow = low.has_any_bit() & flag;
    [low.negated_if(flag), high.negated_if(flag) - borrow]
}

pub(super) fn from_signed_pair<'a>(format: Format, low: Word<'a>, high: Word<'a>) -> Word<'a> {
    let sign = high.is_negative();
    let [low, high] = pair_negated_if(low, high, sign);
    format.with_sign(from_unsigned_pair(format, low, high), sign)
}

/// A float's whole part is `digits >> (63 - power)`.
struct Whole<'a> {
    sign: Word<'a>,
    is_number: Word<'a>,
    power: Word<'a>,
    digits: Word<'a>,
}

impl<'a> Whole<'a> {
    fn of(format: Format, x: Word<'a>) -> Self {
        let magnitude = format.magnitude(x);
        let power = (magnitude >> format.fraction_bits) - format.bias();
        let digits = (magnitude << (63 - format.fraction_bits)) | i64::MIN;
        Self {
            sign: format.sign(x),
            is_number: !format.is_nan(magnitude),
            power,
            digits: digits * !power.is_negative(),
        }
    }

    /// The highest word that is not zero.
    fn leading_word(&self) -> Word<'a> {
        self.digits >> (self.power ^ 63)
    }

    /// The low word and the high one.
    fn pair(&self) -> [Word<'a>; 2] {
        let (is_long, leading) = (self.power.is_above(63), self.leading_word());
        let low = is_long.choose((self.digits << 1) << self.power, leading);
        [low, leading * is_long]
    }
}

/// Saturates to `width` bits, of which there are at most 64.
pub(super) fn to_unsigned<'a>(format: Format, x: Word<'a>, width: Word<'a>) -> Word<'a> {
    let whole = Whole::of(format, x);
    let saturated = whole.leading_word() | (whole.power.is_below(width) - 1);
    saturated * (whole.is_number & !whole.sign)
}

pub(super) fn to_signed<'a>(format: Format, x: Word<'a>, width: Word<'a>) -> Word<'a> {
    let (whole, places) = (Whole::of(format, x), width - 1);
    let limit = (x.constant(1) << places) - 1 + whole.sign;
    let exact = whole.leading_word().negated_if(whole.sign);
    whole.power.is_below(places).choose(exact, limit) * whole.is_number
}

/// The low or the high word of an `i128`, with saturation.
pub(super) fn to_signed_pair<'a>(format: Format, x: Word<'a>, is_high: Word<'a>) -> Word<'a> {
    let whole = Whole::of(format, x);
    let [low, high] = whole.pair();
    let [low, high] = pair_negated_if(low, high, whole.sign);
    let limit = (whole.sign - 1) ^ (is_high << 63);
    let fits = whole.power.is_below(127);
    fits.choose(is_high.choose(high, low), limit) * whole.is_number
}

pub(super) fn to_unsigned_pair<'a>(format: Format, x: Word<'a>, is_high: Word<'a>) -> Word<'a> {
    let whole = Whole::of(format, x);
    let [low, high] = whole.pair();
    // Infinity is a power of 128 in an `f32`, so it saturates too.
    let saturated = is_high.choose(high, low) | (whole.power.is_below(128) - 1);
    saturated * (whole.is_number & !whole.sign)
}
