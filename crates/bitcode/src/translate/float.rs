//! Arithmetic, comparisons, casts and intrinsics on floats.

use cranelift_bpf::codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_bpf::codegen::ir::{InstBuilder, MemFlagsData, Opcode};

use super::word::{Scalar, Word};
use super::{Translator, wrong_type};
use crate::error::{Outcome, unsupported};
use crate::ir::BinaryOp;

/// In the order of LLVM's predicates, from 1. Predicate 0 never holds, and 15 always does.
const CONDITIONS: [FloatCC; 14] = [
    FloatCC::Equal,
    FloatCC::GreaterThan,
    FloatCC::GreaterThanOrEqual,
    FloatCC::LessThan,
    FloatCC::LessThanOrEqual,
    FloatCC::OrderedNotEqual,
    FloatCC::Ordered,
    FloatCC::Unordered,
    FloatCC::UnorderedOrEqual,
    FloatCC::UnorderedOrGreaterThan,
    FloatCC::UnorderedOrGreaterThanOrEqual,
    FloatCC::UnorderedOrLessThan,
    FloatCC::UnorderedOrLessThanOrEqual,
    FloatCC::NotEqual,
];

/// An intrinsic whose operands and result are floats of one type.
#[derive(Clone, Copy)]
pub(super) enum FloatOp {
    Unary(Opcode),
    Binary(Opcode),
    /// `fmin` or `fmax`, but a number wins over a NaN.
    PreferNumber(Opcode),
    /// To the nearest integer, and away from zero in a tie.
    Round,
    Fused,
    /// A product and a sum, which need not be fused.
    MultiplyAdd,
}

