//! Finds the trees of branches that only compare one value with constants, and makes them shorter.
//!
//! A `switch` gives such a tree, and so does `x < 0 || x > n`.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstructionData, Opcode, Type, Value};
use smallvec::{SmallVec, smallvec};

use super::body::{Body, is_placeless};
use super::destination::Destination;
use super::fold::holds;
use super::search::{Run, Search};
use crate::Feature;
use crate::clif::is_equality;
use crate::value::low_mask;
use crate::value::numbers::truncated;

/// A larger tree is taken in parts, which keeps the time linear.
const MOST_TESTS: usize = 32;

/// A longer table is left for lowering to search.
const MOST_ENTRIES: usize = 32;

/// How many instructions may lie between a test and the value that the tree is about.
const MOST_STEPS: usize = 3;

struct Tree {
    subject: Value,
    /// The root comes first.
    tests: SmallVec<[Test; 4]>,
}

struct Test {
    block: Block,
    /// What is compared is the subject plus this, made as wide as `ty`.
    offset: u64,
    ty: Type,
    /// A table has none.
    comparison: Option<(IntCC, u64)>,
}

/// The function has been swept. Tells whether any tree was replaced.
pub(super) fn shorten_cases(body: &mut Body) -> bool {
    let (mut is_inner, mut searches) = (EntitySet::new(), Vec::new());
    for &root in body.graph.blocks.values() {
        if !is_inner.contains(root)
            && let Some(tree) = Tree::find(body, root)
        {
            is_inner.extend(tree.tests.iter().map(|it| it.block));
            searches.extend(tree.shorter_search(body).map(|search| (tree, search)));
        }
    }
    for (tree, search) in &searches {
        let branch = body.terminator(tree.tests[0].block);
        // The edges may pass constants that these blocks make.
        for test in &tree.tests[1..] {
            for inst in Vec::from_iter(body.func.layout.block_insts(test.block)) {
                if is_placeless(&body.func.dfg.insts[inst]) {
                    body.func.layout.remove_inst(inst);
                    body.func.layout.insert_inst(inst, branch);
                }
            }
        }
        search.replace(body, branch, tree.subject);
    }
    !searches.is_empty()
}

impl Test {
    /// Also gives the value that it is about, and how many instructions serve only to test that.
    fn ending(body: &Body, block: Block, subject: Option<Value>) -> Option<(Self, Value, usize)> {
        let is_own = |value| body.uses[value] == 1 && body.home(value) == Some(block);
        let (mut value, comparison, mut count) = match body.func.dfg.insts[body.terminator(block)] {
            InstructionData::Brif { arg, .. } => match body.definition(arg) {
                Some(&InstructionData::IntCompare {
                    cond, args: [x, y], ..
                }) if is_own(arg) => (x, Some((cond, body.int(y)?)), 1),
                _ => (arg, Some((IntCC::NotEqual, 0)), 0),
            },
            InstructionData::BranchTable { arg, table, .. }
                if body.func.dfg.jump_tables[table].as_slice().len() <= MOST_ENTRIES =>
            {
                (arg, None, 0)
            }
            _ => return None,
        };
        let (ty, mut offset) = (body.ty(value), None);
        while count < MOST_STEPS && Some(value) != subject && is_own(value) {
            value = match body.definition(value) {
                // A sum wraps at its own width, so it is the last step.
                _ if offset.is_some() => break,
                Some(&InstructionData::Unary {
                    opcode: Opcode::Uextend,
                    arg,
                }) => arg,
                Some(&InstructionData::Binary {
                    opcode: Opcode::Iadd,
                    args: [x, y],
                }) if let Some(by) = body.int(y) => {
                    offset = Some(by);
                    x
                }
                _ => break,
            };
            count += 1;
        }
        let test = Self {
            block,
            offset: offset.unwrap_or(0),
            ty,
            comparison,
        };
        (ty.bits() <= 64 && !may_end_loop(body, block)).then_some((test, value, count))
    }

    /// The index of the edge that is taken for `first`, and how many values after it take the same.
    fn edge_for(&self, body: &Body, subject: Type, first: u64) -> (usize, u64) {
        let (branch, tested) = (
            body.terminator(self.block),
            truncated(subject, first.wrapping_add(self.offset)),
        );
        let (outcome, ends) = match self.comparison {
            Some((cond, limit)) => (
                holds(cond, self.ty, tested, limit).into(),
                [limit.wrapping_sub(1), limit, low_mask(self.ty.bits() - 1)],
            ),
            None if tested < body.edges(branch).len() as u64 - 1 => (tested, [tested; 3]),
            None => (tested, [u64::MAX; 3]),
        };
        let ends = ends.into_iter().filter(|&end| end >= tested);
        let last = ends.fold(low_mask(subject.bits()), u64::min);
        (body.edge_for(branch, outcome), last - tested)
    }

    fn jumps(&self, body: &Body) -> usize {
        let edges = body.edges(body.terminator(self.block));
        // The default comes first, and stands for the values after the last entry.
        let in_order = (edges[1..].iter().chain(&edges[..1])).map(|&it| Destination::of(body, it));
        let mut runs = SmallVec::<[Destination; 2]>::from_iter(in_order);
        runs.dedup();
        usize::from(self.offset != 0) + runs.len() - 1
    }
}

