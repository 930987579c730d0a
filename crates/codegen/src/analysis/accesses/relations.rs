//! What a comparison of two variables shows in truth. The verifier keeps no such relation.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Opcode, Value};

use super::bounds::Question;
use super::checks::Check;
use super::operations::{extend, refined};
use super::{Site, Span};
use crate::clif::{constant, operands_of};
use crate::value::Range;
use crate::value::numbers::{jump_cond, truncated};

impl Question<'_, '_> {
    /// In `i < n && n <= 16`, the second test says more of `i` too.
    pub fn below_later_limits(
        &self,
        range: Range,
        value: Value,
        check: &Check,
        now: Site,
    ) -> Range {
        let (accesses, ty) = (self.accesses, self.accesses.ty(value));
        let is_variable = |&it: &Value| check.lhs == value && constant(accesses.func, it).is_none();
        let later = (check.rhs.filter(is_variable).into_iter())
            .flat_map(|limit| {
                accesses
                    .checks_of(limit, now)
                    .filter(move |it| it.lhs == limit)
            })
            .filter(|it| it.from.position > check.from.position || it.from == check.from);
        later.fold(range, |range, it| {
            match it.rhs.and_then(|it| constant(accesses.func, it)) {
                Some(number) => {
                    let number = Range::constant(truncated(ty, number));
                    let limit = refined(Range::ANY, ty, jump_cond(it.cond), number);
                    if limit.is_empty() {
                        range
                    } else {
                        refined(range, ty, jump_cond(check.cond), limit)
                    }
                }
                None => range,
            }
        })
    }

    /// The true range of `used + more`, if `more` is at most `room - used` for a constant room that `used` does not exceed.
    pub fn of_filled_room(&mut self, [used, more]: [Value; 2], now: Site) -> Option<Range> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(used));
        let room_of = |rest| {
            let [room, _] =
                operands_of(accesses.func, rest, Opcode::Isub).filter(|it| it[1] == used)?;
            accesses.signed(room).filter(|&it| it > 0)
        };
        let room_at = |(value, site): (Value, Site)| {
            let is_limit =
                |it: &&Check| it.lhs == value && it.cond.without_equal() == IntCC::UnsignedLessThan;
            let least = operands_of(accesses.func, value, Opcode::Umin)
                .into_iter()
                .flatten();
            let checked = accesses
                .checks_of(value, site)
                .filter(is_limit)
                .filter_map(|it| it.rhs);
            [value]
                .into_iter()
                .chain(least)
                .chain(checked)
                .find_map(room_of)
        };
        let room = room_at((more, now)).or_else(|| {
            let mut choices = accesses
                .choices(more)
                .filter(|_| accesses.header_of(more).is_none());
            let [a, b] = [choices.next()?, choices.next()?].map(room_at);
            a.filter(|_| choices.next().is_none() && a == b)
        })?;
        let span = Span::of(&extend(self.of_number(used, now, now).actual, ty, false));
        span.lies_within(0, room)
            .then(|| Range::between(span.min as u64, room as u64))
    }

    /// The true range of `a - b`, if a check has shown that it does not go below zero.
    pub fn of_checked_difference(&mut self, [a, b]: [Value; 2], now: Site) -> Option<Range> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(a));
        let is_order = |it: &&Check| {
            (it.lhs, it.rhs) == (a, Some(b))
                && it.cond.without_equal().unsigned() == IntCC::UnsignedGreaterThan
        };
        let check = accesses
            .checks_of(a, now)
            .find(is_order)
            .filter(|_| accesses.signed(b).is_none())?;
        let is_signed = check.cond != check.cond.unsigned();
        let [a, b] = [a, b].map(|it| extend(self.of_number(it, now, now).actual, ty, is_signed));
        let (most, least) = (Span::of(&a), Span::of(&b).min);
        let is_strict = check.cond == check.cond.without_equal();
        let greatest = most
            .max
            .checked_sub(if is_signed { least } else { least.max(0) })?;
        let is_small = (is_signed || most.min >= 0) && greatest < 1 << (ty.bits() - 1).min(62);
        (is_small && greatest > 0).then(|| Range::between(is_strict.into(), greatest as u64))
    }
}
