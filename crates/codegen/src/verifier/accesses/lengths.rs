//! Finds the tests of the packet's length that can be made on the pointer which is then read.
//!
//! The verifier learns nothing from `end - p < 20`. As `p + 20 > end` it saves the accesses a second check.

use std::ops::Range;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstructionData};
use rustc_hash::FxHashSet;

use super::Reviewer;
use super::plan::LengthTest;
use crate::analysis::accesses::{
    Accesses, Address, Extent, MOST_PACKET_OFFSET, PassedTest, Pointer, Reach, RestTest, Site, Span,
};
use crate::clif::edges;
use crate::unit::Callee;

/// How many tests before an access, or after another test, are looked at.
const MOST_TESTS: usize = 8;

impl Reviewer<'_> {
    /// Each is a candidate, in the order of the branches. One that gets no access is left as it is.
    pub(super) fn find_length_tests(&self) -> Vec<LengthTest> {
        let accesses = self.accesses;
        if !accesses.has_lengths() || !self.review.plan.chains.is_empty() {
            return Vec::new();
        }
        let compares_rest = |&inst: &Inst| {
            matches!(accesses.func.dfg.insts[inst], InstructionData::IntCompare { args, .. }
                if args.iter().any(|&it| accesses.is_rest(it, accesses.site(inst))))
        };
        let sites = accesses.instructions().filter(compares_rest);
        let sites = Vec::from_iter(sites.map(|it| accesses.site(it)));
        let (mut tests, mut is_taken) = (accesses.passed_tests(), EntitySet::new());
        // A comparison can be made on one pointer only.
        tests.retain(|it| {
            is_seen_alike(accesses, &it.test)
                && !is_repeated(accesses, it, &sites)
                && is_taken.insert(it.test.inst)
        });
        if !tests.is_empty() {
            let spared = FxHashSet::from_iter(tests.iter().map(|it| (it.test.inst, it.test.rest)));
            let needed = self.values_with_needed_bounds(|it| spared.contains(&it));
            tests.retain(|it| !needed.contains(it.test.rest));
        }
        let unused = |passed| LengthTest {
            passed,
            uses: Vec::new(),
        };
        tests.into_iter().map(unused).collect()
    }

    /// Another function cannot check a pointer again, so it gets one that has its range from a test.
    pub(super) fn hand_over_tested_pointers(&mut self) {
        let accesses = self.accesses;
        if self.review.plan.length_tests.is_empty() {
            return;
        }
        let is_local = |&&call: &&Inst| matches!(accesses.callee(call), Some(Callee::Local(_)));
        let calls = accesses.calls.iter().filter(is_local);
        for reach in calls.flat_map(|&it| packet_arguments(accesses, it)) {
            let tests = self.length_tests_before(accesses.site(reach.inst));
            self.take_from_length_test(tests, &reach, &accesses.address(reach.pointer), 1);
        }
    }

    /// Tells whether the access needs a check and a test covers it. It then takes its pointer from that.
    pub(super) fn add_to_length_test(&mut self, reach: &Reach, address: &Address) -> bool {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let tests = self.length_tests_before(site);
        let is_needed = |&size: &u32| {
            !tests.is_empty()
                && accesses.origin(address.root).object() == Some(Pointer::Packet(reach.epoch))
                && !accesses.is_seen_in_packet(
                    reach.pointer,
                    reach.offset.into(),
                    size.into(),
                    site,
                )
        };
        (reach.extent.fixed().filter(is_needed))
            .is_some_and(|size| self.take_from_length_test(tests, reach, address, size))
    }

    /// Where the latest of them stand in the plan.
    fn length_tests_before(&self, site: Site) -> Range<usize> {
        let position = |it: &LengthTest| self.accesses.site(it.passed.branch).position;
        let end =
            (self.review.plan.length_tests).partition_point(|it| position(it) < site.position);
        end.saturating_sub(MOST_TESTS)..end
    }

    fn take_from_length_test(
        &mut self,
        tests: Range<usize>,
        reach: &Reach,
        address: &Address,
        size: u32,
    ) -> bool {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let Some(position) = accesses.position(address, site) else {
            return false;
        };
        let distance = position.offset + i64::from(reach.offset);
        let covers = |it: &&mut LengthTest| {
            accesses.are_alike(&it.passed.test.past, &position)
                && (0..=it.passed.test.past.offset - i64::from(size)).contains(&distance)
                && accesses.has_passed(&it.passed, site)
        };
        // One that is in use costs nothing more. Of the others, the latest is likely to reach furthest.
        let covering = self.review.plan.length_tests[tests]
            .iter_mut()
            .filter(covers);
        let found = covering.max_by_key(|it| !it.uses.is_empty());
        found.map(|it| it.uses.push((*reach, distance))).is_some()
    }
}

/// Each pointer into the packet that `inst` passes, as if its first byte were read.
fn packet_arguments(accesses: &Accesses, inst: Inst) -> impl Iterator<Item = Reach> {
    let args = accesses.func.dfg.inst_args(inst).iter().enumerate();
    args.filter_map(
        move |(operand, &pointer)| match accesses.origin(pointer).object()? {
            Pointer::Packet(epoch) if accesses.ty(pointer) == I64 => Some(Reach {
                inst,
                operand,
                pointer,
                offset: 0,
                extent: Extent::Fixed(1),
                writes: false,
                is_argument: true,
                epoch,
            }),
            _ => None,
        },
    )
}

/// The verifier must see that the pointer is near. If it sees a limit of the length, the test may also
/// bound a term or end a loop.
fn is_seen_alike(accesses: &Accesses, test: &RestTest) -> bool {
    let site = accesses.site(test.inst);
    let seen = |value, is_signed| Span::of(&accesses.bounds(value, site, is_signed).seen);
    let mut terms = test.past.terms.iter().map(|&it| seen(it, false));
    let most = terms.try_fold(test.past.offset, |sum, it| {
        it.lies_within(0, MOST_PACKET_OFFSET).then(|| sum + it.max)
    });
    let is_plain =
        test.past.terms.is_empty() && accesses.graph.cfg.cycle_around(site.block()).is_none();
    most.is_some_and(|it| it <= MOST_PACKET_OFFSET)
        && (is_plain || seen(test.rest, true).max > MOST_PACKET_OFFSET)
}

/// Whether the length is compared again after the test's two ways have met. The verifier would no
/// longer know that the outcomes go together.
fn is_repeated(accesses: &Accesses, test: &PassedTest, comparisons: &[Site]) -> bool {
    let site = accesses.site(test.branch);
    let ways = (edges(accesses.func, test.branch).iter())
        .map(|it| accesses.graph.id(it.block(&accesses.func.dfg.value_lists)))
        .filter(|&it| accesses.graph.cfg.preds(it).len() == 1);
    let is_on_one_way = |later: &Site| {
        (ways.clone().chain([test.block])).any(|it| accesses.graph.cfg.dominates(it, later.block()))
    };
    let later = &comparisons[comparisons.partition_point(|it| it.position < site.position)..];
    (later.iter().take(MOST_TESTS)).any(|it| accesses.dominates(site, *it) && !is_on_one_way(it))
}
