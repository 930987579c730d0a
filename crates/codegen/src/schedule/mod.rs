//! Fixes the order of the blocks and instructions, and gives constants their places.

mod blocks;
mod constants;
mod operands;
mod sink;

use cranelift_codegen::entity::EntityRef;

pub(crate) use self::blocks::order_blocks;
pub(crate) use self::constants::place_constants;
pub(crate) use self::operands::overwrite_dying_operands;
pub(crate) use self::sink::{remove_unused, sink};
use crate::mir::{BlockId, Def, ENTRY, Op, Src, Ssa, VReg};

/// An instruction with one operand waits for its first use. That never takes more registers, and
/// often makes it the operand's last use, which saves a copy.
pub(crate) fn order_within_blocks(ssa: &mut Ssa) {
    const END: u32 = u32::MAX;
    // The first instruction, of those seen so far, that needs each register in its own block.
    let mut needed_at = vec![END; ssa.vregs.len()];
    let mut next_effect = vec![END; ssa.blocks.len()];
    let mut order: Vec<(BlockId, u32, u32)> = Vec::with_capacity(ssa.insts.len());
    for (index, inst) in ssa
        .insts
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, inst)| inst.is_live())
    {
        let before = match inst.op {
            Op::Unary { dst, .. }
            | Op::Alu {
                dst,
                rhs: Src::Imm(_),
                ..
            } if !inst.is_volatile => needed_at[dst.index()],
            Op::Load { dst, .. } if inst.is_readonly => needed_at[dst.index()],
            // A call's first argument takes the register of a context from which the others are loaded.
            Op::Load { dst, addr, .. }
                if !inst.is_volatile
                    && addr
                        .base()
                        .is_some_and(|it| matches!(ssa.vregs[it].def, Def::Param(ENTRY, 0)))
                    && needed_at[dst.index()] == next_effect[inst.block.index()]
                    && is_first_argument(ssa, dst, needed_at[dst.index()]) =>
            {
                needed_at[dst.index()]
            }
            _ => index as u32,
        };
        if inst.is_volatile || inst.op.writes_memory() {
            next_effect[inst.block.index()] = index as u32;
        }
        order.push((inst.block, before, index as u32));
        inst.op.each_use(|reg| {
            if ssa
                .defining(reg)
                .is_some_and(|source| source.block == inst.block)
            {
                needed_at[reg.index()] = before.min(needed_at[reg.index()]);
            }
        });
    }
    order.reverse();
    order.sort();

    let mut starts = vec![0; ssa.blocks.len() + 1];
    for &(block, ..) in &order {
        starts[block.index() + 1] += 1;
    }
    for index in 0..ssa.blocks.len() {
        starts[index + 1] += starts[index];
    }
    ssa.insts = order
        .into_iter()
        .map(|(.., index)| ssa.insts[index as usize])
        .collect();
    for (index, inst) in (0..).zip(&ssa.insts) {
        if let Some(dst) = inst.op.dst() {
            ssa.vregs[dst].def = Def::Inst(index);
        }
    }
    ssa.starts = starts;
}

fn is_first_argument(ssa: &Ssa, reg: VReg, index: u32) -> bool {
    let op = ssa.insts.get(index as usize).map(|it| it.op);
    matches!(op, Some(Op::Call { args, .. }) if args.iter().next() == Some(reg))
}
