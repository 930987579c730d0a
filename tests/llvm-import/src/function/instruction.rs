//! Arithmetic and memory.

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::BpfBuilder;
use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{
    self, AtomicRmwOp, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, types,
};
use llvm_sys::LLVMAtomicRMWBinOp::*;
use llvm_sys::LLVMIntPredicate::{self, *};
use llvm_sys::LLVMOpcode::*;
use llvm_sys::LLVMValueKind::LLVMGlobalVariableValueKind;

use super::{Translator, scalar, words};
use crate::data::Offsets;
use crate::llvm::{Block, Shape, Value};

const PREDICATES: [(LLVMIntPredicate, IntCC); 10] = [
    (LLVMIntEQ, IntCC::Equal),
    (LLVMIntNE, IntCC::NotEqual),
    (LLVMIntUGT, IntCC::UnsignedGreaterThan),
    (LLVMIntUGE, IntCC::UnsignedGreaterThanOrEqual),
    (LLVMIntULT, IntCC::UnsignedLessThan),
    (LLVMIntULE, IntCC::UnsignedLessThanOrEqual),
    (LLVMIntSGT, IntCC::SignedGreaterThan),
    (LLVMIntSGE, IntCC::SignedGreaterThanOrEqual),
    (LLVMIntSLT, IntCC::SignedLessThan),
    (LLVMIntSLE, IntCC::SignedLessThanOrEqual),
];

