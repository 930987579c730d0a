//! What each instruction does to memory.

use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{
    self, ExternalName, Inst, InstBuilder, InstructionData, LibCall, MemFlagsData, Opcode, Type,
    Value,
};

use super::body::Body;
use crate::Division;
use crate::clif::is_safe_divisor;
use crate::clif::scopes::intrinsic;
use crate::float::Operation;
use crate::unit::{Callee, Control, Intrinsic};

/// The flags of every access that the optimiser makes.
pub(super) const PLAIN: MemFlagsData = MemFlagsData::new().with_notrap();

#[derive(Clone, Copy)]
pub(super) enum Effect {
    None,
    Load(Access),
    Store(Access),
    Bulk(Bulk),
    /// The slot at this address holds nothing of use.
    Discard(Value),
    /// It may read and write all memory that others can reach, and what its operands point into.
    Call(Call),
}

/// A plain load or store.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub pointer: Value,
    pub offset: i32,
    /// What is loaded or stored, which may be wider than `ty`.
    pub value: Value,
    pub ty: Type,
    pub is_signed: bool,
    /// The byte order is not the target's.
    pub is_swapped: bool,
}

/// A `memcpy`, `memmove` or `memset` of a constant size.
#[derive(Clone, Copy)]
pub(super) struct Bulk {
    pub to: Value,
    pub from: Source,
    pub size: u32,
    /// What the front end vouches for.
    pub align: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Source {
    Memory(Value),
    Byte(Value),
}

/// In each set, bit `n` stands for operand `n`, and the last bit for all that follow too.
#[derive(Clone, Copy, Default)]
pub(super) struct Call {
    kept: u8,
    only_read: u8,
    /// It writes all of the buffer at this operand, whose size is the next, and reads none of it.
    filled: u8,
    /// It reaches no more of the buffer at this operand than the next one says.
    sized: u8,
}

impl Call {
    const KEEPS_ALL: Call = Call::keeping(u8::MAX);

    const fn keeping(kept: u8) -> Self {
        Self {
            kept,
            only_read: 0,
            filled: 0,
            sized: 0,
        }
    }

    pub fn keeps(self, operand: usize) -> bool {
        self.kept >> operand.min(7) & 1 == 1
    }

    pub fn only_reads(self, operand: usize) -> bool {
        self.only_read >> operand.min(7) & 1 == 1
    }

    pub fn has_size(self, operand: usize) -> bool {
        self.sized >> operand.min(7) & 1 == 1
    }

    /// The size of the buffer at an operand, if that is a constant.
    pub fn size_of(self, body: &Body, args: &[Value], operand: usize) -> Option<u32> {
        let size = args.get(operand + 1).filter(|_| self.has_size(operand))?;
        u32::try_from(body.int(*size)?).ok()
    }

    pub fn fills(self, operand: usize) -> bool {
        self.filled >> operand.min(7) & 1 == 1
    }
}

impl Body<'_> {
    #[inline]
    pub fn effect(&self, inst: Inst) -> Effect {
        match self.func.dfg.insts[inst] {
            InstructionData::Load {
                opcode,
                arg,
                flags,
                offset,
            } => {
                let value = self.func.dfg.first_result(inst);
                Effect::Load(self.access(opcode, flags, value, arg, offset.into()))
            }
            InstructionData::Store {
                opcode,
                args: [value, pointer],
                flags,
                offset,
            } => Effect::Store(self.access(opcode, flags, value, pointer, offset.into())),
            InstructionData::Call { func_ref, .. } => self.call_effect(inst, func_ref),
            InstructionData::CallIndirect { .. } => Effect::Call(Call::KEEPS_ALL),
            InstructionData::StoreNoOffset { .. } => Effect::Call(Call::keeping(1)),
            InstructionData::AtomicRmw { .. }
            | InstructionData::AtomicCas { .. }
            | InstructionData::LoadNoOffset {
                opcode: Opcode::AtomicLoad,
                ..
            }
            | InstructionData::NullAry {
                opcode: Opcode::Fence,
            } => Effect::Call(Call::keeping(!1)),
            _ => Effect::None,
        }
    }

    fn access(
        &self,
        opcode: Opcode,
        flags: ir::MemFlags,
        value: Value,
        pointer: Value,
        offset: i32,
    ) -> Access {
        use Opcode::*;
        let ty = crate::clif::access_type(opcode, self.ty(value));
        let order = self.func.dfg.mem_flags[flags].explicit_endianness();
        Access {
            pointer,
            offset,
            value,
            ty,
            is_signed: matches!(opcode, Sload8 | Sload16 | Sload32),
            is_swapped: ty != I8
                && order
                    .is_some_and(|order| (order == ir::Endianness::Big) != self.is_big_endian()),
        }
    }

