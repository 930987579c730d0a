//! Adds the counter of a walk, and puts it in the place of the pointer's tests and differences.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

use super::Walk;
use super::sums::{difference, is_near_an_object, make_sum};
use crate::clif::{instructions, is_equality, signed_order};
use crate::opt::body::{Body, Values};

/// A pointer is `origin` plus the counter, or less it.
pub(super) struct Counted {
    origin: Value,
    counter: Value,
    is_added: bool,
}

pub(super) fn count_up(body: &mut Body, walk: &Walk) -> Counted {
    let entering = body.terminator(body.graph.blocks[walk.entrance]);
    // An order that looks a step ahead gets the form of `++i < n`.
    let is_ahead = walk.is_order && walk.lead == walk.step;
    let distance = if is_ahead {
        &walk.whole()
    } else {
        &walk.distance
    };
    let limit = make_sum(body, distance, entering);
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
pub(super) fn count_down(body: &mut Body, walk: &Walk) -> Counted {
    let entering = body.terminator(body.graph.blocks[walk.entrance]);
    let whole = make_sum(body, &walk.whole(), entering);
    let header = body.graph.blocks[walk.header];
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
    let cfg = &body.graph.cfg;
    let latches = preds.iter().copied().filter(|&it| it != walk.entrance);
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

/// The verifier knows nothing of a difference of two pointers. Where a walk has got to is its count.
pub(super) fn count_differences(body: &mut Body, counters: &FxHashMap<Value, Counted>) {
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
pub(super) fn compare_distances(body: &mut Body, walks: &[Walk]) {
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
