//! The operations that CLIF lacks, which are written as calls.

use cranelift_bpf_asm::{AddressSpace, AluOp, Size};
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{self, LibCall, Opcode, Type, Value};
use smallvec::smallvec;

use super::abi::Words;
use super::memory::Access;
use super::{Lower, rules};
use crate::abi::Routine;
use crate::build::Cond;
use crate::mir::{Addr, CallKind, Constant, Op, Src, Test, Unary, VReg};
use crate::unit::{CallResult, Callee, Intrinsic};
use crate::value::{Known, Pointee, Range};
use crate::{ErrorKind, Feature};

impl Lower<'_> {
    /// A register and a constant whose sum has the lower half of `reg`.
    fn as_word_sum(&self, reg: VReg) -> (VReg, i32) {
        match self.mir.ssa.operation(reg) {
            Some(Op::Alu {
                op: AluOp::Add,
                lhs,
                rhs: Src::Imm(by),
                ..
            }) => (lhs, by),
            _ => (reg, 0),
        }
    }

    pub(super) fn is_boolean_call(&self, inst: ir::Inst) -> bool {
        let ir::InstructionData::Call { func_ref, .. } = self.func.dfg.insts[inst] else {
            return false;
        };
        matches!(
            self.job.calls.callees[func_ref],
            Some(
                Callee::Helper {
                    result: CallResult::Bool,
                    ..
                } | Callee::External {
                    result: CallResult::Bool
                }
            )
        )
    }

    /// `may_goto` counts each time that it runs, so it may wait for its branch only if nothing
    /// else uses it and the branch comes next.
    pub(super) fn fused_loop_budget(
        &mut self,
        callee: ir::FuncRef,
        inst: ir::Inst,
    ) -> Option<Cond> {
        let dfg = &self.func.dfg;
        if self.job.calls.callees[callee] != Some(Callee::Intrinsic(Intrinsic::CanLoop))
            || !self.job.has(Feature::MayGoto)
        {
            return None;
        }
        let next = self.func.layout.next_inst(inst)?;
        let results = dfg.inst_results(inst);
        let fuses = dfg.insts[next].opcode() == Opcode::Brif
            && dfg.inst_args(next) == results
            && self.uses.count(results[0]) == 1;
        fuses.then(|| !self.mir.conds.test(Test::BudgetSpent))
    }

    /// The verifier follows a number through the stack only if a store fills a word from its start,
    /// and no other overlaps it. The newest follow every instruction that could stand in for this.
    fn forget(&mut self, ty: Type, value: Value) -> VReg {
        let (src, slot) = (Src::Reg(self.reg_of(value)), self.mir.temporary_slot(8));
        self.mir.ssa.tables.slots[slot].forgets = true;
        let lowest_byte = if self.job.is_big_endian() { 7 } else { 0 };
        let (whole, stores): (_, &[_]) = match ty {
            I64 => (I64, &[(Size::DW, 0), (Size::B, lowest_byte)]),
            _ => (I32, &[(Size::W, 4)]),
        };
        self.mir.at.is_volatile = true;
        for &(size, offset) in stores {
            let addr = Addr::Slot(slot, offset);
            self.mir.push(Op::Store { size, addr, src });
        }
        self.mir.load(whole, false, Addr::Slot(slot, stores[0].1))
    }

    pub(super) fn intrinsic(
        &mut self,
        intrinsic: Intrinsic,
        signature: &ir::Signature,
        args: &[Value],
    ) -> Words {
        let types = |params: &[ir::AbiParam]| {
            params
                .iter()
                .map(|param| param.value_type)
                .collect::<smallvec::SmallVec<[Type; 3]>>()
        };
        let is_word = |ty: Type| ty.bits() <= 64;
        match (
            intrinsic,
            &types(&signature.params)[..],
            &types(&signature.returns)[..],
        ) {
            (Intrinsic::Opaque, &[ty], &[result]) if is_word(ty) && ty == result => {
                let src = self.reg_of(args[0]);
                // The register's extension is no fact about the value, and a packet pointer needs it kept.
                let forget = |range: Range| {
                    if range.is_unsigned(ty.bits()) {
                        Range::unsigned(ty.bits())
                    } else {
                        Range::ANY
                    }
                };
                let dst = self.mir.new_result(
                    Known {
                        exact: false,
                        ..self.mir.known(src).map(forget)
                    },
                    self.mir.pointee(src),
                );
                self.mir
                    .push(Op::Unary {
                        op: Unary::Opaque,
                        dst,
                        src,
                    })
                    .is_volatile = true;
                smallvec![dst]
            }
            (Intrinsic::Forget, &[ty], &[result]) if is_word(ty) && ty == result => {
                smallvec![self.forget(ty, args[0])]
            }
            (Intrinsic::VolatileLoad, &[I64], &[ty]) if is_word(ty) => {
                let base = self.reg_of(args[0]);
                self.mir.at.is_volatile = true;
                smallvec![rules::constructor_read(self, ty, Access::WHOLE, base, 0)]
            }
            (Intrinsic::VolatileStore, &[ty, I64], &[]) if is_word(ty) => {
                let (value, base) = (self.reg_of(args[0]), self.reg_of(args[1]));
                self.mir.at.is_volatile = true;
                rules::constructor_write(self, ty, Access::WHOLE, base, 0, value);
                Words::new()
            }
            (Intrinsic::CanLoop, &[], &[I8]) => {
                if !self.job.has(Feature::MayGoto) {
                    self.fail(
                        ErrorKind::Unsupported,
                        "the target lacks `may_goto`, which came with v4 and Linux 6.9",
                    );
                }
                let spent = self.mir.conds.test(Test::BudgetSpent);
                smallvec![self.mir.materialise(!spent)]
            }
            (Intrinsic::LoadPacket(size), &[I64, index], &[result])
                if is_word(index) && is_word(result) =>
            {
                let (context, offset) = (self.reg_of(args[0]), self.reg_of(args[1]));
                let offset = if index.bits() < 32 {
                    rules::constructor_zext(self, index, offset)
                } else {
                    offset
                };
                let (kind, regs): (_, Words) = match self.mir.int_value(offset) {
                    Some(offset) => (CallKind::Packet(size, offset as i32), smallvec![context]),
                    None => {
                        let (index, by) = self.as_word_sum(offset);
                        (CallKind::Packet(size, by), smallvec![context, index])
                    }
                };
                let loaded = Known::hidden(Range::unsigned(Size::from(size).bits()));
                self.emit_call(kind, &regs, Some((loaded, Pointee::NUMBER)))
                    .into_iter()
                    .collect()
            }
            (Intrinsic::Float(operation), ..) => {
                let words: Words = args.iter().map(|&arg| self.reg_of(arg)).collect();
                self.call_routine(Routine::Float(operation), &words)
            }
            (Intrinsic::AlignedCopy(align), ..) => {
                self.library_call(LibCall::Memcpy, align, signature, args)
            }
            (Intrinsic::AlignedMove(align), ..) => {
                self.library_call(LibCall::Memmove, align, signature, args)
            }
            (Intrinsic::AlignedFill(align), ..) => {
                self.library_call(LibCall::Memset, align, signature, args)
            }
            (Intrinsic::ArenaPointer, &[I64], &[I64]) => {
                smallvec![self.cast_in_arena(AddressSpace::Kernel, args[0])]
            }
            (Intrinsic::ArenaAddress, &[I64], &[I64]) => {
                smallvec![self.cast_in_arena(AddressSpace::User, args[0])]
            }
            (Intrinsic::DiscardSlot, &[I64], &[]) => {
                let address = self.reg_of(args[0]);
                if let Some(Constant::Stack(slot, _)) = self.mir.ssa.constant(address) {
                    self.mir.push(Op::Discard(slot));
                }
                Words::new()
            }
            (Intrinsic::ResumeTrap, &[I64], &[]) => {
                let next = self
                    .source_inst
                    .and_then(|it| self.func.layout.next_inst(it));
                if next.is_none_or(|it| self.func.dfg.insts[it].opcode() != Opcode::Trap) {
                    self.fail(
                        ErrorKind::Invalid,
                        "a `trap` must come next after `%resume_trap`",
                    );
                }
                self.cause = Some(self.reg_of(args[0]));
                Words::new()
            }
            (Intrinsic::Caught, &[], &[I64]) if let Some(cause) = self.cause.take() => {
                smallvec![cause]
            }
            (Intrinsic::Collect, &[I64], _) if let Some(&call) = self.started.get(&args[0]) => {
                self.collect(call, &signature.returns, true)
            }
            _ => {
                self.fail(
                    ErrorKind::Invalid,
                    format!("the intrinsic {intrinsic:?} cannot have the signature `{signature}`"),
                );
                smallvec![self.mir.int(I32, 0)]
            }
        }
    }
}
