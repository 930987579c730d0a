//! What one operation or comparison of CLIF does to the true range, and to the seen one.

use cranelift_bpf_asm::{AluOp, JumpCond, Width};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Opcode, Type};

use super::{Span, extremes};
use crate::value::numbers::width;
use crate::value::{Known, Order, Range, is_signed, low_mask, signed};

pub(super) fn extend(range: Range, ty: Type, signed: bool) -> Range {
    match ty.bits() {
        bits @ ..64 => range.extend(Order { bits, signed }),
        _ => range,
    }
}

pub(super) fn extended(known: Known, ty: Type, signed: bool) -> Known {
    let actual = extend(known.actual, ty, signed);
    let seen = if known.seen == known.actual {
        actual
    } else {
        extend(known.seen, ty, signed)
    };
    Known {
        actual,
        seen,
        ..known
    }
}

/// The result of an operation that the verifier follows as well as we do.
pub(super) fn followed(op: AluOp, width: Width, lhs: Known, rhs: Known) -> Known {
    let actual = Range::apply(op, width, &lhs.actual, &rhs.actual);
    let is_all_seen = lhs.actual == lhs.seen && rhs.actual == rhs.seen;
    Known {
        actual,
        seen: if is_all_seen {
            actual
        } else {
            Range::apply(op, width, &lhs.seen, &rhs.seen)
        },
        exact: lhs.exact && rhs.exact,
    }
}

/// Of two descriptions of one value, as much as one range can hold.
pub(super) fn both(a: Range, b: Range, ty: Type) -> Range {
    // An extension would make nonsense of an empty range.
    if a.is_empty() || b.is_empty() {
        return if a.is_empty() { a } else { b };
    } else if ty.bits() == 64 {
        return a.intersect(b);
    }
    let [unsigned, signed] = [false, true].map(|it| extend(a, ty, it).intersect(extend(b, ty, it)));
    if Span::of(&signed).width() < Span::of(&unsigned).width() {
        signed
    } else {
        unsigned
    }
}

/// A narrow value is in one range, whether it is held with its sign or without.
pub(super) fn either(a: Known, b: Known, ty: Type) -> Known {
    let union = |a: Range, b: Range| {
        // A choice that is never made has a range that is nonsense, and would spoil the other.
        if a.is_empty() || b.is_empty() {
            return if a.is_empty() { b } else { a };
        } else if a == b || ty.bits() == 64 {
            return a.union(b);
        }
        let [unsigned, signed] = [false, true].map(|it| extend(a, ty, it).union(extend(b, ty, it)));
        if Span::of(&signed).width() < Span::of(&unsigned).width() {
            signed
        } else {
            unsigned
        }
    };
    let actual = union(a.actual, b.actual);
    Known {
        actual,
        seen: if (a.seen, b.seen) == (a.actual, b.actual) {
            actual
        } else {
            union(a.seen, b.seen)
        },
        exact: a.exact && b.exact,
    }
}

pub(super) fn admits(range: Range, ty: Type, cond: JumpCond, rhs: Range) -> bool {
    let in_order = |order: Order| {
        extend(range, ty, order.signed).admits(cond, order, &extend(rhs, ty, order.signed))
    };
    match cond {
        JumpCond::Eq | JumpCond::Ne => in_order(Order::S64) && in_order(Order::U64),
        _ => in_order(if is_signed(cond) {
            Order::S64
        } else {
            Order::U64
        }),
    }
}

pub(super) fn refined(range: Range, ty: Type, cond: JumpCond, rhs: Range) -> Range {
    // An unsigned test may leave only one side of a narrow range that spans zero.
    if ty.bits() < 64 && signed(cond).is_some() {
        let whole = extend(range, ty, true);
        let Span { min, max } = Span::of(&whole);
        let sides = [(min, -1), (0, max)].map(|(min, max)| Range::between(min as u64, max as u64));
        if min < 0 && max >= 0 {
            let within = |side| refined_whole(both(side, range, ty), ty, cond, rhs);
            match sides.map(|it| admits(it, ty, cond, rhs)) {
                [true, false] => return within(sides[0]),
                [false, true] => return within(sides[1]),
                _ => {}
            }
        }
    }
    refined_whole(range, ty, cond, rhs)
}

