//! The range of a loop's number or pointer that each turn keeps, replaces or moves a little.
//!
//! No test need bound it: it gets no further than the loop's turns allow.

use cranelift_codegen::ir::{InstructionData, Opcode, Type, Value};

use super::bounds::Question;
use super::operations::{both, extended};
use super::turns::{Count, MOST_TURNS};
use super::{Site, Span};
use crate::clif::{definition, is_merge, operands_of};
use crate::mir::BlockId;
use crate::value::{Known, Range};

/// How many values one turn is traced through.
const MOST_VALUES: usize = 32;

/// So many doublings of such a term do not overflow.
const MOST_TERM: i64 = 1 << 29;

/// What a value may be or lie between, but for multiples of 2 to the power of its width.
#[derive(Clone, Copy, Default)]
struct Turn {
    /// The parameter, and this much more.
    moved: Option<Span>,
    replaced: Option<Span>,
}

/// What each turn does to a parameter.
#[derive(Clone, Copy)]
pub(super) struct Accumulator {
    turn: Turn,
    /// None if no turn moves it.
    count: Option<Count>,
    exact: bool,
    is_seen: bool,
}

struct Trace {
    param: Value,
    /// A value that is being traced has none yet.
    turns: Vec<(Value, Option<Turn>)>,
    is_seen: bool,
}

impl Trace {
    fn new(param: Value) -> Self {
        Self {
            param,
            turns: Vec::new(),
            is_seen: true,
        }
    }
}

/// Where up to so many steps may lead.
fn furthest(step: Span, count: u32) -> Span {
    Span {
        min: step.min.min(0).saturating_mul(count.into()),
        max: step.max.max(0).saturating_mul(count.into()),
    }
}

