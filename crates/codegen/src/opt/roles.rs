//! What is done with a number that is loaded: it may be an index, be compared, or be put back moved.

use std::iter::successors;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value};
use rustc_hash::FxHashMap;

use super::body::Body;
use super::effect::{Access, Effect};
use crate::clif::{instructions, is_equality, keeps_bounds, unextended};

/// The next few instructions that use what `first` gives, or what the last of them made of it, each with that operand.
pub(super) fn uses_in_turn(body: &Body, first: Inst) -> impl Iterator<Item = (Inst, Value)> {
    const MOST_STEPS: usize = 12;
    let (func, mut value) = (&*body.func, body.func.dfg.first_result(first));
    let later = successors(func.layout.next_inst(first), |&it| {
        func.layout.next_inst(it)
    });
    later.take(MOST_STEPS).filter_map(move |inst| {
        let operand = func.dfg.inst_args(inst).contains(&value).then_some(value)?;
        if let &[result] = func.dfg.inst_results(inst) {
            value = result;
        }
        Some((inst, operand))
    })
}

/// The first of those that adds its operand to a pointer or passes it on.
pub(super) fn use_as_offset(body: &Body, first: Inst) -> Option<(Inst, Value)> {
    uses_in_turn(body, first).find(|&(inst, _)| {
        body.func.dfg.insts[inst].opcode() == Opcode::Call
            || matches!(*body.func.dfg.inst_results(inst), [it] if body.as_sum(it).is_some())
    })
}

/// Whether what `inst` gives is soon added to a pointer, or is the size of a helper's buffer.
pub(super) fn becomes_index(body: &Body, inst: Inst) -> bool {
    use_as_offset(body, inst).is_some_and(|(user, value)| match body.effect(user) {
        Effect::Call(call) => {
            let mut sizes = body.func.dfg.inst_args(user).iter().skip(1).enumerate();
            sizes.any(|(buffer, &size)| size == value && call.has_size(buffer))
        }
        _ => true,
    })
}

/// What is compared or tested, less its changes of width, and whether for its order.
pub(super) fn compared_values(body: &Body) -> FxHashMap<Value, bool> {
    let mut compared = FxHashMap::default();
    for inst in instructions(body.func) {
        let is_ordered = match body.func.dfg.insts[inst] {
            InstructionData::IntCompare { cond, .. } => !is_equality(cond),
            InstructionData::Brif { .. } => false,
            _ => continue,
        };
        for &arg in body
            .func
            .dfg
            .inst_args(inst)
            .iter()
            .filter(|&&it| body.int(it).is_none())
        {
            *compared.entry(unextended(body.func, arg)).or_default() |= is_ordered;
        }
    }
    compared
}

/// The values from which a term of a 64-bit sum gets its bounds.
pub(super) fn offsets(body: &Body) -> EntitySet<Value> {
    let (dfg, mut found) = (&body.func.dfg, EntitySet::new());
    for &block in body.graph.blocks.values().rev() {
        for inst in body.func.layout.block_insts(block).rev() {
            if let &[result] = dfg.inst_results(inst)
                && keeps_bounds(dfg.insts[inst].opcode())
                && (found.contains(result) || body.as_sum(result).is_some())
            {
                found.extend(dfg.inst_args(inst).iter().copied());
            }
        }
    }
    found
}

/// What was loaded and the other operand, if `store` puts back what it computes from those.
pub(super) fn as_update(body: &Body, store: Access) -> Option<[Value; 2]> {
    let &InstructionData::Binary {
        args: [from, by], ..
    } = body.definition(unextended(body.func, store.value))?
    else {
        return None;
    };
    let loaded = unextended(body.func, from);
    let Effect::Load(load) = body.effect(body.func.dfg.value_def(loaded).inst()?) else {
        return None;
    };
    (body.place_of(load) == body.place_of(store)).then_some([loaded, by])
}
