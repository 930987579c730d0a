//! Fixes the order of the blocks and instructions, and gives constants their places.

mod blocks;
mod constants;
mod sink;

use cranelift_bpf_asm::AluOp;
use cranelift_codegen::entity::EntityRef;

pub(crate) use self::blocks::order_blocks;
pub(crate) use self::constants::place_constants;
pub(crate) use self::sink::{remove_unused, sink};
use crate::mir::{BlockId, Cfg, Def, ENTRY, Op, Src, Ssa, SsaInst, VReg, commutes};
use crate::value::Provenance;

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

/// Exchanges the operands of a two-address instruction where that saves copying the first.
pub(crate) fn overwrite_dying_operands(ssa: &mut Ssa, cfg: &Cfg) {
    let mut last_use = vec![0; ssa.vregs.len()];
    for (id, block) in &ssa.blocks {
        for (position, inst) in ssa.scheduled(id) {
            inst.op.each_use(|reg| last_use[reg.index()] = position);
        }
        block.each_use(|reg| last_use[reg.index()] = ssa.exit_position(id));
    }
    for index in 0..ssa.insts.len() {
        let SsaInst {
            op:
                Op::Alu {
                    op,
                    width,
                    dst,
                    lhs,
                    rhs: Src::Reg(rhs),
                },
            block,
            ..
        } = ssa.insts[index]
        else {
            continue;
        };
        let dies = |reg: VReg| {
            let defined_in = ssa.home(reg).unwrap_or(block);
            last_use[reg.index()] == index as u32 + block.as_u32()
                && cfg
                    .cycle_around(block)
                    .is_none_or(|(first, _)| first <= defined_in)
        };
        // The verifier follows the other operations only if it knows their second operand.
        let stays_visible = matches!(op, AluOp::Add | AluOp::And) || !ssa.vregs[rhs].known.exact;
        // A constant comes first in a sum so that the verifier does not link the other term.
        let stays_visible = stays_visible && !(op == AluOp::Add && ssa.int_value(lhs).is_some());
        // Linux 6.12 takes a sum for one with an arena's pointer only if that comes first.
        let in_arena = |reg: VReg| (ssa.vregs[reg].provenance).points_only_into(Provenance::ARENA);
        // A running sum should stay in its register.
        let is_carried = |reg: VReg| matches!(ssa.vregs[reg].def, Def::Param(header, _) if cfg.is_header(header));
        let is_better = match (in_arena(lhs), in_arena(rhs)) {
            (false, false) => {
                stays_visible && dies(rhs) && (!dies(lhs) || (is_carried(rhs) && !is_carried(lhs)))
            }
            (is_first, _) => !is_first,
        };
        if commutes(op) && is_better {
            ssa.insts[index].op = Op::Alu {
                op,
                width,
                dst,
                lhs: rhs,
                rhs: Src::Reg(lhs),
            };
        }
    }
}
