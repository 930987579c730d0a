//! The language of the routines: straight-line arithmetic on 64-bit words, recorded as a [`Recipe`].
//!
//! A *flag* is a word that is 0 or 1. Choices multiply by flags, since a jump would double the
//! verifier's work. So would `&` or `|` of a constant with a word that is 0 or -1, for newer verifiers.

use std::cell::RefCell;
use std::ops;

/// An operation on two words. A shift takes its count modulo 64, and no divisor is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
}

impl Operator {
    #[inline]
    fn apply(self, a: u64, b: u64) -> u64 {
        match self {
            Operator::Add => a.wrapping_add(b),
            Operator::Subtract => a.wrapping_sub(b),
            Operator::Multiply => a.wrapping_mul(b),
            Operator::Divide => a / b,
            Operator::And => a & b,
            Operator::Or => a | b,
            Operator::Xor => a ^ b,
            Operator::ShiftLeft => a << (b % 64),
            Operator::ShiftRight => a >> (b % 64),
            Operator::ShiftRightSigned => (a as i64 >> (b % 64)) as u64,
        }
    }
}

/// How one word comes about.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The argument at this position.
    Argument(usize),
    /// A constant.
    Constant(i64),
    /// An operation on the words of two earlier steps.
    Apply(Operator, usize, usize),
}

/// All that a routine does. It is compiled for BPF, evaluated for constants, and given to the solver.
#[derive(Debug)]
pub struct Recipe {
    /// The steps, in order. The last gives the result.
    pub steps: Vec<Step>,
}

impl Recipe {
    pub(super) fn record(routine: impl for<'a> FnOnce([Word<'a>; 3]) -> Word<'a>) -> Self {
        let steps = RefCell::new(Vec::new());
        let result = routine([0, 1, 2].map(|at| Word::new(&steps, Step::Argument(at)))).index;
        let mut steps = steps.into_inner();
        steps.truncate(result + 1);
        Self { steps }
    }

    /// The routine's result.
    pub fn evaluate(&self, arguments: [u64; 3]) -> u64 {
        let mut words = vec![0; self.steps.len()];
        for (index, &step) in self.steps.iter().enumerate() {
            words[index] = match step {
                Step::Argument(at) => arguments[at],
                Step::Constant(value) => value as u64,
                Step::Apply(operator, a, b) => operator.apply(words[a], words[b]),
            };
        }
        words[words.len() - 1]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Word<'a> {
    steps: &'a RefCell<Vec<Step>>,
    index: usize,
}

/// A word or a constant.
pub(super) trait Operand<'a>: Copy {
    fn beside(self, other: Word<'a>) -> Word<'a>;
}

impl<'a> Operand<'a> for Word<'a> {
    fn beside(self, _: Word<'a>) -> Word<'a> {
        self
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Word<'a>) -> Word<'a> {
        Word::new(other.steps, Step::Constant(self))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $operator:ident,)*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Word<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(Operator::$operator, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl ops::Neg for Word<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.constant(0) - self
    }
}

/// The opposite of a flag.
impl ops::Not for Word<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ 1
    }
}

impl<'a> Word<'a> {
    fn new(steps: &'a RefCell<Vec<Step>>, step: Step) -> Self {
        let index = steps.borrow().len();
        steps.borrow_mut().push(step);
        Self { steps, index }
    }

    fn apply(self, operator: Operator, other: impl Operand<'a>) -> Self {
        let other = other.beside(self);
        Self::new(self.steps, Step::Apply(operator, self.index, other.index))
    }

    pub fn constant(self, value: i64) -> Self {
        value.beside(self)
    }

    pub fn signed_shr(self, count: i64) -> Self {
        self.apply(Operator::ShiftRightSigned, count)
    }

    pub fn low_bits(self, count: i64) -> Self {
        match count {
            ..32 => self & ((1 << count) - 1),
            _ => self << (64 - count) >> (64 - count),
        }
    }

    pub fn is_negative(self) -> Self {
        self >> 63
    }

    /// Here and in the other comparisons, the difference must fit in a signed word.
    pub fn is_below(self, other: impl Operand<'a>) -> Self {
        (self - other).is_negative()
    }

    pub fn is_above(self, other: impl Operand<'a>) -> Self {
        other.beside(self).is_below(self)
    }

    /// For a word that is not negative.
    pub fn is_zero(self) -> Self {
        self.is_below(1)
    }

    pub fn has_any_bit(self) -> Self {
        (-self | self).is_negative()
    }

    /// For a flag.
    pub fn choose(self, if_set: impl Operand<'a>, otherwise: Self) -> Self {
        (if_set.beside(self) - otherwise) * self + otherwise
    }

    pub fn negated_if(self, flag: Self) -> Self {
        (self ^ -flag) + flag
    }

    pub fn at_least_zero(self) -> Self {
        self * !self.is_negative()
    }

    pub fn at_most(self, limit: impl Operand<'a>) -> Self {
        let excess = self - limit;
        excess * excess.is_negative() + limit
    }

    /// The greater of two words, and then the lesser.
    pub fn sorted(self, other: Self) -> (Self, Self) {
        let difference = self - other;
        let shortfall = difference * difference.is_negative();
        (self - shortfall, other + shortfall)
    }

    /// Shifts right, and sets the lowest bit if a set bit is lost, which is all that rounding needs.
    /// The word is not negative, and the count is below 64.
    pub fn sticky_shr(self, count: impl Operand<'a>) -> Self {
        let kept = self >> count;
        (kept << count).is_below(self) | kept
    }

    /// The upper word of the unsigned product.
    pub fn high_product(self, other: Self) -> Self {
        let (a_low, a_high) = (self.low_bits(32), self >> 32);
        let (b_low, b_high) = (other.low_bits(32), other >> 32);
        let first = ((a_low * b_low) >> 32) + b_low * a_high;
        let second = a_low * b_high + first.low_bits(32);
        a_high * b_high + (first >> 32) + (second >> 32)
    }
}
