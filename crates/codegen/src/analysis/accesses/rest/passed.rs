//! The tests of what is left that have passed at each place.
//!
//! One with no sign means what it says only if its pointer has not passed the end. Earlier tests show
//! that, in a loop also those of the turn before. So all are supposed right, until one is found not to be.

use cranelift_codegen::ir::{Inst, Value};
use rustc_hash::FxHashMap;

use super::{MOST_LEVELS, MOST_STEPS, Position, RestTest};
use crate::analysis::accesses::checks::Outcome;
use crate::analysis::accesses::{Accesses, Pointer, Site};
use crate::mir::BlockId;

/// How often all tests are gone through, as the wrong ones come to light.
const MOST_ROUNDS: usize = 4;

pub(crate) struct PassedTest {
    pub test: RestTest,
    pub branch: Inst,
    /// It has passed in what this block dominates, after the branch.
    pub block: BlockId,
}

struct Search<'a, 'b> {
    accesses: &'a Accesses<'b>,
    by_terms: FxHashMap<&'a [Value], Vec<&'a PassedTest>>,
    supposed: Vec<Position>,
    steps: u32,
}

impl Accesses<'_> {
    /// In the order of their branches.
    pub fn passed_tests(&self) -> Vec<PassedTest> {
        let mut tests = Vec::from_iter(
            self.outcomes()
                .iter()
                .filter_map(|it| self.as_passed_test(it)),
        );
        for _ in 0..MOST_ROUNDS {
            let mut search = Search::new(self, &tests);
            let are_right = Vec::from_iter(tests.iter().map(|it| search.is_right(&it.test)));
            if !are_right.contains(&false) {
                return tests;
            }
            let mut are_right = are_right.into_iter();
            tests.retain(|_| are_right.next() == Some(true));
        }
        tests.retain(|it| it.test.supposes.is_none());
        tests
    }

    pub fn has_passed(&self, test: &PassedTest, site: Site) -> bool {
        self.site(test.branch).position < site.position
            && self.graph.cfg.dominates(test.block, site.block())
    }

    fn as_passed_test(&self, outcome: &Outcome) -> Option<PassedTest> {
        Some(PassedTest {
            test: self.as_rest_test(outcome.comparison, outcome.is_true)?,
            branch: outcome.branch,
            block: outcome.block,
        })
    }
}

impl<'a, 'b> Search<'a, 'b> {
    fn new(accesses: &'a Accesses<'b>, tests: &'a [PassedTest]) -> Self {
        let mut by_terms = FxHashMap::<_, Vec<_>>::default();
        for it in tests {
            by_terms
                .entry(&it.test.past.terms[..])
                .or_default()
                .push(it);
        }
        Self {
            accesses,
            by_terms,
            supposed: Vec::new(),
            steps: 0,
        }
    }

    fn is_right(&mut self, test: &RestTest) -> bool {
        self.steps = MOST_STEPS;
        self.supposed.clear();
        (test.supposes.as_ref()).is_none_or(|it| self.is_within(it, self.accesses.site(test.inst)))
    }

    /// Whether `position` has not passed the packet's end.
    fn is_within(&mut self, position: &Position, site: Site) -> bool {
        let accesses = self.accesses;
        let (Some(Pointer::Packet(epoch)), 1..) =
            (accesses.origin(position.root).object(), self.steps)
        else {
            return false;
        };
        self.steps -= 1;
        let covers =
            |past: &Position| accesses.are_alike(past, position) && position.offset <= past.offset;
        let tests = self
            .by_terms
            .get(&position.terms[..])
            .map_or(&[][..], |it| it);
        let count = tests.partition_point(|it| accesses.site(it.branch).position < site.position);
        let mut latest = tests[..count].iter().rev().take(MOST_STEPS as usize);
        let mut checked = accesses
            .checks_of_pointer(position.root, site)
            .filter_map(|it| {
                let is_of_end =
                    accesses.is_packet_end(it.rhs?, epoch) && accesses.stays_near(it.lhs);
                is_of_end.then(|| accesses.position(&accesses.address(it.lhs), site))?
            });
        (position.terms.is_empty()
            && position.offset <= 0
            && accesses.is_packet_start(position.root, epoch))
            || self.supposed.iter().any(covers)
            || latest.any(|it| covers(&it.test.past) && accesses.has_passed(it, site))
            || checked.any(|it| covers(&it))
            || self.on_each_edge(position).is_some()
    }

    /// The same on the ways into the last block that gives a part of it, if those parts are parameters.
    fn on_each_edge(&mut self, position: &Position) -> Option<()> {
        let accesses = self.accesses;
        let all = || position.terms.iter().copied().chain([position.root]);
        let block = all().map(|it| accesses.home(it)).max()?;
        let is_merged = |value| accesses.home(value) == block;
        let mut merged = all().filter(|&it| is_merged(it));
        let first = merged.clone().next()?;
        (merged.all(|it| accesses.func.dfg.value_def(it).inst().is_none())).then_some(())?;
        accesses.choices(first).next()?;
        self.supposed.push(position.clone());
        (accesses.choices(first).enumerate()).try_for_each(|(index, (_, edge))| {
            let given = |value| match is_merged(value) {
                true => Some(accesses.choices(value).nth(index)?.0),
                false => Some(value),
            };
            let root = Some(given(position.root)?).filter(|&it| accesses.stays_near(it))?;
            let mut before = accesses.position(&accesses.address(root), edge)?;
            before.offset += position.offset;
            for &term in &position.terms {
                accesses.add_short(&mut before, given(term)?, edge, MOST_LEVELS)?;
            }
            self.is_within(&before, edge).then_some(())
        })
    }
}
