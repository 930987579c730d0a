//! The range of a loop's number or pointer that each turn keeps, replaces or moves a little.
//!
//! No test need bound it: it gets no further than the loop's turns allow.

use cranelift_codegen::ir::{Opcode, Value};

use super::bounds::Question;
use super::operations::{both, extended};
use super::{Site, Span};
use crate::clif::{is_merge, operands_of};
use crate::mir::BlockId;
use crate::value::{Known, Range};

/// The verifier does not follow a loop through more turns.
const MOST_TURNS: u64 = 1 << 17;

/// How many values one turn is traced through.
const MOST_VALUES: usize = 32;

/// So many doublings of such a term do not overflow.
const MOST_TERM: i64 = 1 << 29;

/// What a value may be, but for multiples of 2 to the power of its width.
#[derive(Clone, Copy, Default)]
struct Turn {
    /// The parameter, and this much more.
    moved: Option<Span>,
    replaced: Option<Span>,
}

struct Trace {
    param: Value,
    /// A value that is being traced has none yet.
    turns: Vec<(Value, Option<Turn>)>,
    is_seen: bool,
}

fn either(a: Option<Span>, b: Option<Span>) -> Option<Span> {
    a.into_iter().chain(b).reduce(|a, b| Span {
        min: a.min.min(b.min),
        max: a.max.max(b.max),
    })
}

fn sum(a: Option<Span>, b: Option<Span>) -> Option<Span> {
    a.zip(b).map(|(a, b)| Span {
        min: a.min.saturating_add(b.min),
        max: a.max.saturating_add(b.max),
    })
}

impl Turn {
    fn or(self, other: Self) -> Self {
        Self {
            moved: either(self.moved, other.moved),
            replaced: either(self.replaced, other.replaced),
        }
    }
}

impl Question<'_, '_> {
    /// Narrows what the loop's tests show of `param`.
    pub fn within_its_turns(&mut self, param: Value, header: BlockId, known: Known) -> Known {
        let (accesses, ty) = (self.accesses, self.accesses.ty(param));
        if !(accesses.origin(param).is_number() || accesses.origin(param).object().is_some())
            || accesses.graph.cfg.is_irreducible
            || (Span::of(&known.actual).width() < MOST_TURNS && accesses.is_counter(param))
        {
            return known;
        }
        self.accumulated(param, header, known.exact)
            .map_or(known, |sum| {
                let (actual, seen) = (
                    both(known.actual, sum.actual, ty),
                    both(known.seen, sum.seen, ty),
                );
                extended(
                    Known {
                        actual,
                        seen,
                        ..known
                    },
                    ty,
                    true,
                )
            })
    }

    fn accumulated(&mut self, param: Value, header: BlockId, exact: bool) -> Option<Known> {
        let mut trace = Trace {
            param,
            turns: Vec::new(),
            is_seen: true,
        };
        let found = self.supposing(
            param,
            Known {
                exact,
                ..Known::NOTHING
            },
            |this| {
                let turn = this.of_choices(param, &mut trace)?;
                match turn.moved {
                    None | Some(Span { min: 0, max: 0 }) => Some((turn, [1; 2])),
                    Some(_) => Some((turn, this.most_turns(header, |it| it != param)?)),
                }
            },
        );
        let (Turn { moved, replaced }, turns) = found?;
        let [actual, seen] = turns.map(|turns| {
            let times = |step: i64| step.saturating_mul(i64::from(turns) - 1);
            let furthest = moved.map(|it| Span {
                min: times(it.min.min(0)),
                max: times(it.max.max(0)),
            });
            either(sum(replaced, furthest), replaced)
        });
        let half = 1 << (self.accesses.ty(param).bits().min(62) - 1);
        let range = |span: Option<Span>| {
            // An `i8` or an `i16` may count past its sign bit.
            let span = span
                .filter(|it| it.lies_within(-half, half - 1) || it.lies_within(0, 2 * half - 1))?;
            Some(Range::between(span.min as u64, span.max as u64))
        };
        // An extension or a fall past zero may lose a range, though never a constant.
        let only_rises = [moved, replaced].iter().flatten().all(|it| it.min >= 0);
        let is_seen =
            trace.is_seen && (exact || (only_rises && self.accesses.ty(param).bits() >= 32));
        Some(Known {
            actual: range(actual)?,
            seen: range(seen).filter(|_| is_seen).unwrap_or(Range::ANY),
            exact,
        })
    }

