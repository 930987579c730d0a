//! The bound that the verifier sees before the extensions are chosen, since each is at least a mask.

use cranelift_bpf_asm::{AluOp, NarrowSize};

use crate::mir::{Cfg, Def, Extension, Op, Src, Ssa, Unary, VReg};

/// How many instructions are looked through.
const MOST_DEPTH: u32 = 5;

pub(crate) fn greatest_by_masks(ssa: &Ssa, cfg: &Cfg, reg: VReg) -> Option<u32> {
    within(ssa, cfg, reg, MOST_DEPTH)
}

fn within(ssa: &Ssa, cfg: &Cfg, reg: VReg, depth: u32) -> Option<u32> {
    let depth = depth.checked_sub(1)?;
    let greatest = |reg| within(ssa, cfg, reg, depth);
    if let Some(number) = ssa.int_value(reg) {
        return number.try_into().ok();
    }
    if let Def::Param(block, index) = ssa.vregs[reg].def
        && ssa.is_param(reg)
    {
        let mut choices = cfg.arguments(ssa, block, index);
        let [Some(first), Some(second), None] = [(); 3].map(|()| choices.next()) else {
            return None;
        };
        return Some(greatest(first)?.max(greatest(second)?));
    }
    match ssa.operation(reg)? {
        Op::Load { .. } => (ssa.vregs[reg].known.seen.is_unsigned(8)).then_some(0xff),
        Op::Unary { op, src, .. } => match op {
            Unary::Copy | Unary::ZeroExtend => greatest(src),
            Unary::Extend(
                Extension::Zero { .. } | Extension::ZeroOfNatural { .. } | Extension::ZeroOfSigned,
                NarrowSize::B,
            ) => Some(0xff),
            _ => None,
        },
        Op::Alu { op, lhs, rhs, .. } => match (op, rhs) {
            (AluOp::And, Src::Imm(mask)) => mask.try_into().ok(),
            (AluOp::Add, Src::Imm(term)) => greatest(lhs)?.checked_add(term.try_into().ok()?),
            (AluOp::Add, Src::Reg(term)) => greatest(lhs)?.checked_add(greatest(term)?),
            (AluOp::Lsh, Src::Imm(count @ 0..32)) => greatest(lhs)?.checked_mul(1 << count),
            (AluOp::Rsh, Src::Imm(count @ 0..32)) => Some(greatest(lhs)? >> count),
            _ => None,
        },
        _ => None,
    }
}
