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
use crate::clif::{instructions, is_equality, signed_order};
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
    is_order: bool,
    /// The pointers' own test is kept too, since their sums might wrap or a later test builds on it.
    keeps_test: bool,
    /// The counter's test follows from that only for an address, which never wraps.
    needs_access: bool,
    end: Value,
    pointer: Value,
    start: Value,
    step: i64,
    /// One that the loop has already, as `enumerate` gives it.
    counter: Option<Value>,
    /// How many bytes the pointer has moved when the test finds it at the end.
    distance: Sum,
    /// How far ahead of the pointer the test looks.
    lead: i64,
    /// It walks back from a variable place. The verifier follows that only as an offset from the end.
    counts_down: bool,
}

impl Walk {
    /// From the start to the end.
    fn whole(&self) -> Sum {
        Sum {
            constant: self
                .distance
                .constant
                .wrapping_add(self.lead * self.step.signum()),
            ..self.distance.clone()
        }
    }
}

/// A pointer is `origin` plus the counter, or less it.
struct Counted {
    origin: Value,
    counter: Value,
    is_added: bool,
}

#[derive(Clone)]
struct Sum {
    constant: i64,
    added: Values,
    taken: Values,
}

/// The function has been swept. Tells whether any loop was changed.
pub(super) fn count_walks(body: &mut Body) -> bool {
    let mut walks: Vec<_> = body.headers().filter_map(|it| find(body, it)).collect();
    if !walks.is_empty() {
        let [accessed, passed] = addresses(body);
        walks.retain(|it| {
            accessed.contains(it.pointer) || (passed.contains(it.pointer) && !it.needs_access)
        });
        compare_distances(body, &walks);
        let tests = equalities(body);
        for walk in &mut walks {
            walk.keeps_test |= tests.get(&body.displaced(walk.end)) > Some(&1);
        }
    }
    let count = |walk: &Walk| match walk.counts_down {
        true => (walk.pointer, count_down(body, walk)),
        false => (walk.pointer, count_up(body, walk)),
    };
    let counters = FxHashMap::from_iter(walks.iter().map(count));
    if !counters.is_empty() {
        count_differences(body, &counters);
    }
    !walks.is_empty()
}

