//! Gives a counter's step the one form by which it is known: a plain sum, made once in each turn.

use std::iter::successors;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Opcode, Value, ValueDef};

use super::alike::{Meeting, are_alike};
use super::body::{Body, Values};
use crate::clif::{operands_of, unextended};
use crate::mir::{BlockId, blocks_between};

/// How many paths may meet at a join, and how many of a block's parameters are looked at.
const MOST_PATHS: usize = 8;
const MOST_PARAMS: usize = 8;

/// How many instructions may follow a step that is used for more than the next turn.
const MOST_FOLLOWING: usize = 16;

/// C steps a narrow counter within an `int`, as `i = (u8)((int)i + 4)`.
pub(super) fn narrow_steps(body: &mut Body) -> bool {
    let mut steps = Vec::new();
    for block in blocks_in_cycles(body) {
        let (entrances, latches) = body.graph.cfg.entrances_and_latches(block);
        let is_any_step =
            |&(it, _): &(Value, BlockId)| is_step(body, it) || as_wide_step(body, it).is_some();
        for index in 0..MOST_PARAMS.min(body.func.dfg.num_block_params(body.graph.blocks[block])) {
            let paths = match latches {
                [] if passed(body, entrances, block, index).all(|it| is_any_step(&it)) => entrances,
                _ => latches,
            };
            steps.extend(
                passed(body, paths, block, index).filter_map(|it| as_wide_step(body, it.0)),
            );
        }
    }
    for &(inst, counter, step) in &steps {
        let step = body.make_int(body.ty(counter), step, inst);
        body.func.replace(inst).iadd(counter, step);
    }
    !steps.is_empty()
}

/// The instruction that narrows the sum, the counter, and its step.
fn as_wide_step(body: &Body, next: Value) -> Option<(Inst, Value, u64)> {
    let inst = body.func.dfg.value_def(next).inst()?;
    (body.func.dfg.insts[inst].opcode() == Opcode::Ireduce).then_some(())?;
    let [wide, step] = operands_of(body.func, body.func.dfg.inst_args(inst)[0], Opcode::Iadd)?;
    let counter = unextended(body.func, wide);
    (body.ty(counter) == body.ty(next)
        && body.is_widened(wide, counter)
        && is_carried(body, counter))
    .then_some((inst, counter, body.int(step)?))
}

/// A counter that falls to zero may be tested where it has been widened for an address.
pub(super) fn narrow_tests(body: &mut Body) -> bool {
    let tests = Vec::from_iter(blocks_in_cycles(body).filter_map(|it| as_wide_test(body, it)));
    for &(inst, cond, step) in &tests {
        let zero = body.make_int(body.ty(step), 0, inst);
        body.func.replace(inst).icmp(cond, step, zero);
    }
    !tests.is_empty()
}

/// The comparison with zero that ends `block`, with its condition for the step that was widened, and that step.
fn as_wide_test(body: &Body, block: BlockId) -> Option<(Inst, IntCC, Value)> {
    let dfg = &body.func.dfg;
    let InstructionData::Brif { arg, .. } = dfg.insts[body.terminator(body.graph.blocks[block])]
    else {
        return None;
    };
    let test = dfg.value_def(arg).inst()?;
    let InstructionData::IntCompare {
        cond,
        args: [wide, limit],
        ..
    } = dfg.insts[test]
    else {
        return None;
    };
    let (step, cond) = match *body.definition(wide)? {
        InstructionData::Unary {
            opcode: Opcode::Uextend,
            arg,
        } => (arg, cond.unsigned()),
        InstructionData::Unary {
            opcode: Opcode::Sextend,
            arg,
        } => (arg, cond),
        _ => return None,
    };
    (body.int(limit)? == 0 && is_step(body, step)).then_some((test, cond, step))
}

/// A loop with a `continue` may step its counter, and compare it, on each of its paths.
pub(super) fn join_steps(body: &mut Body) -> bool {
    let cfg = &body.graph.cfg;
    let joins = blocks_in_cycles(body)
        .filter(|&it| !cfg.is_header(it) && (2..=MOST_PATHS).contains(&cfg.preds(it).len()));
    let mut found = Vec::from_iter(joins.map(|it| (it, steps_before(body, it))));
    found.retain(|it| !it.1.is_empty());
    let is_changed = !found.is_empty();
    for (join, steps) in found {
        let mut meeting = Meeting::new(body, body.graph.blocks[join]);
        for (param, passed) in steps {
            let step = meeting.value(body, passed);
            body.replace(param, step);
        }
    }
    is_changed
}

/// The parameters of `join` to which every path passes the same step, each with what is passed.
fn steps_before(body: &Body, join: BlockId) -> Vec<(Value, Values)> {
    let params = body.func.dfg.block_params(body.graph.blocks[join]);
    let steps = |index| {
        let all = passed(body, body.graph.cfg.preds(join), join, index);
        let movable =
            all.map(|(it, path)| (is_step(body, it) && is_unchecked(body, it, path)).then_some(it));
        movable
            .collect::<Option<Values>>()
            .filter(|it| are_alike(body, it))
    };
    let params = params.iter().take(MOST_PARAMS).enumerate();
    Vec::from_iter(params.filter_map(|(index, &it)| Some((it, steps(index)?))))
}

/// What each edge from `paths` passes to the parameter of `block` at `index`, and from which.
fn passed(
    body: &Body,
    paths: &[BlockId],
    block: BlockId,
    index: usize,
) -> impl Iterator<Item = (Value, BlockId)> {
    paths.iter().flat_map(move |&path| {
        let edges = body.edges_between(path, block);
        edges.filter_map(move |it| Some((body.arguments(it).nth(index)?, path)))
    })
}

/// Whether it is a loop's parameter plus a constant, or a comparison of that.
fn is_step(body: &Body, value: Value) -> bool {
    let sum = match body.definition(value) {
        Some(&InstructionData::IntCompare { args, .. }) => unextended(body.func, args[0]),
        _ => value,
    };
    operands_of(body.func, sum, Opcode::Iadd)
        .is_some_and(|[counter, step]| body.int(step).is_some() && is_carried(body, counter))
}

/// A value that is computed again has lost the bounds that a check gave it.
fn is_unchecked(body: &Body, value: Value, path: BlockId) -> bool {
    let (func, last) = (&body.func, body.terminator(body.graph.blocks[path]));
    let decides = |&inst: &Inst| {
        matches!(
            func.dfg.insts[inst].opcode(),
            Opcode::Brif | Opcode::BrTable | Opcode::Trapz | Opcode::Trapnz
        )
    };
    let backwards = successors(Some(last), |&it| func.layout.prev_inst(it));
    let mut straight = backwards.take(MOST_FOLLOWING).take_while(|it| !decides(it));
    body.uses[value] == 1 || straight.any(|it| func.dfg.value_def(value).inst() == Some(it))
}

fn is_carried(body: &Body, value: Value) -> bool {
    matches!(body.func.dfg.value_def(value), ValueDef::Param(block, _)
        if body.graph.cfg.is_header(body.graph.id(block)))
}

fn blocks_in_cycles(body: &Body) -> impl Iterator<Item = BlockId> {
    (body.graph.cfg.cycles.iter()).flat_map(|&it| blocks_between(it))
}
