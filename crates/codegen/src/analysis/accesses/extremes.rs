//! The least and the greatest result of an operation from those of its operands, and the reverse. All have their signs.
//!
//! A `Range` follows a product, a quotient or a mask only as far as the verifier does, which gives up below zero.

use cranelift_codegen::ir::Opcode;

use super::Span;

/// The bits of a longer span are not looked at, since it has too many aligned runs.
const MOST_WIDTH: u64 = 1 << 16;

/// The result is of whole numbers. It holds for those of `bits` bits only if it fits them.
pub(super) fn of_operation(opcode: Opcode, bits: u32, a: Span, b: Span) -> Option<Span> {
    (a.min <= a.max && b.min <= b.max).then_some(())?;
    let (are_natural, is_count) = (
        a.min >= 0 && b.min >= 0,
        b.lies_within(0, i64::from(bits.min(63)) - 1),
    );
    match opcode {
        Opcode::Iadd => at_corners(a, b, i64::checked_add),
        Opcode::Isub => at_corners(a, b, i64::checked_sub),
        Opcode::Smin => at_corners(a, b, |a, b| Some(a.min(b))),
        Opcode::Smax => at_corners(a, b, |a, b| Some(a.max(b))),
        Opcode::Imul => at_corners(a, b, i64::checked_mul),
        Opcode::Ishl if is_count => at_corners(a, b, |a, count| a.checked_mul(1 << count)),
        Opcode::Sshr if is_count => at_corners(a, b, |a, count| Some(a >> count)),
        Opcode::Ushr if is_count && are_natural => of_operation(Opcode::Sshr, bits, a, b),
        Opcode::Sdiv => quotients(a, b),
        Opcode::Udiv if are_natural => quotients(a, b),
        Opcode::Srem => remainders(a, b),
        Opcode::Urem if are_natural => remainders(a, b),
        // What more were known of a number's lowest bits would only get a clamp on its way to a loop or a call.
        Opcode::Band if b.max < 0 || b.max & 1 == 0 => by_runs(a, b, |a, b| a & b),
        Opcode::Bor => by_runs(a, b, |a, b| a | b),
        Opcode::Bxor => by_runs(a, b, |a, b| a ^ b),
        _ => None,
    }
}

/// An operation on one variable, whose result tells where that lies.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reversible {
    /// `sshr`.
    Floor {
        divisor: i64,
    },
    /// `sdiv`.
    Quotient {
        divisor: i64,
    },
    /// `band` or `bor`, which clears or sets some of the lowest bits.
    Rounded {
        down: i64,
        up: i64,
    },
    Xor(i64),
    Negation,
    Magnitude,
}

impl Reversible {
    /// `constant` is the second operand, if there is one.
    pub fn new(opcode: Opcode, bits: u32, constant: Option<i64>) -> Option<Self> {
        let is_low = |mask: i64| (1..MOST_WIDTH as i64).contains(&mask);
        Some(match (opcode, constant) {
            (Opcode::Ineg, _) => Self::Negation,
            (Opcode::Iabs, _) => Self::Magnitude,
            (Opcode::Bnot, _) => Self::Xor(-1),
            (Opcode::Bxor, Some(mask)) if is_low(mask) || mask == -1 => Self::Xor(mask),
            (Opcode::Band, Some(mask)) if is_low(!mask) => Self::Rounded { down: !mask, up: 0 },
            (Opcode::Bor, Some(mask)) if is_low(mask) && mask >> (bits - 1) == 0 => {
                Self::Rounded { down: 0, up: mask }
            }
            (Opcode::Sshr, Some(count @ 0..32)) if count < bits.into() => Self::Floor {
                divisor: 1 << count,
            },
            (Opcode::Sdiv, Some(divisor @ 2..)) => Self::Quotient { divisor },
            _ => return None,
        })
    }

    /// The numbers of `bits` bits that may give one of `results`.
    pub fn operands(self, bits: u32, results: Span) -> Option<Span> {
        let (min, max) = (i128::from(results.min), i128::from(results.max));
        let least = -1 << (bits - 1);
        let (min, max) = match self {
            _ if min > max => return None,
            Self::Floor { divisor } => (
                min * i128::from(divisor),
                (max + 1) * i128::from(divisor) - 1,
            ),
            Self::Quotient { divisor } => {
                let (divisor, most_left) = (i128::from(divisor), i128::from(divisor) - 1);
                let (below, above) = (i128::from(min <= 0), i128::from(max >= 0));
                (
                    min * divisor - below * most_left,
                    max * divisor + above * most_left,
                )
            }
            Self::Rounded { down, up } => (min - i128::from(up), max + i128::from(down)),
            Self::Xor(-1) => (!max, !min),
            Self::Xor(mask) => return by_runs(results, Span::only(mask), |a, b| a ^ b),
            // The least number is its own negation.
            Self::Negation | Self::Magnitude if min == least => return None,
            Self::Negation => (-max, -min),
            Self::Magnitude => (-max, max),
        };
        let [min, max] = [min, max].map(|it| it.clamp(least, !least) as i64);
        (min <= max).then_some(Span { min, max })
    }
}

/// For an operation that only rises or only falls with each operand, while the other stays as it is.
fn at_corners(a: Span, b: Span, apply: impl Fn(i64, i64) -> Option<i64>) -> Option<Span> {
    let side = |a| Some(Span::only(apply(a, b.min)?).union(Span::only(apply(a, b.max)?)));
    Some(side(a.min)?.union(side(a.max)?))
}

