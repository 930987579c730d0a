//! Finds a loop's walk, and how a counter can stand for its test.

use std::iter::successors;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Value, ValueDef};

use super::Walk;
use super::sums::{MOST_DISTANCE, Sum, difference, is_multiple, is_near_an_object};
use crate::clif::{is_equality, signed_order};
use crate::mir::BlockId;
use crate::opt::body::{Body, Values};

/// How many blocks between a loop's header and its latch are looked at.
const MOST_TESTS: usize = 4;

/// A loop with one way in.
struct Loop<'a, 'f> {
    body: &'a Body<'f>,
    header: BlockId,
    entrance: BlockId,
    latches: &'a [BlockId],
}

/// A test of a pointer that each turn moves by `step`. The fields are as in `Walk`.
struct Test {
    block: BlockId,
    /// As it would be if the pointer came first and rose.
    cond: IntCC,
    pointer: Value,
    start: Value,
    end: Value,
    step: i64,
    lead: i64,
    distance: Sum,
}

pub(super) fn find(body: &Body, header: BlockId) -> Option<Walk> {
    let graph = &body.graph;
    let (entrance, latches) = (graph.only_entrance(header)?, graph.few_latches(header)?);
    let it = Loop {
        body,
        header,
        entrance,
        latches,
    };
    let between = successors(latches.first().copied(), |&it| Some(graph.cfg.idom(it)))
        .take_while(|&it| it > header)
        .skip(1)
        .take(MOST_TESTS);
    let blocks = latches.iter().copied().chain([header]).chain(between);
    (blocks.flat_map(|block| [(block, 0), (block, 1)]))
        .find_map(|(block, side)| it.as_walk(it.test(block, side)?))
}

impl Loop<'_, '_> {
    /// The test that ends `block`, if its operand at `side` is a pointer that walks towards the other.
    fn test(&self, block: BlockId, side: usize) -> Option<Test> {
        let (body, blocks) = (self.body, &self.body.graph.blocks);
        let InstructionData::Brif { arg, .. } = body.func.dfg.insts[body.terminator(blocks[block])]
        else {
            return None;
        };
        let &InstructionData::IntCompare { cond, args, .. } = body.definition(arg)? else {
            return None;
        };
        let mut cond = if side == 0 { cond } else { cond.swap_args() };
        let ((pointer, lead), end) = (body.displaced(args[side]), args[1 - side]);
        let ValueDef::Param(home, index) = body.func.dfg.value_def(pointer) else {
            return None;
        };
        (home == blocks[self.header] && body.ty(pointer) == I64).then_some(())?;
        let (start, step) = self.start_and_step(index).filter(|it| it.1 != 0)?;
        let mut distance = difference(body, end, start)?;
        distance.constant = distance.constant.wrapping_sub(lead);
        if step < 0 {
            cond = cond.swap_args();
            distance.constant = distance.constant.wrapping_neg();
            std::mem::swap(&mut distance.added, &mut distance.taken);
        }
        let is_fixed = distance.terms().all(|it| self.is_invariant(it));
        is_fixed.then_some(Test {
            block,
            cond,
            pointer,
            start,
            end,
            step,
            lead,
            distance,
        })
    }

