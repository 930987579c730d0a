//! Keeps the verifier's signed and unsigned ranges of a number in step.
//!
//! An unsigned test of a range that spans zero leaves two intervals, which the verifier cannot hold.
//! Old ones then follow impossible paths, and the newest forget one of the limits. A signed test
//! after an unsigned one does the same. So if a number may be read as signed anywhere, its unsigned
//! tests are made by two signed jumps, of which the first looks at the sign.

use cranelift_bpf_asm::{AluOp, JumpCond, Width};
use cranelift_codegen::entity::EntitySet;

use super::cfg::Cfg;
use super::fits::{Fit, Fits, each_shared, extension};
use super::sets::{Facts, Sets};
use crate::mir::{
    Def, ENTRY, Exit, Op, Split, Src, Ssa, SsaBlock, Test, Unary, VReg, is_signed, signed,
};

/// What is done with a family: the registers among which a range is handed on.
#[derive(Clone, Copy, Default)]
struct Family {
    may_span_zero: bool,
    /// Another function may test it, or may have done so.
    is_shared: bool,
    /// It meets a constant that may be a negative i8 or i16, held as unsigned.
    has_high_constant: bool,
    /// How many tests of order there are.
    tests: u8,
}

impl Family {
    fn may_be_signed(self) -> bool {
        self.may_span_zero || self.is_shared
    }
}

impl Facts for Family {
    fn absorb(&mut self, other: Self) {
        self.may_span_zero |= other.may_span_zero;
        self.is_shared |= other.is_shared;
        self.has_high_constant |= other.has_high_constant;
        self.tests = self.tests.saturating_add(other.tests);
    }
}

pub(super) struct Signs {
    families: Sets<Family>,
    tested_whole: EntitySet<VReg>,
    /// The registers that are computed from one whose range may span zero.
    spanning: EntitySet<VReg>,
}

impl Signs {
    pub(super) fn new(
        ssa: &Ssa,
        cfg: &Cfg,
        fits: &Fits,
        is_bounded: impl Fn(VReg) -> bool,
    ) -> Self {
        let mut signs = Signs {
            families: Sets::new(ssa),
            tested_whole: EntitySet::new(),
            spanning: EntitySet::new(),
        };
        for block in ssa.blocks.values() {
            signs.note_exit(block.exit, fits);
        }
        for inst in ssa.insts.iter().filter(|inst| inst.is_reachable()) {
            each_shared(ssa, inst.op, |reg| signs.families.of(reg).is_shared = true);
        }
        let is_variable = |reg| is_bounded(reg) && fits.of(reg) != Fit::Exact;
        for (reg, data) in ssa.vregs.iter().filter(|&(reg, _)| is_bounded(reg)) {
            let hand_on = |signs: &mut Signs, src: VReg| {
                if is_variable(src) {
                    signs.families.join(reg, src);
                    if signs.spanning.contains(src) {
                        signs.spanning.insert(reg);
                    }
                } else if !ssa.vregs[src].known.actual.is_unsigned(7) {
                    signs.families.of(reg).has_high_constant = true;
                }
            };
            match data.def {
                Def::Inst(index) if is_variable(reg) => {
                    let op = ssa.insts[index as usize].op;
                    if may_span_zero(op, fits) {
                        signs.note_spanning(reg);
                    }
                    each_shared(ssa, op, |reg| _ = signs.spanning.insert(reg));
                    if hands_on_range(op) {
                        op.each_use(|src| hand_on(&mut signs, src));
                    }
                }
                Def::Param(ENTRY, _) if fits.follows_callers() => {
                    signs.families.of(reg).is_shared = true;
                    signs.spanning.insert(reg);
                }
                Def::Param(block, index) if is_variable(reg) && ssa.is_param(reg) => {
                    (cfg.arguments(ssa, block, index)).for_each(|src| hand_on(&mut signs, src));
                }
                _ => {}
            }
        }
        signs
    }

    fn note_spanning(&mut self, reg: VReg) {
        self.families.of(reg).may_span_zero = true;
        self.spanning.insert(reg);
    }

