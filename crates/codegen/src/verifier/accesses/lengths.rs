//! Finds the tests of the packet's length that can be made on the pointer which is then read.
//!
//! The verifier learns nothing from `end - p < 20`. As `p + 20 > end` it saves the accesses a second check.

use std::iter::from_fn;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::Reviewer;
use super::plan::LengthTest;
use crate::analysis::accesses::{
    Accesses, Address, MOST_PACKET_OFFSET, Pointer, Reach, RestTest, Site, Span,
};
use crate::clif::{edges, is_truth, operands_of};
use crate::mir::BlockId;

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
        let (mut tests, mut is_taken) = (Vec::new(), EntitySet::new());
        (accesses.instructions()).for_each(|it| add_length_tests(accesses, it, &mut tests));
        // A comparison can be made on one pointer only.
        tests.retain(|it| !is_repeated(accesses, it, &sites) && is_taken.insert(it.test.inst));
        if !tests.is_empty() {
            let spared = FxHashSet::from_iter(tests.iter().map(|it| (it.test.inst, it.test.rest)));
            let needed = self.values_with_needed_bounds(|it| spared.contains(&it));
            tests.retain(|it| !needed.contains(it.test.rest));
        }
        tests
    }

    /// Tells whether the access needs a check and a test covers it. It then takes its pointer from that.
    pub(super) fn add_to_length_test(&mut self, reach: &Reach, address: &Address) -> bool {
        let (accesses, site) = (self.accesses, self.accesses.site(reach.inst));
        let tests = &mut self.review.plan.length_tests;
        let count = tests.partition_point(|it| accesses.site(it.branch).position < site.position);
        let is_current =
            accesses.origin(address.root).object() == Some(Pointer::Packet(reach.epoch));
        let (Some(size), true) = (reach.extent.fixed(), count > 0 && is_current) else {
            return false;
        };
        let is_seen =
            accesses.is_seen_in_packet(reach.pointer, reach.offset.into(), size.into(), site);
        let Some(position) = accesses.position(address, site).filter(|_| !is_seen) else {
            return false;
        };
        let distance = position.offset + i64::from(reach.offset);
        let covers = |it: &&mut LengthTest| {
            accesses.are_alike(&it.test.past, &position)
                && (0..=it.test.past.offset - i64::from(size)).contains(&distance)
                && accesses.graph.cfg.dominates(it.passed, site.block())
        };
        // One that is in use costs nothing more. Of the others, the latest is likely to reach furthest.
        let covering = tests[count.saturating_sub(MOST_TESTS)..count]
            .iter_mut()
            .filter(covers);
        let found = covering.max_by_key(|it| !it.uses.is_empty());
        found.map(|it| it.uses.push((*reach, distance))).is_some()
    }
}

/// Adds those that have passed where `branch` goes on.
fn add_length_tests(accesses: &Accesses, branch: Inst, tests: &mut Vec<LengthTest>) {
    let data = accesses.func.dfg.insts[branch];
    let (InstructionData::Brif { arg, .. } | InstructionData::CondTrap { arg, .. }) = data else {
        return;
    };
    for outcome in [true, false] {
        let passed = match data.opcode() {
            Opcode::Brif => own_target(accesses, branch, usize::from(!outcome)),
            trap => (outcome == (trap == Opcode::Trapz)).then(|| accesses.site(branch).block()),
        };
        let Some(passed) = passed else { continue };
        let all = parts(accesses.func, arg, outcome).filter_map(|it| accesses.as_rest_test(it));
        let found = all.filter(|it| it.outcome == outcome && is_seen_alike(accesses, it));
        tests.extend(found.map(|test| LengthTest {
            test,
            branch,
            passed,
            uses: Vec::new(),
        }));
    }
}

/// The instructions that have this outcome if `tested` has.
fn parts(func: &Function, tested: Value, outcome: bool) -> impl Iterator<Item = Inst> {
    let junction = if outcome { Opcode::Band } else { Opcode::Bor };
    let mut pending: SmallVec<[Value; 4]> = smallvec![tested];
    let all = from_fn(move || {
        let part = pending.pop()?;
        let halves = operands_of(func, part, junction).filter(|_| is_truth(func, part));
        pending.extend(halves.into_iter().flatten());
        Some(part)
    });
    all.take(MOST_TESTS)
        .filter_map(|it| func.dfg.value_def(it).inst())
}

/// The block that an edge leads to, if no other does.
fn own_target(accesses: &Accesses, branch: Inst, edge: usize) -> Option<BlockId> {
    let block = edges(accesses.func, branch)[edge].block(&accesses.func.dfg.value_lists);
    Some(accesses.graph.id(block)).filter(|&it| accesses.graph.cfg.preds(it).len() == 1)
}

/// The verifier must see that the pointer is near, and must have learned no bound of its terms from the test.
fn is_seen_alike(accesses: &Accesses, test: &RestTest) -> bool {
    let site = accesses.site(test.inst);
    let seen = |value: Value| Span::of(&accesses.bounds(value, site, false).seen);
    let is_short = |it: Span| it.lies_within(0, MOST_PACKET_OFFSET);
    let mut terms = test.past.terms.iter().map(|&it| seen(it));
    let most = terms.try_fold(test.past.offset, |sum, it| {
        is_short(it).then(|| sum + it.max)
    });
    most.is_some_and(|it| it <= MOST_PACKET_OFFSET)
        && (test.past.terms.is_empty() || !is_short(seen(test.rest)))
}

/// Whether the length is compared again after the test's two ways have met. The verifier would no
/// longer know that the outcomes go together.
fn is_repeated(accesses: &Accesses, test: &LengthTest, comparisons: &[Site]) -> bool {
    let site = accesses.site(test.branch);
    let ways = (0..edges(accesses.func, test.branch).len())
        .filter_map(|it| own_target(accesses, test.branch, it));
    let is_on_one_way = |later: &Site| {
        (ways.clone().chain([test.passed]))
            .any(|it| accesses.graph.cfg.dominates(it, later.block()))
    };
    let later = &comparisons[comparisons.partition_point(|it| it.position < site.position)..];
    (later.iter().take(MOST_TESTS)).any(|it| accesses.dominates(site, *it) && !is_on_one_way(it))
}