/// The values to which a load or a store adds at most a constant, and those to which a call does.
fn addresses(body: &Body) -> [EntitySet<Value>; 2] {
    let [mut accessed, mut passed] = [(); 2].map(|()| EntitySet::new());
    for inst in body.instructions() {
        let args = body.func.dfg.inst_args(inst);
        let (set, used) = match body.func.dfg.insts[inst] {
            InstructionData::Store { .. } => (&mut accessed, &args[1..]),
            InstructionData::Load { .. } => (&mut accessed, args),
            InstructionData::Call { .. } => (&mut passed, args),
            _ => continue,
        };
        set.extend(used.iter().map(|&it| body.displaced(it).0));
    }
    [accessed, passed]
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
        let are_above = |least| {
            [start, end]
                .iter()
                .all(|&it| is_near_an_object(body, it, least))
        };
        let cannot_wrap = are_above(room_below);
        // If the end has wrapped, the loop is left at once.
        let whole = distance.constant.wrapping_add(lead.abs());
        let is_implied = (lead == 0 || lead == step) && distance.taken.is_empty();
        let is_short = is_implied
            && whole as u64 <= MOST_DISTANCE
            && terms().all(|it| body.greatest(it) <= MOST_DISTANCE);
        let is_equality = is_equality(cond);
        let condition = match is_equality {
            true => counted_equality(cond, is_met),
            false => {
                counted_order(cond, cannot_wrap, is_implied, is_short).filter(|_| is_limited)?
            }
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
            keeps_test: !is_equality && !are_above(0),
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

/// The distance is negative if the pointer starts past its end.
fn counted_order(
    cond: IntCC,
    cannot_wrap: bool,
    is_implied: bool,
    is_short: bool,
) -> Option<IntCC> {
    let is_strict = matches!(
        cond,
        IntCC::UnsignedLessThan | IntCC::UnsignedGreaterThanOrEqual
    );
    match cond {
        _ if cond != cond.unsigned() => None,
        _ if cannot_wrap || (is_strict && is_short) => Some(signed_order(cond)),
        _ => (is_strict && is_implied).then_some(cond),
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

/// Whether `pointer` is the start of a slot, of data, of a map value or of the packet, plus too little
/// to wrap, and is at least `least`. A lookup may give null.
fn is_near_an_object(body: &Body, pointer: Value, least: u64) -> bool {
    terms(body, pointer).is_some_and(|(mut terms, constant)| {
        terms.retain(|it| body.greatest(it.1) > MOST_OFFSET);
        let [(_, start)] = terms[..] else {
            return false;
        };
        let has_room =
            constant as u64 >= least || (body.is_placeless(start) && least <= MOST_BELOW);
        constant as u64 <= MOST_OFFSET
            && has_room
            && (body.is_pointer(start) || body.greatest(start) <= u32::MAX.into())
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

fn count_up(body: &mut Body, walk: &Walk) -> Counted {
    let entering = body.terminator(body.graph.blocks[walk.entrance]);
    // An order that looks a step ahead gets the form of `++i < n`.
    let is_ahead = walk.is_order && walk.lead == walk.step;
    let limit = make_sum(
        body,
        &if is_ahead {
            walk.whole()
        } else {
            walk.distance.clone()
        },
        entering,
    );
    let header = body.graph.blocks[walk.header];
    let counter = (walk.counter).unwrap_or_else(|| body.func.dfg.append_block_param(header, I64));
    let next = is_ahead.then(|| {
        body.before(walk.branch)
            .ins()
            .iadd_imm_s(counter, walk.step.abs())
    });
    if walk.counter.is_none() {
        let zero = body.make_int(I64, 0, entering);
        pass_counter(body, walk, [zero, counter], walk.step.abs(), next);
    }
    test_counter(body, walk, walk.condition, [next.unwrap_or(counter), limit]);
    Counted {
        origin: walk.start,
        counter,
        is_added: walk.step > 0,
    }
}

/// The counter is what is left, and the pointer is made from it in each turn.
fn count_down(body: &mut Body, walk: &Walk) -> Counted {
    let entering = body.terminator(body.graph.blocks[walk.entrance]);
    let (whole, header) = (
        make_sum(body, &walk.whole(), entering),
        body.graph.blocks[walk.header],
    );
    let counter = body.func.dfg.append_block_param(header, I64);
    let first = body.first_inst(header);
    let pointer = body.before(first).ins().iadd(walk.end, counter);
    body.replace(walk.pointer, pointer);
    let tested = match walk.lead {
        0 => counter,
        lead => body.before(walk.branch).ins().iadd_imm_s(counter, lead),
    };
    pass_counter(
        body,
        walk,
        [whole, counter],
        walk.step,
        (walk.lead == walk.step).then_some(tested),
    );
    let zero = body.make_int(I64, 0, walk.branch);
    let condition = match walk.condition {
        IntCC::UnsignedLessThan => IntCC::NotEqual,
        IntCC::UnsignedGreaterThanOrEqual => IntCC::Equal,
        other => other.swap_args(),
    };
    test_counter(body, walk, condition, [tested, zero]);
    Counted {
        origin: walk.end,
        counter,
        is_added: true,
    }
}

fn test_counter(body: &mut Body, walk: &Walk, condition: IntCC, [counter, limit]: [Value; 2]) {
    let written = body.func.dfg.inst_args(walk.branch)[0];
    let mut cursor = body.before(walk.branch);
    let counted = cursor.ins().icmp(condition, counter, limit);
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
}

/// Passes `start` to the header's last parameter, and then `counter + step`, which may be at hand.
fn pass_counter(
    body: &mut Body,
    walk: &Walk,
    [start, counter]: [Value; 2],
    step: i64,
    stepped: Option<Value>,
) {
    let header = body.graph.blocks[walk.header];
    let mut preds = body.graph.cfg.preds(walk.header).to_vec();
    preds.sort_unstable();
    preds.dedup();
    let (cfg, latches) = (
        &body.graph.cfg,
        preds.iter().copied().filter(|&it| it != walk.entrance),
    );
    let meeting = latches
        .reduce(|a, b| cfg.common_dominator(a, b))
        .unwrap_or(walk.header);
    let last = body.terminator(body.graph.blocks[meeting]);
    let stepped = (stepped.filter(|_| body.dominates(walk.branch, last)))
        .unwrap_or_else(|| body.before(last).ins().iadd_imm_s(counter, step));
    for pred in preds {
        let branch = body.terminator(body.graph.blocks[pred]);
        let next = if pred == walk.entrance {
            start
        } else {
            stepped
        };
        body.edit_edges(branch, |body, _, edge| {
            let arguments: Values = body.arguments(edge).chain([next]).collect();
            (body.target(edge) == header).then(|| body.make_edge(header, &arguments))
        });
    }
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
fn count_differences(body: &mut Body, counters: &FxHashMap<Value, Counted>) {
    for inst in Vec::from_iter(instructions(body.func)) {
        if let InstructionData::Binary {
            opcode: Opcode::Isub,
            args: [to, from],
        } = body.func.dfg.insts[inst]
            && let (pointer, lead) = body.displaced(to)
            && let Some(&Counted {
                origin,
                counter,
                is_added,
            }) = counters.get(&pointer)
            && let Some(mut rest) = difference(body, origin, from)
        {
            rest.constant = rest.constant.wrapping_add(lead);
            match is_added {
                true => rest.added.push(counter),
                false => rest.taken.push(counter),
            }
            let counted = make_sum(body, &rest, inst);
            body.replace(body.func.dfg.first_result(inst), counted);
        }
    }
}

/// A loop that tests at its end has a test before it, from which the first turn's bound must come.
fn compare_distances(body: &mut Body, walks: &[Walk]) {
    let ends = FxHashMap::from_iter(
        walks
            .iter()
            .flat_map(|it| [[it.start, it.end], [it.end, it.start]].map(|pair| (pair, it))),
    );
    for inst in Vec::from_iter(instructions(body.func)) {
        if let InstructionData::IntCompare { cond, args, .. } = body.func.dfg.insts[inst]
            && let Some(walk) = ends.get(&args).filter(|_| cond == cond.unsigned())
        {
            match (args[0] == walk.end) == (walk.step > 0) {
                true => compare_distance(body, inst, cond, args),
                false => compare_distance(body, inst, cond.swap_args(), [args[1], args[0]]),
            };
        }
    }
}

/// Rewrites `inst`, which gives `far cond near`.
fn compare_distance(
    body: &mut Body,
    inst: Inst,
    cond: IntCC,
    [far, near]: [Value; 2],
) -> Option<()> {
    let is_exact =
        is_equality(cond) || [far, near].iter().all(|&it| is_near_an_object(body, it, 0));
    let join = match cond {
        _ if is_exact => None,
        IntCC::UnsignedGreaterThan => Some(Opcode::Band),
        IntCC::UnsignedLessThanOrEqual => Some(Opcode::Bor),
        _ => return None,
    };
    let distance = make_sum(body, &difference(body, far, near)?, inst);
    let zero = body.make_int(I64, 0, inst);
    let Some(opcode) = join else {
        body.func
            .replace(inst)
            .icmp(signed_order(cond), distance, zero);
        return Some(());
    };
    // The sum may wrap, so the pointers' own test stays.
    let mut cursor = body.before(inst);
    let args = [
        cursor.ins().icmp(cond, distance, zero),
        cursor.ins().icmp(cond, far, near),
    ];
    body.func.dfg.insts[inst] = InstructionData::Binary { opcode, args };
    Some(())
}
