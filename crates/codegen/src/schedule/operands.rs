//! Exchanges the operands of a two-address instruction where that saves copying the first.

use cranelift_bpf_asm::AluOp;
use smallvec::{SmallVec, smallvec};

use crate::collections::Lists;
use crate::mir::{BlockId, Cfg, Def, Op, Src, Ssa, VReg, commutes};
use crate::value::Provenance;

/// How many blocks are searched for a later use.
const MOST_BLOCKS: usize = 16;

struct Uses<'a> {
    ssa: &'a Ssa,
    cfg: &'a Cfg,
    /// Those of each register, in order.
    positions: Lists<u32>,
}

pub(crate) fn overwrite_dying_operands(ssa: &mut Ssa, cfg: &Cfg) {
    for index in better_exchanged(ssa, cfg) {
        if let Op::Alu {
            lhs,
            rhs: Src::Reg(rhs),
            ..
        } = &mut ssa.insts[index].op
        {
            std::mem::swap(lhs, rhs);
        }
    }
}

fn better_exchanged(ssa: &Ssa, cfg: &Cfg) -> Vec<usize> {
    let mut uses = None;
    let found = (0..ssa.insts.len()).filter(|&index| match ssa.insts[index].op {
        Op::Alu {
            op,
            lhs,
            rhs: Src::Reg(rhs),
            ..
        } if commutes(op) => {
            (uses.get_or_insert_with(|| Uses::new(ssa, cfg))).prefer_second(index, op, [lhs, rhs])
        }
        _ => false,
    });
    found.collect()
}

impl<'a> Uses<'a> {
    fn new(ssa: &'a Ssa, cfg: &'a Cfg) -> Self {
        let positions = ssa.uses(|_, position| position);
        Self {
            ssa,
            cfg,
            positions,
        }
    }

    fn prefer_second(&self, index: usize, op: AluOp, [lhs, rhs]: [VReg; 2]) -> bool {
        let ssa = self.ssa;
        // Linux 6.12 takes a sum for one with an arena's pointer only if that comes first.
        let in_arena = |reg: VReg| (ssa.vregs[reg].provenance).points_only_into(Provenance::ARENA);
        if in_arena(lhs) || in_arena(rhs) {
            return !in_arena(lhs);
        }
        let stays_visible = match op {
            // A constant comes first in a sum so that the verifier does not link the other term.
            AluOp::Add => ssa.int_value(lhs).is_none(),
            AluOp::And => true,
            // The verifier follows the other operations only if it knows their second operand.
            _ => !ssa.vregs[rhs].known.exact,
        };
        // A running sum should stay in its register.
        let is_carried = |reg: VReg| matches!(ssa.vregs[reg].def, Def::Param(header, _) if self.cfg.is_header(header));
        stays_visible
            && self.dies(rhs, index)
            && (!self.dies(lhs, index)
                || (!is_carried(lhs) && (is_carried(rhs) || self.is_used_later(lhs, index))))
    }

    /// Even if that is on another path, it may need a register that the result should not be tied to.
    fn is_used_later(&self, reg: VReg, index: usize) -> bool {
        self.positions.of(reg).last() > Some(&self.position(index))
    }

    fn position(&self, index: usize) -> u32 {
        index as u32 + self.ssa.insts[index].block.as_u32()
    }

    /// Whether no path from an instruction is found to use `reg` before it is defined again.
    fn dies(&self, reg: VReg, index: usize) -> bool {
        let (ssa, block) = (self.ssa, self.ssa.insts[index].block);
        let (uses, home) = (self.positions.of(reg), ssa.home(reg).unwrap_or(block));
        let is_used = |first: u32, block: BlockId| {
            let next = uses.get(uses.partition_point(|&it| it < first));
            next.is_some_and(|&it| it <= ssa.exit_position(block))
        };
        let may_lead_to_use = |it: BlockId| {
            let around = self.cfg.cycle_around(it).filter(|cycle| home < cycle.0);
            let first = ssa.first_position(around.map_or(it, |cycle| cycle.0));
            it != home && uses.last().is_some_and(|&last| first <= last)
        };
        if is_used(self.position(index) + 1, block) {
            return false;
        }
        let mut reached: SmallVec<[BlockId; MOST_BLOCKS]> = smallvec![block];
        for done in 0..MOST_BLOCKS {
            let Some(&from) = reached.get(done) else {
                return true;
            };
            let successors = ssa.blocks[from].exit.successors().iter().copied();
            for next in successors.filter(|&it| may_lead_to_use(it)) {
                if is_used(ssa.first_position(next), next) {
                    return false;
                } else if !reached.contains(&next) {
                    reached.push(next);
                }
            }
        }
        false
    }
}
