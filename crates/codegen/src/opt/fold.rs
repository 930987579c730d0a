//! What an instruction gives for constants, and which of its bits are known for any operands.

use std::iter::successors;

use cranelift_bpf_asm::{AluOp, Width};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};

use super::body::Body;
use super::effect::Effect;
use crate::clif::{constant_divisor, constant_factor, operands_of};
use crate::value::numbers::{bytes_swapped, jump_cond, sign_extended, truncated};
use crate::value::{Tnum, is_signed, low_mask};

/// How many instructions back the known bits are traced.
const MOST_STEPS: u32 = 4;

pub(super) fn holds(cond: IntCC, ty: Type, a: u64, b: u64) -> bool {
    let cond = jump_cond(cond);
    let extended = |value| {
        if is_signed(cond) {
            sign_extended(ty, value)
        } else {
            value
        }
    };
    cond.holds(Width::W64, extended(a), extended(b))
}

/// The operands are zero-extended. It gives nothing where the instruction may trap.
fn binary(opcode: Opcode, ty: Type, a: u64, b: u64) -> Option<u64> {
    let (signed_a, signed_b) = (sign_extended(ty, a) as i64, sign_extended(ty, b) as i64);
    let count = b as u32 % ty.bits();
    let back = (ty.bits() - count) % ty.bits();
    Some(match opcode {
        Opcode::Iadd => a.wrapping_add(b),
        Opcode::Isub => a.wrapping_sub(b),
        Opcode::Imul => a.wrapping_mul(b),
        Opcode::Band => a & b,
        Opcode::Bor => a | b,
        Opcode::Bxor => a ^ b,
        Opcode::Ishl => a << count,
        Opcode::Ushr => a >> count,
        Opcode::Sshr => (signed_a >> count) as u64,
        Opcode::Rotl => a << count | a >> back,
        Opcode::Rotr => a >> count | a << back,
        Opcode::Udiv => a.checked_div(b)?,
        Opcode::Urem => a.checked_rem(b)?,
        Opcode::Sdiv if signed_b != -1 => signed_a.checked_div(signed_b)? as u64,
        Opcode::Srem => signed_a.checked_rem(signed_b)? as u64,
        Opcode::Umin => a.min(b),
        Opcode::Umax => a.max(b),
        Opcode::Smin => signed_a.min(signed_b) as u64,
        Opcode::Smax => signed_a.max(signed_b) as u64,
        Opcode::Iconcat => a | b << (ty.bits() / 2),
        _ => return None,
    })
}

