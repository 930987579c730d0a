//! Floating point in software: the routines for `f32` and `f64`, exact to IEEE 754.
//!
//! They round to nearest, and have no branch. A NaN that they give is quiet, and is canonical unless
//! an operand was some other NaN. `docs/floating-point.md` has their sizes.

mod arithmetic;
mod convert;
mod format;
mod fused;
mod order;
mod word;

use std::sync::OnceLock;

pub(crate) use self::format::Format;
use self::order::Direction;
pub(crate) use self::order::relation;
use self::word::Word;
pub use self::word::{Operator, Recipe, Step};

/// What a routine computes. A conversion from a float has that float's format, and any other its result's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Add,
    Multiply,
    Divide,
    SquareRoot,
    MultiplyAdd,
    Compare,
    Minimum,
    Maximum,
    Ceil,
    Floor,
    Trunc,
    Nearest,
    /// To the other format.
    Convert,
    FromSigned,
    FromUnsigned,
    /// These take the low word, and then the high one.
    FromSignedPair,
    FromUnsignedPair,
    /// These also take the integer's width, and saturate.
    ToSigned,
    ToUnsigned,
    /// These also take 0 for the low word, or 1 for the high one.
    ToSignedPair,
    ToUnsignedPair,
}

/// Each kind, in order, with its name and how many words it takes.
const KINDS: [(Kind, &str, usize); 21] = [
    (Kind::Add, "add", 2),
    (Kind::Multiply, "mul", 2),
    (Kind::Divide, "div", 2),
    (Kind::SquareRoot, "sqrt", 1),
    (Kind::MultiplyAdd, "fma", 3),
    (Kind::Compare, "cmp", 2),
    (Kind::Minimum, "min", 2),
    (Kind::Maximum, "max", 2),
    (Kind::Ceil, "ceil", 1),
    (Kind::Floor, "floor", 1),
    (Kind::Trunc, "trunc", 1),
    (Kind::Nearest, "nearest", 1),
    (Kind::Convert, "convert", 1),
    (Kind::FromSigned, "from_i64", 1),
    (Kind::FromUnsigned, "from_u64", 1),
    (Kind::FromSignedPair, "from_i128", 2),
    (Kind::FromUnsignedPair, "from_u128", 2),
    (Kind::ToSigned, "to_sint", 2),
    (Kind::ToUnsigned, "to_uint", 2),
    (Kind::ToSignedPair, "to_i128", 2),
    (Kind::ToUnsignedPair, "to_u128", 2),
];

const COUNT: usize = 2 * KINDS.len();

/// A routine: a kind of operation, on one format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operation(u8);

impl Operation {
    pub(crate) fn new(kind: Kind, format: Format) -> Self {
        Self(2 * kind as u8 + u8::from(format == Format::DOUBLE))
    }

    /// Every operation, in the order of their numbers.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..COUNT as u8).map(Self)
    }

    pub(crate) fn number(self) -> usize {
        self.0.into()
    }

    fn format(self) -> Format {
        [Format::SINGLE, Format::DOUBLE][self.number() % 2]
    }

    /// Such as `f64_add`.
    pub fn name(self) -> String {
        format!("f{}_{}", self.format().bits, KINDS[self.number() / 2].1)
    }

    pub(crate) fn argument_count(self) -> usize {
        KINDS[self.number() / 2].2
    }

    /// Its steps.
    pub fn recipe(self) -> &'static Recipe {
        static RECIPES: [OnceLock<Recipe>; COUNT] = [const { OnceLock::new() }; COUNT];
        RECIPES[self.number()].get_or_init(|| Recipe::record(|words| self.compute(words)))
    }

    fn compute(self, [x, y, z]: [Word; 3]) -> Word {
        let format = self.format();
        match KINDS[self.number() / 2].0 {
            Kind::Add => arithmetic::add(format, x, y),
            Kind::Multiply => arithmetic::multiply(format, x, y),
            Kind::Divide => arithmetic::divide(format, x, y),
            Kind::SquareRoot => arithmetic::square_root(format, x),
            Kind::MultiplyAdd => fused::multiply_add(format, [x, y, z]),
            Kind::Compare => order::compare(format, x, y),
            Kind::Minimum => order::extreme(format, x, y, true),
            Kind::Maximum => order::extreme(format, x, y, false),
            Kind::Ceil => order::whole(format, x, Direction::Up),
            Kind::Floor => order::whole(format, x, Direction::Down),
            Kind::Trunc => order::whole(format, x, Direction::ToZero),
            Kind::Nearest => order::whole(format, x, Direction::ToNearest),
            Kind::Convert if format == Format::SINGLE => convert::promote(x),
            Kind::Convert => convert::demote(x),
            Kind::FromSigned => convert::from_signed(format, x),
            Kind::FromUnsigned => convert::from_unsigned(format, x),
            Kind::FromSignedPair => convert::from_signed_pair(format, x, y),
            Kind::FromUnsignedPair => convert::from_unsigned_pair(format, x, y),
            Kind::ToSigned => convert::to_signed(format, x, y),
            Kind::ToUnsigned => convert::to_unsigned(format, x, y),
            Kind::ToSignedPair => convert::to_signed_pair(format, x, y),
            Kind::ToUnsignedPair => convert::to_unsigned_pair(format, x, y),
        }
    }
}
