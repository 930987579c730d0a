//! Moves large stack slots to a per-CPU array.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    self, InstBuilder, InstructionData, StackSlot, StackSlotData, StackSlotKind, TrapCode, types,
};
use cranelift_module::{DataId, FuncId};

use super::BpfModule;
use crate::imports::import_data;
use crate::{Error, Helper, MapDefinition, MapType, Result, import_helper, limits};

/// The kernel aligns a map's value to this, and no access needs more.
const ALIGNMENT: u64 = 8;

impl BpfModule {
    pub(super) fn move_to_scratch(
        &mut self,
        id: FuncId,
        body: &mut ir::Function,
        min_bytes: u32,
    ) -> Result<()> {
        let mut offsets = SecondaryMap::new();
        let mut size = 0;
        for (slot, data) in body.sized_stack_slots.iter_mut() {
            if data.size >= min_bytes.max(1) {
                offsets[slot] = Some(size as i64);
                size += u64::from(data.size).next_multiple_of(ALIGNMENT);
                data.size = 0;
            }
        }
        if size == 0 {
            return Ok(());
        }
        let name = self.symbols.function_name(id);
        if size > limits::PER_CPU_BYTES.into() {
            let most = limits::PER_CPU_BYTES;
            let cause = format!("it needs {size} bytes of scratch space, and may have {most}");
            return Err(Error::invalid(name, cause));
        }
        let definition = MapDefinition::new(MapType::PercpuArray, 4, size as u32, 1);
        let map = self.declare_map(&format!("{name}_scratch"), definition)?;
        rewrite(body, map, &offsets);
        Ok(())
    }
}

/// The body has not been verified yet: what is malformed is left for the verifier to report.
fn rewrite(body: &mut ir::Function, map: DataId, offsets: &SecondaryMap<StackSlot, Option<i64>>) {
    let entry = body.layout.entry_block();
    let Some(first) = entry.and_then(|entry| body.layout.first_inst(entry)) else {
        return;
    };
    let key = body.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 4, 2));
    let lookup = Helper::MapLookupElem;
    let lookup = import_helper(body, lookup, lookup.signature());
    let map = import_data(body, map);

    let mut at = FuncCursor::new(body).at_inst(first);
    at.use_srcloc(first);
    let zero = at.ins().iconst(types::I32, 0);
    at.ins().stack_store(types::I64, zero, key, 0);
    let key = at.ins().stack_addr(types::I64, key, 0);
    let map = at.ins().symbol_value(types::I64, map);
    let call = at.ins().call(lookup, &[map, key]);
    let base = at.func.dfg.first_result(call);
    // The lookup cannot fail, but older verifiers do not know that.
    at.ins().trapz(base, TrapCode::STACK_OVERFLOW);

    at.set_position(cranelift_codegen::cursor::CursorPosition::Nowhere);
    while at.next_block().is_some() {
        while let Some(inst) = at.next_inst() {
            if let InstructionData::StackAddr {
                stack_slot, offset, ..
            } = at.func.dfg.insts[inst]
                && let Some(start) = offsets[stack_slot]
                && at.func.dfg.ctrl_typevar(inst) == types::I64
            {
                at.use_srcloc(inst);
                let offset = at.ins().iconst(types::I64, start + i64::from(offset));
                at.func.replace(inst).iadd(base, offset);
            }
        }
    }
}