fn either(a: Option<Span>, b: Option<Span>) -> Option<Span> {
    a.into_iter().chain(b).reduce(Span::union)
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

impl Accumulator {
    pub fn hide(&mut self) {
        (self.exact, self.is_seen) = (false, false);
    }

    /// Its range in any of so many turns, in truth and for the verifier.
    fn within(&self, turns: [u32; 2], ty: Type) -> Option<Known> {
        let (Turn { moved, replaced }, exact) = (self.turn, self.exact);
        let [actual, seen] = turns.map(|turns| {
            let furthest = moved.map(|it| furthest(it, turns - 1));
            // An `i8` or an `i16` may count past its sign bit.
            let span = either(sum(replaced, furthest), replaced)
                .filter(|it| it.fits(ty, true) || it.fits(ty, false))?;
            Some(Range::between(span.min as u64, span.max as u64))
        });
        // An extension or a fall past zero may lose a range, though never a constant.
        let only_rises = [moved, replaced].iter().flatten().all(|it| it.min >= 0);
        let is_seen = self.is_seen && (exact || (only_rises && ty.bits() >= 32));
        Some(Known {
            actual: actual?,
            seen: seen.filter(|_| is_seen).unwrap_or(Range::ANY),
            exact,
        })
    }

    fn narrow(&self, known: Known, turns: [u32; 2], ty: Type) -> Known {
        self.within(turns, ty).map_or(known, |sum| {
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
        let Some(accumulator) = self.accumulator(param, header, known.exact) else {
            return known;
        };
        if self.supposed.is_empty() {
            accesses
                .accumulators
                .borrow_mut()
                .insert(param, accumulator);
        }
        let turns = accumulator
            .count
            .map_or([1; 2], |it| it.turns.map(|it| it.saturating_add(1)));
        accumulator.narrow(known, turns, ty)
    }

    /// Narrows it further at a place that the last turn does not reach. So `n++` stays within
    /// an array that has an element for each turn.
    pub fn before_the_last_turn(
        &mut self,
        param: Value,
        known: Known,
        [now, then]: [Site; 2],
    ) -> Known {
        let accesses = self.accesses;
        let found = accesses.accumulators.borrow().get(&param).copied();
        let Some((accumulator, count)) = found.and_then(|it| Some((it, it.count?))) else {
            return known;
        };
        let is_supposed = self.supposed.iter().any(|it| it.0 == param);
        let turns = (!is_supposed && count.counter.value != param)
            .then(|| self.turns_to(&count, [now, then]))
            .flatten();
        turns.map_or(known, |it| {
            accumulator.narrow(known, it, accesses.ty(param))
        })
    }

    fn accumulator(&mut self, param: Value, header: BlockId, exact: bool) -> Option<Accumulator> {
        let mut trace = Trace::new(param);
        self.supposing(
            param,
            Known {
                exact,
                ..Known::NOTHING
            },
            |this| {
                let turn = this.of_choices(param, &mut trace)?;
                let count = match turn.moved {
                    None | Some(Span { min: 0, max: 0 }) => None,
                    Some(_) => Some(this.count(header, |it| it != param)?),
                };
                Some(Accumulator {
                    turn,
                    count,
                    exact,
                    is_seen: trace.is_seen,
                })
            },
        )
    }

    fn of_choices(&mut self, merged: Value, trace: &mut Trace) -> Option<Turn> {
        (self.accesses.choices(merged)).try_fold(Turn::default(), |all, (choice, edge)| {
            Some(all.or(self.of_turn(choice, edge, trace)?))
        })
    }

    /// What a loop within the turn makes of a parameter that it only moves.
    fn of_inner_loop(&mut self, value: Value, trace: &mut Trace) -> Option<Turn> {
        let accesses = self.accesses;
        let inner =
            (accesses.carried(value)).filter(|it| it.header > accesses.home(trace.param))?;
        let steps = self.of_turn(inner.next, inner.latch, &mut Trace::new(value))?;
        let steps = steps.moved.filter(|_| steps.replaced.is_none())?;
        let start = self.of_turn(inner.start, inner.entrance, trace)?;
        trace.is_seen = false;
        let at_latch = extended(
            self.of(value, inner.latch, inner.latch),
            accesses.ty(value),
            true,
        );
        let least = Span::of(&at_latch.actual).min.saturating_add(steps.min);
        // One that only falls stays between its start and its test, however many turns it takes.
        let may_wrap = start.moved.filter(|it| it.min < 0).is_some_and(|it| {
            let outer = self.of(trace.param, inner.entrance, inner.entrance);
            Span::of(&extended(outer, accesses.ty(value), true).actual).min
                < it.min.saturating_neg()
        });
        let is_alike = accesses.ty(value) == accesses.ty(trace.param);
        if steps.max <= 0 && least >= 0 && !may_wrap && is_alike {
            let replaced = either(start.replaced, Some(Span { min: 0, max: 0 }));
            return Some(Turn { replaced, ..start });
        }
        let furthest = Some(furthest(
            steps,
            self.count(inner.header, |_| true)?.turns[0],
        ));
        Some(Turn {
            moved: sum(start.moved, furthest),
            replaced: sum(start.replaced, furthest),
        })
    }

    /// A change of width that keeps all the parameter's bits changes nothing.
    fn of_resized(&mut self, value: Value, site: Site, trace: &mut Trace) -> Option<Turn> {
        let accesses = self.accesses;
        let InstructionData::Unary {
            opcode: Opcode::Ireduce | Opcode::Uextend | Opcode::Sextend,
            arg,
        } = definition(accesses.func, value)?
        else {
            return None;
        };
        let widths = accesses.ty(trace.param).bits()..=64;
        trace.is_seen = false;
        (widths.contains(&accesses.ty(arg).bits())).then(|| self.of_turn(arg, site, trace))?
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
            let replaced = span.lies_within(-MOST_TERM, MOST_TERM).then_some(Turn {
                moved: None,
                replaced: Some(span),
            });
            return replaced.or_else(|| {
                accesses.is_thorough.then_some(())?;
                (self.of_resized(value, site, trace)).or_else(|| self.of_inner_loop(value, trace))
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
