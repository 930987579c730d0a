//! What holds at the header of a loop that tests at its end, as `if (i < n) do { … } while (++i < n)` does.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::IntCC;

use super::checks::Check;
use super::counters::Carried;
use super::{Accesses, Site};
use crate::mir::BlockId;

impl Accesses<'_> {
    /// The tests of what the next turn gets, restated for the parameters where the first turn passes them too.
    pub(super) fn checks_of_every_turn(&self) -> Vec<Check> {
        let mut all = Vec::new();
        for number in self.headers().flat_map(|it| self.all_carried(it)) {
            let tests = (self.checks_of(number.next, number.latch))
                .filter(|it| it.lhs == number.next && self.origin(number.value).is_number());
            all.extend(tests.filter_map(|it| self.at_header(number, it)));
        }
        all
    }

    fn at_header(&self, number: Carried, test: &Check) -> Option<Check> {
        let (limit, first_limit) = match test.rhs {
            Some(limit) => Some(self.in_turns(limit, number.header)?).unzip(),
            None => (None, None),
        };
        let from = self.start_of(number.header);
        (self.passes(number.start, test.cond, first_limit, number.entrance))
            .then(|| Check::hidden(test.cond, number.value, limit, from))
    }

    /// What a value of the way round is in the next turn, and in the first.
    fn in_turns(&self, value: Value, header: BlockId) -> Option<(Value, Value)> {
        if self.is_from_before(value, header) {
            return Some((value, value));
        }
        let other = self.all_carried(header).find(|it| it.next == value)?;
        Some((other.value, other.start))
    }

    /// No limit is zero.
    fn passes(&self, value: Value, cond: IntCC, limit: Option<Value>, site: Site) -> bool {
        let is_made = |it: &Check| (it.cond, it.lhs, it.rhs) == (cond, value, limit);
        if self.checks_of(value, site).any(is_made) {
            return true;
        }
        match limit.filter(|&it| cond != IntCC::NotEqual || self.signed(it) != Some(0)) {
            Some(limit) => self.prover(site, None).compares(cond, [value, limit]),
            None => {
                cond == IntCC::NotEqual
                    && (self.bounds(value, site, false).actual).is_nonzero(self.ty(value).bits())
            }
        }
    }
}
