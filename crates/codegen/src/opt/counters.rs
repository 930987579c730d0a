//! Gives a counter to a loop that ends when one pointer meets or passes another.
//!
//! The verifier takes both ways at a comparison of two pointers, so it would follow such a loop
//! past the end of the object. Iterators over slices have this form.

use std::iter::successors;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::body::{Atom, Body, Values};
use crate::clif::{instructions, is_equality};
use crate::mir::BlockId;

const MOST_TERMS: usize = 8;
const MOST_LATCHES: usize = 8;

/// How many blocks between a loop's header and its latch are looked at.
const MOST_TESTS: usize = 4;

/// A few such offsets carry no object's address round to zero.
const MOST_OFFSET: u64 = 1 << 24;

/// No slot or data lies in the first page.
const MOST_BELOW: u64 = 4096;

/// A sum of a few such distances is positive.
const MOST_DISTANCE: u64 = 1 << 48;

/// A loop whose `branch` tests whether the pointer has come to its end.
struct Walk {
    header: BlockId,
    entrance: BlockId,
    branch: Inst,
    /// How the counter compares with the distance where the test holds.
    condition: IntCC,
    /// The pointers' own test is kept too, since their sums might wrap or a later test builds on it.
    keeps_test: bool,
    end: Value,
    pointer: Value,
    start: Value,
    step: i64,
    /// One that the loop has already, as `enumerate` gives it.
    counter: Option<Value>,
    /// How many bytes the pointer has moved when the test finds it at the end.
    distance: Sum,
}

#[derive(Default)]
struct Sum {
    constant: i64,
    added: Values,
    taken: Values,
}

/// The function has been swept. Tells whether any loop was changed.
pub(super) fn count_walks(body: &mut Body) -> bool {
    let mut walks: Vec<_> = body.headers().filter_map(|it| find(body, it)).collect();
    if !walks.is_empty() {
        let addresses = addresses(body);
        walks.retain(|walk| addresses.contains(walk.pointer));
        let tests = equalities(body);
        for walk in &mut walks {
            walk.keeps_test |= tests.get(&body.displaced(walk.end)) > Some(&1);
        }
    }
    let counters =
        FxHashMap::from_iter((walks.iter()).map(|it| (it.pointer, (it, add_counter(body, it)))));
    if !counters.is_empty() {
        count_differences(body, &counters);
    }
    !walks.is_empty()
}

/// The values to which a load, a store or a call adds at most a constant.
fn addresses(body: &Body) -> EntitySet<Value> {
    let mut addresses = EntitySet::new();
    for inst in body.instructions() {
        let args = body.func.dfg.inst_args(inst);
        let used = match body.func.dfg.insts[inst] {
            InstructionData::Store { .. } => &args[1..],
            InstructionData::Load { .. } | InstructionData::Call { .. } => args,
            _ => &[],
        };
        addresses.extend(used.iter().map(|&it| body.displaced(it).0));
    }
    addresses
}

/// How often each value, plus a constant, is tested for equality with another.
fn equalities(body: &Body) -> FxHashMap<(Value, i64), u32> {
    let mut counts = FxHashMap::default();
    for inst in body.instructions() {
        if let InstructionData::IntCompare { cond, args, .. } = body.func.dfg.insts[inst]
            && is_equality(cond)
            && body.int(args[1]).is_none()
        {
            (args.iter()).for_each(|&it| *counts.entry(body.displaced(it)).or_default() += 1);
        }
    }
    counts
}

