//! What a comparison of two variables shows in truth. The verifier keeps no such relation.

use cranelift_codegen::ir::{Opcode, Value};

use super::bounds::Question;
use super::checks::Check;
use super::operations::{extend, refined};
use super::order::Below;
use super::{Site, Span};
use crate::clif::{constant, constant_factor, operands_of};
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

    /// The true range of a result whose operands are related.
    pub fn of_related(&mut self, opcode: Opcode, [a, b]: [Value; 2], now: Site) -> Option<Range> {
        let range = match opcode {
            _ if self.accesses.signed(b).is_some() => None,
            Opcode::Iadd => {
                (self.of_filled_room([a, b], now)).or_else(|| self.of_filled_room([b, a], now))
            }
            Opcode::Isub => self.of_difference([a, b], now),
            Opcode::Imul => {
                (self.of_multiple([a, b], now)).or_else(|| self.of_multiple([b, a], now))
            }
            Opcode::Udiv => self.of_share([a, b], now),
            Opcode::Sdiv => (self.of_share([a, b], now))
                .filter(|_| self.is_natural(a, now) && self.is_natural(b, now)),
            _ => None,
        };
        range.filter(|it| Span::of(it).min >= 0)
    }

    /// That of `used + more`, if `more` is at most `room - used` for a constant room that `used` does not exceed.
    fn of_filled_room(&mut self, [used, more]: [Value; 2], now: Site) -> Option<Range> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(used));
        let room_of = |rest| {
            let [room, _] =
                operands_of(accesses.func, rest, Opcode::Isub).filter(|it| it[1] == used)?;
            accesses.signed(room).filter(|&it| it > 0)
        };
        let room_at = |(value, site): (Value, Site)| {
            let least = operands_of(accesses.func, value, Opcode::Umin)
                .into_iter()
                .flatten();
            let checked = (accesses.limits(value, site))
                .filter_map(|(limit, below)| (!below.is_signed).then_some(limit));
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

    /// That of `a - b`, if it does not go below zero, or `a` counts up from `b`.
    fn of_difference(&mut self, [a, b]: [Value; 2], now: Site) -> Option<Range> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(a));
        if let Some(steps) = self.steps_taken([b, a], now) {
            return Some(Range::between(0, steps));
        }
        let Below {
            is_signed,
            is_strict,
        } = self.order([b, a], now)?;
        let mut limits = accesses
            .limits(a, now)
            .filter(|it| it.1.is_signed == is_signed);
        let window = limits.find_map(|(limit, below)| {
            (self.most_between([b, limit], now)?).checked_sub(below.is_strict.into())
        });
        let [a, b] = [a, b].map(|it| extend(self.of_number(it, now, now).actual, ty, is_signed));
        let (most, least) = (Span::of(&a), Span::of(&b).min);
        let greatest = (most
            .max
            .checked_sub(if is_signed { least } else { least.max(0) }))
        .filter(|_| is_signed || most.min >= 0)
        .and_then(|it| u64::try_from(it).ok());
        let greatest = greatest.into_iter().chain(window).min()?;
        (1..1 << (ty.bits() - 1).min(62))
            .contains(&greatest)
            .then(|| Range::between(is_strict.into(), greatest))
    }

    /// How far a counter may have risen from its start, if it stops at a limit that is near to that.
    fn steps_taken(&mut self, [start, value]: [Value; 2], now: Site) -> Option<u64> {
        let accesses = self.accesses;
        let counter =
            (accesses.carried(value)).filter(|it| it.start == start && it.step == Some(1))?;
        accesses.tests_of(counter).find_map(|test| {
            let steps = self.most_steps(counter, test)?;
            let is_short =
                test.lhs == counter.next || accesses.are_unequal([value, test.rhs?], now);
            steps.checked_sub(is_short.into())
        })
    }

    /// That of `times * unit`, if `times` does not exceed a count of units whose total is known.
    fn of_multiple(&mut self, [times, unit]: [Value; 2], now: Site) -> Option<Range> {
        let mut limits =
            (self.accesses.unsigned_limits(times, now)).map(|it| (it.0, it.1.is_strict));
        let own = self.dividend([times, unit]).map(|it| (it, false));
        let (whole, is_strict) = own.or_else(|| {
            limits.find_map(|(count, is_strict)| {
                let total = self
                    .dividend([count, unit])
                    .or_else(|| self.product([count, unit], now));
                Some((total?, is_strict))
            })
        })?;
        let spare = if is_strict {
            self.unsigned(unit, now).min
        } else {
            0
        };
        Some(Range::between(
            0,
            self.unsigned(whole, now).max.checked_sub(spare)?,
        ))
    }

    /// What was divided by `unit` to give `count`.
    fn dividend(&self, [count, unit]: [Value; 2]) -> Option<Value> {
        let accesses = self.accesses;
        let [whole, divisor] = operands_of(accesses.func, accesses.narrowest(count), Opcode::Udiv)?;
        (accesses.narrowest(divisor) == accesses.narrowest(unit)).then_some(whole)
    }

    /// An earlier product of the two, which has not wrapped.
    fn product(&mut self, factors: [Value; 2], now: Site) -> Option<Value> {
        let accesses = self.accesses;
        let [a, b] = factors.map(|it| accesses.narrowest(it));
        let mut products = accesses.latest_before(&accesses.products, now);
        products.find(|&product| {
            operands_of(accesses.func, product, Opcode::Imul).is_some_and(|theirs| {
                [[a, b], [b, a]].contains(&theirs.map(|it| accesses.narrowest(it)))
                    && self.is_whole_product(theirs, now)
            })
        })
    }

    pub fn is_whole_product(&mut self, factors: [Value; 2], now: Site) -> bool {
        let [a, b] = factors.map(|it| u128::from(self.unsigned(it, now).max));
        (a * b).checked_shr(self.accesses.ty(factors[0]).bits()) == Some(0)
    }

    /// That of `part * scale / whole`, if `part` does not exceed `whole`. A product that wraps only gets smaller.
    fn of_share(&mut self, [product, whole]: [Value; 2], now: Site) -> Option<Range> {
        let func = self.accesses.func;
        let (below, scale) = match constant_factor(func, product) {
            Some((part, scale)) => (
                self.unsigned_order([part, whole], now)?,
                u64::try_from(scale).ok()?,
            ),
            None => {
                let [a, b] = operands_of(func, product, Opcode::Imul)?;
                [[a, b], [b, a]].into_iter().find_map(|[part, scale]| {
                    Some((
                        self.unsigned_order([part, whole], now)?,
                        self.unsigned(scale, now).max,
                    ))
                })?
            }
        };
        Some(Range::between(
            0,
            scale.saturating_sub(below.is_strict.into()),
        ))
    }
}