/// A division by zero traps, or gives zero.
fn quotients(a: Span, b: Span) -> Option<Span> {
    let negative = Span {
        max: b.max.min(-1),
        ..b
    };
    let positive = Span {
        min: b.min.max(1),
        ..b
    };
    let mut all = b.contains(0).then_some(Span::only(0));
    for divisors in [negative, positive]
        .into_iter()
        .filter(|it| it.min <= it.max)
    {
        let some = at_corners(a, divisors, i64::checked_div)?;
        all = Some(all.map_or(some, |it| it.union(some)));
    }
    all
}

/// A remainder has the dividend's sign. One by zero traps, or is the dividend.
fn remainders(a: Span, b: Span) -> Option<Span> {
    if quotients(a, b) == Some(Span::only(0)) {
        return Some(a);
    } else if b.contains(0) {
        return Some(a.union(Span::only(0)));
    }
    let most = b.min.checked_abs()?.max(b.max.abs()) - 1;
    Some(Span {
        min: a.min.clamp(-most, 0),
        max: a.max.clamp(0, most),
    })
}

/// For an operation on each bit, with a constant. In an aligned run of numbers each low bit takes both values.
fn by_runs(a: Span, b: Span, apply: fn(i64, i64) -> i64) -> Option<Span> {
    let (numbers, constant) = if b.width() == 0 { (a, b) } else { (b, a) };
    (constant.width() == 0 && numbers.width() < MOST_WIDTH).then_some(())?;
    let (mut first, mut all) = (numbers.min, Span::only(apply(numbers.min, constant.min)));
    loop {
        let left = numbers.max.abs_diff(first) + 1;
        let low = (1 << first.trailing_zeros().min(left.ilog2())) - 1;
        let [clear, set] = [first, first | low].map(|it| apply(it, constant.min));
        all = all.union(Span {
            min: clear & set,
            max: clear | set,
        });
        if first | low == numbers.max {
            return Some(all);
        }
        first = (first | low) + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(opcode: Opcode, a: i64, b: i64) -> i64 {
        match opcode {
            Opcode::Iadd => a + b,
            Opcode::Isub => a - b,
            Opcode::Smin => a.min(b),
            Opcode::Smax => a.max(b),
            Opcode::Imul => a * b,
            Opcode::Ishl => a << b,
            Opcode::Sshr | Opcode::Ushr => a >> b,
            Opcode::Sdiv | Opcode::Udiv => a.checked_div(b).unwrap_or(0),
            Opcode::Srem | Opcode::Urem => a.checked_rem(b).unwrap_or(a),
            Opcode::Band => a & b,
            Opcode::Bor => a | b,
            _ => a ^ b,
        }
    }

    #[test]
    fn every_result_lies_within_and_both_ends_are_reached_but_by_a_remainder() {
        use Opcode::*;
        let spans = |most: i64| {
            (-most..=most).flat_map(move |min| (min..=most).map(move |max| Span { min, max }))
        };
        for opcode in [
            Iadd, Isub, Smin, Smax, Imul, Ishl, Sshr, Ushr, Sdiv, Udiv, Srem, Urem, Band, Bor, Bxor,
        ] {
            let pairs = spans(18).flat_map(|a| spans(6).map(move |b| (a, b)));
            let found = pairs.filter_map(|(a, b)| Some((a, b, of_operation(opcode, 8, a, b)?)));
            let found = Vec::from_iter(found);
            assert!(found.len() > 1000, "{opcode}");
            for (a, b, span) in found {
                let results = (a.min..=a.max)
                    .flat_map(|a| (b.min..=b.max).map(move |b| result(opcode, a, b)));
                let exact = results.map(Span::only).reduce(Span::union).unwrap();
                let is_right = match opcode {
                    Srem | Urem => exact.lies_within(span.min, span.max),
                    _ => exact == span,
                };
                assert!(is_right, "{a:?} {opcode} {b:?} is {exact:?}, not {span:?}");
            }
        }
    }

    #[test]
    fn every_byte_lies_among_the_operands_of_its_result() {
        use Opcode::*;
        let unary = [Ineg, Iabs, Bnot].map(|it| (it, None));
        let binary = [Bxor, Band, Bor, Sshr, Sdiv]
            .into_iter()
            .flat_map(|it| (-128..128).map(move |by| (it, Some(by))));
        let mut bounded = 0;
        for (opcode, by) in binary.chain(unary) {
            let Some(operation) = Reversible::new(opcode, 8, by) else {
                continue;
            };
            for operand in -128..128i64 {
                let made = match opcode {
                    Ineg => -operand,
                    Iabs => operand.abs(),
                    _ => result(opcode, operand, by.unwrap_or(-1)),
                };
                let made = Span::only((made as i8).into());
                for results in [0, -128, 127]
                    .map(|it| made.union(Span::only(it)))
                    .into_iter()
                    .chain([made])
                {
                    let operands = operation.operands(8, results);
                    assert!(
                        operands.is_none_or(|it| it.contains(operand)),
                        "{operand} {operation:?} {results:?}"
                    );
                    bounded += usize::from(operands.is_some_and(|it| it.width() < 255));
                }
            }
        }
        assert!(bounded > 100_000, "{bounded}");
    }

    #[test]
    fn the_ends_of_a_word_do_not_overflow() {
        let [least, most, minus_one, two] = [i64::MIN, i64::MAX, -1, 2].map(Span::only);
        assert_eq!(of_operation(Opcode::Sdiv, 64, least, minus_one), None);
        assert_eq!(of_operation(Opcode::Srem, 64, two, least), Some(two));
        assert_eq!(of_operation(Opcode::Imul, 64, most, two), None);
        assert_eq!(of_operation(Opcode::Ishl, 64, least, two), None);
        assert_eq!(of_operation(Opcode::Bxor, 64, most, minus_one), Some(least));
    }
}
