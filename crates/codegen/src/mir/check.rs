//! Checks what every pass must leave true of the machine IR.

use cranelift_bpf_asm::{AluOp, AtomicAluOp, AtomicOp, Reg, Width};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use super::{
    Allocated, BlockId, Cfg, Constraint, Def, ENTRY, Exit, Op, Src, Ssa, Tables, Unary, VReg,
};
use crate::{Feature, Target};

pub(crate) trait Check {
    /// An `Err` says what is wrong.
    fn check(&self, target: Target) -> Result<(), String>;
}

macro_rules! require {
    ($holds:expr, $($fault:tt)*) => {
        if !$holds {
            return Err(format!($($fault)*));
        }
    };
}

/// Whether the target has the instruction, and the verifier takes its immediate.
fn is_legal<R: Copy>(op: &Op<R>, tables: &Tables, target: Target) -> bool {
    let is_in_range = op.slot().is_none_or(|slot| tables.slots.is_valid(slot));
    is_in_range
        && match *op {
            Op::Alu { op, width, rhs, .. } => match (op, rhs) {
                (AluOp::SDiv | AluOp::SMod, _) if !target.has(Feature::SignedDivision) => false,
                (AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod, Src::Imm(0)) => false,
                (AluOp::Lsh | AluOp::Rsh | AluOp::Arsh, Src::Imm(count)) => {
                    (count as u32) < width.bits()
                }
                _ => true,
            },
            Op::Load { signed: true, .. }
            | Op::Unary {
                op: Unary::SignExtend(_),
                ..
            } => target.has(Feature::SignExtension),
            Op::LoadAcquire { .. } | Op::StoreRelease { .. } => target.has(Feature::AcquireRelease),
            Op::Atomic { op, .. } => {
                op == AtomicOp::Modify(AtomicAluOp::Add) || target.has(Feature::FetchAtomics)
            }
            _ => true,
        }
}

fn is_legal_exit<R: Copy>(exit: &Exit<R>, blocks: usize, target: Target) -> bool {
    (exit.successors().iter()).all(|successor| successor.index() < blocks)
        && (exit.compare())
            .is_none_or(|test| test.width == Width::W64 || target.has(Feature::Jump32))
}

impl Check for Ssa {
    /// Each register has one definition, which dominates its uses, and edges carry what their
    /// targets take. No edge is critical.
    fn check(&self, target: Target) -> Result<(), String> {
        const AT_START: usize = 0;
        const AT_END: usize = usize::MAX;
        let mut defined =
            SecondaryMap::<VReg, Option<(BlockId, usize)>>::with_capacity(self.vregs.len());
        for (id, block) in &self.blocks {
            let exit = &block.exit;
            require!(
                is_legal_exit(exit, self.blocks.len(), target),
                "`{exit}` is not legal"
            );
            for &param in &block.params {
                require!(
                    defined[param].replace((id, AT_START)).is_none(),
                    "{param} is defined twice"
                );
            }
        }
        let insts = || (1..).zip(&self.insts).filter(|(_, inst)| inst.is_live());
        for (position, inst) in insts() {
            require!(
                is_legal(&inst.op, &self.tables, target),
                "`{}` is not legal",
                inst.op
            );
            if let Some(dst) = inst.op.dst() {
                require!(
                    defined[dst].replace((inst.block, position)).is_none(),
                    "{dst} is defined twice"
                );
                require!(
                    matches!(self.vregs[dst].def, Def::Inst(index) if index as usize + 1 == position),
                    "{dst} is not defined where it is said to be"
                );
            }
        }

        let cfg = Cfg::new(self);
        let mut undefined = None;
        let mut used = |reg: VReg, block, position| {
            let reaches = match defined[reg] {
                Some((home, earlier)) if home == block => earlier < position,
                Some((home, _)) => cfg.dominates(home, block),
                None => self.constant(reg).is_some(),
            };
            if !reaches {
                undefined = Some((reg, block));
            }
        };
        for (position, inst) in insts() {
            inst.op.each_use(|reg| used(reg, inst.block, position));
        }
        for (id, block) in &self.blocks {
            block.each_use(|reg| used(reg, id, AT_END));
            require!(
                cfg.preds(id).is_empty() == (id == ENTRY),
                "{id} has the wrong ways in"
            );
            for &successor in block.exit.successors() {
                let params = self.blocks[successor].params.len();
                require!(
                    block.args.len() == params,
                    "{id} does not pass what {successor} takes"
                );
                require!(
                    matches!(block.exit, Exit::Jump(_)) || cfg.preds(successor).len() == 1,
                    "the edge from {id} to {successor} is critical"
                );
            }
        }
        match undefined {
            Some((reg, block)) => Err(format!(
                "no definition of {reg} dominates its use in {block}"
            )),
            None => Ok(()),
        }
    }
}

