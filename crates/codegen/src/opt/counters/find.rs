//! Finds a loop's walk, and how a counter can stand for its test.

use std::iter::successors;

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Value, ValueDef};
use smallvec::SmallVec;

use super::Walk;
use super::sums::{MOST_DISTANCE, difference, is_multiple, is_near_an_object};
use crate::clif::{is_equality, signed_order};
use crate::mir::BlockId;
use crate::opt::body::{Body, Values};

const MOST_LATCHES: usize = 8;

/// How many blocks between a loop's header and its latch are looked at.
const MOST_TESTS: usize = 4;

pub(super) fn find(body: &Body, header: BlockId) -> Option<Walk> {
    let (graph, entrance) = (&body.graph, body.graph.only_entrance(header)?);
    let preds = graph.cfg.preds(header).iter().copied();
    let latches: SmallVec<[_; 2]> = preds.filter(|&it| it != entrance).collect();
    if latches.len() > MOST_LATCHES {
        return None;
    }
    // All that `blocks` pass to the header's parameter at `index`.
    let passed = |blocks: &[BlockId], index: usize| {
        let edges = blocks.iter().flat_map(|&it| body.edges_between(it, header));
        Values::from_iter(edges.filter_map(|edge| body.arguments(edge).nth(index)))
    };
    let is_invariant = |value| {
        let home = body.home(value).and_then(|it| graph.find(it));
        home.is_some_and(|it| graph.cfg.dominates(it, entrance))
    };

    let walk = |test: BlockId, side: usize| {
        let branch = body.terminator(graph.blocks[test]);
        let InstructionData::Brif { arg, blocks, .. } = body.func.dfg.insts[branch] else {
            return None;
        };
        let &InstructionData::IntCompare { cond, args, .. } = body.definition(arg)? else {
            return None;
        };
        let mut cond = if side == 0 { cond } else { cond.swap_args() };
        let (pointer, lead) = body.displaced(args[side]);
        let ValueDef::Param(block, index) = body.func.dfg.value_def(pointer) else {
            return None;
        };
        if block != graph.blocks[header] || body.ty(pointer) != I64 {
            return None;
        }
        let (&[start], nexts) = (&passed(&[entrance], index)[..], passed(&latches, index)) else {
            return None;
        };
        let step = body.displaced(*nexts.first()?).1;
        if step == 0
            || nexts
                .iter()
                .any(|&it| body.displaced(it) != (pointer, step))
        {
            return None;
        }
        let mut distance = difference(body, args[1 - side], start)?;
        distance.constant = distance.constant.wrapping_sub(lead);
        if step < 0 {
            cond = cond.swap_args();
            distance.constant = distance.constant.wrapping_neg();
            std::mem::swap(&mut distance.added, &mut distance.taken);
        }
        let terms = || distance.added.iter().chain(&distance.taken).copied();
        if !terms().all(is_invariant) {
            return None;
        }

        let stride = step.unsigned_abs();
        let ends_if_true = matches!(
            cond,
            IntCC::Equal | IntCC::UnsignedGreaterThan | IntCC::UnsignedGreaterThanOrEqual
        );
        let ways =
            [ends_if_true, !ends_if_true].map(|it| graph.id(body.target(blocks[usize::from(it)])));
        let is_limited = is_only_way_round(body, header, &latches, test, ways);
        // The counter cannot pass the distance, so `>=` tells as much as `==`.
        let is_met = is_limited
            && distance.constant.unsigned_abs().is_multiple_of(stride)
            && terms().all(|it| is_multiple(body, it, stride))
            && (stride.is_power_of_two() || distance.constant.unsigned_abs() <= MOST_DISTANCE);
        let (end, room_below) = (
            args[1 - side],
            step.min(0).unsigned_abs() + lead.min(0).unsigned_abs(),
        );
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
            && terms().all(|it| body.greatest(it) <= MOST_DISTANCE);
        let is_equality = is_equality(cond);
        let condition = match cond {
            _ if is_equality => counted_equality(cond, is_met),
            _ if !is_limited || cond != cond.unsigned() => return None,
            // The distance is negative if the pointer starts past its end.
            _ if cannot_wrap || (is_implied && (is_near || is_short)) => signed_order(cond),
            _ => is_implied.then_some(cond)?,
        };
        let mut params = body.func.dfg.block_params(block).iter().enumerate();
        let counter = params.find(|&(index, &it)| {
            let is_step = |&next: &Value| body.displaced(next) == (it, stride as i64);
            body.ty(it) == I64
                && matches!(passed(&[entrance], index)[..], [first] if body.int(first) == Some(0))
                && passed(&latches, index).iter().all(is_step)
        });
        Some(Walk {
            counter: counter.map(|it| *it.1),
            header,
            entrance,
            branch,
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
                && terms().next().is_some()
                && is_invariant(end)
                && distance.taken.is_empty(),
            distance,
        })
    };
    let between = successors(latches.first().copied(), |&it| Some(graph.cfg.idom(it)))
        .take_while(|&it| it > header)
        .skip(1)
        .take(MOST_TESTS);
    let mut tests = latches.iter().copied().chain([header]).chain(between);
    tests.find_map(|test| walk(test, 0).or_else(|| walk(test, 1)))
}

/// Whether every turn of the loop goes from `test` to `onward`.
fn is_only_way_round(
    body: &Body,
    header: BlockId,
    latches: &[BlockId],
    test: BlockId,
    [onward, other]: [BlockId; 2],
) -> bool {
    let cfg = &body.graph.cfg;
    if onward == other {
        false
    } else if onward == header {
        latches == [test]
    } else {
        cfg.preds(onward) == [test] && latches.iter().all(|&it| cfg.dominates(onward, it))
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