    /// Whether it does nothing but give its results.
    pub fn only_computes(&self, inst: Inst) -> bool {
        let opcode = self.func.dfg.insts[inst].opcode();
        matches!(self.effect(inst), Effect::None)
            && !(opcode.is_call()
                || opcode.is_terminator()
                || self.may_trap(inst)
                || opcode.other_side_effects())
    }

    pub fn may_trap(&self, inst: Inst) -> bool {
        match self.func.dfg.insts[inst].opcode() {
            opcode @ (Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem) => {
                self.isa.division == Division::Trapping
                    && !is_safe_divisor(self.func, opcode, self.func.dfg.inst_args(inst)[1])
            }
            opcode => opcode.can_trap(),
        }
    }

    pub fn is_big_endian(&self) -> bool {
        self.isa.target.endianness() == cranelift_bpf_asm::Endianness::Big
    }

    pub fn is_local_call(&self, inst: Inst) -> bool {
        matches!(self.func.dfg.insts[inst], InstructionData::Call { func_ref, .. }
            if matches!(self.callees[func_ref], Some(Callee::Local(_))))
    }

    pub fn float_operation(&self, inst: Inst) -> Option<Operation> {
        match intrinsic(self.func, self.callees, inst)? {
            Intrinsic::Float(operation) => Some(operation),
            _ => None,
        }
    }

    pub fn is_volatile_load(&self, inst: Inst) -> bool {
        intrinsic(self.func, self.callees, inst) == Some(Intrinsic::VolatileLoad)
    }

    pub fn is_memcmp(&self, inst: Inst) -> bool {
        matches!(self.func.dfg.insts[inst], InstructionData::Call { func_ref, .. }
            if self.func.dfg.ext_funcs[func_ref].name == ExternalName::LibCall(LibCall::Memcmp))
    }

    fn call_effect(&self, inst: Inst, callee: ir::FuncRef) -> Effect {
        use Intrinsic::*;
        let (dfg, args) = (&self.func.dfg, self.func.dfg.inst_args(inst));
        let is_tail = dfg.insts[inst].opcode() == Opcode::ReturnCall;
        let (fills, align) = match (self.callees[callee], &dfg.ext_funcs[callee].name) {
            (Some(Callee::Local(index)), _) => {
                return Effect::Call(Call::keeping(self.kept_args[index]));
            }
            (Some(Callee::Helper { helper, .. }), _) if helper.control != Control::CallsBack => {
                return Effect::Call(Call {
                    kept: helper.kept_args,
                    only_read: helper.read_args,
                    filled: helper.filled_args,
                    sized: helper.sized_args,
                });
            }
            _ if is_tail => return Effect::Call(Call::KEEPS_ALL),
            (Some(Callee::Intrinsic(intrinsic)), _) => match (intrinsic, args) {
                (Opaque | Forget | ArenaPointer | ArenaAddress | Float(_), _) => {
                    return Effect::None;
                }
                (DiscardSlot, &[slot]) if !dfg.has_results(inst) => return Effect::Discard(slot),
                (VolatileLoad, _) => return Effect::Call(Call::default()),
                (VolatileStore, _) => return Effect::Call(Call::keeping(1)),
                (AlignedCopy(align) | AlignedMove(align), _) => (false, align),
                (AlignedFill(align), _) => (true, align),
                _ => return Effect::Call(Call::KEEPS_ALL),
            },
            (None, ExternalName::LibCall(LibCall::Memcpy | LibCall::Memmove)) => (false, 1),
            (None, ExternalName::LibCall(LibCall::Memset)) => (true, 1),
            (None, ExternalName::LibCall(LibCall::Memcmp)) => {
                let only_read = 0b11;
                return Effect::Call(Call {
                    only_read,
                    ..Call::default()
                });
            }
            _ => return Effect::Call(Call::KEEPS_ALL),
        };
        // The result is the first operand.
        let is_returned = (dfg.inst_results(inst).iter()).any(|&result| self.uses[result] > 0);
        match *args {
            [to, from, size]
                if let Some(Ok(size)) = self.int(size).map(u32::try_from)
                    && self.ty(to) == I64
                    && (self.ty(from) == I64 || (fills && self.ty(from).bits() < 64))
                    && align.is_power_of_two()
                    && !is_returned =>
            {
                let from = if fills {
                    Source::Byte(from)
                } else {
                    Source::Memory(from)
                };
                let align = align.into();
                Effect::Bulk(Bulk {
                    to,
                    from,
                    size,
                    align,
                })
            }
            _ => Effect::Call(Call::keeping(is_returned.into())),
        }
    }

    /// A load in the target's byte order, which says nothing of its alignment.
    pub fn make_load(&mut self, ty: Type, pointer: Value, offset: i32, before: Inst) -> Value {
        self.before(before).ins().load(ty, PLAIN, pointer, offset)
    }

    pub fn make_store(&mut self, value: Value, pointer: Value, offset: i32, before: Inst) -> Inst {
        (self.before(before).ins()).store(PLAIN, value, pointer, offset)
    }
}
