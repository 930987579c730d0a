//! The choice of a translation for each instruction and constant expression.

use std::ops::Range;

use cranelift_bpf::codegen::ir::{InstBuilder, Opcode};
use smallvec::smallvec;

use super::float::FloatOp;
use super::integer::condition;
use super::word::{Scalar, Word, Words, member_count, parts};
use super::{Translator, wrong_type};
use crate::error::Outcome;
use crate::ir::{BinaryOp, BlockId, CastOp, Inst, Op, TypeId, Types, ValueId};

impl Translator<'_> {
    pub(super) fn instruction(&mut self, block: BlockId, inst: &Inst) -> Outcome<()> {
        let ty = inst.result.map_or(Types::VOID, |id| self.body.value(id).ty);
        let words = match inst.op {
            ref op if op.is_terminator() => return self.terminator(block, op),
            Op::Alloca {
                ty,
                count,
                alignment,
            } => return self.alloca(block, inst.result, ty, count, alignment),
            Op::Load { address, access } => self.load_from(address, ty, access)?,
            Op::Store {
                address,
                value,
                access,
            } => {
                let (words, address) = (self.words(value)?, self.accessed(address)?);
                return self.store(address, &words, self.body.value(value).ty, access);
            }
            Op::Atomic { op, address, value } => smallvec![self.atomic(op, address, value)?],
            Op::CompareExchange {
                address,
                expected,
                value,
            } => self.compare_exchange(address, expected, value)?.into(),
            Op::Fence { .. } => {
                self.builder.ins().fence();
                return Ok(());
            }
            Op::Call(ref call) => self.call(call, ty)?,
            ref op => self.expression(op, ty)?,
        };
        inst.result.map_or(Ok(()), |id| self.define(id, words))
    }

    /// An operation with no effect, whose result should have the type `ty`.
    pub(super) fn expression(&mut self, op: &Op, ty: TypeId) -> Outcome<Words> {
        let word = match *op {
            Op::Binary {
                op,
                x,
                y,
                is_disjoint,
            } => {
                // LLVM turns a sum into `or` where it can, which the verifier refuses on a pointer.
                let is_address =
                    |id| matches!(self.definition(id), Some(Op::Cast(CastOp::PointerToInt, _)));
                let is_sum = is_disjoint && (is_address(x) || is_address(y));
                match self.pair(x, y)? {
                    (x, y) if !x.is_int() => self.float_binary(op, x, y)?,
                    (x, y) => self.integer_binary(if is_sum { BinaryOp::Add } else { op }, x, y),
                }
            }
            Op::Compare { predicate, x, y } => match self.pair(x, y)? {
                (x, y) if x.is_int() => self.compare(condition(predicate)?, x, y),
                (x, y) => self.float_compare(predicate, x, y)?,
            },
            Op::FloatNegate(x) => {
                let x = self.word(x)?;
                self.float_intrinsic(FloatOp::Unary(Opcode::Fneg), &[x])?
            }
            Op::Cast(CastOp::AddressSpace, x) => Word::pointer(self.cast_address_space(x, ty)?),
            Op::Cast(op, x) => {
                let (ty, x) = (Scalar::of(&self.types[ty])?, self.word(x)?);
                self.cast(op, x, ty)?
            }
            Op::Element {
                ty,
                base,
                ref indices,
            } => Word::pointer(self.element_address(ty, base, indices)?),
            Op::Select { condition, x, y } => {
                let condition = self.typed(condition, Scalar::BOOL)?;
                let (x, y) = (self.words(x)?, self.words(y)?);
                self.check(&x, ty)?;
                self.check(&y, ty)?;
                let pairs = x.into_iter().zip(y);
                return Ok(pairs.map(|(x, y)| self.select(condition, x, y)).collect());
            }
            // No word is ever undefined.
            Op::Freeze(x) => return self.words(x),
            Op::Extract {
                aggregate,
                ref indices,
            } => {
                let words = self.words(aggregate)?;
                return Ok(words[self.member(aggregate, indices)?.0].into());
            }
            Op::Insert {
                aggregate,
                value,
                ref indices,
            } => {
                let (mut words, new) = (self.words(aggregate)?, self.words(value)?);
                let (place, ty) = self.member(aggregate, indices)?;
                self.check(&new, ty)?;
                words[place].copy_from_slice(&new);
                return Ok(words);
            }
            _ => return Err(wrong_type()),
        };
        Ok(smallvec![word])
    }

    fn cast(&mut self, op: CastOp, x: Word, ty: Scalar) -> Outcome<Word> {
        use CastOp::*;
        use Scalar::{Float, Int};
        Ok(match (op, x.ty, ty) {
            (Bitcast, from, to) if from.bits() == to.bits() => self.reinterpret(x, ty),
            (
                Trunc | Zext | Sext | PointerToInt | IntToPointer | PointerToAddress,
                Int(_),
                Int(_),
            ) => self.convert(x, ty, op == Sext),
            (UnsignedToFloat | SignedToFloat, Int(_), Float(_)) => {
                self.int_to_float(x, ty, op == SignedToFloat)
            }
            (FloatToUnsigned | FloatToSigned, Float(_), Int(_)) => {
                let wide = self.float_to_wide(x, ty, op == FloatToSigned);
                self.convert(wide, ty, false)
            }
            (FloatTrunc, Float(64), Float(32)) => {
                Word::new(ty, self.builder.ins().fdemote(ty.clif(), x.value))
            }
            (FloatExtend, Float(32), Float(64)) => {
                Word::new(ty, self.builder.ins().fpromote(ty.clif(), x.value))
            }
            _ => return Err(wrong_type()),
        })
    }

    /// Which of an aggregate's words a member has, and its type.
    fn member(&self, aggregate: ValueId, indices: &[u64]) -> Outcome<(Range<usize>, TypeId)> {
        let (types, mut ty, mut start) = (self.types, self.body.value(aggregate).ty, 0);
        for &index in indices {
            if member_count(&types[ty]).is_none_or(|count| index >= count) {
                return Err(wrong_type());
            }
            for earlier in 0..index as i64 {
                start += parts(types, types.part(ty, earlier)?.1)?.len();
            }
            ty = types.part(ty, index as i64)?.1;
        }
        Ok((start..start + parts(types, ty)?.len(), ty))
    }
}
