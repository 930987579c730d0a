//! How often a loop may go round, by the range of a number that each turn steps or divides.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, Opcode, Value};

use super::bounds::Question;
use super::checks::Check;
use super::counters::Carried;
use super::linear::Cursor;
use super::operations::{either, extended};
use super::{Accesses, Site, Span};
use crate::clif::{constant_divisor, operands_of};
use crate::mir::{BlockId, blocks_between};
use crate::value::{Known, Order};

/// The verifier does not follow a loop through more turns.
pub(super) const MOST_TURNS: u64 = 1 << 17;

/// A cursor is tried with each of these as its least step.
const LEAST_STEPS: [i64; 4] = [1, 2, 4, 8];

/// The parameter that allows its loop the fewest turns.
#[derive(Clone, Copy)]
pub(super) struct Count {
    pub counter: Carried,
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

    pub fn has_hidden_loop_end(&self) -> bool {
        self.headers()
            .any(|it| self.most_turns(it, |_| true).is_none())
    }

    /// How often a loop's header may be reached in truth.
    pub fn true_turns(&self, header: BlockId) -> Option<u32> {
        let [actual, _] = self.question().count(header, |_| true)?.turns;
        actual.checked_add(1)
    }

    /// The same for a place in the loop that each turn passes, which the last may not reach.
    pub(super) fn true_turns_to(&self, header: BlockId, site: Site) -> Option<u32> {
        let mut question = self.question();
        let count = question.count(header, |_| true)?;
        question.turns_to(&count, [site, site]).map(|it| it[0])
    }

    /// Whether any ranges could give a loop its turns. Uneven steps may leap over a constant that ends it.
    pub fn may_be_counted(&self, header: BlockId) -> bool {
        let is_limit = |it: &Check| {
            it.cond != IntCC::NotEqual
                || it
                    .rhs
                    .is_none_or(|it| self.signed(it).is_none_or(|it| it == 0))
        };
        self.all_carried(header).any(|it| {
            it.step.is_some()
                || self.base(it).is_some()
                || self.tests_on_the_way_round(it).any(is_limit)
        })
    }

    pub(super) fn find_progress(&mut self) {
        for header in Vec::from_iter(self.headers()) {
            if self.true_turns(header).is_none() {
                let count = (self.count_by_halving(header))
                    .or_else(|| self.count_by_progress(header))
                    .or_else(|| self.count_by_folding(header));
                self.progress.extend(count.map(|it| (header, it)));
            }
        }
    }

    /// By a number that each turn halves, or the distance of two.
    fn count_by_halving(&self, header: BlockId) -> Option<Count> {
        let is_tested = |it: &Carried| it.step.is_none() && self.tests_of(*it).next().is_some();
        let tested = Vec::from_iter(self.all_carried(header).filter(is_tested));
        let halves = |&it: &Inst| {
            let result = self.func.dfg.inst_results(it).first();
            result
                .and_then(|&it| constant_divisor(self.func, it))
                .is_some_and(|it| it.1 == 2)
        };
        let blocks = blocks_between((header, tested.first()?.latch.block()));
        let mut insts = blocks.flat_map(|it| self.func.layout.block_insts(self.graph.blocks[it]));
        insts.find(halves)?;
        tested.iter().find_map(|&high| {
            let others = tested.iter().copied().filter(|it| it.value != high.value);
            let turns = others.map(Some).chain([None]).find_map(|low| {
                (self.halvings(high, low, true)).or_else(|| self.halvings(high, low, false))
            })?;
            Some(self.hidden_count(high, turns))
        })
    }

    fn count_by_folding(&self, header: BlockId) -> Option<Count> {
        (self.all_carried(header)).find_map(|it| Some(self.hidden_count(it, self.foldings(it)?.1)))
    }

    /// One that the verifier does not see.
    fn hidden_count(&self, counter: Carried, turns: u32) -> Count {
        Count {
            counter,
            at_latch: (self.question()).of(counter.value, counter.latch, counter.latch),
            turns: [turns, u32::MAX],
        }
    }

    /// By a cursor that each turn moves on, or by several of which it moves one.
    fn count_by_progress(&self, header: BlockId) -> Option<Count> {
        let cursors = Vec::from_iter(self.all_carried(header).filter_map(|it| self.as_cursor(it)));
        let width =
            |cursor: &Cursor, value| self.width_at_latch(cursor.carried, value, cursor.is_signed);
        let count = |Cursor { carried, .. }, step, turns: u64| {
            self.hidden_count(Carried { step, ..carried }, turns as u32 + 1)
        };
        let alone = cursors.iter().filter_map(|cursor| {
            let steps = LEAST_STEPS.into_iter();
            let step = steps
                .take_while(|&it| self.advance_by(&[*cursor], it))
                .last()?;
            let width = width(cursor, cursor.carried.value).min(width(cursor, cursor.carried.next));
            Some(count(
                *cursor,
                Some(step * cursor.direction),
                width / step as u64,
            ))
        });
        alone.min_by_key(|it| it.turns).or_else(|| {
            let all = cursors.iter().map(|it| width(it, it.carried.value));
            (cursors.len() > 1 && self.advance_by(&cursors, 1))
                .then(|| count(cursors[0], None, all.sum()))
        })
    }

    /// A parameter that the loop tests, that stays in a short range, and that never turns back.
    fn as_cursor(&self, carried: Carried) -> Option<Cursor> {
        self.tests_on_the_way_round(carried).next()?;
        let width = |is_signed| self.width_at_latch(carried, carried.value, is_signed);
        let is_signed = width(true) <= width(false);
        let cursors = [1, -1].map(|direction| Cursor {
            carried,
            is_signed,
            direction,
        });
        (cursors.into_iter()).find(|&it| width(is_signed) < MOST_TURNS && self.advance_by(&[it], 0))
    }

    /// Also those of a pointer, and of the place after which the next turn starts, as when a line is split.
    fn tests_on_the_way_round(&self, carried: Carried) -> impl Iterator<Item = &Check> {
        let stepped = operands_of(self.func, carried.next, Opcode::Iadd)
            .filter(|it| it[0] != carried.value && self.signed(it[1]).is_some());
        let of_last = stepped
            .into_iter()
            .flat_map(move |it| self.checks_of(it[0], carried.latch));
        (self.tests_of(carried).chain(of_last))
            .chain(self.checks_of_pointer(carried.value, carried.latch))
    }

    fn width_at_latch(&self, carried: Carried, value: Value, is_signed: bool) -> u64 {
        Span::of(&self.bounds(value, carried.latch, is_signed).actual).width()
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

    /// How many turns may have begun when `now` is reached.
    pub fn turns_to(&mut self, count: &Count, [now, then]: [Site; 2]) -> Option<[u32; 2]> {
        let (accesses, value) = (self.accesses, count.counter.value);
        accesses.checks_of(value, now).next()?;
        let known = either(
            count.at_latch,
            self.of(value, now, then),
            accesses.ty(value),
        );
        accesses.turns_within(count.counter, known)
    }
}
