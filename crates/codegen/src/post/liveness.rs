//! Which registers and spill slots will still be read, and the removal of writes to the others.

use cranelift_bpf_asm::Reg;
use cranelift_codegen::entity::EntityRef;

use crate::mir::{Allocated, Block, Op, SlotId, Unary};

/// Bits 0 to 9 are the registers, and the rest are spill slots. A slot without a bit is always live.
pub(super) type Live = u128;

pub(super) const CALLER_SAVED: u16 = 0b11_1111;

pub(super) const EVERY_REGISTER: u16 = (1 << 10) - 1;

/// r10 has none.
pub(super) fn bit(reg: Reg) -> u16 {
    (1 << reg.number()) & EVERY_REGISTER
}

/// What is live at the start of each block.
pub(crate) struct Liveness {
    pub(super) at_start: Vec<Live>,
    first_spill: usize,
}

impl Liveness {
    fn slot_bit(&self, slot: SlotId) -> Option<Live> {
        (1 as Live).checked_shl((10 + slot.index() - self.first_spill) as u32)
    }

    /// What is live after a block's last instruction.
    pub(super) fn at_end(&self, block: &Block) -> Live {
        let mut live = block
            .exit
            .successors()
            .iter()
            .fold(0, |live, successor| live | self.at_start[successor.index()]);
        block.exit.each_use(|reg| live |= Live::from(bit(reg)));
        live
    }

    /// Moves `live` from after an instruction to before it. Tells whether the instruction is needed.
    #[inline]
    pub(super) fn step_back(&self, live: &mut Live, op: &Op<Reg>) -> bool {
        let written = match *op {
            Op::Spill { slot, .. } => self.slot_bit(slot),
            Op::Call { .. } => Some(CALLER_SAVED.into()),
            _ => op.dst().map(|dst| bit(dst).into()),
        };
        let is_removable = matches!(
            op,
            Op::Const { .. }
                | Op::Unary { .. }
                | Op::Alu { .. }
                | Op::Spill { .. }
                | Op::Fill { .. }
        );
        if let Some(written) = written {
            if is_removable
                && (*live & written == 0
                    || matches!(op, Op::Unary { op: Unary::Copy, dst, src } if dst == src))
            {
                return false;
            }
            *live &= !written;
        }
        op.each_use(|reg| *live |= Live::from(bit(reg)));
        if let Op::Fill { slot, .. } = *op {
            *live |= self.slot_bit(slot).unwrap_or(0);
        }
        true
    }
}

/// The blocks must be numbered in the order of their places.
pub(crate) fn drop_dead(function: &mut Allocated, has_cycles: bool) -> Liveness {
    let mut liveness = Liveness {
        at_start: vec![0; function.blocks.len()],
        first_spill: function.first_spill.index(),
    };
    let mut changed = has_cycles;
    while std::mem::take(&mut changed) {
        for (id, block) in function.blocks.iter().rev() {
            let mut live = liveness.at_end(block);
            for inst in block.insts.iter().rev() {
                liveness.step_back(&mut live, &inst.op);
            }
            changed |= std::mem::replace(&mut liveness.at_start[id.index()], live) != live;
        }
    }
    for (id, block) in function.blocks.iter_mut().rev() {
        let mut live = liveness.at_end(block);
        for index in (0..block.insts.len()).rev() {
            if !liveness.step_back(&mut live, &block.insts[index].op) {
                block.insts[index].op = Op::Discard(function.first_spill);
            }
        }
        block
            .insts
            .retain(|inst| !matches!(inst.op, Op::Discard(_)));
        liveness.at_start[id.index()] = live;
    }
    liveness
}
