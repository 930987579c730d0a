//! The sequences that keep the verifier's range. Each is a few instructions with jumps of their own.

use cranelift_bpf_asm::AluOp::{self, Add, And, Rsh, Sub};
use cranelift_bpf_asm::Width::{self, W32, W64};
use cranelift_bpf_asm::{JumpCond, NarrowSize, Reg, Size};

use super::{Emitter, Item, Label, encodable};
use crate::mir::{Compare, Extension, Side, Split, Src, Test};
use crate::value::signed;

/// Lifts the small negative numbers above zero, and keeps the small positive ones below 2³¹.
const BIAS: i32 = 1 << 30;

impl Emitter<'_> {
    /// A number that may be negative is first raised by a bias, in 32 bits. Only then does the
    /// verifier carry the range of the lower half over to the whole register.
    pub(super) fn extend(&mut self, how: Extension, size: NarrowSize, reg: Reg) {
        let half = 1 << (Size::from(size).bits() - 1).min(30);
        let mask = half - 1 + half;
        match how {
            Extension::Zero { carries } => self.raise_and_wrap(reg, mask, 0, carries),
            Extension::Sign { carries } => {
                self.raise_and_wrap(reg, mask, half, carries);
                self.alu(Add, W64, reg, -half);
            }
            Extension::ZeroOfNatural { carries } => self.wrap(reg, mask, carries.into()),
            // The addition comes first so that the jump tells nothing of the operand's other copies.
            Extension::ZeroOfSigned => {
                self.alu(Add, W32, reg, mask + 1);
                self.if_above(reg, mask, Add, !mask);
            }
            Extension::SignOfWord => {
                self.move_by_half_a_word(Add, W32, reg);
                self.move_by_half_a_word(Sub, W64, reg);
            }
            // The jump goes nowhere. The verifier follows each side of it with a part of the range.
            Extension::ZeroOfWord => {
                self.move_by_half_a_word(Add, W32, reg);
                self.jump_nowhere(reg, JumpCond::Gt, W64, i32::MAX);
                self.move_by_half_a_word(Sub, W32, reg);
            }
            Extension::SignByMask => {
                self.alu(Add, W32, reg, half);
                self.alu(And, W32, reg, mask);
                self.alu(Add, W64, reg, -half);
            }
        }
    }

    /// In one step of 2³¹ both the signed and the unsigned range would overflow.
    fn move_by_half_a_word(&mut self, op: AluOp, width: Width, reg: Reg) {
        for _ in 0..2 {
            self.alu(op, width, reg, BIAS);
        }
    }

    /// There may be as many borrows as carries.
    fn raise_and_wrap(&mut self, reg: Reg, mask: i32, bias: i32, carries: u8) {
        let borrows = i32::from(carries.max(1));
        self.alu(Add, W32, reg, borrows * (mask + 1) + bias);
        self.wrap(reg, mask, borrows + i32::from(carries));
    }

    /// Brings a zero-extended word within `mask`: by subtracting each bit of up to `carries` above
    /// it, and if there are more by masking.
    fn wrap(&mut self, reg: Reg, mask: i32, carries: i32) {
        for bit in (0..i32::BITS - carries.leading_zeros()).rev() {
            let carry = (mask + 1) << bit;
            self.if_above(reg, carry - 1, Add, -carry);
        }
        self.if_above(reg, mask, And, mask);
    }

    /// Applies a 32-bit operation if the register is above `limit`.
    fn if_above(&mut self, reg: Reg, limit: i32, op: AluOp, imm: i32) {
        let done = self.new_label();
        self.skip_if(reg, JumpCond::Le, W64, limit, done);
        self.alu(op, W32, reg, imm);
        self.items.push(Item::Label(done));
    }

    /// `count` is at most 30, so that the bias loses no bit.
    pub(super) fn shift_in_half(&mut self, op: AluOp, count: u8, reg: Reg) {
        let (wide, done) = (self.new_label(), self.new_label());
        let bias = if op == Rsh { 0 } else { BIAS };
        self.skip_if(reg, JumpCond::SLt, W64, -bias, wide);
        self.skip_if(reg, JumpCond::SGt, W64, i32::MAX - bias, wide);
        if bias != 0 {
            self.alu(Add, W32, reg, bias);
        }
        self.alu(Rsh, W32, reg, count.into());
        if bias != 0 {
            self.alu(Sub, W64, reg, bias >> count);
        }
        self.jump(done);
        self.items.push(Item::Label(wide));
        self.alu(op, W64, reg, count.into());
        self.items.push(Item::Label(done));
    }

    /// If `test` is split, makes its first jump. Gives the test that is left.
    pub(super) fn split_test(&mut self, test: Test<Reg>, targets: [Label; 2]) -> Test<Reg> {
        let Test::Compare(compare) = test else {
            return test;
        };
        let Compare {
            cond,
            width,
            lhs,
            rhs,
            ..
        } = compare;
        if let Some(side) = compare.counter {
            // No number has a bit of zero, which every verifier sees.
            self.jump_nowhere(
                rhs.reg().filter(|_| side == Side::Right).unwrap_or(lhs),
                JumpCond::Set,
                W64,
                0,
            );
        }
        // All the numbers that take the first jump give what `example` does.
        let (limit, first, edge, example) = match (compare.split, rhs) {
            (Some(Split::IntoSides | Split::IntoSignedSides), _) => {
                return self.test_sides(compare, targets);
            }
            (Some(Split::AtSign), Src::Imm(it @ ..0)) => (it, JumpCond::SGe, 0, 0),
            (Some(Split::AtSign), Src::Imm(it)) => (it, JumpCond::SLt, 0, u64::MAX),
            (Some(split @ (Split::AfterSignOfFirst | Split::AfterSignOfSecond)), Src::Reg(rhs)) => {
                let parted = if split == Split::AfterSignOfFirst {
                    lhs
                } else {
                    rhs
                };
                self.jump_nowhere(parted, JumpCond::SGe, width, 0);
                return test;
            }
            (Some(Split::AtSignOfWord), Src::Imm(it)) => {
                (it, JumpCond::Gt, i32::MAX, u32::MAX.into())
            }
            _ => return test,
        };
        let Some(second) = signed(cond) else {
            return test;
        };
        let holds = cond.holds(width, example, limit as u64);
        self.skip_if(lhs, first, width, edge, targets[usize::from(!holds)]);
        Test::compare(second, width, lhs, rhs)
    }

    fn jump_nowhere(&mut self, reg: Reg, cond: JumpCond, width: Width, imm: i32) {
        let next = self.new_label();
        self.skip_if(reg, cond, width, imm, next);
        self.items.push(Item::Label(next));
    }

    /// Tests equality by whether the first operand is above the second, or below it.
    fn test_sides(&mut self, test: Compare<Reg>, [taken, otherwise]: [Label; 2]) -> Test<Reg> {
        let in_order = |cond| {
            let as_signed = signed(cond).filter(|_| test.split == Some(Split::IntoSignedSides));
            let cond = as_signed.unwrap_or(cond);
            Test::Compare(Compare { cond, ..test })
        };
        let (unequal, at_zero, second) = match test.cond {
            JumpCond::Eq => (otherwise, JumpCond::Le, JumpCond::Ge),
            JumpCond::Ne => (taken, JumpCond::Gt, JumpCond::Lt),
            _ => return Test::Compare(test),
        };
        if test.rhs == Src::Imm(0) {
            return in_order(at_zero);
        }
        self.jump_if(in_order(JumpCond::Gt), unequal);
        in_order(second)
    }

    fn new_label(&mut self) -> Label {
        self.labels += 1;
        self.labels - 1
    }

    /// Goes to `target` if `lhs cond imm`.
    fn skip_if(&mut self, lhs: Reg, cond: JumpCond, width: Width, imm: i32, target: Label) {
        let test = Test::compare(cond, width, lhs, Src::Imm(imm));
        if let Some(test) = encodable(test, false, self.target) {
            return self.jump_if(test, target);
        }
        let opposite = encodable(test, true, self.target);
        let after = self.new_label();
        self.jump_if(
            opposite.expect("every level has a test or its opposite"),
            after,
        );
        self.jump(target);
        self.items.push(Item::Label(after));
    }
}
