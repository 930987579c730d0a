//! What BPF adds to a `FunctionBuilder`.

use cranelift_codegen::ir::{
    AbiParam, Block, InstBuilder, MemFlagsData, Signature, StackSlotData, StackSlotKind, Type,
    Value, types,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;

use crate::imports::import_data;
use crate::{DataId, Error, Helper, Intrinsic, ProbeArch, Result, import_helper, import_intrinsic};

/// A signature with these types. BPF has one calling convention.
pub fn signature(params: &[Type], returns: &[Type]) -> Signature {
    let convert = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature {
        params: convert(params),
        returns: convert(returns),
        call_conv: CallConv::SystemV,
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for cranelift_frontend::FunctionBuilder<'_> {}
}

/// Operations of BPF that CLIF has no instruction for, on a [`FunctionBuilder`].
pub trait BpfBuilder: sealed::Sealed {
    /// Calls a helper. The result has the type in [`Helper::signature`], and is an `i64` zero for
    /// a helper that returns nothing. The arguments may have any integer type up to `i64`.
    fn call_helper(&mut self, helper: Helper, args: &[Value]) -> Value;

    /// The address of data, the pointer to a map, or the number that CO-RE gives, as an `i64`.
    fn address_of(&mut self, data: DataId) -> Value;

    /// The address of a new stack slot, aligned to eight bytes, for a helper to fill.
    fn stack_buffer(&mut self, bytes: u32) -> Value;

    /// The address of a new stack slot that holds `value`, as a map's helpers take a key.
    fn address_of_copy(&mut self, value: Value) -> Value;

    /// Goes on in a new block if `condition` is not zero, and else jumps to `otherwise`. This is
    /// the shape of each null check and bounds check that the verifier asks for.
    fn continue_if(&mut self, condition: Value, otherwise: Block);

    /// `value`, with nothing assumed about it. It is computed here, and merged with no other value.
    fn opaque(&mut self, value: Value) -> Value;

    /// A load that happens exactly once, here, and at the width of `ty`.
    fn volatile_load(&mut self, ty: Type, address: Value) -> Value;

    /// A store that happens exactly once, here, and at the width of `value`.
    fn volatile_store(&mut self, value: Value, address: Value);

    /// An `i8` that is 1 while the program's loop budget lasts. A loop that leaves on 0 needs no
    /// other bound. The target must have [`Feature::MayGoto`](crate::Feature::MayGoto).
    fn can_loop(&mut self) -> Value;

    /// The pointer for loads, stores and atomics at `address` in the module's arena. The address of
    /// a variable in the arena needs no such cast.
    fn arena_pointer(&mut self, address: Value) -> Value;

    /// The address that user space has for a pointer into the module's arena. Null stays null.
    fn arena_address(&mut self, pointer: Value) -> Value;

    /// Calls any intrinsic, and gives its result if `result` names a type.
    fn call_intrinsic(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Value],
        result: Option<Type>,
    ) -> Option<Value>;

    /// The probed function's argument at `index`, from 0, in a kprobe or uprobe. It is an `i64`.
    /// For a system call's, use [`syscall_argument`](Self::syscall_argument).
    ///
    /// # Errors
    ///
    /// If `arch` passes that argument on the stack.
    fn probe_argument(&mut self, arch: ProbeArch, context: Value, index: usize) -> Result<Value>;

    /// The system call's argument at `index`, from 0, in a `ksyscall` program. It is an `i64`.
    ///
    /// The probed function, such as `__x64_sys_write`, takes only a pointer to the caller's
    /// registers. This reads one through [`Helper::ProbeReadKernel`], which needs a licence that is
    /// compatible with the GPL. RISC-V has such functions from Linux 6.6 and PowerPC from 6.1, while
    /// [`Body::argument`](crate::build::Body::argument) serves every kernel.
    ///
    /// # Errors
    ///
    /// If `index` is over 5.
    fn syscall_argument(&mut self, arch: ProbeArch, context: Value, index: usize) -> Result<Value>;

    /// The probed function's result, in a kretprobe or uretprobe. It is an `i64`.
    fn probe_result(&mut self, arch: ProbeArch, context: Value) -> Value;
}

fn signature_of(builder: &FunctionBuilder, args: &[Value], result: Option<Type>) -> Signature {
    let param = |&arg| AbiParam::new(builder.func.dfg.value_type(arg));
    Signature {
        params: args.iter().map(param).collect(),
        returns: result.map(AbiParam::new).into_iter().collect(),
        call_conv: CallConv::SystemV,
    }
}

fn intrinsic_value(b: &mut FunctionBuilder, which: Intrinsic, args: &[Value], ty: Type) -> Value {
    b.call_intrinsic(which, args, Some(ty))
        .expect("the call was given a result type")
}

fn new_slot(builder: &mut FunctionBuilder, bytes: u32, alignment: u32) -> Value {
    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, alignment.ilog2() as u8);
    let slot = builder.create_sized_stack_slot(slot);
    builder.ins().stack_addr(types::I64, slot, 0)
}

