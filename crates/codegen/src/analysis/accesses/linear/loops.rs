//! What holds of a loop's parameters in every turn.

use cranelift_codegen::ir::{Opcode, Value};

use super::{Part, Prover, Sum, Variable};
use crate::analysis::accesses::Span;
use crate::analysis::accesses::checks::Check;
use crate::analysis::accesses::counters::Carried;
use crate::clif::operands_of;
use crate::mir::BlockId;

const MOST_STEPS_AT_LATCH: u32 = 6;

impl Prover<'_, '_> {
    /// Runs `work` on the way round the loop, where each parameter stands only for itself.
    pub(super) fn at_latch<T>(
        &self,
        carried: Carried,
        work: impl FnOnce(&mut Prover) -> Option<T>,
    ) -> Option<T> {
        let mut prover = Prover {
            steps: MOST_STEPS_AT_LATCH,
            follows_loops: false,
            inductions_left: 0,
            ..self.accesses.prover(carried.latch, None)
        };
        self.follows_loops.then(|| work(&mut prover))?
    }

    /// What a turn adds to a number, which is one more variable if it may wrap.
    fn change(&mut self, carried: Carried, is_signed: bool) -> Option<Sum> {
        self.ordered([carried.next, carried.value], is_signed)
    }

    /// The same for a number or a pointer, but for multiples of 2 to the power of its width.
    pub(super) fn advance(&mut self, carried: Carried) -> Option<Sum> {
        let Carried { value, next, .. } = carried;
        if self.accesses.origin(value).object().is_none() {
            return self.difference(next, value);
        }
        let next = self.accesses.address(next);
        self.offset(&next).filter(|_| next.root == value)
    }

    /// How many turns have ended, by a counter with steps of one that does not wrap.
    pub(super) fn turns_taken(&mut self, header: BlockId) -> Option<Sum> {
        self.accesses.all_carried(header).find_map(|counter| {
            let step = counter.step.filter(|it| it.abs() == 1)?;
            let is_signed = [false, true]
                .into_iter()
                .find(|&it| self.never_wraps(counter, it))?;
            self.ordered([counter.value, counter.start], is_signed)?
                .times(step)
        })
    }

    fn never_wraps(&self, counter: Carried, is_signed: bool) -> bool {
        let (accesses, Some(step)) = (self.accesses, counter.step) else {
            return false;
        };
        let ty = accesses.ty(counter.value);
        let span = Span::of(
            &accesses
                .bounds(counter.value, counter.latch, is_signed)
                .actual,
        );
        (span.fits(ty, is_signed) && span.plus(step).fits(ty, is_signed))
            || self.at_latch(counter, |it| it.change(counter, is_signed)?.as_constant())
                == Some(step)
    }

    /// A number and a step, such that all the values of `sum` lie whole steps from that number.
    pub fn progression(&mut self, sum: &Sum) -> Option<(i64, i64)> {
        let mut of_counter = |part: &Part| {
            let counter = self.accesses.carried(part.variable.value()?)?;
            let step = counter.step.filter(|it| it.abs() > 1)?;
            let start = match part.variable {
                Variable::Number { value, is_signed } => {
                    // What has its sign bit clear reads the same with a sign.
                    let is_natural = part.span.max >> (self.accesses.ty(value).bits() - 1) == 0;
                    let mut readings = [is_signed, is_signed || is_natural].into_iter();
                    self.number(
                        counter.start,
                        readings.find(|&it| self.never_wraps(counter, it))?,
                    )?
                }
                _ => self.place(counter.start).filter(|it| it.span().is_some())?,
            };
            (start.parts.iter().all(|it| it.factor % step == 0)).then_some((start.constant, step))
        };
        let (mut one, mut steps) = (sum.constant, Vec::new());
        for part in &sum.parts {
            let (start, step) = of_counter(part).unwrap_or((0, 1));
            one = one.checked_add(start.checked_mul(part.factor)?)?;
            steps.push(step.checked_mul(part.factor)?.checked_abs()?);
        }
        let least = *steps.iter().min()?;
        steps
            .iter()
            .all(|it| it % least == 0)
            .then_some((one, least))
    }