    fn note_exit(&mut self, exit: Exit<VReg>, fits: &Fits) {
        match exit {
            Exit::Return(Some(result)) => {
                self.families.of(result).is_shared |= fits.follows_callers()
            }
            Exit::Branch(
                Test::Compare {
                    cond, width, rhs, ..
                },
                _,
            ) => exit.each_use(|reg| {
                if width == Width::W64 {
                    self.tested_whole.insert(reg);
                }
                if is_signed(cond) {
                    self.note_spanning(reg);
                }
                let family = self.families.of(reg);
                match (cond, rhs) {
                    (JumpCond::Eq | JumpCond::Ne, Src::Imm(0x80..=0xff | 0x8000..=0xffff)) => {
                        family.has_high_constant = true;
                    }
                    (JumpCond::Eq | JumpCond::Ne | JumpCond::Set, _) => {}
                    _ => family.tests = family.tests.saturating_add(1),
                }
            }),
            _ => {}
        }
    }

    /// Whether a 64-bit jump tests `reg`, which is the lower half of one that may span zero.
    pub(super) fn is_spanning_word_tested_whole(&self, reg: VReg) -> bool {
        self.tested_whole.contains(reg) && self.spanning.contains(reg)
    }

    /// Whether `reg` may be computed from a negative i8 or i16 that is held as unsigned.
    pub(super) fn may_carry(&mut self, reg: VReg) -> bool {
        let family = *self.families.of(reg);
        family.may_be_signed() || family.has_high_constant
    }

    pub(super) fn mark_tests(&mut self, ssa: &mut Ssa, fits: &Fits, has_jump32: bool) {
        for block in ssa
            .blocks
            .values_mut()
            .filter(|block| may_need_splitting(block))
        {
            let Exit::Branch(
                Test::Compare {
                    width,
                    lhs,
                    rhs: Src::Imm(limit),
                    split,
                    ..
                },
                _,
            ) = &mut block.exit
            else {
                continue;
            };
            let family = *self.families.of(*lhs);
            // Below a positive limit there is one interval, and nothing looks at the rest again.
            let is_harmless = family.tests == 1 && *limit >= 0 && !family.is_shared;
            if !family.may_be_signed() || is_harmless || fits.of(*lhs) == Fit::Exact {
                continue;
            }
            let seen = ssa.vregs[*lhs].known.seen;
            if !seen.is_unsigned(width.bits() - 1) {
                *split = Some(Split::AtSign);
            } else if !has_jump32 && seen.is_unsigned(32) && !seen.is_unsigned(31) && *limit >= 0 {
                *split = Some(Split::AtSignOfWord);
            }
        }
    }
}

pub(super) fn may_need_splitting(block: &SsaBlock) -> bool {
    matches!(block.exit, Exit::Branch(Test::Compare { cond, rhs: Src::Imm(_), guards: true, .. }, _)
        if signed(cond).is_some())
}

fn hands_on_range(op: Op<VReg>) -> bool {
    use AluOp::*;
    match op {
        Op::Unary { op, .. } => !matches!(op, Unary::Swap(_)),
        Op::Alu {
            op: Add | Sub | Mul | Lsh | Arsh,
            ..
        } => true,
        _ => extension(op).is_some(),
    }
}

fn may_span_zero(op: Op<VReg>, fits: &Fits) -> bool {
    match op {
        Op::Load { signed: true, .. } => true,
        Op::Alu {
            op,
            width,
            lhs,
            rhs,
            ..
        } => {
            let has_range = || fits.of(lhs) < Fit::Bits(width.bits());
            match (op, rhs) {
                (AluOp::Add, Src::Imm(0..)) | (AluOp::Sub, Src::Imm(..0)) => false,
                (AluOp::Add, Src::Imm(_)) | (AluOp::Sub, _) => has_range(),
                _ => op == AluOp::Arsh,
            }
        }
        _ => extension(op).is_some_and(|(_, _, is_signed)| is_signed),
    }
}
