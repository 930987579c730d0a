//! Copies blocks. What they define for the rest of the function first goes into slots, from which
//! `promote` takes it again once the copies are in place.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    Block, Inst, InstBuilder, InstructionData, Opcode, StackSlot, StackSlotData, StackSlotKind,
    Type, Value,
};
use rustc_hash::FxHashMap;

use super::body::{Body, Values};

/// The copy of each value.
pub(super) type Copies = FxHashMap<Value, Value>;

/// Blocks with the same number are copied together.
pub(super) type Regions = SecondaryMap<Block, Option<u32>>;

/// Leaves no value of a region with a use outside it.
pub(super) fn isolate(body: &mut Body, regions: &Regions) {
    let mut slots = FxHashMap::default();
    let blocks: Vec<Block> = body.func.layout.blocks().collect();
    for block in blocks {
        let mut next = body.func.layout.first_inst(block);
        while let Some(inst) = next {
            next = body.func.layout.next_inst(inst);
            body.resolve_operands(inst);
            let is_foreign = |body: &Body, value| {
                let region = body.home(value).and_then(|home| regions[home]);
                region.is_some() && region != regions[block]
            };
            if body
                .func
                .dfg
                .inst_values(inst)
                .any(|value| is_foreign(body, value))
            {
                map_operands(body, inst, |body, value| match is_foreign(body, value) {
                    true => fetch(body, &mut slots, value, inst),
                    false => value,
                });
            }
        }
    }
}

fn fetch(
    body: &mut Body,
    slots: &mut FxHashMap<Value, StackSlot>,
    value: Value,
    before: Inst,
) -> Value {
    if body.is_placeless(value) {
        return body.remake(value, before);
    }
    let ty = body.ty(value);
    let slot = *slots.entry(value).or_insert_with(|| {
        let (slot, definition) = (body.make_slot(ty), body.func.dfg.value_def(value));
        let next = definition
            .inst()
            .and_then(|inst| body.func.layout.next_inst(inst));
        let next = next.unwrap_or_else(|| body.first_inst(definition.unwrap_block()));
        body.store_in(slot, value, next);
        slot
    });
    body.load_from(slot, ty, before)
}

impl Body<'_> {
    pub fn make_slot(&mut self, ty: Type) -> StackSlot {
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, ty.bytes(), 3);
        self.func.create_sized_stack_slot(data)
    }

    pub fn store_in(&mut self, slot: StackSlot, value: Value, before: Inst) {
        let address = self.before(before).ins().stack_addr(I64, slot, 0);
        self.make_store(value, address, 0, before);
    }

    pub fn load_from(&mut self, slot: StackSlot, ty: Type, before: Inst) -> Value {
        let address = self.before(before).ins().stack_addr(I64, slot, 0);
        self.make_load(ty, address, 0, before)
    }

    /// Makes a load or a store reach the start of `slot`.
    pub fn redirect(&mut self, access: Inst, slot: StackSlot) {
        let address = self.before(access).ins().stack_addr(I64, slot, 0);
        match &mut self.func.dfg.insts[access] {
            InstructionData::Load { arg, offset, .. }
            | InstructionData::Store {
                args: [_, arg],
                offset,
                ..
            } => (*arg, *offset) = (address, 0.into()),
            _ => {}
        }
    }
}

/// Changes what one instruction uses, and no other that shares an edge with it.
fn map_operands(body: &mut Body, inst: Inst, mut map: impl FnMut(&mut Body, Value) -> Value) {
    for index in 0..body.func.dfg.inst_args(inst).len() {
        let value = map(body, body.func.dfg.inst_args(inst)[index]);
        body.func.dfg.inst_args_mut(inst)[index] = value;
    }
    body.edit_edges(inst, |body, _, edge| {
        let mut arguments: Values = body.arguments(edge).collect();
        arguments
            .iter_mut()
            .for_each(|value| *value = map(body, *value));
        Some(body.make_edge(body.target(edge), &arguments))
    });
}

/// Appends a copy of each instruction of `block` to `into`, and gives that of the terminator.
/// That keeps only the edge that is `taken`, if one is given.
pub(super) fn copy_block(
    body: &mut Body,
    block: Block,
    into: Block,
    copies: &mut Copies,
    taken: Option<usize>,
) -> Inst {
    let mut inst = body.first_inst(block);
    loop {
        let copy = match (body.edges(inst), taken) {
            (edges @ [.., last], Some(index)) => {
                let (opcode, destination) = (Opcode::Jump, *edges.get(index).unwrap_or(last));
                (body.func.dfg).make_inst(InstructionData::Jump {
                    opcode,
                    destination,
                })
            }
            _ => body.func.dfg.clone_inst(inst),
        };
        body.func.layout.append_inst(copy, into);
        body.func.srclocs[copy] = body.func.srclocs[inst];
        map_operands(body, copy, |_, value| {
            copies.get(&value).copied().unwrap_or(value)
        });
        let dfg = &body.func.dfg;
        copies.extend(dfg.inst_results(inst).iter().zip(dfg.inst_results(copy)));
        match body.func.layout.next_inst(inst) {
            Some(next) => inst = next,
            None => return copy,
        }
    }
}
