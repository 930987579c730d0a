//! The range of a block parameter or a select, and by induction that of a loop's counter.

use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{InstructionData, Value, ValueDef};

use super::bounds::Question;
use super::operations::{either, extended};
use super::{Site, Span};
use crate::clif::{definition, is_merge};
use crate::mir::{BlockId, ENTRY};
use crate::value::{Known, Range};

impl Question<'_, '_> {
    pub fn of_choice(&mut self, value: Value) -> Known {
        let accesses = self.accesses;
        if let Some(turns) = accesses.turns
            && accesses.func.dfg.value_def(value)
                == ValueDef::Param(accesses.graph.blocks[ENTRY], 0)
        {
            return Known::hidden(Range::between(0, u64::from(turns) - 1));
        }
        let supposed = self.supposed.iter().find(|it| it.0 == value).map(|it| it.1);
        let settled = || accesses.settled.borrow().get(&value).copied();
        if let Some(known) =
            (supposed.or(accesses.invariants.get(&value).copied())).or_else(settled)
        {
            return known;
        }
        let (had_room, steps) = (self.has_most_steps_left(), self.steps);
        let known = match accesses.header_of(value) {
            Some(_) if self.is_of_one_turn => None,
            Some(header) => self
                .of_counter(value, header)
                .map(|it| self.within_its_turns(value, header, it)),
            None => self.union(value, |_| true),
        };
        let mut known = known.unwrap_or(Known::NOTHING);
        if let Some(low) = accesses.low_bits_of_turns(value, known.exact) {
            known = Known {
                exact: known.exact,
                ..known.map(|it| it.with_bits(low))
            };
        }
        // An answer that was cut short is kept only if asking again would do little better.
        if self.supposed.is_empty() && (self.steps > 0 || had_room) {
            accesses.settled.borrow_mut().insert(value, known);
            // Each counter is settled once, so its cost need not starve what is made from it.
            if self.steps > 0 && accesses.is_counter(value) {
                self.steps = steps;
            }
        }
        known
    }

    /// The arm of a select, if a later test of the same number has shown which it was.
    pub fn arm_taken(&self, value: Value, now: Site) -> Option<Value> {
        let (accesses, func) = (self.accesses, self.accesses.func);
        let select = func
            .dfg
            .value_def(value)
            .inst()
            .filter(|_| is_merge(func, value))?;
        let &[tested, a, b] = func.dfg.inst_args(select) else {
            return None;
        };
        let InstructionData::IntCompare { cond, args, .. } = definition(func, tested)? else {
            return None;
        };
        let (limit, made) = (accesses.signed(args[1])?, accesses.site(select));
        let mut later = (accesses.checks_of(args[0], now)).filter(|it| {
            it.from.position > made.position
                && it.lhs == args[0]
                && it.rhs.and_then(|it| accesses.signed(it)) == Some(limit)
        });
        later.find_map(|it| match it.cond {
            same if same == cond => Some(a),
            other => (other == cond.complement()).then_some(b),
        })
    }

    fn union(&mut self, value: Value, is_wanted: impl Fn(Site) -> bool) -> Option<Known> {
        let (accesses, mut all) = (self.accesses, None);
        for (choice, edge) in accesses.choices(value).filter(|it| is_wanted(it.1)) {
            if self.steps == 0 {
                return Some(Known::NOTHING);
            }
            self.steps -= 1;
            let known = self.of_chosen(value, choice, edge);
            all = Some(all.map_or(known, |all| either(all, known, accesses.ty(value))));
            if !known.exact && known.actual == Known::NOTHING.actual && known.seen == known.actual {
                break;
            }
        }
        all
    }

    /// What `value` is at first or in any later round, if it was `supposed` in the round before.
    fn after_a_round(&mut self, value: Value, supposed: Known) -> Option<Known> {
        let known = self.supposing(value, supposed, |it| it.union(value, |_| true));
        known.map(|it| extended(it, self.accesses.ty(value), true))
    }

    fn of_counter(&mut self, value: Value, header: BlockId) -> Option<Known> {
        let ty = self.accesses.ty(value);
        let first = self.supposing(value, Known::NOTHING, |it| {
            it.union(value, |edge| edge.block() < header)
        });
        let first = extended(first?, ty, true);
        let mut any = self.after_a_round(
            value,
            Known {
                exact: first.exact,
                ..Known::NOTHING
            },
        )?;
        if first.exact && !any.exact {
            any = self.after_a_round(value, Known::NOTHING)?;
        }
        if let Some(counted) = self.counted(value, &first.actual) {
            if any.exact && first.seen == first.actual {
                return Some(Known {
                    exact: true,
                    ..Known::visible(counted)
                });
            }
            any.actual = counted;
        }
        if std::mem::take(&mut self.has_left_a_table) {
            any.actual = self.of_state(value).unwrap_or(any.actual);
        }
        // The test bounds one side. The other is where the counter starts, if it moves away from there.
        let start = Span::of(&first.actual);
        // One that falls may stop at zero by a test that has no sign.
        let stops_at_zero = start.min >= 0 && Span::of(&any.actual).min < 0;
        let fall = self.accesses.step_of(value).filter(|&it| it < 0);
        let ends = [
            match fall {
                // If it is tested after its step, it stops one step short of zero.
                Some(step) => {
                    (start.min != 0).then_some((Some(start.min.min(-step)), Some(start.max)))
                }
                None => Some((Some(start.min), None)),
            },
            stops_at_zero.then_some((Some(0), Some(start.max))),
            Some((None, Some(start.max))),
        ];
        for (min, max) in ends.into_iter().flatten() {
            let supposed = any.map(|range| {
                let all = Span::of(&range);
                Range::between(min.unwrap_or(all.min) as u64, max.unwrap_or(all.max) as u64)
            });
            let found = self.after_a_round(value, supposed)?;
            let holds = |found: &Range, supposed: &Range| {
                Span::of(found).lies_within(Span::of(supposed).min, Span::of(supposed).max)
            };
            if holds(&found.actual, &supposed.actual)
                && Span::of(&found.actual).width() < Span::of(&any.actual).width()
            {
                let is_seen = holds(&found.seen, &supposed.seen) && found.exact == any.exact;
                return Some(if is_seen {
                    found
                } else {
                    Known {
                        actual: found.actual,
                        ..any
                    }
                });
            }
        }
        Some(any)
    }

    /// The true range of a parameter by which each turn looks up the next, in a table of constants.
    fn of_state(&mut self, value: Value) -> Option<Range> {
        let was_guessing = std::mem::replace(&mut self.is_guessing, true);
        let guess = self.after_a_round(value, Known::NOTHING);
        self.is_guessing = was_guessing;
        let Span { min, max } = Span::of(&guess?.actual);
        let supposed = Known::hidden(Range::between(min as u64, max as u64));
        let found = self.after_a_round(value, supposed)?.actual;
        Span::of(&found).lies_within(min, max).then_some(found)
    }
}
