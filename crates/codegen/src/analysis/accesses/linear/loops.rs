//! What holds in every turn of a loop, of the parameters that move in equal steps.

use cranelift_codegen::ir::Value;

use super::values::variable;
use super::{Prover, Sum};
use crate::analysis::accesses::Span;
use crate::analysis::accesses::checks::Check;
use crate::analysis::accesses::counters::Counter;

impl Prover<'_, '_> {
    /// How far a counter has come from its start, if no step takes it round the end of its type.
    fn progress(&mut self, counter: Counter, is_signed: bool) -> Option<Sum> {
        let (accesses, value) = (self.accesses, counter.value);
        let half = 1 << (accesses.ty(value).bits().min(62) - 1);
        let (least, most) = if is_signed {
            (-half, half - 1)
        } else {
            (0, 2 * half - 1)
        };
        let before = Span::of(&accesses.bounds(value, counter.latch, is_signed).actual);
        let span = self.spans(value)?[usize::from(is_signed)];
        let stays = [before, before.plus(counter.step), span]
            .iter()
            .all(|it| it.lies_within(least, most));
        if !stays || accesses.origin(value).object().is_some() {
            return None;
        }
        variable(value, is_signed, span).plus(-1, &self.number(counter.start, is_signed)?)
    }

    /// The fact that a rising counter is at least its start, or a falling one at most.
    pub(super) fn never_turns_back(&mut self, value: Value, is_signed: bool) -> Option<Sum> {
        let counter = self.accesses.counter(value)?;
        let progress = self
            .progress(counter, is_signed)
            .or_else(|| self.progress(counter, !is_signed))?;
        progress.times(-counter.step.signum())
    }

    /// The start of a parameter that no test bounds, and how far it has moved by the counter that one does.
    pub fn walk(&mut self, value: Value) -> Option<(Value, Sum)> {
        let (accesses, walker) = (self.accesses, self.accesses.counter(value)?);
        let is_tested = |value| accesses.checks_of(value, walker.latch).next().is_some();
        if is_tested(value) && accesses.origin(value).object().is_none() {
            return None;
        }
        let mut others = accesses
            .counters(walker.header)
            .filter(|it| it.value != value && is_tested(it.value) && walker.step % it.step == 0);
        others.find_map(|counter| {
            let progress = self
                .progress(counter, false)
                .or_else(|| self.progress(counter, true))?;
            Some((walker.start, progress.times(walker.step / counter.step)?))
        })
    }

    /// The fact that `counter != limit` gives, if the counter comes from one side in steps of one,
    /// and is so tested in every turn.
    pub fn stops_short(&mut self, check: &Check, is_signed: bool) -> Option<Sum> {
        let (accesses, limit) = (self.accesses, check.rhs?);
        let counter = self
            .accesses
            .counter(check.lhs)
            .filter(|it| it.step.abs() == 1)?;
        let is_in_every_turn =
            (accesses.checks_of(counter.value, counter.latch)).any(|it| std::ptr::eq(it, check));
        let is_fixed = accesses.home(limit) < counter.header;
        let at_first = self
            .ordered([counter.start, limit], is_signed)?
            .times(counter.step)?;
        (is_in_every_turn && is_fixed && self.is_at_most(&at_first, 0)).then(|| {
            self.ordered([counter.value, limit], is_signed)?
                .times(counter.step)?
                .moved(1)
        })?
    }
}
