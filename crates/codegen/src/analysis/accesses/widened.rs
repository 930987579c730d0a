//! What the verifier will know of a loop's parameters, in a function whose loops are being widened.

use cranelift_codegen::ir::Value;

use super::operations::extended;
use super::{Accesses, Pointer, Span};
use crate::value::{Known, Range, Tnum};

/// The verifier takes no offset that is much greater.
const MOST_SHOWN: i64 = 1 << 28;

/// What it is told again of a number or an offset that it has forgotten.
#[derive(Clone, Copy)]
pub(crate) struct Shown {
    pub span: Span,
    /// A power of two that divides both ends of the span, and the number.
    pub unit: u64,
}

impl<'a> Accesses<'a> {
    /// From now on the verifier is taken to forget what the loops carry, but for the `steady` counters.
    pub fn widen(&mut self, steady: &'a [Value]) {
        self.find_invariants();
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
    pub fn widened(&self, param: Value) -> Option<Option<Shown>> {
        let (origin, ty) = (self.origin(param), self.ty(param));
        let known = *self
            .invariants
            .get(&param)
            .filter(|_| !self.is_steady(param))?;
        let readings = [false, true].map(|it| (it, extended(known, ty, it).actual));
        let (is_signed, range) = (readings.into_iter())
            .min_by_key(|it| Span::of(&it.1).width())
            .expect("there are two");
        let Span { min, max } = Span::of_multiples(&range);
        let unit = 1 << (range.bits.max() | (min | max) as u64 | 8).trailing_zeros();
        let mask = Span { min, max }.as_mask();
        let span = mask.map_or(Span { min, max }, |it| Span {
            max: it.max & -unit,
            ..it
        });
        let half = 1 << (ty.bits().min(32) - 1);
        let (least, most) = if is_signed {
            (-half, half - 1)
        } else {
            (0, 2 * half - 1)
        };
        let fits = span.lies_within(least.max(-MOST_SHOWN), most.min(MOST_SHOWN));
        let shown = fits.then_some(Shown {
            span,
            unit: unit as u64,
        });
        match origin.object() {
            // No pointer is so small.
            None if origin.is_number() || shown.is_some() => Some(shown.filter(|_| mask.is_some())),
            None => None,
            Some(Pointer::Packet(_)) if origin.offset().is_none() && !origin.may_be_null() => {
                shown.map(Some)
            }
            Some(_) => None,
        }
    }

    fn as_widened(&self, param: Value, known: Known) -> Known {
        let seen = |Shown { span, unit }| {
            Range::between(span.min as u64, span.max as u64).with_bits(Tnum::new(unit - 1, 0))
        };
        match self.widened(param) {
            Some(shown) => Known {
                actual: known.actual,
                seen: shown.map_or(Range::ANY, seen),
                exact: false,
            },
            None if self.is_steady(param) => known,
            None => Known::hidden(known.actual),
        }
    }
}
