//! Drops the instructions and block parameters that nothing needs, and counts the uses of the rest.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, Opcode, Value, ValueDef};

use super::body::{Body, Values};
use crate::collections::Lists;
use crate::mir::{BlockId, ENTRY};

pub(super) fn sweep(body: &mut Body) {
    let passed = passed_values(body);
    merge_params(body, &passed);

    body.uses.clear();
    body.uses.resize(body.func.dfg.num_values());
    let mut merged = Vec::new();
    let mut is_needed = EntitySet::with_capacity(body.func.dfg.num_insts());
    // Backwards, most uses are counted before their definitions are met. A loop's are counted after.
    let mut late = Vec::new();
    for id in body.graph.blocks.keys().rev() {
        let block = body.graph.blocks[id];
        let mut next = body.func.layout.last_inst(block);
        while let Some(inst) = next {
            next = body.func.layout.prev_inst(inst);
            if is_wanted(body, inst) {
                is_needed.insert(inst);
                count_operands(body, inst, |_| {});
            } else {
                late.push(inst);
            }
        }
        for index in 0..body.func.dfg.num_block_params(block) {
            let param = body.func.dfg.block_params(block)[index];
            if body.uses[param] == 0 {
                continue;
            }
            for &value in passed.of(param) {
                let value = body.resolve(value);
                body.uses[value] += 1;
                let is_behind = |home| body.graph.find(home) >= Some(id);
                if body.uses[value] == 1 && body.home(value).is_some_and(is_behind) {
                    merged.push(value);
                }
            }
        }
        revive(body, &passed, id, &mut merged, &mut is_needed);
    }
    for inst in late.into_iter().filter(|&inst| !is_needed.contains(inst)) {
        body.func.layout.remove_inst(inst);
    }
    drop_params(body);
}

/// Follows the values that have got their first use since the sweep passed their definitions.
fn revive(
    body: &mut Body,
    passed: &Lists<Value>,
    swept_to: BlockId,
    work: &mut Vec<Value>,
    is_needed: &mut EntitySet<Inst>,
) {
    while let Some(value) = work.pop() {
        if body.home(value).and_then(|home| body.graph.find(home)) < Some(swept_to) {
            continue;
        }
        match body.func.dfg.value_def(value) {
            ValueDef::Result(inst, _) if is_needed.insert(inst) => {
                count_operands(body, inst, |first_used| work.push(first_used));
            }
            ValueDef::Param(..) => {
                for &value in passed.of(value) {
                    let value = body.resolve(value);
                    body.uses[value] += 1;
                    work.extend((body.uses[value] == 1).then_some(value));
                }
            }
            _ => {}
        }
    }
}

#[inline]
fn count_operands(body: &mut Body, inst: Inst, mut on_first_use: impl FnMut(Value)) {
    for index in 0..body.func.dfg.inst_args(inst).len() {
        let old = body.func.dfg.inst_args(inst)[index];
        let value = body.resolve(old);
        if value != old {
            body.func.dfg.inst_args_mut(inst)[index] = value;
        }
        body.uses[value] += 1;
        if body.uses[value] == 1 {
            on_first_use(value);
        }
    }
}

/// Drops the instructions of one block whose results have lost their last use since the sweep.
pub(super) fn drop_unused(body: &mut Body, block: Block) {
    let mut next = body.func.layout.last_inst(block);
    while let Some(inst) = next {
        next = body.func.layout.prev_inst(inst);
        if !is_wanted(body, inst) {
            body.func.layout.remove_inst(inst);
            for &operand in body.func.dfg.inst_args(inst) {
                body.uses[operand] -= 1;
            }
        }
    }
}

fn is_wanted(body: &Body, inst: Inst) -> bool {
    let results = body.func.dfg.inst_results(inst);
    results.iter().any(|&result| body.uses[result] > 0) || has_effect(body, inst)
}

fn has_effect(body: &Body, inst: Inst) -> bool {
    match body.func.dfg.insts[inst].opcode() {
        Opcode::Call if body.is_memcmp(inst) || body.float_operation(inst).is_some() => false,
        opcode => {
            opcode.is_terminator()
                || opcode.is_call()
                || opcode.can_store()
                || body.may_trap(inst)
                || opcode.other_side_effects()
        }
    }
}

/// What is passed to each block parameter.
pub(super) fn passed_values(body: &Body) -> Lists<Value> {
    let mut pairs = Vec::new();
    for &block in body.graph.blocks.values() {
        for &edge in body.edges(body.terminator(block)) {
            let params = body.func.dfg.block_params(body.target(edge));
            pairs.extend(params.iter().copied().zip(body.arguments(edge)));
        }
    }
    Lists::new(body.func.dfg.num_values(), &pairs)
}

/// The second turn is for the loops, inner ones first.
fn merge_params(body: &mut Body, passed: &Lists<Value>) {
    let ids = || body.graph.blocks.keys().skip(1);
    let headers = ids().rev().filter(|&id| body.graph.cfg.is_header(id));
    for id in Vec::from_iter(ids().chain(headers)) {
        let block = body.graph.blocks[id];
        for index in 0..body.func.dfg.num_block_params(block) {
            let param = body.func.dfg.block_params(block)[index];
            body.merge(block, param, passed.of(param).iter().copied());
        }
    }
}

fn drop_params(body: &mut Body) {
    for id in body.graph.blocks.keys() {
        let branch = body.terminator(body.graph.blocks[id]);
        body.edit_edges(branch, |body, _, edge| {
            let params = body.func.dfg.block_params(body.target(edge));
            let pairs = || params.iter().zip(body.arguments(edge));
            let is_used = |&(&param, _): &(&Value, Value)| body.uses[param] > 0;
            if pairs().all(|pair| is_used(&pair) && body.replaced[pair.1].is_none()) {
                return None;
            }
            let mut kept: Values = pairs().filter(is_used).map(|(_, value)| value).collect();
            kept.iter_mut()
                .for_each(|value| *value = body.resolve(*value));
            Some(body.make_edge(body.target(edge), &kept))
        });
    }
    for (_, &block) in body.graph.blocks.iter().filter(|&(id, _)| id != ENTRY) {
        let dfg = &mut body.func.dfg;
        if (dfg.block_params(block).iter()).any(|&param| body.uses[param] == 0) {
            let params = dfg.detach_block_params(block);
            for param in Values::from_slice(params.as_slice(&dfg.value_lists)) {
                if body.uses[param] > 0 {
                    dfg.attach_block_param(block, param);
                }
            }
        }
    }
}