fn refined_whole(range: Range, ty: Type, cond: JumpCond, rhs: Range) -> Range {
    // A test of equality is read in the order in which the range is tighter.
    let signed = is_signed(cond)
        || (matches!(cond, JumpCond::Eq | JumpCond::Ne)
            && Span::of(&extend(range, ty, true)).width()
                < Span::of(&extend(range, ty, false)).width());
    let narrowed =
        extend(range, ty, signed).refine(cond, Width::W64, &extend(rhs, ty, signed), true);
    both(narrowed, range, ty)
}

/// A shift's count has been extended with zeros.
pub(super) fn binary(opcode: Opcode, ty: Type, a: Known, b: Known) -> Known {
    let known = by_ranges(opcode, ty, a, b);
    if matches!(opcode, Opcode::Iadd | Opcode::Isub) {
        return known;
    }
    let is_all_seen = known.exact && [a, b].iter().all(|it| it.seen == it.actual);
    let [a, b] = [a, b].map(|it| Span::of(&extend(it.actual, ty, true)));
    let extremes = extremes::of_operation(opcode, ty.bits(), a, b).filter(|it| it.fits(ty, true));
    let Some(Span { min, max }) = extremes else {
        return known;
    };
    let narrowed = |range| both(Range::between(min as u64, max as u64), range, ty);
    match is_all_seen {
        true => known.map(narrowed),
        false => Known {
            actual: narrowed(known.actual),
            ..known
        },
    }
}

fn by_ranges(opcode: Opcode, ty: Type, a: Known, b: Known) -> Known {
    let as_read = |known, signed| extended(known, ty, signed);
    let is_natural = |range: &Range| Span::of(range).min >= 0;
    // The verifier follows no product of a negative number.
    let scaled = |product: Known| {
        let is_negative = |it: Known| Span::of(&extend(it.seen, ty, true)).max < 0;
        seen_if(
            product.exact || !(is_negative(a) || is_negative(b)),
            product,
        )
    };
    let count = b
        .actual
        .bits
        .as_constant()
        .map(|it| Known::constant(it % u64::from(ty.bits())));
    match (opcode, count) {
        (Opcode::Iadd | Opcode::Isub, _) => {
            let op = if opcode == Opcode::Iadd {
                AluOp::Add
            } else {
                AluOp::Sub
            };
            seen_if(
                !lowers_past_the_sign(opcode, ty, a, b),
                followed(op, width(ty), a, b),
            )
        }
        (Opcode::Ishl, Some(count)) if b.exact => {
            scaled(followed(AluOp::Lsh, width(ty), as_read(a, false), count))
        }
        (Opcode::Ushr, Some(count)) if b.exact => {
            followed(AluOp::Rsh, Width::W64, as_read(a, false), count)
        }
        (Opcode::Sshr, Some(count)) if b.exact => {
            followed(AluOp::Arsh, Width::W64, as_read(a, true), count)
        }
        (Opcode::Ushr, _) => {
            let counts = b.actual.interval(Order::U64);
            let is_whole = counts.min <= counts.max && counts.max < ty.bits().into();
            let most = as_read(a, false).actual.interval(Order::U64).max;
            Known::hidden(Range::between(
                0,
                most >> if is_whole { counts.min } else { 0 },
            ))
        }
        (Opcode::Ishl, _) if b.actual.bits.max() < ty.bits().into() => {
            let counts = b.actual.interval(Order::U64);
            let [least, most] = [counts.min.min(counts.max), counts.max].map(|it| 1 << it.min(63));
            let powers = Range::between(least, most);
            Known::hidden(Range::apply(
                AluOp::Mul,
                width(ty),
                &as_read(a, false).actual,
                &powers,
            ))
        }
        (Opcode::Imul, _) if a.exact || b.exact => scaled(followed(
            AluOp::Mul,
            width(ty),
            as_read(a, false),
            as_read(b, false),
        )),
        (Opcode::Imul | Opcode::Band | Opcode::Bor | Opcode::Bxor, _) => {
            let op = match opcode {
                Opcode::Imul => AluOp::Mul,
                Opcode::Band => AluOp::And,
                Opcode::Bor => AluOp::Or,
                _ => AluOp::Xor,
            };
            let (a, b) = if a.exact { (b, a) } else { (a, b) };
            let result = Known::apply(op, width(ty), &as_read(a, false), &as_read(b, false));
            // Lowering takes no care of the checks of these operands, or of a narrow result's extension.
            let is_kept = if opcode == Opcode::Band {
                b.exact
            } else {
                ty.bits() >= 32
            };
            seen_if(result.exact || is_kept, result)
        }
        (Opcode::Udiv | Opcode::Urem, _) => {
            divided(opcode == Opcode::Urem, as_read(a, false), as_read(b, false))
        }
        (Opcode::Sdiv | Opcode::Srem, _) => match (as_read(a, true), as_read(b, true)) {
            (a, b) if is_natural(&a.actual) && is_natural(&b.actual) => {
                Known::hidden(divided(opcode == Opcode::Srem, a, b).actual)
            }
            _ => Known::NOTHING,
        },
        (Opcode::Umin, _) => extreme(JumpCond::Le, ty, a, b),
        (Opcode::Umax, _) => extreme(JumpCond::Ge, ty, a, b),
        (Opcode::Smin, _) => extreme(JumpCond::SLe, ty, a, b),
        (Opcode::Smax, _) => extreme(JumpCond::SGe, ty, a, b),
        _ => Known::NOTHING,
    }
}

