//! `x * y + z`, with one rounding.

use super::format::{Format, Number};
use super::word::Word;

/// The width of a low word, which leaves room for a carry and a sign.
const LOW_BITS: i64 = 62;

/// A significand of two words. The high one has the sign.
#[derive(Clone, Copy)]
struct Wide<'a> {
    high: Word<'a>,
    low: Word<'a>,
}

impl<'a> Wide<'a> {
    fn carried(high: Word<'a>, low: Word<'a>) -> Self {
        Self {
            high: high + low.signed_shr(LOW_BITS),
            low: low.low_bits(LOW_BITS),
        }
    }

    fn sticky_shr(self, count: Word<'a>) -> Self {
        let is_far = count.is_above(LOW_BITS);
        let low = is_far.choose(self.high | self.low.is_above(0), self.low);
        let high = self.high * !is_far;
        let count = (count - is_far * LOW_BITS).at_most(LOW_BITS);
        Self {
            low: low.sticky_shr(count) | (high << (-count + LOW_BITS)).low_bits(LOW_BITS),
            high: high >> count,
        }
    }

    /// `exponent` is that of the high word.
    fn normalised(self, exponent: Word<'a>) -> Number<'a> {
        let is_short = self.high.is_zero();
        let start = Number {
            exponent: exponent - is_short * LOW_BITS,
            significand: self.high | (self.low * is_short),
        };
        let normal = start.normalised(LOW_BITS);
        let rest = (self.low * !is_short).sticky_shr(normal.exponent - start.exponent + LOW_BITS);
        Number {
            significand: normal.significand | rest,
            ..normal
        }
    }
}

pub(super) fn multiply_add<'a>(format: Format, [x, y, z]: [Word<'a>; 3]) -> Word<'a> {
    /// It takes a zero's exponent below every other.
    const FAR: i64 = 1 << 13;

    let (product_sign, addend_sign) = (format.sign(x ^ y), format.sign(z));
    let subtracts = product_sign ^ addend_sign;
    let (large, small) = format.magnitude(x).sorted(format.magnitude(y));
    let addend = format.magnitude(z);
    let has_special_factor = format.is_special(large);
    let is_nan = format.is_nan(large + small.is_zero())
        | format.is_nan(addend + (has_special_factor & subtracts));
    let is_special = has_special_factor | format.is_special(addend);

    // If even the larger factor is subnormal, only the product's sign can matter.
    let (a, b) = (format.unpack(large), format.unpack_normal(small));
    let product_exponent = a.exponent + b.exponent + (3 - format.bias()) - !b.is_normal() * FAR;
    let (a, b) = (a.significand >> 1, b.significand >> 1);
    let low = a * b;
    let product = Wide {
        high: (a.high_product(b) << (64 - LOW_BITS)) | (low >> LOW_BITS),
        low: low.low_bits(LOW_BITS),
    };
    let addend = format.unpack_normal(addend);
    let addend_exponent = addend.exponent + 1 - !addend.is_normal() * FAR;

    // The term with the lesser exponent is shifted to the other.
    let addend_leads = product_exponent.is_below(addend_exponent);
    let (exponent, lesser) = product_exponent.sorted(addend_exponent);
    let exchange = ((addend.significand >> 1) - product.high) * addend_leads;
    let trailing = Wide {
        high: (addend.significand >> 1) - exchange,
        low: product.low * addend_leads,
    };
    let (high, low) = (product.high + exchange, product.low - trailing.low);
    let trailing = trailing.sticky_shr(exponent - lesser);
    let sum = Wide::carried(
        high + trailing.high.negated_if(subtracts),
        low + trailing.low.negated_if(subtracts),
    );
    let flips = sum.high.is_negative();
    let sum = Wide::carried(sum.high.negated_if(flips), sum.low.negated_if(flips));
    let sum = sum.normalised(exponent);

    let sign = product_sign ^ (addend_leads & subtracts) ^ flips;
    let sign = sign & (sum.is_normal() | !subtracts);
    let special_sign = addend_sign ^ (has_special_factor & subtracts);
    let sign = is_special.choose(special_sign, sign);
    format.pack(sum, format.class(sign, is_special, is_nan))
}