fn find(body: &Body, header: BlockId) -> Option<Walk> {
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
        let cannot_wrap = [start, end]
            .iter()
            .all(|&it| is_near_an_object(body, it, room_below));
        // If the end has wrapped, the loop is left at once.
        let is_implied = step > 0
            && lead == 0
            && distance.taken.is_empty()
            && distance.constant as u64 <= MOST_DISTANCE
            && terms().all(|it| body.greatest(it) <= MOST_DISTANCE);
        let is_equality = is_equality(cond);
        let condition = match is_equality {
            true => counted_equality(cond, is_met),
            false => counted_order(cond, cannot_wrap, is_implied).filter(|_| is_limited)?,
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
            keeps_test: !is_equality && !cannot_wrap,
            end,
            pointer,
            start,
            step,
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

/// The distance is negative if the pointer starts past its end.
fn counted_order(cond: IntCC, cannot_wrap: bool, is_implied: bool) -> Option<IntCC> {
    match cond {
        IntCC::UnsignedLessThan if cannot_wrap || is_implied => Some(IntCC::SignedLessThan),
        IntCC::UnsignedGreaterThanOrEqual if cannot_wrap || is_implied => {
            Some(IntCC::SignedGreaterThanOrEqual)
        }
        IntCC::UnsignedLessThanOrEqual if cannot_wrap => Some(IntCC::SignedLessThanOrEqual),
        IntCC::UnsignedGreaterThan if cannot_wrap => Some(IntCC::SignedGreaterThan),
        _ => None,
    }
}

/// `end - start`, if both are sums with a term in common, which then is taken for the object.
fn difference(body: &Body, end: Value, start: Value) -> Option<Sum> {
    let ((mut added, ahead), (others, behind)) = (terms(body, end)?, terms(body, start)?);
    let mut taken = Values::new();
    for &(atom, value) in &others {
        match added.iter().position(|&(it, _)| it == atom) {
            Some(index) => drop(added.remove(index)),
            None => taken.push(value),
        }
    }
    let added: Values = added.into_iter().map(|(_, value)| value).collect();
    let has_object = added
        .iter()
        .chain(&taken)
        .any(|&it| body.is_placeless(it) || body.is_pointer(it));
    (taken.len() < others.len() && !has_object).then(|| Sum {
        constant: ahead.wrapping_sub(behind),
        added,
        taken,
    })
}

/// What was added up to give `value`, and apart from that the constants and objects' offsets.
fn terms(body: &Body, value: Value) -> Option<(Vec<(Atom, Value)>, i64)> {
    let (mut pending, mut found, mut constant) = (vec![value], Vec::new(), 0i64);
    for _ in 0..2 * MOST_TERMS {
        let Some(value) = pending.pop() else {
            return Some((found, constant));
        };
        if let Some(parts) = body.as_sum(value) {
            pending.extend(parts);
            continue;
        }
        let (atom, offset) = match body.atom(value) {
            Atom::Int(number) => (None, number as i64),
            Atom::Slot(slot, offset) => (Some(Atom::Slot(slot, 0)), offset.into()),
            Atom::Symbol(global, offset) => (Some(Atom::Symbol(global, 0)), offset),
            atom => (Some(atom), 0),
        };
        found.extend(atom.map(|atom| (atom, value)));
        constant = constant.wrapping_add(offset);
    }
    None
}

/// Whether `pointer` is the start of a slot, of data or of a map value, plus too little to wrap, and
/// is at least `least`. A lookup may give null.
fn is_near_an_object(body: &Body, pointer: Value, least: u64) -> bool {
    terms(body, pointer).is_some_and(|(mut terms, constant)| {
        terms.retain(|it| body.greatest(it.1) > MOST_OFFSET);
        let [(_, start)] = terms[..] else {
            return false;
        };
        let has_room =
            constant as u64 >= least || (body.is_placeless(start) && least <= MOST_BELOW);
        constant as u64 <= MOST_OFFSET && has_room && body.is_pointer(start)
    })
}

/// A sum of such terms is a multiple too, or else is so near to wrapping that no counter gets there.
fn is_multiple(body: &Body, value: Value, unit: u64) -> bool {
    let narrow = match body.definition(value) {
        Some(&InstructionData::Unary {
            opcode: Opcode::Uextend,
            arg,
        }) => arg,
        _ => value,
    };
    match body.greatest(value) {
        most if unit.is_power_of_two() => most.trailing_zeros() >= unit.ilog2(),
        most => {
            most <= MOST_DISTANCE && (body.as_multiple(narrow)).is_some_and(|it| it.1 % unit == 0)
        }
    }
}

fn add_counter(body: &mut Body, walk: &Walk) -> Value {
    let entering = body.terminator(body.graph.blocks[walk.entrance]);
    let limit = make_sum(body, &walk.distance, entering);
    let counter = walk.counter.unwrap_or_else(|| carry_counter(body, walk));
    let written = body.func.dfg.inst_args(walk.branch)[0];
    let mut cursor = body.before(walk.branch);
    let counted = cursor.ins().icmp(walk.condition, counter, limit);
    let goes_on_if_true = matches!(
        walk.condition,
        IntCC::NotEqual
            | IntCC::UnsignedLessThan
            | IntCC::SignedLessThan
            | IntCC::SignedLessThanOrEqual
    );
    let tested = match (walk.keeps_test, goes_on_if_true) {
        (false, _) => counted,
        (true, true) => cursor.ins().band(counted, written),
        (true, false) => cursor.ins().bor(counted, written),
    };
    body.func.dfg.inst_args_mut(walk.branch)[0] = tested;
    counter
}

fn carry_counter(body: &mut Body, walk: &Walk) -> Value {
    let header = body.graph.blocks[walk.header];
    let counter = body.func.dfg.append_block_param(header, I64);
    let mut preds = body.graph.cfg.preds(walk.header).to_vec();
    preds.sort_unstable();
    preds.dedup();
    for pred in preds {
        let branch = body.terminator(body.graph.blocks[pred]);
        let next = if pred == walk.entrance {
            body.make_int(I64, 0, branch)
        } else {
            let stride = body.make_int(I64, walk.step.unsigned_abs(), branch);
            body.before(branch).ins().iadd(counter, stride)
        };
        body.edit_edges(branch, |body, _, edge| {
            let arguments: Values = body.arguments(edge).chain([next]).collect();
            (body.target(edge) == header).then(|| body.make_edge(header, &arguments))
        });
    }
    counter
}

fn make_sum(body: &mut Body, sum: &Sum, before: Inst) -> Value {
    let (mut value, added) = match sum.added.split_first() {
        Some((&first, others)) if sum.constant == 0 => (first, others),
        _ => (
            body.make_int(I64, sum.constant as u64, before),
            &sum.added[..],
        ),
    };
    for &term in added {
        value = body.before(before).ins().iadd(term, value);
    }
    for &term in &sum.taken {
        value = body.before(before).ins().isub(value, term);
    }
    value
}

/// The verifier knows nothing of a difference of two pointers. Where a walk has got to is its count.
fn count_differences(body: &mut Body, counters: &FxHashMap<Value, (&Walk, Value)>) {
    for inst in Vec::from_iter(instructions(body.func)) {
        if let InstructionData::Binary {
            opcode: Opcode::Isub,
            args: [to, from],
        } = body.func.dfg.insts[inst]
            && let (pointer, lead) = body.displaced(to)
            && let Some(&(walk, counter)) = counters.get(&pointer)
            && let Some(mut rest) = difference(body, walk.start, from)
        {
            rest.constant = rest.constant.wrapping_add(lead);
            match walk.step > 0 {
                true => rest.added.push(counter),
                false => rest.taken.push(counter),
            }
            let counted = make_sum(body, &rest, inst);
            body.replace(body.func.dfg.first_result(inst), counted);
        }
    }
}