pub(super) fn seen_if(is_seen: bool, known: Known) -> Known {
    if is_seen {
        known
    } else {
        Known::hidden(known.actual)
    }
}

/// A constant is subtracted by adding its negation, which overflows without the sign. So the
/// verifier loses the range if it may overflow with the sign too.
fn lowers_past_the_sign(opcode: Opcode, ty: Type, a: Known, b: Known) -> bool {
    let by = Span::of(&extend(b.actual, ty, true));
    let lowers = if opcode == Opcode::Iadd {
        by.max < 0
    } else {
        by.min > 0
    };
    ty.bits() >= 32
        && b.exact
        && !a.exact
        && lowers
        && Span::of(&extend(a.seen, ty, true)).min == i64::MIN >> (64 - ty.bits())
}

/// Division by a power of two is lowered to a mask or a shift. The verifier follows no other.
fn divided(is_remainder: bool, a: Known, b: Known) -> Known {
    match b.actual.bits.as_constant().filter(|_| b.exact) {
        Some(divisor) if divisor.is_power_of_two() && is_remainder => {
            Known::apply(AluOp::And, Width::W64, &a, &Known::constant(divisor - 1))
        }
        Some(divisor) if divisor.is_power_of_two() => followed(
            AluOp::Rsh,
            Width::W64,
            a,
            Known::constant(divisor.ilog2().into()),
        ),
        _ if is_remainder => {
            Known::hidden(Range::apply(AluOp::Mod, Width::W64, &a.actual, &b.actual))
        }
        _ => {
            let [a, b] = [a, b].map(|it| it.actual.interval(Order::U64));
            Known::hidden(Range::between(0, a.max / b.min.max(1)))
        }
    }
}

