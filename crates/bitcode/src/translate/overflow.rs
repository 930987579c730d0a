//! The intrinsics that report overflow, saturate, or order two integers.

use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{self, InstBuilder, Opcode, types};

use super::Translator;
use super::word::{Scalar, Word};
use crate::ir::BinaryOp;

impl Translator<'_> {
    /// One of CLIF's six `_overflow` opcodes, at the words' own width.
    pub(super) fn with_overflow(&mut self, opcode: Opcode, x: Word, y: Word) -> [Word; 2] {
        // At the top of its CLIF type, a number overflows when that type does.
        let padding = x.ty.padding();
        let left = self.shift(Opcode::Ishl, x.value, padding);
        let right = match opcode {
            Opcode::UmulOverflow | Opcode::SmulOverflow => {
                self.filled(y, opcode == Opcode::SmulOverflow)
            }
            _ => self.shift(Opcode::Ishl, y.value, padding),
        };
        let (top, overflows) = match (opcode, x.ty.clif()) {
            (Opcode::UmulOverflow, types::I128) => self.wide_product(left, right),
            (Opcode::SmulOverflow, types::I128) => self.signed_wide_product(left, right),
            (_, ty) => {
                let (inst, dfg) = self.builder.ins().Binary(opcode, ty, left, right);
                (dfg.inst_results(inst)[0], dfg.inst_results(inst)[1])
            }
        };
        let value = self.shift(Opcode::Ushr, top, padding);
        [Word::new(x.ty, value), Word::bool(overflows)]
    }

    /// `umul_overflow`, which CLIF lacks on `i128`.
    fn wide_product(&mut self, x: ir::Value, y: ir::Value) -> (ir::Value, ir::Value) {
        let [(x_low, x_high), (y_low, y_high)] = [x, y].map(|it| self.builder.ins().isplit(it));
        // Only one high half may be set, and its product with the other's low half must fit.
        let lesser = self.binary(Opcode::Umin, x_high, y_high);
        let has_both = self.builder.ins().icmp_imm_u(IntCC::NotEqual, lesser, 0);
        let (x_cross, x_overflows) = self.builder.ins().umul_overflow(x_high, y_low);
        let (y_cross, y_overflows) = self.builder.ins().umul_overflow(y_high, x_low);
        let cross = self.binary(Opcode::Iadd, x_cross, y_cross);
        let carried = self.binary(Opcode::Umulhi, x_low, y_low);
        let (high, sum_overflows) = self.builder.ins().uadd_overflow(cross, carried);
        let low = self.binary(Opcode::Imul, x_low, y_low);
        let overflows = [x_overflows, y_overflows, sum_overflows].into_iter();
        let overflows = overflows.fold(has_both, |any, it| self.binary(Opcode::Bor, any, it));
        (self.builder.ins().iconcat(low, high), overflows)
    }

    /// `smul_overflow`, likewise.
    fn signed_wide_product(&mut self, x: ir::Value, y: ir::Value) -> (ir::Value, ir::Value) {
        let [x_size, y_size] = [x, y].map(|it| self.unary(Opcode::Iabs, it));
        let (size, overflows) = self.wide_product(x_size, y_size);
        let signs = self.binary(Opcode::Bxor, x, y);
        // This is -1 if the product is negative, and may then be greater in size by one.
        let sign = self.shift(Opcode::Sshr, signs, 127);
        let limit = self.binary_imm(Opcode::Bxor, sign, u128::MAX >> 1);
        let is_over = (self.builder.ins()).icmp(IntCC::UnsignedGreaterThan, size, limit);
        let flipped = self.binary(Opcode::Bxor, size, sign);
        (
            self.binary(Opcode::Isub, flipped, sign),
            self.binary(Opcode::Bor, overflows, is_over),
        )
    }

    /// An addition, a subtraction or else a left shift, which stops at the type's bounds.
    pub(super) fn saturating(&mut self, op: BinaryOp, is_signed: bool, x: Word, y: Word) -> Word {
        let ty = x.ty;
        let [result, overflows] = match (op, is_signed) {
            (BinaryOp::Add, false) => {
                let inverse = self.unary(Opcode::Bnot, y.value);
                let room = self.wrap(ty, inverse);
                let lesser = self.binary(Opcode::Umin, x.value, room.value);
                return Word::new(ty, self.binary(Opcode::Iadd, lesser, y.value));
            }
            (BinaryOp::Sub, false) => {
                let greater = self.binary(Opcode::Umax, x.value, y.value);
                return Word::new(ty, self.binary(Opcode::Isub, greater, y.value));
            }
            (BinaryOp::Add, true) => self.with_overflow(Opcode::SaddOverflow, x, y),
            (BinaryOp::Sub, true) => self.with_overflow(Opcode::SsubOverflow, x, y),
            _ => {
                let shifted = self.integer_binary(BinaryOp::Shl, x, y);
                let back = if is_signed {
                    BinaryOp::Ashr
                } else {
                    BinaryOp::Lshr
                };
                let restored = self.integer_binary(back, shifted, y);
                [shifted, self.compare(IntCC::NotEqual, restored, x)]
            }
        };
        // A signed result overflows on the side of `x`, and the least number follows the greatest.
        let bound = match is_signed {
            true => {
                let sign = self.shift(Opcode::Ushr, x.value, ty.bits() - 1);
                Word::new(ty, self.binary_imm(Opcode::Iadd, sign, ty.mask() >> 1))
            }
            false => self.constant(ty, u128::MAX),
        };
        self.select(overflows, bound, result)
    }

    /// One of `umin`, `umax`, `smin` and `smax`.
    pub(super) fn extreme(&mut self, opcode: Opcode, x: Word, y: Word) -> Word {
        let is_signed = matches!(opcode, Opcode::Smin | Opcode::Smax);
        let [left, right] = [x, y].map(|word| self.filled(word, is_signed));
        match self.binary(opcode, left, right) {
            value if is_signed => self.wrap(x.ty, value),
            value => Word::new(x.ty, value),
        }
    }

    /// -1, 0 or 1, where `less` says how to compare.
    pub(super) fn three_way(&mut self, less: IntCC, x: Word, y: Word, ty: Scalar) -> Word {
        let [is_greater, is_less] = [(y, x), (x, y)].map(|(x, y)| {
            let holds = self.compare(less, x, y);
            self.convert(holds, ty, false)
        });
        self.integer_binary(BinaryOp::Sub, is_greater, is_less)
    }
}
