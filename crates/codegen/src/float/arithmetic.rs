//! Addition, multiplication, division and square roots.

use super::format::{Format, LEAD, Number};
use super::word::Word;

pub(super) fn add<'a>(format: Format, x: Word<'a>, y: Word<'a>) -> Word<'a> {
    let (a, b) = (format.magnitude(x), format.magnitude(y));
    let subtracts = format.sign(x ^ y);
    let sign = format.sign(x) ^ (a.is_below(b) & subtracts);
    let (large, small) = a.sorted(b);
    // A number and its opposite give +0, or a NaN if they are infinite.
    let cancels = (large - small).is_zero() & subtracts;
    let is_nan = format.is_nan(large + cancels);
    let class = format.class(sign & !cancels, format.is_special(large), is_nan);

    // Both give up a place, to make room for a carry.
    let (large, small) = (format.unpack(large), format.unpack(small));
    let distance = (large.exponent - small.exponent + 1).at_most(63);
    let aligned = small.significand.sticky_shr(distance);
    let sum = Number {
        exponent: large.exponent + 1,
        significand: (large.significand >> 1) + aligned.negated_if(subtracts),
    };
    format.pack(sum.normalised(format.fraction_bits + 2), class)
}

pub(super) fn multiply<'a>(format: Format, x: Word<'a>, y: Word<'a>) -> Word<'a> {
    let sign = format.sign(x ^ y);
    let (large, small) = format.magnitude(x).sorted(format.magnitude(y));
    // Infinity times zero is a NaN too.
    let is_nan = format.is_nan(large + small.is_zero());
    let class = format.class(sign, format.is_special(large), is_nan);

    // If even the larger is subnormal, the product rounds to zero whatever its bits are.
    let (large, small) = (format.unpack(large), format.unpack_normal(small));
    let (a, b) = (large.significand, small.significand);
    let significand = if format == Format::SINGLE {
        (a >> 31) * (b >> 32)
    } else {
        let a = a << 1;
        (a * b).has_any_bit() | a.high_product(b)
    };
    let product = Number {
        exponent: large.exponent + small.exponent + (2 - format.bias()),
        significand,
    };
    format.pack(product.normalised(1), class)
}

pub(super) fn divide<'a>(format: Format, x: Word<'a>, y: Word<'a>) -> Word<'a> {
    let sign = format.sign(x ^ y);
    let (a, b) = (format.magnitude(x), format.magnitude(y));
    let (large, small) = a.sorted(b);
    let is_nan = format.is_nan(large) | large.is_zero() | format.is_special(small);
    let class = format.class(sign, is_nan | format.is_special(a) | b.is_zero(), is_nan);
    let a = a * !format.is_special(b);

    let (a, b) = (format.unpack_normal(a), format.unpack_normal(b));
    let exponent = a.exponent - b.exponent + (format.bias() - 1);
    // Long division, with digits as wide as a word leaves room for.
    let spare = LEAD - format.fraction_bits;
    let divisor = (b.significand >> spare) | (1 << format.fraction_bits);
    let (mut quotient, mut remainder) = (x.constant(0), a.significand >> spare);
    let mut places = 0;
    while places < format.fraction_bits + 3 {
        remainder = remainder << (spare + 1);
        let digit = remainder / divisor;
        quotient = (quotient << (spare + 1)) + digit;
        remainder = remainder - digit * divisor;
        places += spare + 1;
    }
    let quotient = Number {
        exponent,
        significand: (quotient << (LEAD - places)) | remainder.is_above(0),
    };
    format.pack(quotient.normalised(1), class)
}

pub(super) fn square_root(format: Format, x: Word) -> Word {
    let (sign, magnitude) = (format.sign(x), format.magnitude(x));
    let is_nan = format.is_nan(magnitude) | (sign & magnitude.is_above(0));
    let class = format.class(sign, is_nan | format.is_special(magnitude), is_nan);

    let number = format.unpack_normal(magnitude);
    let power = number.exponent + (1 - format.bias());
    // From 1 up to 4, with 60 places, so that the power of two that is left is even.
    let square = number.significand >> 2 << (power & 1);
    // The tangent at 9/4 is at most 9% too high. Three of Newton's steps leave at most 1 too much.
    let mut root = (square >> 30) / 3 + (3 << 28);
    for _ in 0..3 {
        root = root | 1;
        root = (square / root + root) >> 1;
    }
    root = root - square.is_below(root * root);
    let (mut remainder, mut places) = (square - root * root, 30);
    if format == Format::DOUBLE {
        // One more step, on the remainder. The new remainder is small, so its low word is all of it.
        const MORE: i64 = 24;
        root = (remainder << (MORE - 1)) / (root | (1 << places)) + (root << MORE);
        remainder = (square << (2 * MORE)) - root * root;
        root = root - remainder.is_negative();
        places += MORE;
    }
    let root = Number {
        exponent: power.signed_shr(1) + (format.bias() - 1),
        significand: (root << (LEAD - places)) | remainder.has_any_bit(),
    };
    format.finish(format.round(root) * number.is_normal(), class)
}
