//! Which registers and spill slots will still be read.

use cranelift_bpf_asm::Reg;
use cranelift_codegen::entity::SecondaryMap;

use crate::collections::fixed_point;
use crate::mir::{Allocated, Block, BlockId, Op, Places, Unary};

/// What is live at the start of each block. A read by an instruction that is not needed does not count.
#[derive(Default)]
pub(crate) struct Liveness {
    pub at_start: SecondaryMap<BlockId, Places>,
}

impl Liveness {
    /// Starts afresh. One walk from the last block to the first then gives what has no cycle.
    pub(crate) fn find_around_cycles(&mut self, code: &Allocated) {
        self.at_start.clear();
        self.at_start.resize(code.blocks.len());
        if code.has_cycles {
            let order: Vec<BlockId> = code.blocks.keys().rev().collect();
            let preds = code.preds(|_| true);
            fixed_point(&order, |id| preds.of(id), |id| self.update(code, id));
        }
    }

    /// Of every block, in whatever order the blocks are numbered.
    pub(crate) fn of(code: &Allocated) -> Self {
        let (mut this, preds) = (Self::default(), code.preds(|_| true));
        let order: Vec<BlockId> = code.blocks.keys().rev().collect();
        fixed_point(&order, |id| preds.of(id), |id| this.update(code, id));
        this
    }

    /// Works out what is live at the start of a block. Tells whether that changed.
    pub(crate) fn update(&mut self, code: &Allocated, id: BlockId) -> bool {
        let mut live = self.at_end(&code.blocks[id]);
        for inst in code.blocks[id].insts.iter().rev() {
            step_back(code, &mut live, &inst.op);
        }
        std::mem::replace(&mut self.at_start[id], live) != live
    }

    /// Drops the writes that nothing reads, in one walk from the last block to the first.
    pub(crate) fn drop_dead(&mut self, code: &mut Allocated) {
        for id in code.blocks.keys().rev() {
            let mut live = self.at_end(&code.blocks[id]);
            let mut insts = std::mem::take(&mut code.blocks[id].insts);
            let mut kept = insts.len();
            for index in (0..insts.len()).rev() {
                if step_back(code, &mut live, &insts[index].op) {
                    kept -= 1;
                    insts[kept] = insts[index];
                }
            }
            insts.drain(..kept);
            (code.blocks[id].insts, self.at_start[id]) = (insts, live);
        }
    }

    /// What is live after a block's last instruction.
    pub(crate) fn at_end(&self, block: &Block) -> Places {
        let successors = block.exit.successors().iter();
        successors.fold(block.exit.registers(), |live, &successor| {
            live | self.at_start[successor]
        })
    }
}

/// Moves `live` from after an instruction to before it. Tells whether the instruction is needed.
#[inline]
pub(crate) fn step_back(code: &Allocated, live: &mut Places, op: &Op<Reg>) -> bool {
    let (read, spoilt, written) = code.effects(op);
    let is_needed = match *op {
        Op::Unary { op, dst, src } if op == Unary::Copy && dst == src => false,
        Op::Unary {
            op: Unary::Opaque, ..
        } => true,
        Op::Const { .. } | Op::Unary { .. } | Op::Alu { .. } | Op::Fill { .. } => {
            *live & written != 0
        }
        Op::Spill { .. } => *live & written != 0 || written == 0,
        _ => true,
    };
    if is_needed {
        *live = *live & !(spoilt | written) | read;
    }
    is_needed
}