impl Body<'_> {
    /// The one result of `inst`, if it follows from the operands whose values `known` gives.
    #[inline]
    pub fn fold(&self, inst: Inst, known: impl Fn(Value) -> Option<u64>) -> Option<u64> {
        let result =
            || Some(self.ty(self.func.dfg.first_result(inst))).filter(|ty| ty.bits() <= 64);
        let value = match self.func.dfg.insts[inst] {
            InstructionData::UnaryImm { imm, .. } => imm.bits() as u64,
            InstructionData::Unary { opcode, arg } => match (opcode, known(arg)?) {
                (Opcode::Uextend | Opcode::Ireduce, value) => value,
                (Opcode::Sextend, value) => sign_extended(self.ty(arg), value),
                (Opcode::Bswap, value) => bytes_swapped(self.ty(arg), value),
                (Opcode::Bmask, value) => u64::from(value != 0).wrapping_neg(),
                (Opcode::Bnot, value) => !value,
                (Opcode::Ineg, value) => value.wrapping_neg(),
                _ => return None,
            },
            InstructionData::Binary {
                opcode,
                args: [a, b],
            } => {
                let (a, b) = (known(a)?, known(b)?);
                binary(opcode, result()?, a, b)?
            }
            InstructionData::IntCompare {
                cond, args: [a, b], ..
            } => holds(cond, self.ty(a), known(a)?, known(b)?).into(),
            InstructionData::Ternary {
                opcode: Opcode::Select,
                args: [choice, a, b],
            } => known(if known(choice)? != 0 { a } else { b })?,
            InstructionData::Call { .. } => {
                let (operation, mut words) = (self.float_operation(inst)?, [0; 3]);
                for (word, &arg) in words.iter_mut().zip(self.func.dfg.inst_args(inst)) {
                    *word = known(arg)?;
                }
                operation.recipe().evaluate(words)
            }
            _ => return None,
        };
        Some(truncated(result()?, value))
    }

    /// No value that `value` may have is greater, as unsigned. The verifier may not see as much.
    pub fn greatest(&self, value: Value) -> u64 {
        self.known_bits(value, MOST_STEPS).max()
    }

    /// The operand and the factor of a product that never wraps.
    pub fn as_multiple(&self, value: Value) -> Option<(Value, u64)> {
        let (operand, factor) = constant_factor(self.func, value)?;
        let factor = u64::try_from(factor).ok()?;
        (self.greatest(operand).checked_mul(factor)? <= low_mask(self.ty(value).bits()))
            .then_some((operand, factor))
    }

    /// The operand and the divisor of an unsigned quotient or right shift, if that clears the sign bit.
    pub fn as_quotient(&self, value: Value) -> Option<(Value, u64)> {
        let (operand, divisor, is_signed) = constant_divisor(self.func, value)?;
        (divisor > 1 && !is_signed).then_some((operand, divisor as u64))
    }

    /// What is left of a `bor` without the operands that have none of `bits`, if it has any such.
    pub fn part_with(&self, whole: Value, bits: u64) -> Option<Value> {
        let smaller = |&value: &Value| {
            let [a, b] = operands_of(self.func, value, Opcode::Bor)?;
            let is_idle = |it| self.greatest(it) & bits == 0;
            (is_idle(b).then_some(a)).or_else(|| is_idle(a).then_some(b))
        };
        successors(smaller(&whole), smaller)
            .take(MOST_STEPS as usize)
            .last()
    }

    fn known_bits(&self, value: Value, steps: u32) -> Tnum {
        let ty = self.ty(value);
        if let Some(greatest) = self.counts.get(&value) {
            return Tnum::ANY.zero_extend(greatest.max(&1).ilog2() + 1);
        }
        let inst = self.func.dfg.value_def(value).inst();
        let Some(inst) = inst.filter(|_| ty.bits() <= 64) else {
            let possible = self.possible_bits.get(&value).map_or(u64::MAX, |&it| it);
            return Tnum::new(!possible, 0).zero_extend(ty.bits().min(64));
        };
        let bits = |value| self.known_bits(value, steps - 1);
        let known = match self.func.dfg.insts[inst] {
            InstructionData::UnaryImm { imm, .. } => {
                Tnum::new(!imm.bits() as u64, imm.bits() as u64)
            }
            InstructionData::IntCompare { .. } => Tnum::ANY.zero_extend(1),
            InstructionData::Load { .. } => match self.effect(inst) {
                Effect::Load(access) if !access.is_signed => {
                    Tnum::ANY.zero_extend(access.ty.bits())
                }
                _ => Tnum::ANY,
            },
            _ if steps == 0 => Tnum::ANY,
            InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Ireduce,
                arg,
            } => bits(arg),
            InstructionData::Ternary {
                opcode: Opcode::Select,
                args: [_, a, b],
            } if let (Some(a), Some(b)) = (self.int(a), self.int(b)) => Tnum::new(!(a | b), a & b),
            InstructionData::Binary {
                opcode,
                args: [a, b],
            } => {
                let count = self.int(b).map(|count| count % u64::from(ty.bits()));
                match (opcode, count.map(|count| Tnum::new(!count, count))) {
                    (Opcode::Ishl, Some(count)) => {
                        Tnum::apply(AluOp::Lsh, Width::W64, bits(a), count)
                    }
                    (Opcode::Ushr, Some(count)) => {
                        Tnum::apply(AluOp::Rsh, Width::W64, bits(a), count)
                    }
                    (Opcode::Urem, _) if let Some(divisor @ 1..) = self.int(b) => {
                        Tnum::spanning(0, bits(a).max().min(divisor - 1))
                    }
                    (Opcode::Umin, _) => Tnum::spanning(0, bits(a).max().min(bits(b).max())),
                    _ => alu_op(opcode).map_or(Tnum::ANY, |op| {
                        Tnum::apply(op, Width::W64, bits(a), bits(b))
                    }),
                }
            }
            _ => Tnum::ANY,
        };
        known.zero_extend(ty.bits())
    }
}

/// The instruction that gives the same low bits from operands that are zero-extended.
fn alu_op(opcode: Opcode) -> Option<AluOp> {
    Some(match opcode {
        Opcode::Iadd => AluOp::Add,
        Opcode::Imul => AluOp::Mul,
        Opcode::Band => AluOp::And,
        Opcode::Bor => AluOp::Or,
        Opcode::Bxor => AluOp::Xor,
        Opcode::Udiv => AluOp::Div,
        Opcode::Urem => AluOp::Mod,
        _ => return None,
    })
}
