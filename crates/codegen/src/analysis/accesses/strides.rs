//! A counter that moves in longer steps than one takes only the numbers that lie whole steps from its start.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};

use super::bounds::Question;
use super::counters::Carried;
use super::operations::{both, extend};
use super::{Accesses, Site, Span};
use crate::clif::{constant_factor, definition};
use crate::mir::BlockId;
use crate::target::Quirk;
use crate::value::numbers::sign_extended;
use crate::value::{Known, Range};

/// How many instructions back a counter's start is taken apart.
const MOST_LEVELS: u32 = 4;

/// A comparison that is true exactly if `value cond limit` is.
pub(crate) struct WholeStep {
    pub test: Inst,
    pub cond: IntCC,
    pub value: Value,
    pub limit: i64,
}

impl Accesses<'_> {
    /// From `left != 0` the verifier learns that one is left, where `left >= 12` would show it a whole step.
    pub fn whole_steps(&self, header: BlockId) -> impl Iterator<Item = WholeStep> {
        let is_hidden = |it: &Carried| {
            it.step.is_some_and(|it| it < 0)
                && self.signed(it.start).is_none()
                && self.origin(it.value).object().is_none()
        };
        (self.all_carried(header).filter(is_hidden)).filter_map(|counter| {
            let checks = self.tests_of(counter);
            let mut tests = checks.flat_map(|it| self.comparisons_of(it.from.block()));
            tests.find_map(|it| self.whole_step(counter, it))
        })
    }

    fn whole_step(&self, counter: Carried, test: Inst) -> Option<WholeStep> {
        let InstructionData::IntCompare {
            cond,
            args: [value, limit],
            ..
        } = self.func.dfg.insts[test]
        else {
            return None;
        };
        let (step, limit, ty) = (counter.step?, self.signed(limit)?, self.ty(value));
        [counter.value, counter.next]
            .contains(&value)
            .then_some(())?;
        let known = self.bounds(value, self.site(test), true);
        let lowest = Span::of(&known.actual).min;
        let means_above = |&cond: &IntCC| match cond {
            IntCC::NotEqual => limit == lowest,
            IntCC::UnsignedGreaterThan => limit >= 0 && lowest >= 0,
            other => other == IntCC::SignedGreaterThan,
        };
        let above = [cond, cond.complement()].into_iter().find(means_above)?;
        let whole = Span::of(
            &self
                .bounds(counter.value, self.start_of(counter.header), true)
                .actual,
        );
        let least = limit.checked_add(
            1 + (self.question().phase(counter)? - limit % step - 1).rem_euclid(step),
        )?;
        let tells_more = least - limit > 1
            || (above == IntCC::NotEqual && self.target.has_quirk(Quirk::NotEqualLeavesRange));
        let at_least = match lowest {
            0.. if least >= 0 => IntCC::UnsignedGreaterThanOrEqual,
            _ => IntCC::SignedGreaterThanOrEqual,
        };
        let all = whole.union(whole.plus(step)).union(Span {
            min: least,
            max: least,
        });
        (tells_more && !known.exact && all.fits(ty, true)).then(|| WholeStep {
            test,
            cond: if above == cond {
                at_least
            } else {
                at_least.complement()
            },
            value,
            limit: least,
        })
    }
}

impl Question<'_, '_> {
    /// The range of a counter that moves in equal steps until it equals a constant.
    pub fn counted(&mut self, value: Value, first: &Range) -> Option<Range> {
        let (accesses, starts) = (self.accesses, Span::of(first));
        let counter =
            (accesses.carried(value)).filter(|_| accesses.origin(value).object().is_none())?;
        let step = counter.step?;
        let mut checks = accesses.tests_of(counter);
        let last = checks.find_map(|check| {
            let limit = check.rhs.map_or(Some(0), |it| accesses.signed(it));
            let is_unequal = check.cond == IntCC::NotEqual
                || (check.cond, limit) == (IntCC::UnsignedGreaterThan, Some(0));
            match is_unequal.then_some(check.lhs)? {
                tested if tested == value => limit,
                tested if tested == counter.next => limit?.checked_sub(step),
                _ => None,
            }
            .filter(|&last| {
                if step > 0 {
                    starts.max <= last
                } else {
                    starts.min >= last
                }
            })
        })?;
        let all = starts.union(Span {
            min: last,
            max: last,
        });
        (all.fits(accesses.ty(value), true) && self.phase(counter)? == last.rem_euclid(step))
            .then(|| Range::between(all.min as u64, all.max as u64))
    }

