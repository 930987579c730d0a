//! How often a loop may go round, by the range of a number that each turn steps or divides.

use cranelift_codegen::ir::Value;

use super::bounds::Question;
use super::counters::Carried;
use super::linear::Cursor;
use super::operations::{either, extended};
use super::{Accesses, Site, Span};
use crate::clif::constant_divisor;
use crate::mir::BlockId;
use crate::value::{Known, Order};

/// The verifier does not follow a loop through more turns.
pub(super) const MOST_TURNS: u64 = 1 << 17;

/// A cursor is tried with each of these as its least step.
const LEAST_STEPS: [i64; 4] = [1, 2, 4, 8];

/// The parameter that allows its loop the fewest turns.
#[derive(Clone, Copy)]
pub(super) struct Count {
    counter: Carried,
    at_latch: Known,
    /// How many may reach the latch, in truth and for the verifier.
    pub turns: [u32; 2],
}

impl Accesses<'_> {
    /// How often the verifier may reach a loop's header, by those of its counters that are trusted.
    pub fn most_turns(&self, header: BlockId, is_trusted: impl Fn(Value) -> bool) -> Option<u32> {
        let [_, seen] = self.question().count(header, is_trusted)?.turns;
        seen.checked_add(1)
    }

    /// How often a loop's header may be reached in truth.
    pub fn true_turns(&self, header: BlockId) -> Option<u32> {
        let [actual, _] = self.question().count(header, |_| true)?.turns;
        actual.checked_add(1)
    }

    pub(super) fn find_progress(&mut self) {
        for header in Vec::from_iter(self.headers()) {
            if self.true_turns(header).is_none() {
                let count = self.count_by_progress(header);
                self.progress.extend(count.map(|it| (header, it)));
            }
        }
    }

    /// By a cursor that each turn moves on, or by several of which it moves one.
    fn count_by_progress(&self, header: BlockId) -> Option<Count> {
        let as_cursor = |carried: Carried| {
            let at_latch = (self.question()).of(carried.value, carried.latch, carried.latch);
            let range = |is_signed| extended(at_latch, self.ty(carried.value), is_signed).actual;
            let widths = [true, false].map(|it| (it, Span::of(&range(it)).width()));
            let (is_signed, width) = widths.into_iter().min_by_key(|it| it.1)?;
            let cursors = [1, -1].map(|direction| Cursor {
                carried,
                is_signed,
                direction,
            });
            let never_returns = |it: &Cursor| width < MOST_TURNS && self.advance_by(&[*it], 0);
            Some((cursors.into_iter().find(never_returns)?, at_latch, width))
        };
        let is_tested = |it: &Carried| {
            (self
                .tests_of(*it)
                .chain(self.checks_of_pointer(it.value, it.latch))
                .next())
            .is_some()
        };
        let found = Vec::from_iter(
            self.all_carried(header)
                .filter(is_tested)
                .filter_map(as_cursor),
        );
        let count = |(cursor, at_latch, _): (Cursor, _, _), step, turns: u64| Count {
            counter: Carried {
                step,
                ..cursor.carried
            },
            at_latch,
            turns: [turns as u32 + 1, u32::MAX],
        };
        let alone = found.iter().filter_map(|&it @ (cursor, _, width)| {
            let steps = LEAST_STEPS.into_iter();
            let step = steps
                .take_while(|&it| self.advance_by(&[cursor], it))
                .last()?;
            Some(count(
                it,
                Some(step * cursor.direction),
                width / step as u64,
            ))
        });
        alone.min_by_key(|it| it.turns).or_else(|| {
            let cursors = Vec::from_iter(found.iter().map(|it| it.0));
            (cursors.len() > 1 && self.advance_by(&cursors, 1))
                .then(|| count(found[0], None, found.iter().map(|it| it.2).sum()))
        })
    }

    /// What each turn divides a number by, without its sign.
    fn base(&self, number: Carried) -> Option<u64> {
        match constant_divisor(self.func, number.next)? {
            (dividend, base @ 2.., false) if dividend == number.value => Some(base as u64),
            _ => None,
        }
    }

    /// For how many turns in a row `counter` may be as `known`, in truth and for the verifier.
    fn turns_within(&self, counter: Carried, known: Known) -> Option<[u32; 2]> {
        let [unsigned, signed] =
            [false, true].map(|it| extended(known, self.ty(counter.value), it));
        let Some(step) = counter.step.map(i64::unsigned_abs) else {
            let (base, all) = (self.base(counter)?, unsigned.actual.interval(Order::U64));
            let digits = |most: u64| Some(most.checked_ilog(base)? + 1).filter(|_| all.min > 0);
            let seen =
                digits(unsigned.seen.interval(Order::U64).max).filter(|_| base.is_power_of_two());
            return Some([digits(all.max)?, seen.unwrap_or(u32::MAX)]);
        };
        let turns = |readings: [_; 2]| {
            let width = Span::of(&readings[0])
                .width()
                .min(Span::of(&readings[1]).width());
            // Otherwise it might wrap around, and come back into its range.
            let is_far_from_wrapping =
                width.saturating_add(step) >> self.ty(counter.value).bits().min(32) == 0;
            (is_far_from_wrapping && width / step < MOST_TURNS).then(|| (width / step) as u32 + 1)
        };
        let seen = turns([unsigned.seen, signed.seen]);
        Some([
            turns([unsigned.actual, signed.actual])?,
            seen.unwrap_or(u32::MAX),
        ])
    }
}

impl Question<'_, '_> {
    pub fn count(&mut self, header: BlockId, is_trusted: impl Fn(Value) -> bool) -> Option<Count> {
        let accesses = self.accesses;
        let counters = (accesses.all_carried(header)).filter(|&it| {
            (it.step.is_some() || accesses.base(it).is_some()) && is_trusted(it.value)
        });
        let counts = counters.filter_map(|counter| {
            let at_latch = self.of(counter.value, counter.latch, counter.latch);
            let turns = accesses.turns_within(counter, at_latch)?;
            Some(Count {
                counter,
                at_latch,
                turns,
            })
        });
        (counts.chain(accesses.progress.get(&header).copied())).min_by_key(|it| it.turns)
    }

    /// How many turns may have begun when `now` is reached, by a counter that is not the `other`.
    pub fn turns_to(
        &mut self,
        count: &Count,
        other: Value,
        [now, then]: [Site; 2],
    ) -> Option<[u32; 2]> {
        let (accesses, value) = (self.accesses, count.counter.value);
        accesses
            .checks_of(value, now)
            .next()
            .filter(|_| value != other)?;
        let known = either(
            count.at_latch,
            self.of(value, now, then),
            accesses.ty(value),
        );
        accesses.turns_within(count.counter, known)
    }
}
