//! Cuts a slot that stays in memory down to the bytes that anything reaches.

use cranelift_codegen::ir::{InstructionData, StackSlot};

use super::body::Body;
use crate::clif::slot_alignment;

/// The function has been swept, and its slots surveyed.
pub(super) fn shrink_slots(body: &mut Body) {
    let mut cuts = Vec::new();
    for (slot, data) in body.func.stencil.sized_stack_slots.iter_mut() {
        let Some(reached) = body.slots.extent(slot).filter(|_| data.align_shift <= 3) else {
            continue;
        };
        let align = slot_alignment(data);
        let start = reached.start - reached.start % u32::from(align);
        if (reached.end - start).next_multiple_of(8) < data.size {
            (data.size, data.align_shift) = (reached.end - start, align.ilog2() as u8);
            cuts.push((slot, start as i32));
        }
    }
    if cuts.iter().all(|&(_, start)| start == 0) {
        return;
    }
    let cut_of = |slot: StackSlot| {
        cuts.binary_search_by_key(&slot, |it| it.0)
            .map_or(0, |at| cuts[at].1)
    };
    let func = &mut body.func.stencil;
    for inst in (func.layout.blocks()).flat_map(|block| func.layout.block_insts(block)) {
        if let InstructionData::StackAddr {
            stack_slot, offset, ..
        } = &mut func.dfg.insts[inst]
        {
            *offset = i32::from(*offset).wrapping_sub(cut_of(*stack_slot)).into();
        }
    }
}