    /// Cuts what the checks have left of a counter back to whole steps. It is as `whole` in all its turns.
    pub fn at_whole_steps(&mut self, value: Value, whole: &Range, known: Known) -> Option<Known> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(value));
        let counter =
            (accesses.carried(value)).filter(|_| self.supposed.iter().all(|it| it.0 != value))?;
        let step = counter.step.filter(|it| it.abs() > 1)?;
        let all = Span::of(&extend(*whole, ty, true));
        (all.fits(ty, true) && all.plus(step).fits(ty, true)).then_some(())?;
        let phase = self.phase(counter)?;
        let cut = |range: Range| {
            let Span { min, max } = Span::of(&extend(range, ty, true));
            let inner = Span {
                min: min.saturating_add(phase.saturating_sub(min).rem_euclid(step)),
                max: max.saturating_sub(max.saturating_sub(phase).rem_euclid(step)),
            };
            match inner.fits(ty, true) {
                true => both(
                    Range::between(inner.min as u64, inner.max as u64),
                    range,
                    ty,
                ),
                false => range,
            }
        };
        Some(match known.exact {
            true => known.map(cut),
            false => Known {
                actual: cut(known.actual),
                ..known
            },
        })
    }

    /// What the start of a counter leaves, if it is divided by the step.
    fn phase(&mut self, counter: Carried) -> Option<i64> {
        let (accesses, step) = (self.accesses, counter.step?);
        if let Some(start) = accesses
            .signed(counter.start)
            .or((step.abs() == 1).then_some(0))
        {
            return Some(start.rem_euclid(step));
        } else if let Some(&phase) = accesses.phases.borrow().get(&counter.value) {
            return phase;
        }
        let phase = self.remainder(counter.start, step, counter.entrance, MOST_LEVELS);
        if self.supposed.is_empty() && self.steps > 0 {
            accesses.phases.borrow_mut().insert(counter.value, phase);
        }
        phase
    }

    /// Of a number with its sign, and never below zero itself.
    fn remainder(&mut self, value: Value, unit: i64, site: Site, levels: u32) -> Option<i64> {
        let (accesses, ty) = (self.accesses, self.accesses.ty(value));
        let (bits, low) = (
            self.of_number(value, site, site).actual.bits,
            unit.unsigned_abs() - 1,
        );
        if let Some(number) = bits.as_constant() {
            return Some((sign_extended(ty, number) as i64).rem_euclid(unit));
        } else if (low + 1).is_power_of_two()
            && low >> (ty.bits() - 1) == 0
            && (bits.zeros | bits.ones) & low == low
        {
            return Some((bits.ones & low) as i64);
        }
        let levels = levels.checked_sub(1)?;
        let mut span = |it| {
            Span::of(&extend(
                self.of_number(it, site, site).actual,
                accesses.ty(it),
                true,
            ))
        };
        match definition(accesses.func, value)? {
            _ if let Some((operand, factor @ 1..)) = constant_factor(accesses.func, value) => {
                let Span { min, max } = span(operand);
                let (min, max) = (min.checked_mul(factor)?, max.checked_mul(factor)?);
                (factor % unit == 0 && Span { min, max }.fits(ty, true)).then_some(0)
            }
            InstructionData::Binary {
                opcode: Opcode::Iadd,
                args: [from, by],
            } => {
                let by = accesses
                    .signed(by)
                    .filter(|&it| span(from).plus(it).fits(ty, true))?;
                Some((self.remainder(from, unit, site, levels)? + by % unit).rem_euclid(unit))
            }
            InstructionData::Unary { opcode, arg }
                if opcode == Opcode::Sextend
                    || (opcode == Opcode::Uextend && span(arg).min >= 0) =>
            {
                self.remainder(arg, unit, site, levels)
            }
            _ => None,
        }
    }
}
