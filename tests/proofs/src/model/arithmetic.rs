//! Arithmetic that is more than one operation on terms. Where a definition is shaped to spare the
//! solver, `checks::laws` compares it with the plain one.

use crate::term::{Op, Term};

/// A shift by `count` modulo the width.
pub fn shift(op: Op, x: Term, count: Term) -> Term {
    let width = x.width();
    x.binary(op, count.low(width.ilog2()).zext(width))
}

pub fn rotate_left(x: Term, count: Term) -> Term {
    let width = x.width();
    (0..width.ilog2()).fold(x, |x, level| {
        let by = 1 << level;
        let turned = Term::concat(&[x.bits(width - by, by), x.low(width - by)]);
        count.bit(level).select(turned, x)
    })
}

pub fn sum(x: Term, y: Term) -> Term {
    if x.width() <= 64 {
        return x + y;
    }
    let ([x0, x1], [y0, y1]) = (x.halves(), y.halves());
    Term::concat(&[x0 + y0, x1 + y1 + (x0 + y0).less(y0).zext(64)])
}

pub fn difference(x: Term, y: Term) -> Term {
    if x.width() <= 64 {
        return x - y;
    }
    let ([x0, x1], [y0, y1]) = (x.halves(), y.halves());
    Term::concat(&[x0 - y0, x1 - y1 - x0.less(y0).zext(64)])
}

/// `-x` if the condition holds, and otherwise `x`.
pub fn negated_if(condition: Term, x: Term) -> Term {
    let mask = condition.fill(x.width());
    difference(x ^ mask, mask)
}

pub fn magnitude(x: Term) -> Term {
    negated_if(x.sign(), x)
}

/// [`Op::Div`] or [`Op::Rem`]. It is done in 64 bits or more, so that the solver sees one function
/// whatever the width.
pub fn divide(op: Op, x: Term, y: Term) -> Term {
    let wide = x.width().max(64);
    x.zext(wide).binary(op, y.zext(wide)).low(x.width())
}

pub fn divide_signed(op: Op, x: Term, y: Term) -> Term {
    let is_negative = match op {
        Op::Div => x.sign() ^ y.sign(),
        _ => x.sign(),
    };
    negated_if(is_negative, divide(op, magnitude(x), magnitude(y)))
}

pub fn product(x: Term, y: Term) -> Term {
    match x.width() {
        ..=64 => x * y,
        _ => low_by_digits(x, y),
    }
}

pub fn high_product(x: Term, y: Term) -> Term {
    match x.width() {
        width @ ..=32 => (x.zext(64) * y.zext(64)).bits(width, width),
        64 => high_by_rows(x, y),
        _ => high_by_columns(x, y),
    }
}

pub fn high_product_signed(x: Term, y: Term) -> Term {
    match x.width() {
        width @ ..=32 => (x.sext(64) * y.sext(64)).bits(width, width),
        _ => high_by_correction(x, y),
    }
}

// No solver can compare two wide multipliers. These write a wide product as long multiplication
// in two digits, which leaves it only the sums to compare.

/// The product of two digits.
fn double(x: Term, y: Term) -> Term {
    match x.width() {
        width @ ..=32 => x.zext(2 * width) * y.zext(2 * width),
        _ => Term::concat(&[x * y, high_product(x, y)]),
    }
}

pub fn low_by_digits(x: Term, y: Term) -> Term {
    let ([x0, x1], [y0, y1]) = (x.halves(), y.halves());
    Term::concat(&[x0 * y0, high_product(x0, y0) + (x0 * y1 + x1 * y0)])
}

pub fn high_by_rows(x: Term, y: Term) -> Term {
    let (width, [x0, x1], [y0, y1]) = (x.width(), x.halves(), y.halves());
    let digit = width / 2;
    // Each sum has a bit to spare, so nothing here relies on its not overflowing.
    let plus = |a, b, carried: Term| double(a, b).zext(width + 1) + carried.zext(width + 1);
    let first = plus(x1, y0, double(x0, y0).halves()[1]);
    let second = plus(x0, y1, first.low(digit));
    let carry = |sum: Term| sum.bits(digit, digit + 1).zext(width);
    double(x1, y1) + carry(first) + carry(second)
}

pub fn high_by_columns(x: Term, y: Term) -> Term {
    let (width, [x0, x1], [y0, y1]) = (x.width(), x.halves(), y.halves());
    let digits = |a, b| double(a, b).halves().map(|digit| digit.zext(width));
    let (lowest, left, right) = (digits(x0, y0), digits(x1, y0), digits(x0, y1));
    let carry = (lowest[1] + left[0] + right[0]).halves()[1].zext(width);
    double(x1, y1) + left[1] + right[1] + carry
}

/// A negative factor is its unsigned value less 2^width.
pub fn high_by_correction(x: Term, y: Term) -> Term {
    let if_negative = |a: Term, b: Term| a.sign().fill(a.width()) & b;
    high_product(x, y) - if_negative(x, y) - if_negative(y, x)
}

/// How many bits are set, in as few bits as hold that.
pub fn population(x: Term) -> Term {
    if x.width() == 1 {
        return x;
    }
    let [low, high] = x.halves().map(population);
    low.zext(low.width() + 1) + high.zext(low.width() + 1)
}

/// How many of the lowest bits are clear, in eight bits.
pub fn trailing_zeros(x: Term) -> Term {
    let count = |n: u32| Term::constant(8, n.into());
    (0..x.width()).rev().fold(count(x.width()), |higher, n| {
        x.bit(n).select(count(n), higher)
    })
}

pub fn leading_zeros(x: Term) -> Term {
    trailing_zeros(x.reversed(1))
}