impl Check for Allocated {
    /// Operands are in the registers that their instructions demand, and on every path each
    /// register and spill slot is written before it is read.
    fn check(&self, target: Target) -> Result<(), String> {
        let mut written = SecondaryMap::<BlockId, Option<u128>>::with_capacity(self.blocks.len());
        written[ENTRY] = Some(((1 << self.argument_registers) - 1) << 1);
        let mut work = vec![ENTRY];
        while let Some(id) = work.pop() {
            let (block, mut places) = (&self.blocks[id], written[id].unwrap_or(0));
            for inst in &block.insts {
                let op = &inst.op;
                require!(is_legal(op, &self.tables, target), "`{op}` is not legal");
                require!(
                    meets_constraints(op),
                    "`{op}` has an operand in the wrong register"
                );
                let (read, clobbered, result) = self.effects(op);
                require!(
                    read & !places == 0,
                    "`{op}` in {id} reads what may not be written"
                );
                places = places & !clobbered | result;
            }
            let exit = &block.exit;
            require!(
                is_legal_exit(exit, self.blocks.len(), target),
                "`{exit}` is not legal"
            );
            if matches!(exit, Exit::Return(_)) && self.may_leave_r0_unset {
                continue;
            }
            require!(
                exit.registers() & !places == 0,
                "`{exit}` in {id} reads what may not be written"
            );
            for &successor in exit.successors() {
                let on_all_ways = Some(written[successor].map_or(places, |others| others & places));
                if std::mem::replace(&mut written[successor], on_all_ways) != on_all_ways {
                    work.push(successor);
                }
            }
        }
        Ok(())
    }
}

fn meets_constraints(op: &Op<Reg>) -> bool {
    let (mut tied, mut is_met) = (None, true);
    op.map(|reg, constraint| match constraint {
        Constraint::TiedUse => tied = Some(reg),
        Constraint::TiedDef => is_met &= tied == Some(reg),
        Constraint::FixedUse(fixed) | Constraint::FixedDef(fixed) => is_met &= reg == fixed,
        Constraint::Def => is_met &= reg != Reg::R10,
        Constraint::Use => {}
    });
    is_met
}

#[cfg(test)]
mod tests {
    use cranelift_codegen::ir::SourceLoc;

    use super::*;
    use crate::mir::{Block, Constant, Inst, Rank, SsaInst, VRegData};
    use crate::value::{Known, Pointee};

    /// `dst = lhs << count; return dst`, where `lhs` is the parameter or `dst` itself.
    fn shift(count: i32, reads_itself: bool) -> Result<(), String> {
        let mut ssa = Ssa::default();
        ssa.new_block(Rank::default());
        let [param, dst] = [Def::Param(ENTRY, 0), Def::Inst(0)].map(|def| {
            ssa.vregs
                .push(VRegData::new(def, Known::NOTHING, Pointee::UNKNOWN))
        });
        let (op, width, rhs) = (AluOp::Lsh, Width::W32, Src::Imm(count));
        let lhs = if reads_itself { dst } else { param };
        let op = Op::Alu {
            op,
            width,
            dst,
            lhs,
            rhs,
        };
        ssa.insts
            .push(SsaInst::new(op, ENTRY, SourceLoc::default()));
        ssa.blocks[ENTRY].params.push(param);
        ssa.blocks[ENTRY].exit = Exit::Return(Some(dst));
        ssa.check(Target::default())
    }

    #[test]
    fn faults_in_ssa_form_are_found() {
        assert_eq!(shift(31, false), Ok(()));
        assert!(shift(32, false).unwrap_err().contains("not legal"));
        assert!(shift(1, true).unwrap_err().contains("dominates"));
    }

    fn returning_r0(op: Op<Reg>) -> Result<(), String> {
        let mut code = Allocated::new(Tables::default(), 1);
        let location = SourceLoc::default();
        code.blocks.push(Block {
            insts: vec![Inst::anonymous(op, location)],
            exit: Exit::Return(Some(Reg::R0)),
            location,
            place: 0,
            loop_depth: 0,
        });
        code.check(Target::default())
    }

    #[test]
    fn faults_in_registers_are_found() {
        let unary = |op, src| {
            returning_r0(Op::Unary {
                op,
                dst: Reg::R0,
                src,
            })
        };
        assert_eq!(unary(Unary::Copy, Reg::R1), Ok(()));
        assert!(
            unary(Unary::Copy, Reg::R2)
                .unwrap_err()
                .contains("not be written")
        );
        assert!(
            unary(Unary::Neg(Width::W64), Reg::R1)
                .unwrap_err()
                .contains("wrong register")
        );
        let (dst, value) = (Reg::R3, Constant::Int(Width::W64, 0));
        assert!(
            returning_r0(Op::Const { dst, value })
                .unwrap_err()
                .contains("Return")
        );
    }
}
