//! Emits machine instructions, tracks their known bits, and reuses earlier results.

use cranelift_bpf_asm::{AluOp, Size, Width};
use cranelift_codegen::ir::{self, Type};

use super::{Lower, numbers};
use crate::RelocationTarget;
use crate::known::{Bits, Known};
use crate::mir::{
    Addr, BlockId, Constant, Def, ENTRY, Op, RefId, Region, Slot, SlotId, SlotKind, Src, SsaInst,
    Unary, VReg, VRegData,
};

/// A computation that depends on its operands alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pure {
    Unary(Unary, VReg),
    Alu(AluOp, Width, VReg, Src<VReg>),
}

/// A register, and where and when it was computed.
#[derive(Clone, Copy)]
pub(super) struct Available {
    pub reg: VReg,
    pub block: ir::Block,
    pub time: u32,
}

impl Lower<'_> {
    pub(super) fn known(&self, reg: VReg) -> Known {
        self.ssa.vregs[reg].known
    }

    pub(super) fn region(&self, reg: VReg) -> Region {
        self.ssa.vregs[reg].region
    }

    pub(super) fn int_value(&self, reg: VReg) -> Option<u64> {
        match self.ssa.vregs[reg].def {
            Def::Const(Constant::Int(_, value)) => Some(value),
            _ => None,
        }
    }

    pub(super) fn constant(&mut self, constant: Constant) -> VReg {
        *self
            .constants
            .entry(constant)
            .or_insert_with(|| self.ssa.new_constant(constant))
    }

    pub(super) fn int(&mut self, ty: Type, value: u64) -> VReg {
        self.constant(Constant::Int(
            numbers::width(ty),
            numbers::truncated(ty, value),
        ))
    }

    pub(super) fn reference(&mut self, target: RelocationTarget) -> RefId {
        *self
            .references
            .entry(target)
            .or_insert_with_key(|target| self.ssa.tables.references.push(target.clone()))
    }

    pub(super) fn temporary_slot(&mut self, size: u32) -> SlotId {
        self.ssa.tables.slots.push(Slot {
            kind: SlotKind::Temporary,
            size,
            align: 8,
            live: None,
        })
    }

    pub(super) fn new_block(&mut self) -> BlockId {
        self.ssa.new_block(self.rank)
    }

    pub(super) fn new_param(&mut self, block: BlockId, known: Known, region: Region) -> VReg {
        let params = &mut self.ssa.blocks[block].params;
        let reg = self.ssa.vregs.push(VRegData {
            def: Def::Param(block, params.len() as u32),
            known,
            region,
        });
        params.push(reg);
        reg
    }

    /// The result of the instruction that is pushed next.
    pub(super) fn new_result(&mut self, known: Known, region: Region) -> VReg {
        self.ssa.vregs.push(VRegData {
            def: Def::Inst(self.ssa.insts.len() as u32),
            known,
            region,
        })
    }

    pub(super) fn push(&mut self, op: Op<VReg>) -> &mut SsaInst {
        // A slot grows to hold what is accessed past its end, which would otherwise harm whatever shares the frame.
        if let Op::Load {
            size,
            addr: Addr::Slot(slot, offset),
            ..
        }
        | Op::Store {
            size,
            addr: Addr::Slot(slot, offset),
            ..
        } = op
        {
            let slot = &mut self.ssa.tables.slots[slot];
            slot.size = slot
                .size
                .max(size.bytes().saturating_add_signed(offset.into()));
        }
        let pinned = self.pinned && matches!(op, Op::Load { .. } | Op::Store { .. });
        self.ssa.insts.push_mut(SsaInst {
            pinned,
            ..SsaInst::new(op, self.current, self.location)
        })
    }

    pub(super) fn load(&mut self, ty: Type, signed: bool, addr: Addr<VReg>) -> VReg {
        let size = numbers::size(ty);
        let bits = if signed {
            Bits::ANY.sign_extend(ty.bits())
        } else {
            Bits::unsigned(ty.bits())
        };
        let region = if size == Size::W {
            Region::Packet
        } else {
            Region::Unknown
        };
        let dst = self.new_result(Known::visible(bits), region);
        self.push(Op::Load {
            size,
            signed,
            dst,
            addr,
        });
        dst
    }

    /// Notes that a jump has told the verifier something about a register.
    pub(super) fn mark_checked(&mut self, reg: VReg) {
        self.time += 1;
        self.checked_at[reg] = self.time;
    }

    pub(super) fn available_here(&self, reg: VReg) -> Option<Available> {
        (!self.on_side_path).then_some(Available {
            reg,
            block: self.source_block,
            time: self.time,
        })
    }

    pub(super) fn is_in_scope(&self, earlier: Available) -> bool {
        self.context
            .domtree
            .block_dominates(earlier.block, self.source_block)
    }

    /// An earlier result will not do if an operand has been checked since: the
    /// verifier would not carry the new bound over to it.
    fn reusable(&self, pure: Pure) -> Option<VReg> {
        let earlier = *self.computed.get(&pure)?;
        let unchecked = |reg: VReg| self.checked_at[reg] <= earlier.time;
        let operands_unchecked = match pure {
            Pure::Unary(_, src) | Pure::Alu(_, _, src, Src::Imm(_)) => unchecked(src),
            Pure::Alu(_, _, lhs, Src::Reg(rhs)) => unchecked(lhs) && unchecked(rhs),
        };
        (operands_unchecked && self.is_in_scope(earlier)).then_some(earlier.reg)
    }

    pub(super) fn compute(&mut self, pure: Pure) -> VReg {
        if let Some(reg) = self.reusable(pure) {
            return reg;
        }
        if let Pure::Alu(AluOp::And | AluOp::Mod, _, lhs, _) = pure {
            self.refuse_seeing_alignment(lhs);
        }
        let (known, region, is_hint) = match pure {
            Pure::Unary(op, src) => self.unary_facts(op, src),
            Pure::Alu(op, width, lhs, rhs) => self.alu_facts(op, width, lhs, rhs),
        };
        if let Some(value) = known.actual.as_constant() {
            let width = if value >> 32 == 0 {
                Width::W32
            } else {
                Width::W64
            };
            return self.constant(Constant::Int(width, value));
        }
        let dst = self.new_result(known, region);
        let op = match pure {
            Pure::Unary(op, src) => Op::Unary { op, dst, src },
            Pure::Alu(op, width, lhs, rhs) => Op::Alu {
                op,
                width,
                dst,
                lhs,
                rhs,
            },
        };
        self.push(op).is_hint = is_hint;
        if let Pure::Alu(AluOp::Add, Width::W64, from, Src::Imm(by)) = pure {
            self.note_displacement(dst, from, by);
        }
        // A failed packet check leaves its register with no range, even if it had one.
        let may_be_a_packet_check = matches!(region, Region::Packet | Region::NotContext)
            && matches!(pure, Pure::Alu(AluOp::Add, _, _, Src::Imm(_)));
        if let Some(available) = self.available_here(dst).filter(|_| !may_be_a_packet_check) {
            self.computed.insert(pure, available);
        }
        dst
    }

    /// The register from which a chain of added constants started, and their sum.
    pub(super) fn as_displaced(&self, reg: VReg) -> Option<(VReg, i64)> {
        self.displacements[reg].map(|(base, by)| (base, by.into()))
    }

    fn note_displacement(&mut self, reg: VReg, from: VReg, by: i32) {
        let (base, so_far) = self.as_displaced(from).unwrap_or((from, 0));
        self.displacements[reg] = i16::try_from(so_far + i64::from(by))
            .ok()
            .map(|sum| (base, sum));
    }

    fn unary_facts(&self, op: Unary, src: VReg) -> (Known, Region, bool) {
        let operand = self.known(src);
        let number = |known, is_hint| (known, Region::Unknown, is_hint);
        match op {
            Unary::Copy => (operand, self.region(src), false),
            Unary::Extend(..) | Unary::ShiftInHalf(..) => unreachable!("a later pass makes it"),
            Unary::Opaque => (Known::NOTHING, self.region(src), false),
            Unary::Patched(op, width, _) => {
                let region = if (op, width) == (AluOp::Add, Width::W64) {
                    self.region(src)
                } else {
                    Region::Unknown
                };
                (
                    Known::apply(op, width, operand, Known::visible(Bits::unsigned(31))),
                    region,
                    false,
                )
            }
            Unary::Neg(width) => number(
                Known::hidden(Bits::apply(
                    AluOp::Sub,
                    width,
                    Bits::constant(0),
                    operand.actual,
                )),
                false,
            ),
            Unary::Swap(size) => number(
                Known::hidden(Bits::unsigned(Size::from(size).bits())),
                false,
            ),
            Unary::ZeroExtend => number(
                operand.map(|bits| bits.zero_extend(32)),
                operand.actual.is_unsigned(32),
            ),
            Unary::SignExtend(size) | Unary::ShiftPair(size) => {
                let from = Size::from(size).bits();
                number(
                    operand.map(|bits| bits.sign_extend(from)),
                    operand.actual.is_signed(from),
                )
            }
        }
    }

    fn alu_facts(
        &self,
        op: AluOp,
        width: Width,
        lhs: VReg,
        rhs: Src<VReg>,
    ) -> (Known, Region, bool) {
        let left = self.known(lhs);
        let right = match rhs {
            Src::Reg(reg) => self.known(reg),
            Src::Imm(imm) => Known::constant(imm as u64),
        };
        let known = Known::apply(op, width, left, right);
        let kept_bits = right.actual.zero_extend(width.bits()).ones;
        let is_hint = op == AluOp::And && left.actual.max() & !kept_bits == 0;
        let region = match (op, width, rhs) {
            (AluOp::Add | AluOp::Sub, Width::W64, Src::Imm(_)) => self.region(lhs),
            (AluOp::Add | AluOp::Sub, Width::W64, Src::Reg(rhs)) => {
                match (self.region(lhs), self.region(rhs)) {
                    (Region::Stack | Region::Memory, Region::Stack | Region::Memory) => {
                        Region::Unknown
                    }
                    (base @ (Region::Stack | Region::Memory), _) => base,
                    (_, base @ (Region::Stack | Region::Memory)) if op == AluOp::Add => base,
                    // The context takes no variable offset, but may take a wide constant.
                    _ if right.exact || left.exact => Region::Unknown,
                    _ => Region::NotContext,
                }
            }
            _ => Region::Unknown,
        };
        (known, region, is_hint)
    }

    /// Whether `reg` was worked out here, so that it is no pointer, and its bit 31 may be set.
    pub(super) fn is_computed_word(&self, reg: VReg) -> bool {
        let is_computed = match self.ssa.vregs[reg].def {
            Def::Const(_) => false,
            Def::Param(block, _) => block != ENTRY && self.region(reg) != Region::Packet,
            Def::Inst(index) => matches!(self.ssa.insts[index as usize].op, Op::Alu { .. }),
        };
        is_computed && !self.known(reg).seen.is_unsigned(31)
    }

    /// The instruction that made a register, looking through any that change no bit.
    pub(super) fn origin(&self, mut reg: VReg) -> Option<Op<VReg>> {
        loop {
            let inst = self.ssa.defining(reg)?;
            match inst.op {
                Op::Unary { src, .. } | Op::Alu { lhs: src, .. } if inst.is_hint => reg = src,
                op => return Some(op),
            }
        }
    }
}