    /// How often a loop's header may be reached, in truth and for the verifier, by those
    /// of its counters that are trusted.
    pub fn most_turns(
        &mut self,
        header: BlockId,
        is_trusted: impl Fn(Value) -> bool,
    ) -> Option<[u32; 2]> {
        let accesses = self.accesses;
        let turns = accesses
            .all_carried(header)
            .filter(|it| is_trusted(it.value))
            .filter_map(|counter| {
                let (step, ty) = (counter.step?.unsigned_abs(), accesses.ty(counter.value));
                let known = self.of(counter.value, counter.latch, counter.latch);
                let turns = |range: fn(Known) -> Range| {
                    let widths =
                        [false, true].map(|it| Span::of(&range(extended(known, ty, it))).width());
                    let width = widths[0].min(widths[1]);
                    // Otherwise it might wrap around, and come back into its range.
                    let is_far_from_wrapping = width.saturating_add(step) >> ty.bits().min(32) == 0;
                    // The last turn does not reach the latch.
                    (is_far_from_wrapping && width / step < MOST_TURNS)
                        .then(|| (width / step) as u32 + 2)
                };
                Some([
                    turns(|it| it.actual)?,
                    turns(|it| it.seen).unwrap_or(u32::MAX),
                ])
            });
        turns.min()
    }

    fn of_choices(&mut self, merged: Value, trace: &mut Trace) -> Option<Turn> {
        (self.accesses.choices(merged)).try_fold(Turn::default(), |all, (choice, edge)| {
            Some(all.or(self.of_turn(choice, edge, trace)?))
        })
    }

    fn of_turn(&mut self, value: Value, site: Site, trace: &mut Trace) -> Option<Turn> {
        let (accesses, header) = (self.accesses, self.accesses.home(trace.param));
        self.steps = self.steps.checked_sub(1)?;
        let terms = operands_of(accesses.func, value, Opcode::Iadd);
        let is_chosen = is_merge(accesses.func, value) && accesses.header_of(value).is_none();
        if value == trace.param {
            return Some(Turn {
                moved: Some(Span { min: 0, max: 0 }),
                replaced: None,
            });
        } else if accesses.home(value) < header || !(is_chosen || terms.is_some()) {
            let known = extended(
                self.of_chosen(trace.param, value, site),
                accesses.ty(value),
                true,
            );
            trace.is_seen &= known.seen == known.actual;
            let span = Span::of(&known.actual);
            return span.lies_within(-MOST_TERM, MOST_TERM).then_some(Turn {
                moved: None,
                replaced: Some(span),
            });
        } else if let Some(&(_, turn)) = trace.turns.iter().find(|it| it.0 == value) {
            return turn;
        }
        let index = Some(trace.turns.len()).filter(|&it| it < MOST_VALUES)?;
        trace.turns.push((value, None));
        let turn = match terms {
            None => self.of_choices(value, trace)?,
            Some(terms) => {
                let site = accesses.site(accesses.func.dfg.value_def(value).unwrap_inst());
                let [a, b] = terms.map(|it| self.of_turn(it, site, trace));
                let (a, b) = a.zip(b).filter(|(a, b)| a.moved.and(b.moved).is_none())?;
                Turn {
                    moved: sum(a.moved, b.replaced).or(sum(b.moved, a.replaced)),
                    replaced: sum(a.replaced, b.replaced),
                }
            }
        };
        trace.turns[index].1 = Some(turn);
        Some(turn)
    }
}
