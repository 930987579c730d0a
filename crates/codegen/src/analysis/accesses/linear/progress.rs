//! Proves that each turn of a loop brings its cursors on, by steps that may differ, or halves a range.

use cranelift_codegen::ir::Value;

use super::{Prover, Sum};
use crate::analysis::accesses::Accesses;
use crate::analysis::accesses::counters::Carried;

/// A parameter that is to rise, or to fall.
#[derive(Clone, Copy)]
pub(in crate::analysis::accesses) struct Cursor {
    pub carried: Carried,
    pub is_signed: bool,
    /// 1 or -1.
    pub direction: i64,
}

impl Accesses<'_> {
    /// Whether every turn moves the `cursors` on by `least` in all.
    pub(in crate::analysis::accesses) fn advance_by(&self, cursors: &[Cursor], least: i64) -> bool {
        let mut prover = self.prover(cursors[0].carried.latch, None);
        let lost =
            (cursors.iter()).try_fold(Sum::default(), |sum, &it| sum.plus(-1, &prover.gain(it)?));
        prover.start_afresh();
        lost.is_some_and(|it| prover.is_at_most(&it, -least))
    }

    /// How many turns may end, if each halves `high`, or its distance from `low`, as a binary search does.
    pub(in crate::analysis::accesses) fn halvings(
        &self,
        high: Carried,
        low: Option<Carried>,
        is_signed: bool,
    ) -> Option<u32> {
        let mut prover = self.prover_with(super::DEEP, high.latch, None);
        let mut distance = |end: fn(Carried) -> Value| match low {
            Some(low) => prover.ordered([end(high), end(low)], is_signed),
            None => prover.number(end(high), is_signed),
        };
        let (now, next) = (distance(|it| it.value)?, distance(|it| it.next)?);
        let most = u64::try_from(now.span()?.max).ok()?.checked_add(1)?;
        // The range may include both of its ends, one, or neither.
        let is_halved = (-1..=1).any(|ends| {
            prover.start_afresh();
            (prover.is_at_least(&now, 1 - ends) || prover.is_at_least(&next, 1 - ends))
                && (next.times(2).and_then(|it| it.plus(-1, &now)))
                    .is_some_and(|it| prover.is_at_most(&it, -ends))
        });
        is_halved.then(|| most.ilog2() + 1)
    }
}

impl Prover<'_, '_> {
    fn gain(&mut self, cursor: Cursor) -> Option<Sum> {
        let Carried { value, next, .. } = cursor.carried;
        let change = match self.accesses.origin(value).object() {
            Some(_) => self.distance([next, value]),
            None => self.ordered([next, value], cursor.is_signed),
        };
        change?.times(cursor.direction)
    }
}