    /// The fact that a number which never falls is at least its start, or the reverse.
    pub(super) fn never_turns_back(&mut self, value: Value, is_signed: bool) -> Option<Sum> {
        let carried = self.accesses.carried(value)?;
        [is_signed, !is_signed].into_iter().find_map(|is_signed| {
            let change = self.at_latch(carried, |it| it.change(carried, is_signed)?.span())?;
            match (change.min, change.max) {
                (0.., _) => self.ordered([carried.start, value], is_signed),
                (_, ..=0) => self.ordered([value, carried.start], is_signed),
                _ => None,
            }
        })
    }

    /// The start of a parameter that no test bounds, and how far it has moved, by another that moves
    /// with it and is tested. A pointer and the bytes that are left after it are such a pair.
    pub fn walk(&mut self, value: Value) -> Option<(Value, Sum)> {
        let (accesses, walker) = (self.accesses, self.accesses.carried(value)?);
        let is_pointer = accesses.origin(value).object().is_some();
        let is_tested = |value| accesses.checks_of(value, walker.latch).next().is_some();
        if is_tested(value) && !is_pointer {
            return None;
        }
        let mut others = (accesses.all_carried(walker.header))
            .filter(|it| it.value != value && is_tested(it.value));
        others.find_map(|other| {
            let ratio = |is_signed| Some((is_signed, self.ratio([walker, other], is_signed)?));
            let may_be_negative = self.spans(other.start)?[1].min < 0;
            let (is_signed, factor) = [may_be_negative, !may_be_negative]
                .into_iter()
                .find_map(ratio)?;
            Some((
                walker.start,
                self.ordered([other.value, other.start], is_signed)?
                    .times(factor)?,
            ))
        })
    }

    /// How much the first of two parameters moves for each unit that the second does, on every path.
    fn ratio(&self, [walker, other]: [Carried; 2], is_signed: bool) -> Option<i64> {
        let accesses = self.accesses;
        let on_path = |[walker, other]: [Carried; 2]| {
            self.at_latch(walker, |prover| {
                prover
                    .advance(walker)?
                    .ratio(&prover.change(other, is_signed)?)
            })
        };
        on_path([walker, other]).or_else(|| {
            let paths = accesses.few_choices(walker.next)?;
            let mut ratios = paths.map(|(next, latch)| {
                let theirs = accesses.choice_beside(other.next, walker.next, latch)?;
                on_path([
                    Carried {
                        next,
                        latch,
                        ..walker
                    },
                    Carried {
                        next: theirs,
                        ..other
                    },
                ])
            });
            let first = ratios.next()??;
            ratios.all(|it| it == Some(first)).then_some(first)
        })
    }

    /// The fact that `counter != limit` gives, if the counter comes from one side in steps of one,
    /// and is so tested in every turn. The test may come after the step.
    pub fn stops_short(&mut self, check: &Check, is_signed: bool) -> Option<Sum> {
        let (accesses, limit) = (self.accesses, check.rhs?);
        let stepped = operands_of(accesses.func, check.lhs, Opcode::Iadd).map(|it| it[0]);
        let counter = accesses.carried(stepped.unwrap_or(check.lhs))?;
        let step = counter.step.filter(|it| it.abs() == 1)?;
        let mut at_latch = accesses.checks_of(counter.value, counter.latch);
        let is_regular = at_latch.any(|it| std::ptr::eq(it, check))
            && [counter.value, counter.next].contains(&check.lhs)
            && accesses.is_invariant(limit, counter.header);
        let at_first = self
            .ordered([counter.start, limit], is_signed)?
            .times(step)?;
        (is_regular && self.is_at_most(&at_first, -i64::from(stepped.is_some()))).then(|| {
            self.ordered([check.lhs, limit], is_signed)?
                .times(step)?
                .moved(1)
        })?
    }
}
