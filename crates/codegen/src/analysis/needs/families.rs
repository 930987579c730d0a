//! How the bounds of a family are read. A family is the registers among which a range is handed on.

use cranelift_bpf_asm::{AluOp, JumpCond, Size, Width};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use super::Needs;
use crate::analysis::ranges::Narrowest;
use crate::collections::{Join, Sets};
use crate::mir::{BlockId, CallKind, Cfg, ENTRY, Exit, Op, Src, Ssa, Unary, VReg};
use crate::value::is_signed;

#[derive(Clone, Copy, Default)]
pub(crate) struct Family {
    may_span_zero: bool,
    /// Another function may test it, or may have done so.
    pub is_shared: bool,
    /// It may come from another function.
    pub is_foreign: bool,
    /// It meets a constant that may be a negative i8 or i16, held as unsigned.
    has_high_constant: bool,
    /// How many tests of order there are, but for the unsigned ones against a loop's counter.
    pub tests: u8,
}

impl Family {
    pub(crate) fn may_be_signed(self) -> bool {
        self.may_span_zero || self.is_shared
    }

    /// Whether it may have a negative i8 or i16 that is held as unsigned.
    pub(crate) fn may_carry(self) -> bool {
        self.may_be_signed() || self.has_high_constant
    }
}

impl Join for Family {
    fn join(&mut self, other: Self) {
        self.may_span_zero |= other.may_span_zero;
        self.is_shared |= other.is_shared;
        self.is_foreign |= other.is_foreign;
        self.has_high_constant |= other.has_high_constant;
        self.tests = self.tests.saturating_add(other.tests);
    }
}

pub(crate) struct Families {
    sets: Sets<VReg, Family>,
    tested_whole: EntitySet<VReg>,
    /// The last block that tests each register with its sign.
    signed_tests: SecondaryMap<VReg, Option<BlockId>>,
    /// The registers that are computed from one whose range may span zero.
    spanning: EntitySet<VReg>,
}

impl Families {
    pub(crate) fn new(ssa: &Ssa, cfg: &Cfg, needs: &Needs, narrowest: &Narrowest) -> Self {
        let mut this = Self {
            sets: Sets::new(ssa.vregs.len()),
            tested_whole: EntitySet::new(),
            signed_tests: SecondaryMap::new(),
            spanning: EntitySet::new(),
        };
        let is_counter = |reg| narrowest.is_constant(reg) && ssa.constant(reg).is_none();
        (ssa.blocks.iter()).for_each(|(id, block)| this.note_test(id, &block.exit, is_counter));
        each_shared(ssa, narrowest, |reg, comes_in| {
            this.sets.of(reg).is_shared = true;
            if comes_in {
                this.sets.of(reg).is_foreign = true;
                this.spanning.insert(reg);
            }
        });
        let is_variable = |reg| needs.is_bounded(reg) && !narrowest.is_constant(reg);
        for reg in ssa.vregs.keys().filter(|&reg| is_variable(reg)) {
            let op = ssa.operation(reg);
            if op.is_some_and(|op| may_span_zero(op, narrowest)) {
                this.note_spanning(reg);
            }
            if op.is_some_and(|op| !hands_on_range(op)) {
                continue;
            }
            ssa.each_source(cfg, reg, |src| {
                if is_variable(src) {
                    this.sets.join(reg, src);
                    if this.spanning.contains(src) {
                        this.spanning.insert(reg);
                    }
                } else if !ssa.vregs[src].known.actual.is_unsigned(7) {
                    this.sets.of(reg).has_high_constant = true;
                }
            });
        }
        this
    }

    pub(crate) fn of(&mut self, reg: VReg) -> Family {
        *self.sets.of(reg)
    }

    /// Whether `reg` itself is read with its sign, or is made from a register that is.
    pub(crate) fn may_span_zero(&self, reg: VReg) -> bool {
        self.spanning.contains(reg)
    }

