//! Proves that each turn of a loop brings its cursors on, by steps that may differ.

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
