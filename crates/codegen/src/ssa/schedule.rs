//! Fixes the order of the instructions, and gives each use of a constant a nearby definition.
//!
//! Making a constant again is never dearer than filling it from the stack, so none lives
//! across a call or into a loop.

use cranelift_bpf_asm::AluOp;
use cranelift_codegen::entity::EntityRef;

use super::cfg::Cfg;
use super::sink::epochs;
use crate::mir::{
    BlockId, CallKind, Def, Exit, Op, Role, Src, Ssa, SsaInst, VReg, VRegData, commutes,
};

/// Where each block's instructions lie. An instruction's position counts the blocks' exits too.
pub(crate) struct Schedule {
    starts: Vec<u32>,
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

/// The constants that were made last, and their registers.
type Recent = [Option<(VReg, VReg)>; 3];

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

pub(crate) fn schedule(ssa: &mut Ssa, cfg: &Cfg) -> Schedule {
    let epochs = epochs(ssa, cfg);
    let mut order: Vec<(BlockId, u32)> = (0..)
        .zip(&ssa.insts)
        .filter(|(_, inst)| inst.is_reachable())
        .map(|(index, inst)| (inst.block, index))
        .collect();
    order.sort_by_key(|&(block, _)| block);
    let unordered = std::mem::replace(&mut ssa.insts, Vec::with_capacity(order.len() * 5 / 4));
    let mut order = order.into_iter().peekable();

    let mut starts = Vec::with_capacity(ssa.blocks.len() + 1);
    let mut recent_at_end: Vec<Recent> = Vec::with_capacity(ssa.blocks.len());
    for block in ssa.blocks.keys() {
        starts.push(ssa.insts.len() as u32);
        let idom = cfg.idom(block).index();
        let inherits =
            idom < block.index() && epochs[idom].1.calls == epochs[block.index()].0.calls;
        let mut placer = Placer {
            ssa,
            block,
            recent: if inherits {
                recent_at_end[idom]
            } else {
                Recent::default()
            },
        };
        while let Some((_, index)) = order.next_if(|&(owner, _)| owner == block) {
            placer.place(unordered[index as usize]);
        }
        placer.finish_block();
        recent_at_end.push(placer.recent);
    }
    starts.push(ssa.insts.len() as u32);

    let schedule = Schedule { starts };
    overwrite_dying_operands(ssa, cfg, &schedule);
    schedule
}

struct Placer<'a> {
    ssa: &'a mut Ssa,
    block: BlockId,
    recent: Recent,
}

impl Placer<'_> {
    fn place(&mut self, mut inst: SsaInst) {
        if takes_constants(&inst.op) {
            self.recent = Recent::default();
        } else {
            inst.op = inst.op.map(|reg, role| {
                if role.is_def() {
                    reg
                } else {
                    self.operand(reg, role == Role::Use, inst.location)
                }
            });
        }
        if let Some(dst) = inst.op.dst() {
            self.ssa.vregs[dst].def = Def::Inst(self.ssa.insts.len() as u32);
        }
        self.ssa.insts.push(inst);
    }

    fn finish_block(&mut self) {
        let (exit, location) = (
            self.ssa.blocks[self.block].exit,
            self.ssa.blocks[self.block].location,
        );
        if let Exit::Branch(..) = exit {
            self.ssa.blocks[self.block].exit = exit.map(|reg, _| self.operand(reg, true, location));
        }
        for index in 0..self.ssa.blocks[self.block].args.len() {
            self.ssa.blocks[self.block].args[index] =
                self.operand(self.ssa.blocks[self.block].args[index], false, location);
        }
    }

    /// A use that overwrites its register, or passes it on, is not `shared`.
    fn operand(
        &mut self,
        reg: VReg,
        shared: bool,
        location: cranelift_codegen::ir::SourceLoc,
    ) -> VReg {
        let Some(value) = self.ssa.constant(reg) else {
            return reg;
        };
        if let Some(at) = self
            .recent
            .iter()
            .position(|entry| shared && entry.is_some_and(|(constant, _)| constant == reg))
        {
            self.recent[..=at].rotate_right(1);
            return self.recent[0].map_or(reg, |(_, made)| made);
        }
        let dst = self.ssa.vregs.push(VRegData {
            def: Def::Inst(self.ssa.insts.len() as u32),
            ..self.ssa.vregs[reg]
        });
        self.ssa.insts.push(SsaInst {
            op: Op::Const { dst, value },
            block: self.block,
            location,
            pinned: false,
            is_hint: false,
        });
        if shared {
            self.recent.rotate_right(1);
            self.recent[0] = Some((reg, dst));
        }
        dst
    }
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
