//! Reads a table where it lies in constant data, if a slot is only ever an indexed copy of it.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{GlobalValue, Inst, InstBuilder, InstructionData, StackSlot};
use rustc_hash::FxHashMap;

use super::body::{Atom, Body};
use super::effect::{Bulk, Effect, Source};
use crate::clif::instructions;
use crate::unit::Symbol;

struct Table {
    data: GlobalValue,
    align: u32,
    is_indexed: bool,
}

/// The function has been swept, and its slots surveyed. Tells whether any slot was replaced.
pub(super) fn read_in_place(body: &mut Body) -> bool {
    let copies =
        body.slots
            .mentions
            .iter()
            .filter_map(|&(slot, mention)| match body.effect(mention.inst) {
                Effect::Bulk(bulk) if !body.slots.escapes(slot) => {
                    Some((slot, copied_table(body, bulk, slot)?))
                }
                _ => None,
            });
    let mut tables = FxHashMap::from_iter(copies);
    if tables.is_empty() {
        return false;
    }
    let insts = Vec::from_iter(instructions(body.func));
    insts
        .iter()
        .for_each(|&inst| rule_out(body, inst, &mut tables));
    tables.retain(|_, table| table.is_indexed);
    for inst in insts {
        let table_of = |pointer| tables.get(&body.slots.slot_of(pointer)?.0);
        match (body.func.dfg.insts[inst], body.effect(inst)) {
            (
                InstructionData::StackAddr {
                    stack_slot, offset, ..
                },
                _,
            ) if let Some(table) = tables.get(&stack_slot) => {
                let start = body.before(inst).ins().symbol_value(I64, table.data);
                let offset = body.make_int(I64, i64::from(offset) as u64, inst);
                body.func.replace(inst).iadd(start, offset);
            }
            (_, Effect::Bulk(Bulk { to, .. }) | Effect::Discard(to)) if table_of(to).is_some() => {
                body.func.layout.remove_inst(inst)
            }
            _ => {}
        }
    }
    !tables.is_empty()
}

/// Gives nothing unless `bulk` fills all of `slot` with all of some constant data.
fn copied_table(body: &Body, bulk: Bulk, slot: StackSlot) -> Option<Table> {
    let Source::Memory(from) = bulk.from else {
        return None;
    };
    let &InstructionData::UnaryGlobalValue {
        global_value: data, ..
    } = body.definition(from)?
    else {
        return None;
    };
    let is_whole = matches!(body.atom(from), Atom::Symbol(_, 0))
        && body.slots.slot_of(bulk.to) == Some((slot, Some(0)))
        && body.func.sized_stack_slots[slot].size == bulk.size
        && matches!(body.symbols.get(data), Symbol::Constant { bytes, .. } if bytes.len() == bulk.size as usize);
    is_whole.then_some(Table {
        data,
        align: bulk.align,
        is_indexed: false,
    })
}

/// Drops the tables whose slots `inst` needs for more than to read them.
fn rule_out(body: &Body, inst: Inst, tables: &mut FxHashMap<StackSlot, Table>) {
    let dfg = &body.func.dfg;
    for (slot, offset) in dfg
        .inst_args(inst)
        .iter()
        .filter_map(|&it| body.slots.slot_of(it))
    {
        let Some(table) = tables.get_mut(&slot) else {
            continue;
        };
        let is_harmless = match body.effect(inst) {
            Effect::Load(access) => {
                table.is_indexed |= offset.is_none();
                access.ty.bytes() <= table.align || body.isa.target.takes_unaligned_accesses()
            }
            Effect::Bulk(bulk) => {
                copied_table(body, bulk, slot).is_some_and(|it| it.data == table.data)
            }
            Effect::Discard(_) => true,
            Effect::None => matches!(*dfg.inst_results(inst), [sum] if body.as_sum(sum).is_some()),
            Effect::Store(_) | Effect::Call(_) => false,
        };
        if !is_harmless {
            tables.remove(&slot);
        }
    }
}
