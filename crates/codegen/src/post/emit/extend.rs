//! The extensions that keep the verifier's range. Each is a few instructions with jumps of their own.

use cranelift_bpf_asm::{self as asm, AluOp, JumpCond, NarrowSize, Operand, Reg, Size, Width};

use super::{Emitter, Item, encodable};
use crate::mir::{Extension, Src, Test, Unary};

impl Emitter<'_> {
    /// A number that may be negative is first raised by a bias, in 32 bits. Only then does the
    /// verifier carry the range of the lower half over to the whole register.
    pub(super) fn extend(&mut self, how: Extension, size: NarrowSize, reg: Reg) {
        // No immediate can raise every i32, so the lowest of them take the shifts.
        let half = 1 << (Size::from(size).bits() - 1).min(30);
        let mask = half - 1 + half;
        let alu32 = |emitter: &mut Self, op, imm| {
            emitter.push(asm::Inst::Alu {
                op,
                width: Width::W32,
                dst: reg,
                src: Operand::Imm(imm),
            });
        };
        let mask_if_needed = |emitter: &mut Self| {
            emitter.if_holds(reg, JumpCond::Gt, mask, |emitter| {
                alu32(emitter, AluOp::And, mask)
            });
        };
        let raise_and_wrap = |emitter: &mut Self, bias| {
            alu32(emitter, AluOp::Add, bias);
            emitter.if_holds(reg, JumpCond::Gt, mask, |emitter| {
                alu32(emitter, AluOp::Add, !mask);
                mask_if_needed(emitter);
            });
        };
        match how {
            Extension::Zero => raise_and_wrap(self, mask + 1),
            Extension::Sign => {
                raise_and_wrap(self, half);
                self.alu(AluOp::Add, reg, -half);
            }
            Extension::ZeroOfNatural => mask_if_needed(self),
            Extension::ZeroOfSigned => self.if_holds(reg, JumpCond::SLt, 0, |emitter| {
                emitter.alu(AluOp::Add, reg, mask + 1);
            }),
            Extension::SignOfWord => {
                alu32(self, AluOp::Add, half);
                self.alu(AluOp::Add, reg, -half);
                self.if_holds(reg, JumpCond::SGt, mask, |emitter| {
                    emitter.unary(Unary::ShiftPair(size), reg, reg);
                });
            }
            Extension::SignByMask => {
                alu32(self, AluOp::Add, half);
                alu32(self, AluOp::And, mask);
                self.alu(AluOp::Add, reg, -half);
            }
        }
    }

    /// Emits `body` so that it runs only if `lhs cond imm`.
    fn if_holds(&mut self, lhs: Reg, cond: JumpCond, imm: i32, body: impl FnOnce(&mut Self)) {
        let (holds, after) = (self.labels, self.labels + 1);
        self.labels += 2;
        let test = Test::Compare {
            cond,
            width: Width::W64,
            lhs,
            rhs: Src::Imm(imm),
            guards: false,
            settles: false,
        };
        if let Some(opposite) = encodable(test, true, self.target) {
            self.jump_if(opposite, after);
        } else {
            self.jump_if(test, holds);
            let goto = Item::Jump(asm::Inst::Jump { offset: 0 }, after, self.location);
            self.items.extend([goto, Item::Label(holds)]);
        }
        body(self);
        self.items.push(Item::Label(after));
    }
}