impl Tree {
    fn find(body: &Body, root: Block) -> Option<Self> {
        let (first, subject, _) = Test::ending(body, root, None)?;
        let mut tests: SmallVec<[Test; 4]> = smallvec![first];
        let mut done = 0;
        while let Some(&Test { block, .. }) = tests.get(done) {
            done += 1;
            for &edge in body.edges(body.terminator(block)) {
                let next = body.target(edge);
                if tests.len() < MOST_TESTS
                    && body.graph.cfg.preds(body.graph.id(next)).len() == 1
                    && body.func.dfg.num_block_params(next) == 0
                    && tests.iter().all(|it| it.block != next)
                    && let Some((test, tested, count)) = Test::ending(body, next, Some(subject))
                    && tested == subject
                    && computations(body, next).nth(count + 1).is_none()
                {
                    tests.push(test);
                }
            }
        }
        (tests.len() > 1 || tests[0].comparison.is_none()).then_some(Self { subject, tests })
    }

    fn shorter_search(&self, body: &Body) -> Option<Search> {
        let ty = body.ty(self.subject);
        let comparisons = || self.tests.iter().filter_map(|it| it.comparison);
        let has_other_uses = body.uses[self.subject] as usize > self.tests.len();
        // Only a test for equality tells the verifier that a pointer is not null.
        let may_be_pointer = ty == I64 && has_other_uses && !body.is_number(self.subject);
        if may_be_pointer && comparisons().any(|(cond, limit)| is_equality(cond) && limit == 0) {
            return None;
        }
        // In a register that is extended for a comparison, the other order would bound another copy.
        let is_signed =
            |it: &Test| it.ty == ty && it.comparison.is_some_and(|it| it.0 != it.0.unsigned());
        let has_signed_tests = self.tests.iter().any(is_signed);
        let is_whole = ty == I64 || (ty == I32 && body.isa.target.has(Feature::Jump32));
        let orders = [
            (is_whole || !has_signed_tests).then_some(false),
            (is_whole && has_signed_tests).then_some(true),
        ];
        let searches = (orders.into_iter().flatten()).map(|is_signed| {
            Search::new(ty, is_signed, &self.runs(body, is_signed, has_other_uses))
        });
        let search = searches.min_by_key(Search::jumps)?;
        let jumps: usize = self.tests.iter().map(|it| it.jumps(body)).sum();
        (search.jumps() < jumps).then_some(search)
    }

    /// Where each value leads, in rising order.
    fn runs(&self, body: &Body, is_signed: bool, has_other_uses: bool) -> Vec<Run> {
        let ty = body.ty(self.subject);
        let sign = u64::from(is_signed) << (ty.bits() - 1);
        let (mut runs, mut leaves) = (Vec::<Run>::new(), Vec::<(Destination, BlockCall)>::new());
        let (mut next, mut was_exact) = (Some(0), false);
        while let Some(first) = next {
            let (edge, more, is_equal) = self.leaf_for(body, first ^ sign);
            let last = first + more.min(low_mask(ty.bits()) - first);
            let destination = Destination::of(body, edge);
            let leaf = (leaves.iter().position(|it| it.0 == destination)).unwrap_or(leaves.len());
            leaves.extend((leaf == leaves.len()).then_some((destination, edge)));
            // The verifier may rely on knowing the very value.
            let is_exact = is_equal && has_other_uses;
            match runs.last_mut() {
                Some(run) if run.leaf == leaf && !is_exact && !was_exact => run.last = last,
                _ => runs.push(Run {
                    first,
                    last,
                    leaf,
                    edge: leaves[leaf].1,
                }),
            }
            was_exact = is_exact;
            next = (last < low_mask(ty.bits())).then(|| last + 1);
        }
        runs
    }

    /// The edge by which `value` leaves the tree, how many values after it do the same, and whether
    /// a test has found it equal to its constant.
    fn leaf_for(&self, body: &Body, value: u64) -> (BlockCall, u64, bool) {
        let (mut test, mut more, mut is_equal) = (&self.tests[0], u64::MAX, false);
        loop {
            let (index, alike) = test.edge_for(body, body.ty(self.subject), value);
            let edge = body.edges(body.terminator(test.block))[index];
            more = more.min(alike);
            is_equal |= test
                .comparison
                .is_some_and(|(cond, limit)| is_equality(cond) && limit == value);
            let mut inner = self.tests[1..].iter();
            match inner.find(|it| it.block == body.target(edge)) {
                Some(next) => test = next,
                None => return (edge, more, is_equal),
            }
        }
    }
}

fn computations(body: &Body, block: Block) -> impl Iterator<Item = Inst> {
    (body.func.layout.block_insts(block)).filter(|&it| !is_placeless(&body.func.dfg.insts[it]))
}

/// Such a test stays the only one that each turn makes.
fn may_end_loop(body: &Body, block: Block) -> bool {
    let (graph, id) = (&body.graph, body.graph.id(block));
    let mut edges = body.edges(body.terminator(block)).iter();
    graph.cfg.is_header(id) || edges.any(|&it| graph.id(body.target(it)) <= id)
}
