//! What the verifier will know of a loop's parameters, in a function whose loops are being widened.

use cranelift_codegen::ir::{Type, Value};

use super::operations::extended;
use super::{Accesses, Invariants, Pointer, Span};
use crate::value::{Known, Range, Tnum};

/// The verifier takes no offset that is much greater.
const MOST_SHOWN: i64 = 1 << 28;

/// A loop's parameter that the verifier is to forget in each turn.
pub(crate) struct Widened {
    pub param: Value,
    pub shown: Option<Shown>,
}

/// What it is told again of a number or an offset that it has forgotten.
#[derive(Clone, Copy)]
pub(crate) struct Shown {
    pub span: Span,
    /// A power of two that divides both ends of the span, and the number.
    pub unit: u64,
}

impl Shown {
    fn new(known: Known, ty: Type) -> Option<Self> {
        let [unsigned, signed] = [false, true].map(|it| extended(known, ty, it).actual);
        let half = 1 << (ty.bits().min(32) - 1);
        let (range, least) = match Span::of(&signed).width() < Span::of(&unsigned).width() {
            true => (signed, -half),
            false => (unsigned, 0),
        };
        let mut span = Span::of_multiples(&range);
        let unit = 1 << (range.bits.max() | (span.min | span.max) as u64 | 8).trailing_zeros();
        if let Some(Span { min, max }) = span.as_mask() {
            span = Span {
                min,
                max: max & -unit,
            };
        }
        let fits = span.lies_within(
            least.max(-MOST_SHOWN),
            (least + 2 * half - 1).min(MOST_SHOWN),
        );
        fits.then_some(Self {
            span,
            unit: unit as u64,
        })
    }

    pub fn mask(&self) -> u64 {
        self.span.mask(self.unit)
    }

    pub fn is_mask(&self) -> bool {
        self.mask() == self.span.width()
    }
}

impl<'a> Accesses<'a> {
    /// From now on the verifier is taken to forget what the loops carry, but for the `steady` counters.
    pub fn widen(&mut self, steady: &'a [Value], earlier: &Invariants) {
        self.find_invariants(earlier);
        self.steady = Some(steady);
        for (param, known) in self.invariants.clone() {
            self.invariants.insert(param, self.as_widened(param, known));
        }
        self.accumulators
            .get_mut()
            .values_mut()
            .for_each(|it| it.hide());
        self.forget_answers();
    }

    pub fn is_widened(&self) -> bool {
        self.steady.is_some()
    }

    pub fn is_steady(&self, param: Value) -> bool {
        self.steady.is_some_and(|it| it.contains(&param))
    }

    /// Gives nothing for a parameter that stays as it is.
    pub fn widened(&self, param: Value) -> Option<Widened> {
        let (origin, known) = (self.origin(param), self.invariants.get(&param)?);
        let shown = Shown::new(*known, self.ty(param));
        let shown = match origin.object() {
            _ if self.is_steady(param) => return None,
            // No pointer is so small. For a number, more than a mask can wait until it is an index.
            None if origin.is_number() || shown.is_some() => shown.filter(Shown::is_mask),
            Some(Pointer::Packet(_)) if !origin.may_be_null() => Some(shown?),
            _ => return None,
        };
        Some(Widened { param, shown })
    }

    fn as_widened(&self, param: Value, known: Known) -> Known {
        let seen = |Shown { span, unit }| {
            Range::between(span.min as u64, span.max as u64).with_bits(Tnum::new(unit - 1, 0))
        };
        match self.widened(param) {
            Some(Widened { shown, .. }) => Known {
                actual: known.actual,
                seen: shown.map_or(Range::ANY, seen),
                exact: false,
            },
            None if self.is_steady(param) => known,
            None => Known::hidden(known.actual),
        }
    }
}
