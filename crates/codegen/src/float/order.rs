//! Comparison, minimum and maximum, and rounding to a whole number.

use super::format::Format;
use super::word::Word;

/// The results of [`compare`], each a bit, so that one mask tests any condition.
pub(crate) mod relation {
    pub(crate) const EQUAL: i64 = 1;
    pub(crate) const LESS: i64 = 2;
    pub(crate) const GREATER: i64 = 4;
    pub(crate) const UNORDERED: i64 = 8;
}

pub(super) fn compare<'a>(format: Format, x: Word<'a>, y: Word<'a>) -> Word<'a> {
    let (a, b) = (format.magnitude(x), format.magnitude(y));
    let is_unordered = format.is_nan(a) | format.is_nan(b);
    // It has the sign of `x - y`.
    let difference = (format.sign(x ^ y).choose(a | b, a - b)).negated_if(format.sign(x));
    let place = difference.is_negative() | (difference.is_above(0) << 1) | (is_unordered * 3);
    x.constant(1) << place
}

/// The lesser or the greater, where -0 is below +0.
pub(super) fn extreme<'a>(format: Format, x: Word<'a>, y: Word<'a>, is_least: bool) -> Word<'a> {
    let (a, b) = (format.magnitude(x), format.magnitude(y));
    let is_nan = format.is_nan(a) | format.is_nan(b);
    let is_less = (a.is_below(b) & !format.sign(x ^ y)) ^ format.sign(x);
    let chosen = match is_least {
        true => is_less.choose(x, y),
        false => is_less.choose(y, x),
    };
    is_nan.choose(format.infinity() | 1 << (format.fraction_bits - 1), chosen)
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Up,
    Down,
    ToZero,
    ToNearest,
}

pub(super) fn whole(format: Format, x: Word, direction: Direction) -> Word {
    let (sign, magnitude) = (format.sign(x), format.magnitude(x));
    let field = magnitude >> format.fraction_bits;
    let places = (-field + (format.bias() + format.fraction_bits)).at_least_zero();
    let fraction = (x.constant(1) << places) - 1;
    // What is added before the fraction is cut off, and whether a magnitude below 1 becomes 1.
    let away_if = |flag| (fraction * flag, magnitude.is_above(0) & flag);
    let (increment, reaches_one) = match direction {
        Direction::Up => away_if(!sign),
        Direction::Down => away_if(sign),
        Direction::ToZero => (x.constant(0), x.constant(0)),
        Direction::ToNearest => (
            (fraction >> 1) + ((magnitude >> places) & fraction & 1),
            magnitude.is_above(format.power_of_two(-1)),
        ),
    };
    let rounded = (magnitude + increment) >> places << places;
    let is_small = field.is_below(format.bias());
    let rounded = is_small.choose(reaches_one * format.power_of_two(0), rounded);
    format.with_sign(rounded | format.quiet_if(format.is_nan(magnitude)), sign)
}
