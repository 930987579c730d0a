//! Arithmetic, comparisons and casts on integers of any width.

use std::cmp::Ordering;

use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{self, InstBuilder, Opcode, types};

use super::word::{Scalar, Word};
use super::{Translator, wrong_type};
use crate::error::Outcome;
use crate::ir::BinaryOp;

/// In the order of LLVM's predicates, from 32.
const CONDITIONS: [IntCC; 10] = [
    IntCC::Equal,
    IntCC::NotEqual,
    IntCC::UnsignedGreaterThan,
    IntCC::UnsignedGreaterThanOrEqual,
    IntCC::UnsignedLessThan,
    IntCC::UnsignedLessThanOrEqual,
    IntCC::SignedGreaterThan,
    IntCC::SignedGreaterThanOrEqual,
    IntCC::SignedLessThan,
    IntCC::SignedLessThanOrEqual,
];

pub(super) fn condition(predicate: u64) -> Outcome<IntCC> {
    let found = CONDITIONS.get(predicate.wrapping_sub(32) as usize);
    found.copied().ok_or_else(wrong_type)
}

pub(super) fn is_signed(condition: IntCC) -> bool {
    condition != condition.unsigned()
}

impl Translator<'_> {
    pub(super) fn type_of(&self, value: ir::Value) -> ir::Type {
        self.builder.func.dfg.value_type(value)
    }

    pub(super) fn unary(&mut self, opcode: Opcode, x: ir::Value) -> ir::Value {
        let ty = self.type_of(x);
        let (inst, dfg) = self.builder.ins().Unary(opcode, ty, x);
        dfg.first_result(inst)
    }

    pub(super) fn binary(&mut self, opcode: Opcode, x: ir::Value, y: ir::Value) -> ir::Value {
        let ty = self.type_of(x);
        let (inst, dfg) = self.builder.ins().Binary(opcode, ty, x, y);
        dfg.first_result(inst)
    }

    pub(super) fn binary_imm(&mut self, opcode: Opcode, x: ir::Value, y: u128) -> ir::Value {
        let y = self.constant(Scalar::Int(self.type_of(x).bits()), y);
        self.binary(opcode, x, y.value)
    }

    /// A shift by a constant, or nothing if that is 0.
    pub(super) fn shift(&mut self, opcode: Opcode, x: ir::Value, count: u32) -> ir::Value {
        if count == 0 {
            return x;
        }
        let count = self.constant(Scalar::Int(self.type_of(x).bits().min(64)), count.into());
        self.binary(opcode, x, count.value)
    }

    /// Makes a word of a value whose padding may hold anything.
    pub(super) fn wrap(&mut self, ty: Scalar, value: ir::Value) -> Word {
        match ty.padding() {
            0 => Word::new(ty, value),
            _ => Word::new(ty, self.binary_imm(Opcode::Band, value, ty.mask())),
        }
    }

    /// The word's value, with its sign in its padding if `is_signed`.
    pub(super) fn filled(&mut self, x: Word, is_signed: bool) -> ir::Value {
        self.extended(x, x.ty.clif(), is_signed)
    }

    /// The word's value, cut or extended to fill `ty`.
    pub(super) fn extended(&mut self, x: Word, ty: ir::Type, is_signed: bool) -> ir::Value {
        if !is_signed || x.ty.padding() == 0 || ty.bits() <= x.ty.bits() {
            return self.resize(x.value, ty, is_signed);
        }
        let wide = self.resize(x.value, ty, false);
        if x.ty == Scalar::BOOL {
            return self.builder.ins().ineg(wide);
        }
        let padding = ty.bits() - x.ty.bits();
        let top = self.shift(Opcode::Ishl, wide, padding);
        self.shift(Opcode::Sshr, top, padding)
    }

    pub(super) fn resize(&mut self, value: ir::Value, ty: ir::Type, is_signed: bool) -> ir::Value {
        match self.type_of(value).bits().cmp(&ty.bits()) {
            Ordering::Equal => value,
            Ordering::Greater => self.builder.ins().ireduce(ty, value),
            Ordering::Less if is_signed => self.builder.ins().sextend(ty, value),
            Ordering::Less => self.builder.ins().uextend(ty, value),
        }
    }

    /// `trunc`, `zext` or `sext`.
    pub(super) fn convert(&mut self, x: Word, ty: Scalar, is_signed: bool) -> Word {
        let value = self.extended(x, ty.clif(), is_signed);
        match is_signed || ty.bits() < x.ty.bits() {
            true => self.wrap(ty, value),
            false => Word::new(ty, value),
        }
    }

    pub(super) fn index(&mut self, x: Word) -> ir::Value {
        self.extended(x, types::I64, true)
    }

    pub(super) fn integer_binary(&mut self, op: BinaryOp, x: Word, y: Word) -> Word {
        let (opcode, is_signed, may_spill) = match op {
            BinaryOp::Add => (Opcode::Iadd, false, true),
            BinaryOp::Sub => (Opcode::Isub, false, true),
            BinaryOp::Mul => (Opcode::Imul, false, true),
            BinaryOp::Udiv => (Opcode::Udiv, false, false),
            BinaryOp::Urem => (Opcode::Urem, false, false),
            BinaryOp::Sdiv => (Opcode::Sdiv, true, true),
            BinaryOp::Srem => (Opcode::Srem, true, true),
            BinaryOp::Shl => (Opcode::Ishl, false, true),
            BinaryOp::Lshr => (Opcode::Ushr, false, false),
            BinaryOp::Ashr => (Opcode::Sshr, true, true),
            BinaryOp::And => (Opcode::Band, false, false),
            BinaryOp::Or => (Opcode::Bor, false, false),
            BinaryOp::Xor => (Opcode::Bxor, false, false),
        };
        let left = self.filled(x, is_signed);
        let right = self.filled(y, is_signed && op != BinaryOp::Ashr);
        let value = self.binary(opcode, left, right);
        match may_spill {
            true => self.wrap(x.ty, value),
            false => Word::new(x.ty, value),
        }
    }

    pub(super) fn compare(&mut self, condition: IntCC, x: Word, y: Word) -> Word {
        let [x, y] = [x, y].map(|word| self.filled(word, is_signed(condition)));
        Word::bool(self.builder.ins().icmp(condition, x, y))
    }

    pub(super) fn select(&mut self, condition: Word, x: Word, y: Word) -> Word {
        let ins = self.builder.ins();
        Word::new(x.ty, ins.select(condition.value, x.value, y.value))
    }
}