impl<'m> Translator<'_, 'm> {
    /// Translates one instruction of `block`, and gives its results.
    pub(super) fn instruction(
        &mut self,
        block: Block<'m>,
        instruction: Value<'m>,
    ) -> Result<Vec<ir::Value>> {
        match instruction
            .opcode()
            .context("an instruction without an opcode")?
        {
            LLVMRet | LLVMBr | LLVMSwitch | LLVMCallBr | LLVMUnreachable => {
                self.terminator(block, instruction)?
            }
            LLVMAlloca => self.alloca(instruction)?,
            LLVMLoad if matches!(instruction.ty().shape(), Shape::Array(..)) => {
                return self.load_words(instruction);
            }
            LLVMStore if self.aggregates.contains_key(&instruction.operands()[0]) => {
                self.store_words(instruction)?
            }
            LLVMStore => self.store(instruction)?,
            LLVMFence => _ = self.builder.ins().fence(),
            LLVMCall => return self.call(instruction),
            LLVMAtomicCmpXchg => return self.compare_and_swap(instruction),
            _ => return Ok(vec![self.expression(instruction)?]),
        }
        Ok(Vec::new())
    }

    /// An instruction with one result, or a constant expression.
    pub(super) fn expression(&mut self, expression: Value<'m>) -> Result<ir::Value> {
        let opcode = expression
            .opcode()
            .context("an expression without an opcode")?;
        let (operands, ty) = (expression.operands(), scalar(expression.ty())?);
        match opcode {
            LLVMGetElementPtr => return self.element_address(expression),
            LLVMLoad => return self.load(expression),
            LLVMExtractValue => {
                let (Some(parts), &[index]) = (
                    self.aggregates.get(&operands[0]),
                    expression.extracted_indices(),
                ) else {
                    bail!("a nested or constant aggregate");
                };
                return Ok(parts[index as usize]);
            }
            _ => {}
        }

        let args = self.all_values(&operands)?;
        let on_bool = operands[0].ty().is_bool();
        let ins = self.builder.ins();
        Ok(match (opcode, &args[..]) {
            (LLVMAnd, &[x, y]) => ins.band(x, y),
            (LLVMOr, &[x, y]) => ins.bor(x, y),
            (LLVMXor, &[x, y]) => ins.bxor(x, y),
            (LLVMSelect, &[condition, x, y]) => ins.select(condition, x, y),
            (LLVMFreeze | LLVMBitCast, &[x]) => x,
            (LLVMZExt | LLVMPtrToInt | LLVMIntToPtr, &[x]) => self.resize(x, ty, false),
            (LLVMSExt, &[x]) if on_bool => {
                let wide = self.resize(x, ty, false);
                self.builder.ins().ineg(wide)
            }
            (LLVMSExt, &[x]) => self.resize(x, ty, true),
            (LLVMTrunc, &[x]) => match self.resize(x, ty, false) {
                narrow if expression.ty().is_bool() => self.builder.ins().band_imm_u(narrow, 1),
                narrow => narrow,
            },
            (LLVMICmp, &[x, y]) => {
                let condition = condition(expression.predicate() as i64)?;
                ensure!(
                    !on_bool || condition == condition.unsigned(),
                    "a signed comparison of `i1`"
                );
                ins.icmp(condition, x, y)
            }
            _ if on_bool => bail!("arithmetic on `i1`"),
            (LLVMAdd, &[x, y]) => ins.iadd(x, y),
            (LLVMSub, &[x, y]) => ins.isub(x, y),
            (LLVMMul, &[x, y]) => ins.imul(x, y),
            (LLVMUDiv, &[x, y]) => ins.udiv(x, y),
            (LLVMSDiv, &[x, y]) => ins.sdiv(x, y),
            (LLVMURem, &[x, y]) => ins.urem(x, y),
            (LLVMSRem, &[x, y]) => ins.srem(x, y),
            (LLVMShl, &[x, y]) => ins.ishl(x, y),
            (LLVMLShr, &[x, y]) => ins.ushr(x, y),
            (LLVMAShr, &[x, y]) => ins.sshr(x, y),
            (LLVMAtomicRMW, &[address, x]) => ins.atomic_rmw(
                ty,
                MemFlagsData::trusted(),
                atomic_operation(expression)?,
                address,
                x,
            ),
            _ => bail!("the instruction {opcode:?}"),
        })
    }

    fn element_address(&mut self, gep: Value<'m>) -> Result<ir::Value> {
        let offsets = Offsets::of(self.importer.ir, gep)?;
        let mut address = self.value(offsets.base)?;
        for (index, size) in offsets.scaled {
            let index = self.value(index)?;
            let mut offset = self.resize(index, types::I64, true);
            if size != 1 {
                offset = self.builder.ins().imul_imm_s(offset, size);
            }
            address = self.builder.ins().iadd(address, offset);
        }
        Ok(match offsets.constant {
            0 => address,
            constant => self.builder.ins().iadd_imm_s(address, constant),
        })
    }

    fn alloca(&mut self, alloca: Value<'m>) -> Result<()> {
        let count = Self::number(alloca.operands()[0])?;
        let size = alloca
            .allocated_type()
            .size(self.importer.ir)
            .saturating_mul(count as u64);
        let shift = alloca.alignment().ilog2() as u8;
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, size.try_into()?, shift);
        self.slots
            .insert(alloca, self.builder.create_sized_stack_slot(data));
        Ok(())
    }

    fn load(&mut self, load: Value<'m>) -> Result<ir::Value> {
        let (pointer, ty) = (load.operands()[0], scalar(load.ty())?);
        let address = self.value(pointer)?;
        // LLVM loads a CO-RE value from its symbol. In CLIF it is the symbol's own value.
        if pointer.kind() == LLVMGlobalVariableValueKind && pointer.relocated_type().is_some() {
            return Ok(self.resize(address, ty, false));
        }
        Ok(match load.is_observable() {
            true => self.builder.volatile_load(ty, address),
            false => self.builder.ins().load(ty, flags(load, ty), address, 0),
        })
    }

    fn store(&mut self, store: Value<'m>) -> Result<()> {
        let operands = store.operands();
        let (value, address) = (self.value(operands[0])?, self.value(operands[1])?);
        let flags = flags(store, self.type_of(value));
        match store.is_observable() {
            true => self.builder.volatile_store(value, address),
            false => _ = self.builder.ins().store(flags, value, address, 0),
        }
        Ok(())
    }

    /// Loads a small struct that is passed as an array.
    fn load_words(&mut self, load: Value<'m>) -> Result<Vec<ir::Value>> {
        let address = self.value(load.operands()[0])?;
        let words = (0..).zip(words(load.ty())?).map(|(index, ty)| {
            (self.builder.ins()).load(ty, flags(load, ty), address, index * ty.bytes() as i32)
        });
        Ok(words.collect())
    }

    fn store_words(&mut self, store: Value<'m>) -> Result<()> {
        let operands = store.operands();
        let address = self.value(operands[1])?;
        for (index, word) in (0..).zip(self.all_values(&operands[..1])?) {
            let ty = self.type_of(word);
            (self.builder.ins()).store(flags(store, ty), word, address, index * ty.bytes() as i32);
        }
        Ok(())
    }

    fn compare_and_swap(&mut self, instruction: Value<'m>) -> Result<Vec<ir::Value>> {
        let args = self.all_values(&instruction.operands())?;
        let old = self
            .builder
            .ins()
            .atomic_cas(MemFlagsData::trusted(), args[0], args[1], args[2]);
        Ok(vec![
            old,
            self.builder.ins().icmp(IntCC::Equal, old, args[1]),
        ])
    }
}

/// The condition that LLVM gives this number.
pub(super) fn condition(number: i64) -> Result<IntCC> {
    let found = PREDICATES
        .iter()
        .find(|(predicate, _)| *predicate as i64 == number);
    Ok(found.with_context(|| format!("the predicate {number}"))?.1)
}

fn flags(access: Value, ty: ir::Type) -> MemFlagsData {
    match MemFlagsData::new().with_notrap() {
        flags if access.alignment() >= ty.bytes() => flags.with_aligned(),
        flags => flags,
    }
}

fn atomic_operation(instruction: Value) -> Result<AtomicRmwOp> {
    Ok(match instruction.atomic_operation() {
        LLVMAtomicRMWBinOpXchg => AtomicRmwOp::Xchg,
        LLVMAtomicRMWBinOpAdd => AtomicRmwOp::Add,
        LLVMAtomicRMWBinOpSub => AtomicRmwOp::Sub,
        LLVMAtomicRMWBinOpAnd => AtomicRmwOp::And,
        LLVMAtomicRMWBinOpOr => AtomicRmwOp::Or,
        LLVMAtomicRMWBinOpXor => AtomicRmwOp::Xor,
        other => bail!("the atomic operation {other:?}"),
    })
}
