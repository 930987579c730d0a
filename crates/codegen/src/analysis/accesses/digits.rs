//! The loops that take a digit, a bit or a portion off a number in each turn, or fold it, and so soon end.
//!
//! The verifier follows no division, no `x & (x - 1)` and no test of `x >> 16`, and would go round for ever.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::checks::Check;
use super::counters::{Carried, MOST_TURNS};
use super::operations::{admits, extended};
use super::{Accesses, Span};
use crate::clif::{constant, constant_divisor, constant_factor, definition, operands_of};
use crate::value::numbers::{jump_cond, truncated};
use crate::value::{Known, Order};

const MOST_FOLDS: u32 = 64;

impl Accesses<'_> {
    /// The test that the number is not zero, and how often it may hold.
    pub(super) fn until_zero(&self, number: Carried) -> Option<(&Check, u32)> {
        let (digits, bits) = (self.most_digits(number)?, self.ty(number.value).bits());
        let test = self.tests_of(number).find(|it| {
            let tested = if it.lhs == number.next {
                it.lhs
            } else {
                number.value
            };
            self.bounds(tested, it.from, false).actual.is_nonzero(bits)
        })?;
        Some((
            test,
            digits.saturating_sub((test.lhs == number.next).into()),
        ))
    }

    /// The same for a number whose range shrinks quickly, if the verifier does not see it end the loop.
    pub(super) fn until_folded(&self, number: Carried) -> Option<(&Check, u32)> {
        let (test, turns, is_seen) = self.foldings(number)?;
        (!is_seen).then_some((test, turns))
    }

    /// Also gives whether the verifier sees that.
    pub(super) fn foldings(&self, number: Carried) -> Option<(&Check, u32, bool)> {
        let ty = self.ty(number.value);
        if number.step.is_some() || ty.bits() > 64 || self.origin(number.value).object().is_some() {
            return None;
        }
        let is_of_loop = |it: &&Check| it.from.block() >= number.header && !it.is_hidden;
        let test = self.tests_of(number).find(is_of_loop)?;
        let mut known = self.bounds(number.start, number.entrance, false);
        for turn in 0..MOST_FOLDS {
            let of = |value, site| self.bounds_if((number.value, known), value, site);
            let before = test.from.before();
            let lhs = of(test.lhs, before);
            let rhs = test.rhs.map_or(Known::constant(0), |it| of(it, before));
            let may_hold = |lhs, rhs| admits(lhs, self.ty(test.lhs), jump_cond(test.cond), rhs);
            if !may_hold(lhs.actual, rhs.actual) {
                return Some((test, turn, !may_hold(lhs.seen, rhs.seen)));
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

    /// The test that the bit which a turn shifts out is clear, in a number that starts with some bit set.
    pub(super) fn until_set_bit(&self, number: Carried) -> Option<(&Check, u32)> {
        let (ty, bits) = (self.ty(number.value), self.ty(number.value).bits());
        let is_of_number = |(operand, by): (Value, i64)| operand == number.value && by == 2;
        let lost = match constant_divisor(self.func, number.next) {
            _ if bits > 64 => return None,
            Some((operand, by, _)) => is_of_number((operand, by)).then_some(1),
            None => (constant_factor(self.func, number.next).is_some_and(is_of_number))
                .then(|| 1 << (bits - 1)),
        }?;
        let start = self.bounds(number.start, number.entrance, false).actual;
        let is_constant = |value, wanted| {
            constant(self.func, value).is_some_and(|it| truncated(ty, it) == wanted)
        };
        // A loop that tests at its end looks one bit ahead.
        let looks_ahead = lost == 1 && Span::clear_bits(&start) > 0;
        let is_lost = |mask| is_constant(mask, lost) || (looks_ahead && is_constant(mask, 2));
        let test = self.comparisons_holding_at(number.latch).find(|it| {
            let masked = operands_of(self.func, it.lhs, Opcode::Band);
            it.cond == IntCC::Equal
                && it.rhs.is_some_and(|it| is_constant(it, 0))
                && masked.is_some_and(|[of, mask]| {
                    (of == number.value && is_lost(mask))
                        || (of == number.next && looks_ahead && is_constant(mask, 1))
                })
        })?;
        start.is_nonzero(bits).then_some((test, bits - 1))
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
        } else if self.is_without_lowest_bit(number) {
            return Some(at_first(false).bits.max().count_ones());
        } else if self.is_euclidean(number) {
            // Any two turns halve it, after one that may find it zero.
            return Some(2 * self.ty(value).bits() + 2);
        } else if let Some(portion) = self.least_portion(number) {
            let turns = at_first(false).interval(Order::U64).max.div_ceil(portion);
            return (turns <= MOST_TURNS).then_some(turns as u32);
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

    /// Whether each turn makes it the remainder that it leaves of what it was in the turn before.
    fn is_euclidean(&self, number: Carried) -> bool {
        let remainder = |opcode| operands_of(self.func, number.next, opcode);
        (remainder(Opcode::Urem).or_else(|| remainder(Opcode::Srem))).is_some_and(
            |[earlier, by]| {
                let earlier = self
                    .carried(earlier)
                    .filter(|it| it.header == number.header);
                by == number.value && earlier.is_some_and(|it| it.next == by)
            },
        )
    }

    /// How much a turn takes off the number at least, unless it takes all that is left.
    fn least_portion(&self, number: Carried) -> Option<u64> {
        let Carried { value, latch, .. } = number;
        let [_, taken] =
            operands_of(self.func, number.next, Opcode::Isub).filter(|it| it[0] == value)?;
        let mut question = self.question();
        question.unsigned_order([taken, value], latch)?;
        let operands = operands_of(self.func, taken, Opcode::Umin)
            .into_iter()
            .flatten();
        let portions = (operands
            .map(|it| (it, latch))
            .chain(self.few_choices(taken).into_iter().flatten()))
        .filter(|it| it.0 != value)
        .map(|(portion, site)| question.unsigned(portion, site).min);
        portions.min().filter(|&it| it > 0)
    }

    /// As `x & (x - 1)` is, and `x - (x & -x)`.
    fn is_without_lowest_bit(&self, number: Carried) -> bool {
        let (func, value, result) = (self.func, number.value, number.next);
        let is_masked_by = |result, is_mask: &dyn Fn(Value) -> bool| {
            operands_of(func, result, Opcode::Band)
                .is_some_and(|[a, b]| (a == value && is_mask(b)) || (b == value && is_mask(a)))
        };
        let second = |result, opcode| {
            operands_of(func, result, opcode).and_then(|[a, b]| (a == value).then_some(b))
        };
        let is_one_less = |less| {
            let by = |opcode| self.signed(second(less, opcode)?);
            // The mask sets no bit that the start lacks, so the step's higher bits do not matter.
            let is_minus_one = |step: i64| {
                let bits = self
                    .bounds(number.start, number.entrance, false)
                    .actual
                    .bits
                    .max();
                step.wrapping_add(1).trailing_zeros() >= u64::BITS - bits.leading_zeros()
            };
            by(Opcode::Iadd).is_some_and(is_minus_one) || by(Opcode::Isub) == Some(1)
        };
        let is_negation = |negated| match definition(func, negated) {
            Some(InstructionData::Unary {
                opcode: Opcode::Ineg,
                arg,
            }) => arg == value,
            _ => operands_of(func, negated, Opcode::Isub)
                .is_some_and(|[a, b]| self.signed(a) == Some(0) && b == value),
        };
        is_masked_by(result, &is_one_less)
            || (second(result, Opcode::Isub).or_else(|| second(result, Opcode::Bxor)))
                .is_some_and(|it| is_masked_by(it, &is_negation))
    }
}