impl BpfBuilder for FunctionBuilder<'_> {
    fn call_helper(&mut self, helper: Helper, args: &[Value]) -> Value {
        let signature = signature_of(self, args, helper.result_type());
        let callee = import_helper(self.func, helper, signature);
        let call = self.ins().call(callee, args);
        match self.inst_results(call).first() {
            Some(&result) => result,
            None => self.ins().iconst(types::I64, 0),
        }
    }

    fn address_of(&mut self, data: DataId) -> Value {
        let symbol = import_data(self.func, data);
        self.ins().symbol_value(types::I64, symbol)
    }

    fn stack_buffer(&mut self, bytes: u32) -> Value {
        new_slot(self, bytes, 8)
    }

    fn address_of_copy(&mut self, value: Value) -> Value {
        let bytes = self.func.dfg.value_type(value).bytes();
        let address = new_slot(self, bytes, bytes.min(8));
        self.ins().store(MemFlagsData::trusted(), value, address, 0);
        address
    }

    fn continue_if(&mut self, condition: Value, otherwise: Block) {
        let next = self.create_block();
        self.ins().brif(condition, next, &[], otherwise, &[]);
        self.seal_block(next);
        self.switch_to_block(next);
    }

    fn opaque(&mut self, value: Value) -> Value {
        let ty = self.func.dfg.value_type(value);
        intrinsic_value(self, Intrinsic::Opaque, &[value], ty)
    }

    fn volatile_load(&mut self, ty: Type, address: Value) -> Value {
        intrinsic_value(self, Intrinsic::VolatileLoad, &[address], ty)
    }

    fn volatile_store(&mut self, value: Value, address: Value) {
        self.call_intrinsic(Intrinsic::VolatileStore, &[value, address], None);
    }

    fn can_loop(&mut self) -> Value {
        intrinsic_value(self, Intrinsic::CanLoop, &[], types::I8)
    }

    fn arena_pointer(&mut self, address: Value) -> Value {
        intrinsic_value(self, Intrinsic::ArenaPointer, &[address], types::I64)
    }

    fn arena_address(&mut self, pointer: Value) -> Value {
        intrinsic_value(self, Intrinsic::ArenaAddress, &[pointer], types::I64)
    }

    fn call_intrinsic(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Value],
        result: Option<Type>,
    ) -> Option<Value> {
        let signature = signature_of(self, args, result);
        let callee = import_intrinsic(self.func, intrinsic, signature);
        let call = self.ins().call(callee, args);
        self.inst_results(call).first().copied()
    }

    fn probe_argument(&mut self, arch: ProbeArch, context: Value, index: usize) -> Result<Value> {
        let offsets = arch.registers().arguments;
        let &offset = offsets.get(index).ok_or_else(|| {
            let cause = format!("{arch:?} passes only {} in registers", offsets.len());
            Error::invalid(format!("argument {index}"), cause)
        })?;
        let flags = MemFlagsData::trusted();
        Ok(self.ins().load(types::I64, flags, context, offset))
    }

    fn syscall_argument(&mut self, arch: ProbeArch, context: Value, index: usize) -> Result<Value> {
        let offsets = arch.registers().syscall_arguments;
        let &offset = offsets.get(index).ok_or_else(|| {
            let cause = format!("a system call has only {}", offsets.len());
            Error::invalid(format!("argument {index}"), cause)
        })?;
        let registers = self.probe_argument(arch, context, 0)?;
        let source = self.ins().iadd_imm_u(registers, offset as i64);
        let (buffer, size) = (self.stack_buffer(8), self.ins().iconst(types::I32, 8));
        self.call_helper(Helper::ProbeReadKernel, &[buffer, size, source]);
        let flags = MemFlagsData::trusted();
        Ok(self.ins().load(types::I64, flags, buffer, 0))
    }

    fn probe_result(&mut self, arch: ProbeArch, context: Value) -> Value {
        let (flags, offset) = (MemFlagsData::trusted(), arch.registers().result);
        self.ins().load(types::I64, flags, context, offset)
    }
}
