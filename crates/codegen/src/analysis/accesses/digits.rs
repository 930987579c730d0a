//! The loops that take a digit or a bit off a number in each turn, or fold it, and so soon end.
//!
//! The verifier follows no division, no `x & (x - 1)` and no test of `x >> 16`, and would go round for ever.

use cranelift_codegen::ir::{Block, Inst, Opcode, Value};

use super::checks::Check;
use super::counters::Carried;
use super::operations::{admits, extended};
use super::{Accesses, Span};
use crate::clif::{constant_divisor, operands_of};
use crate::mir::BlockId;
use crate::value::numbers::jump_cond;
use crate::value::{Known, Order};

const MOST_FOLDS: u32 = 64;

/// `branch` takes the edge that stays in its loop at most `turns` times in a row.
pub(crate) struct Digits {
    pub header: Block,
    /// The branches into the loop and round it.
    pub entrance: Inst,
    pub latch: Inst,
    pub branch: Inst,
    pub edge: usize,
    pub turns: u32,
}

impl Accesses<'_> {
    pub fn digits(&self, header: BlockId) -> Option<Digits> {
        self.all_carried(header).find_map(|number| {
            let (test, turns) = self
                .until_folded(number)
                .or_else(|| self.until_zero(number))?;
            let branch = self.terminator(test.from.block());
            let is_branch = self.site(branch) == test.from.before()
                && self.func.dfg.insts[branch].opcode() == Opcode::Brif;
            is_branch.then_some(Digits {
                header: self.graph.blocks[header],
                entrance: self.terminator(number.entrance.block()),
                latch: self.terminator(number.latch.block()),
                branch,
                edge: test.from.edge? as usize,
                turns,
            })
        })
    }

    fn tests_of(&self, number: Carried) -> impl Iterator<Item = &Check> {
        let values = [number.value, number.next].into_iter();
        values.flat_map(move |it| self.checks_of(it, number.latch))
    }

    /// The test that the number is not zero, and how often it may hold.
    fn until_zero(&self, number: Carried) -> Option<(&Check, u32)> {
        let (digits, bits) = (self.most_digits(number)?, self.ty(number.value).bits());
        let test = self.tests_of(number).find(|it| {
            [number.value, number.next].contains(&it.lhs)
                && self.bounds(it.lhs, it.from, false).actual.is_nonzero(bits)
        })?;
        Some((
            test,
            digits.saturating_sub((test.lhs == number.next).into()),
        ))
    }

    /// The same for a number whose range shrinks quickly, if the verifier does not see it end the loop.
    fn until_folded(&self, number: Carried) -> Option<(&Check, u32)> {
        let ty = self.ty(number.value);
        if number.step.is_some() || ty.bits() > 64 || self.origin(number.value).object().is_some() {
            return None;
        }
        let is_of_loop = |it: &&Check| it.from.block() >= number.header;
        let test = self.tests_of(number).find(is_of_loop)?;
        let mut known = self.bounds(number.start, number.entrance, false);
        for turn in 0..MOST_FOLDS {
            let of = |value, site| self.bounds_if((number.value, known), value, site);
            let before = test.from.before();
            let lhs = of(test.lhs, before);
            let rhs = test.rhs.map_or(Known::constant(0), |it| of(it, before));
            let may_hold = |lhs, rhs| admits(lhs, self.ty(test.lhs), jump_cond(test.cond), rhs);
            if !may_hold(lhs.actual, rhs.actual) {
                return may_hold(lhs.seen, rhs.seen).then_some((test, turn));
            }
            let next = extended(of(number.next, number.latch), ty, false);
            let [was, is] = [known, next].map(|it| it.actual.interval(Order::U64).max);
            if next.actual.is_empty() || is >= was - was / 4 {
                return None;
            }
            known = next;
        }
        None
    }

    /// After so many turns the number is zero.
    fn most_digits(&self, number: Carried) -> Option<u32> {
        let Carried {
            value,
            start,
            entrance,
            next,
            ..
        } = number;
        let at_first = |is_signed| self.bounds(start, entrance, is_signed).actual;
        if self.ty(value).bits() > 64 {
            return None;
        } else if self.is_without_lowest_bit(next, value) {
            return Some(at_first(false).bits.max().count_ones());
        }
        let (_, base, is_signed) = constant_divisor(self.func, next).filter(|it| it.0 == value)?;
        let base = u64::try_from(base)
            .ok()
            .filter(|it| *it > 2 && !it.is_power_of_two())?;
        let most = match (is_signed, Span::of(&at_first(is_signed))) {
            (false, Span { min: ..0, .. }) => u64::MAX,
            (_, Span { min, max }) => min.unsigned_abs().max(max.unsigned_abs()),
        };
        Some(most.checked_ilog(base).map_or(0, |it| it + 1))
    }

    fn is_without_lowest_bit(&self, result: Value, value: Value) -> bool {
        let is_one_less = |less| {
            let by = |opcode| {
                operands_of(self.func, less, opcode)
                    .filter(|it| it[0] == value)
                    .and_then(|it| self.signed(it[1]))
            };
            by(Opcode::Iadd) == Some(-1) || by(Opcode::Isub) == Some(1)
        };
        operands_of(self.func, result, Opcode::Band)
            .is_some_and(|[a, b]| (a == value && is_one_less(b)) || (b == value && is_one_less(a)))
    }
}