    fn as_walk(&self, test: Test) -> Option<Walk> {
        let Test {
            cond,
            pointer,
            start,
            end,
            step,
            lead,
            ref distance,
            ..
        } = test;
        let (body, stride) = (self.body, step.unsigned_abs());
        let is_limited = self.ends_by(&test);
        // The counter cannot pass the distance, so `>=` tells as much as `==`.
        let is_met = is_limited
            && distance.constant.unsigned_abs().is_multiple_of(stride)
            && distance.terms().all(|it| is_multiple(body, it, stride))
            && (stride.is_power_of_two() || distance.constant.unsigned_abs() <= MOST_DISTANCE);
        let room_below = step.min(0).unsigned_abs() + lead.min(0).unsigned_abs();
        let are_above = |least| {
            [start, end]
                .iter()
                .all(|&it| is_near_an_object(body, it, least))
        };
        let (is_near, cannot_wrap) = (are_above(0), are_above(room_below));
        // If the end has wrapped, the loop is left at once.
        let is_implied =
            is_strict(cond) && (lead == 0 || lead == step) && distance.taken.is_empty();
        let is_short = distance.constant.wrapping_add(lead.abs()) as u64 <= MOST_DISTANCE
            && distance
                .terms()
                .all(|it| body.greatest(it) <= MOST_DISTANCE);
        let is_equality = is_equality(cond);
        let condition = match cond {
            _ if is_equality => counted_equality(cond, is_met),
            _ if !is_limited || cond != cond.unsigned() => return None,
            // The distance is negative if the pointer starts past its end.
            _ if cannot_wrap || (is_implied && (is_near || is_short)) => signed_order(cond),
            _ => is_implied.then_some(cond)?,
        };
        Some(Walk {
            counter: self.counter_from_zero(stride as i64),
            header: self.header,
            entrance: self.entrance,
            branch: body.terminator(body.graph.blocks[test.block]),
            condition,
            is_order: !is_equality,
            keeps_test: !is_equality && !is_near,
            needs_access: !(is_equality || cannot_wrap || (is_met && lead == 0)),
            end,
            pointer,
            start,
            step,
            lead,
            counts_down: step < 0
                && !distance.added.is_empty()
                && self.is_invariant(end)
                && distance.taken.is_empty(),
            distance: test.distance,
        })
    }

    /// Whether every turn of the loop finds by `test` that the pointer has not come to its end.
    fn ends_by(&self, test: &Test) -> bool {
        let (body, graph) = (self.body, &self.body.graph);
        let ends_if_true = matches!(
            test.cond,
            IntCC::Equal | IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual
        );
        let edges = body.edges(body.terminator(graph.blocks[test.block]));
        let [onward, other] =
            [ends_if_true, !ends_if_true].map(|it| graph.id(body.target(edges[usize::from(it)])));
        if onward == other {
            false
        } else if onward == self.header {
            self.latches == [test.block]
        } else {
            graph.cfg.preds(onward) == [test.block]
                && (self.latches.iter()).all(|&it| graph.cfg.dominates(onward, it))
        }
    }

    fn counter_from_zero(&self, step: i64) -> Option<Value> {
        let (body, params) = (self.body, self.params());
        let counts = |&index: &usize| {
            body.ty(params[index]) == I64
                && (self.start_and_step(index))
                    .is_some_and(|it| (body.int(it.0), it.1) == (Some(0), step))
        };
        (0..params.len()).find(counts).map(|it| params[it])
    }

    /// Of the header's parameter at `index`, if every turn adds the same constant to it.
    fn start_and_step(&self, index: usize) -> Option<(Value, i64)> {
        let body = self.body;
        let passed = |blocks: &[BlockId]| {
            let edges = blocks
                .iter()
                .flat_map(|&it| body.edges_between(it, self.header));
            Values::from_iter(edges.filter_map(|edge| body.arguments(edge).nth(index)))
        };
        let (&[start], nexts) = (&passed(&[self.entrance])[..], passed(self.latches)) else {
            return None;
        };
        let step = body.displaced(*nexts.first()?).1;
        let is_step = |&next: &Value| body.displaced(next) == (self.params()[index], step);
        nexts.iter().all(is_step).then_some((start, step))
    }

    fn params(&self) -> &[Value] {
        (self.body.func.dfg).block_params(self.body.graph.blocks[self.header])
    }

    fn is_invariant(&self, value: Value) -> bool {
        let graph = &self.body.graph;
        let home = self.body.home(value).and_then(|it| graph.find(it));
        home.is_some_and(|it| graph.cfg.dominates(it, self.entrance))
    }
}

fn counted_equality(cond: IntCC, is_met: bool) -> IntCC {
    match cond {
        IntCC::Equal if is_met => IntCC::UnsignedGreaterThanOrEqual,
        IntCC::NotEqual if is_met => IntCC::UnsignedLessThan,
        _ => cond,
    }
}

fn is_strict(cond: IntCC) -> bool {
    matches!(
        cond,
        IntCC::UnsignedLessThan | IntCC::UnsignedGreaterThanOrEqual
    )
}