    /// Whether a 64-bit jump tests `reg`, which is the lower half of one that may span zero.
    pub(crate) fn is_spanning_word_tested_whole(&self, reg: VReg) -> bool {
        self.tested_whole.contains(reg) && self.may_span_zero(reg)
    }

    pub(crate) fn is_tested_with_sign_after(&self, reg: VReg, block: BlockId) -> bool {
        self.signed_tests[reg] > Some(block)
    }

    fn note_spanning(&mut self, reg: VReg) {
        self.sets.of(reg).may_span_zero = true;
        self.spanning.insert(reg);
    }

    fn note_test(&mut self, block: BlockId, exit: &Exit<VReg>, is_counter: impl Fn(VReg) -> bool) {
        let Some(test) = exit.compare() else { return };
        let is_of_a_counter = !is_signed(test.cond)
            && test
                .rhs
                .reg()
                .is_some_and(|rhs| is_counter(rhs) != is_counter(test.lhs));
        exit.each_use(|reg| {
            if test.width == Width::W64 {
                self.tested_whole.insert(reg);
            }
            if is_signed(test.cond) {
                self.note_spanning(reg);
                self.signed_tests[reg] = Some(block);
            }
            let family = self.sets.of(reg);
            match (test.cond, test.rhs) {
                (JumpCond::Eq | JumpCond::Ne, Src::Imm(0x80..=0xff | 0x8000..=0xffff)) => {
                    family.has_high_constant = true;
                }
                (JumpCond::Eq | JumpCond::Ne | JumpCond::Set, _) => {}
                _ if is_of_a_counter => {}
                _ => family.tests = family.tests.saturating_add(1),
            }
        });
    }
}

/// Visits the registers that may come from another function or go to one, and tells which.
pub(crate) fn each_shared(ssa: &Ssa, narrowest: &Narrowest, mut visit: impl FnMut(VReg, bool)) {
    for inst in ssa.live_insts() {
        match inst.op {
            Op::Call { kind, dst, args } => {
                if matches!(kind, CallKind::Linked(callee) if ssa.tables.is_function(callee)) {
                    args.iter().for_each(|arg| visit(arg, false));
                    dst.into_iter().for_each(|dst| visit(dst, true));
                }
            }
            Op::Load {
                size, dst, addr, ..
            } if size == Size::DW && ssa.may_be_a_frame(addr) => {
                visit(dst, true);
            }
            Op::Store { size, src, addr } if size == Size::DW && ssa.may_be_a_frame(addr) => {
                src.reg().into_iter().for_each(|src| visit(src, false));
            }
            _ => {}
        }
    }
    if narrowest.follows_callers() {
        (ssa.blocks[ENTRY].params.iter()).for_each(|&param| visit(param, true));
        for block in ssa.blocks.values() {
            if let Exit::Return(Some(result)) = block.exit {
                visit(result, false);
            }
        }
    }
}

fn hands_on_range(op: Op<VReg>) -> bool {
    use AluOp::*;
    match op {
        Op::Unary { op, .. } => !matches!(op, Unary::Swap(_) | Unary::Cast(_)),
        Op::Alu {
            op: Add | Sub | Mul | Lsh | Arsh,
            ..
        } => true,
        _ => op.as_extension().is_some(),
    }
}

fn may_span_zero(op: Op<VReg>, narrowest: &Narrowest) -> bool {
    match op {
        Op::Load { signed, .. } => signed,
        Op::Alu {
            op,
            width,
            lhs,
            rhs,
            ..
        } => match (op, rhs) {
            (AluOp::Add, Src::Imm(0..)) | (AluOp::Sub, Src::Imm(..0)) => false,
            (AluOp::Add, Src::Imm(_)) | (AluOp::Sub, _) => {
                narrowest.is_constant(lhs) || narrowest.has_range(lhs, width.bits())
            }
            _ => op == AluOp::Arsh,
        },
        _ => op.as_extension().is_some_and(|(_, _, is_signed)| is_signed),
    }
}