/// Whichever of `a` and `b` stands in the relation `cond` to the other.
fn extreme(cond: JumpCond, ty: Type, a: Known, b: Known) -> Known {
    let chosen = |it: Known, other: Known| Known {
        actual: refined(it.actual, ty, cond, other.actual),
        seen: if other.exact || it.exact {
            refined(it.seen, ty, cond, other.seen)
        } else {
            it.seen
        },
        exact: it.exact,
    };
    let (order, signed) = if is_signed(cond) {
        (Order::S64, true)
    } else {
        (Order::U64, false)
    };
    let can_win = |it: Range, other: Range| {
        extend(it, ty, signed).admits(cond, order, &extend(other, ty, signed))
    };
    // Old verifiers take both ways at a comparison of two variables, whatever their ranges.
    let is_decided = a.exact || b.exact;
    let mut known = match (can_win(a.seen, b.seen), can_win(b.seen, a.seen)) {
        (true, false) if is_decided => a,
        (false, true) if is_decided => b,
        _ => either(
            chosen(a, b),
            chosen(b, a),
            if ty.bits() > 32 { I64 } else { ty },
        ),
    };
    if !can_win(a.actual, b.actual) {
        known.actual = b.actual;
    } else if !can_win(b.actual, a.actual) {
        known.actual = a.actual;
    }
    known
}

/// The result of `iabs`.
pub(super) fn magnitude(ty: Type, number: Known) -> Known {
    let Span { min, max } = Span::of(&extend(number.actual, ty, true));
    if min > max {
        return Known::NOTHING;
    }
    let least = 0.clamp(min, max).unsigned_abs();
    Known::hidden(Range::between(
        least,
        min.unsigned_abs().max(max.unsigned_abs()),
    ))
}

/// The result of `clz`, `ctz` or `popcnt`.
pub(super) fn bits_counted(opcode: Opcode, ty: Type, operand: Known) -> Known {
    let (bits, interval) = (
        ty.bits().into(),
        extend(operand.actual, ty, false).interval(Order::U64),
    );
    let [shortest, longest] =
        [interval.min, interval.max].map(|it| u64::from(64 - it.leading_zeros()));
    Known::hidden(match opcode {
        _ if interval.min > interval.max || longest > bits => Range::between(0, bits),
        Opcode::Clz => Range::between(bits - longest, bits - shortest),
        Opcode::Ctz if shortest == 0 => Range::between(0, bits),
        Opcode::Ctz => Range::between(0, longest - 1),
        _ => Range::between(shortest.min(1), longest),
    })
}

/// The range of a number of `operand` whose product with a positive `factor` is in `product`.
pub(super) fn before_scaling(
    product: Range,
    operand: Range,
    factor: i64,
    ty: Type,
) -> Option<Range> {
    let Span { min, max } = Span::of(&extend(operand, ty, true));
    let (min, max) = (min.checked_mul(factor)?, max.checked_mul(factor)?);
    let product = Span::of(&extend(product, ty, true));
    let (least, most) = (min.max(product.min), max.min(product.max));
    let (least, most) = (
        least.checked_add(factor - 1)?.div_euclid(factor),
        most.div_euclid(factor),
    );
    (Span { min, max }.fits(ty, true) && least <= most)
        .then(|| Range::between(least as u64, most as u64))
}

/// The range of a number that is no multiple of `unit`. So `bits / 8` stays in the last byte if `bits % 8` are left.
pub(super) fn without_last_multiple(range: Range, unit: u64, ty: Type) -> Range {
    match Span::of(&extend(range, ty, true)) {
        Span {
            min: min @ 0..,
            max,
        } if min < max && (max as u64).is_multiple_of(unit) => {
            both(Range::between(min as u64, max as u64 - 1), range, ty)
        }
        _ => range,
    }
}

/// The range of a number whose unsigned quotient by `divisor` is in `quotient`.
pub(super) fn before_division(quotient: Range, divisor: i64, ty: Type) -> Option<Range> {
    let Span { min, max } = Span::of(&extend(quotient, ty, false));
    let (min, max) = (
        min.checked_mul(divisor)?,
        max.checked_add(1)?.checked_mul(divisor)? - 1,
    );
    let most = low_mask(ty.bits().min(63)) as i64;
    Span { min, max }
        .lies_within(0, most)
        .then(|| Range::between(min as u64, max as u64))
}
