//! A sum of whole numbers, each the value of a variable times a constant.

use cranelift_codegen::ir::Value;
use smallvec::SmallVec;

use crate::analysis::accesses::Span;

/// No sum of numbers and factors up to this comes near wrapping at 64 bits.
const MOST: i64 = 1 << 60;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Variable {
    /// A value, read with its sign or without.
    Number {
        value: Value,
        is_signed: bool,
    },
    /// How far a pointer that is chosen or carried round a loop lies into its object.
    Place(Value),
    PacketLength,
}

impl Variable {
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Number { value, .. } | Self::Place(value) => Some(value),
            Self::PacketLength => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Part {
    pub variable: Variable,
    pub factor: i64,
    pub span: Span,
}

#[derive(Clone, Default)]
pub(in crate::analysis::accesses) struct Sum {
    pub(super) parts: SmallVec<[Part; 4]>,
    pub(super) constant: i64,
}

impl Sum {
    pub fn of_constant(constant: i64) -> Self {
        Self {
            constant,
            ..Self::default()
        }
    }

    pub(super) fn of_variable(variable: Variable, span: Span) -> Self {
        let factor = 1;
        Self {
            parts: SmallVec::from_slice(&[Part {
                variable,
                factor,
                span,
            }]),
            constant: 0,
        }
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.parts.is_empty().then_some(self.constant)
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.parts.iter().filter_map(|it| it.variable.value())
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.clone().plus(-1, other)).is_some_and(|it| it.as_constant() == Some(0))
    }

    pub(super) fn factor_of(&self, variable: Variable) -> i64 {
        let part = self.parts.iter().find(|it| it.variable == variable);
        part.map_or(0, |it| it.factor)
    }

    /// `self + factor * other`, unless a coefficient overflows.
    pub fn plus(mut self, factor: i64, other: &Self) -> Option<Self> {
        let add = |ours: i64, theirs: i64| ours.checked_add(theirs.checked_mul(factor)?);
        self.constant = add(self.constant, other.constant)?;
        for part in &other.parts {
            match self
                .parts
                .iter_mut()
                .find(|it| it.variable == part.variable)
            {
                Some(known) => known.factor = add(known.factor, part.factor)?,
                None => self.parts.push(Part {
                    factor: add(0, part.factor)?,
                    ..*part
                }),
            }
        }
        self.parts.retain(|it| it.factor != 0);
        Some(self)
    }

    pub fn moved(self, by: i64) -> Option<Self> {
        self.plus(1, &Self::of_constant(by))
    }

    pub fn times(&self, factor: i64) -> Option<Self> {
        Self::default().plus(factor, self)
    }

    /// One that is at most zero just if this is, with its factors divided by the least if all can be.
    pub(super) fn reduced(mut self) -> Self {
        let least = self.parts.iter().map(|it| it.factor.saturating_abs()).min();
        if let Some(least @ 2..) =
            least.filter(|least| self.parts.iter().all(|it| it.factor % least == 0))
        {
            self.parts.iter_mut().for_each(|it| it.factor /= least);
            self.constant =
                self.constant.div_euclid(least) + i64::from(self.constant.rem_euclid(least) > 0);
        }
        self
    }

    /// The whole number by which it is a multiple of `other`, if that is not zero.
    pub fn ratio(&self, other: &Self) -> Option<i64> {
        let factor = match other.parts.first() {
            Some(part) => self.factor_of(part.variable).checked_div(part.factor)?,
            None => self.constant.checked_div(other.constant)?,
        };
        self.is_same(&other.times(factor)?).then_some(factor)
    }

    /// Its range by those of its variables, unless that is so wide that an address would wrap.
    pub fn span(&self) -> Option<Span> {
        let (mut min, mut max) = (self.constant, self.constant);
        for Part { factor, span, .. } in &self.parts {
            let [a, b] = [
                span.min.checked_mul(*factor)?,
                span.max.checked_mul(*factor)?,
            ];
            (min, max) = (min.checked_add(a.min(b))?, max.checked_add(a.max(b))?);
        }
        Some(Span { min, max }).filter(|it| it.lies_within(-MOST, MOST))
    }
}