impl Translator<'_> {
    pub(super) fn float_binary(&mut self, op: BinaryOp, x: Word, y: Word) -> Outcome<Word> {
        let opcode = match op {
            BinaryOp::Add => Opcode::Fadd,
            BinaryOp::Sub => Opcode::Fsub,
            BinaryOp::Mul => Opcode::Fmul,
            BinaryOp::Sdiv => Opcode::Fdiv,
            BinaryOp::Srem => return Err(unsupported("the remainder of floats (`frem`)")),
            _ => return Err(wrong_type()),
        };
        Ok(Word::new(x.ty, self.binary(opcode, x.value, y.value)))
    }

    pub(super) fn float_compare(&mut self, predicate: u64, x: Word, y: Word) -> Outcome<Word> {
        Ok(match predicate {
            0 | 15 => self.constant(Scalar::BOOL, predicate.into()),
            1..15 => {
                let condition = CONDITIONS[predicate as usize - 1];
                Word::bool(self.builder.ins().fcmp(condition, x.value, y.value))
            }
            _ => return Err(wrong_type()),
        })
    }

    /// The same bits as a scalar of the same width.
    pub(super) fn reinterpret(&mut self, x: Word, ty: Scalar) -> Word {
        if x.ty == ty {
            return x;
        }
        let ins = self.builder.ins();
        Word::new(ty, ins.bitcast(ty.clif(), MemFlagsData::new(), x.value))
    }

    pub(super) fn int_to_float(&mut self, x: Word, ty: Scalar, is_signed: bool) -> Word {
        let wide = Scalar::Int(x.ty.bits().max(32)).clif();
        let value = self.extended(x, wide, is_signed);
        let value = match is_signed {
            true => self.builder.ins().fcvt_from_sint(ty.clif(), value),
            false => self.builder.ins().fcvt_from_uint(ty.clif(), value),
        };
        Word::new(ty, value)
    }

    /// Converts to the narrowest of `i32`, `i64` and `i128` that holds `ty`, and stops at its bounds.
    pub(super) fn float_to_wide(&mut self, x: Word, ty: Scalar, is_signed: bool) -> Word {
        let wide = Scalar::Int(ty.bits().max(32)).clif();
        let value = match is_signed {
            true => self.builder.ins().fcvt_to_sint_sat(wide, x.value),
            false => self.builder.ins().fcvt_to_uint_sat(wide, x.value),
        };
        Word::new(Scalar::Int(wide.bits()), value)
    }

    pub(super) fn float_to_int_saturating(&mut self, x: Word, ty: Scalar, is_signed: bool) -> Word {
        let mut wide = self.float_to_wide(x, ty, is_signed);
        let greatest = ty.mask() >> u32::from(is_signed);
        if wide.ty != ty && is_signed {
            wide.value = self.binary_imm(Opcode::Smin, wide.value, greatest);
            wide.value = self.binary_imm(Opcode::Smax, wide.value, !greatest);
        } else if wide.ty != ty {
            wide.value = self.binary_imm(Opcode::Umin, wide.value, greatest);
        }
        self.convert(wide, ty, false)
    }

    pub(super) fn float_intrinsic(&mut self, op: FloatOp, args: &[Word]) -> Outcome<Word> {
        let ty = args.first().ok_or_else(wrong_type)?.ty;
        if args.iter().any(|arg| arg.is_int() || arg.ty != ty) {
            return Err(wrong_type());
        }
        let value = match (op, args) {
            (FloatOp::Unary(opcode), [x]) => self.unary(opcode, x.value),
            (FloatOp::Binary(opcode), [x, y]) => self.binary(opcode, x.value, y.value),
            (FloatOp::PreferNumber(opcode), &[x, y]) => {
                let [x, y] = [(x, y), (y, x)].map(|(own, other)| {
                    let ins = self.builder.ins();
                    let is_nan = ins.fcmp(FloatCC::Unordered, own.value, own.value);
                    self.select(Word::bool(is_nan), other, own)
                });
                self.binary(opcode, x.value, y.value)
            }
            (FloatOp::Round, [x]) => {
                // With a whole half, the sum would round the float just below 0.5 up to 1.
                let below_half = match ty.bits() {
                    32 => 0.5f32.next_down().to_bits().into(),
                    _ => 0.5f64.next_down().to_bits().into(),
                };
                let nudge = self.constant(ty, below_half);
                let nudge = self.binary(Opcode::Fcopysign, nudge.value, x.value);
                let sum = self.binary(Opcode::Fadd, x.value, nudge);
                self.unary(Opcode::Trunc, sum)
            }
            (FloatOp::Fused, [x, y, z]) => self.builder.ins().fma(x.value, y.value, z.value),
            (FloatOp::MultiplyAdd, [x, y, z]) => {
                let product = self.binary(Opcode::Fmul, x.value, y.value);
                self.binary(Opcode::Fadd, product, z.value)
            }
            _ => return Err(wrong_type()),
        };
        Ok(Word::new(ty, value))
    }

    /// `llvm.is.fpclass`. Each class is a range of the float's bits, with or without its sign.
    pub(super) fn is_in_classes(&mut self, x: Word, classes: u128) -> Word {
        let ty = Scalar::Int(x.ty.bits());
        let sign = 1 << (ty.bits() - 1);
        let normal = 1 << if ty.bits() == 32 { 23 } else { 52 };
        let infinite = sign - normal;
        let quiet = infinite + normal / 2;
        let magnitudes = [0..1, 1..normal, normal..infinite, infinite..infinite + 1];
        let mut ranges = Vec::new();
        for base in [0, sign] {
            // Bits 0 and 1 are the NaNs. The rest go from minus infinity to plus infinity.
            let numbers = if base == 0 {
                [6, 7, 8, 9]
            } else {
                [5, 4, 3, 2]
            };
            let nans = [(0, infinite + 1..quiet), (1, quiet..sign)];
            for (class, range) in numbers.into_iter().zip(magnitudes.clone()).chain(nans) {
                match ranges.last_mut() {
                    _ if classes >> class & 1 == 0 => {}
                    Some((_, end)) if *end == base + range.start => *end = base + range.end,
                    _ => ranges.push((base + range.start, base + range.end)),
                }
            }
        }
        let bits = self.reinterpret(x, ty);
        let mut is_in = self.constant(Scalar::BOOL, 0);
        for (start, end) in ranges {
            let above = Word::new(ty, self.binary_imm(Opcode::Isub, bits.value, start));
            let last = self.constant(ty, end - start - 1);
            let is_in_range = self.compare(IntCC::UnsignedLessThanOrEqual, above, last);
            is_in = self.integer_binary(BinaryOp::Or, is_in, is_in_range);
        }
        is_in
    }
}
