//! Fixes the order of the instructions.

use cranelift_bpf_asm::AluOp;
use cranelift_codegen::entity::EntityRef;

use super::cfg::Cfg;
use super::constants::place_constants;
use crate::mir::{BlockId, CallKind, Def, Op, Src, Ssa, SsaInst, VReg, commutes};

/// Where each block's instructions lie. An instruction's position counts the blocks' exits too.
pub(crate) struct Schedule {
    pub(super) starts: Vec<u32>,
}

impl Schedule {
    pub(crate) fn insts<'a>(&self, ssa: &'a Ssa, block: BlockId) -> &'a [SsaInst] {
        &ssa.insts[self.starts[block.index()] as usize..self.starts[block.index() + 1] as usize]
    }

    pub(crate) fn first_position(&self, block: BlockId) -> u32 {
        self.starts[block.index()] + block.as_u32()
    }

    pub(crate) fn exit_position(&self, block: BlockId) -> u32 {
        self.starts[block.index() + 1] + block.as_u32()
    }
}

/// Whether a constant goes straight into the register that an instruction fixes, and so needs no other.
pub(crate) fn takes_constants(op: &Op<VReg>) -> bool {
    matches!(
        op,
        Op::Call {
            kind: CallKind::Helper { .. } | CallKind::Linked(_),
            ..
        }
    )
}

pub(crate) fn schedule(ssa: &mut Ssa, cfg: &Cfg, big_endian: bool) -> Schedule {
    let schedule = order_within_blocks(ssa);
    let schedule = place_constants(ssa, cfg, &schedule, big_endian);
    overwrite_dying_operands(ssa, cfg, &schedule);
    schedule
}

/// An instruction with one operand waits for its first use. That never takes more registers, and
/// often makes it the operand's last use, which saves a copy.
fn order_within_blocks(ssa: &mut Ssa) -> Schedule {
    const END: u32 = u32::MAX;
    // The first instruction, of those seen so far, that needs each register in its own block.
    let mut needed_at = vec![END; ssa.vregs.len()];
    let mut order: Vec<(BlockId, u32, u32)> = Vec::with_capacity(ssa.insts.len());
    for (index, inst) in ssa
        .insts
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, inst)| inst.is_reachable())
    {
        let before = match inst.op {
            Op::Unary { dst, .. }
            | Op::Alu {
                dst,
                rhs: Src::Imm(_),
                ..
            } if !inst.pinned => needed_at[dst.index()],
            Op::Load { dst, .. } if inst.is_readonly => needed_at[dst.index()],
            _ => index as u32,
        };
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
    Schedule { starts }
}

/// Exchanges the operands of a two-address instruction where that saves copying the first.
fn overwrite_dying_operands(ssa: &mut Ssa, cfg: &Cfg, schedule: &Schedule) {
    let mut last_use = vec![0; ssa.vregs.len()];
    for (id, block) in &ssa.blocks {
        for (position, inst) in (schedule.first_position(id)..).zip(schedule.insts(ssa, id)) {
            inst.op.each_use(|reg| last_use[reg.index()] = position);
        }
        block
            .exit
            .each_use(|reg| last_use[reg.index()] = schedule.exit_position(id));
        block
            .args
            .iter()
            .for_each(|reg| last_use[reg.index()] = schedule.exit_position(id));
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
            let defined_in = match ssa.vregs[reg].def {
                Def::Inst(index) => ssa.insts[index as usize].block,
                Def::Param(block, _) => block,
                Def::Const(_) => block,
            };
            last_use[reg.index()] == index as u32 + block.as_u32()
                && cfg
                    .cycle_around(block)
                    .is_none_or(|(first, _)| first <= defined_in)
        };
        // The verifier follows the other operations only if it knows their second operand.
        let stays_visible = matches!(op, AluOp::Add | AluOp::And) || !ssa.vregs[rhs].known.exact;
        if commutes(op) && stays_visible && !dies(lhs) && dies(rhs) {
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
