//! Calls to functions, helpers and LLVM's intrinsics.

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::asm::NarrowSize;
use cranelift_bpf::codegen::ir::{self, AbiParam, InstBuilder, LibCall, TrapCode, types};
use cranelift_bpf::codegen::isa::CallConv;
use cranelift_bpf::module::{FuncId, FuncOrDataId};
use cranelift_bpf::{Intrinsic, Module as _, import_helper_number, import_intrinsic};
use llvm_sys::LLVMLinkage::LLVMInternalLinkage;
use llvm_sys::LLVMValueKind::{
    LLVMConstantExprValueKind, LLVMFunctionValueKind, LLVMPoisonValueKind,
};

use super::instruction::condition;
use super::{Translator, scalar, words};
use crate::data::constant_address;
use crate::llvm::Value;

const TRAP: TrapCode = TrapCode::unwrap_user(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Callee {
    Declared(FuncId),
    Helper(i32),
    Library(LibCall),
    Intrinsic(Intrinsic),
}

/// The C library's function that `callee` declares, if it is one that code generators know.
pub(crate) fn library_routine(callee: Value) -> Option<LibCall> {
    let is_external = callee.kind() == LLVMFunctionValueKind && callee.is_declaration();
    (is_external && matches!(callee.name(), "memcmp" | "bcmp")).then_some(LibCall::Memcmp)
}

impl<'m> Translator<'_, 'm> {
    pub(super) fn call(&mut self, call: Value<'m>) -> Result<Vec<ir::Value>> {
        let (callee, mut operands) = call.call_parts();
        if let Some((text, constraints)) = callee.as_assembly() {
            return self.assembly(text, constraints, &operands);
        }
        if let Some(name) = callee.name().strip_prefix("llvm.") {
            return self.intrinsic(name, call, &operands);
        }
        self.choose_undefined_arguments(callee, &mut operands);
        let args = self.all_values(&operands)?;
        if let Some(routine) = library_routine(callee) {
            return Ok(self.call_as_is(Callee::Library(routine), &args, &words(call.ty())?));
        }
        match callee.kind() {
            LLVMFunctionValueKind => {
                let by_value =
                    (1..=operands.len()).any(|place| callee.has_attribute(place, "byval"));
                ensure!(!by_value, "a call that passes a large struct by value");
                ensure!(
                    operands.len() == callee.params().count(),
                    "a call with variable arguments"
                );
                let FuncOrDataId::Func(id) = self.importer.symbol(callee)? else {
                    unreachable!("it was declared as a function");
                };
                let function = self.function_ref(id);
                let call = self.builder.ins().call(function, &args);
                Ok(self.builder.inst_results(call).to_vec())
            }
            // C declares a helper as a function pointer that holds its number.
            LLVMConstantExprValueKind => {
                let (None, number) = constant_address(self.importer.ir, callee)? else {
                    bail!("an indirect call");
                };
                let mut results = self.call_as_is(
                    Callee::Helper(number.try_into()?),
                    &args,
                    &words(call.ty())?,
                );
                if call.ty().is_bool() {
                    results[0] = self.builder.ins().band_imm_u(results[0], 1);
                }
                Ok(results)
            }
            _ => bail!("an indirect call"),
        }
    }

    /// LLVM passes `poison` for a parameter that the callee ignores, but the verifier still checks
    /// the arguments of a global subprogram. Any value is right, and llc's is whatever the register
    /// holds. The nearest thing in CLIF is the caller's own parameter in that place.
    fn choose_undefined_arguments(&self, callee: Value<'m>, operands: &mut [Value<'m>]) {
        if callee.kind() == LLVMFunctionValueKind && callee.linkage() != LLVMInternalLinkage {
            for (operand, own) in operands.iter_mut().zip(self.function.params()) {
                if operand.kind() == LLVMPoisonValueKind && operand.ty() == own.ty() {
                    *operand = own;
                }
            }
        }
    }

    /// A call whose signature is that of its arguments.
    pub(super) fn call_as_is(
        &mut self,
        callee: Callee,
        args: &[ir::Value],
        results: &[ir::Type],
    ) -> Vec<ir::Value> {
        let signature = ir::Signature {
            params: args
                .iter()
                .map(|&arg| AbiParam::new(self.type_of(arg)))
                .collect(),
            returns: results.iter().copied().map(AbiParam::new).collect(),
            call_conv: CallConv::SystemV,
        };
        let function = self.callee_ref(callee, signature);
        let call = self.builder.ins().call(function, args);
        self.builder.inst_results(call).to_vec()
    }

    pub(super) fn callee_ref(&mut self, callee: Callee, signature: ir::Signature) -> ir::FuncRef {
        let func = &mut *self.builder.func;
        let entry = self.callees.entry((callee, signature));
        *entry.or_insert_with_key(|(_, signature)| match callee {
            Callee::Declared(id) => self.importer.module.declare_func_in_func(id, func),
            Callee::Helper(number) => import_helper_number(func, number, signature.clone()),
            Callee::Library(routine) => {
                let signature = func.import_signature(signature.clone());
                func.import_function(ir::ExtFuncData {
                    name: ir::ExternalName::LibCall(routine),
                    signature,
                    colocated: false,
                    patchable: false,
                })
            }
            Callee::Intrinsic(intrinsic) => import_intrinsic(func, intrinsic, signature.clone()),
        })
    }

    fn intrinsic(
        &mut self,
        name: &str,
        call: Value<'m>,
        operands: &[Value<'m>],
    ) -> Result<Vec<ir::Value>> {
        let alignment = |pointers| {
            (0..pointers)
                .map(|index| call.argument_alignment(index))
                .fold(8, u64::min) as u8
        };
        let (intrinsic, operands) = match name.split('.').collect::<Vec<_>>()[..] {
            ["lifetime", "start", ..] | ["assume" | "experimental" | "dbg", ..] => {
                return Ok(Vec::new());
            }
            ["lifetime", "end", ..] if !self.slots.contains_key(&operands[0]) => {
                return Ok(Vec::new());
            }
            ["lifetime", "end", ..] => (Intrinsic::DiscardSlot, operands),
            ["memcpy", ..] => (Intrinsic::AlignedCopy(alignment(2)), &operands[..3]),
            ["memmove", ..] => (Intrinsic::AlignedMove(alignment(2)), &operands[..3]),
            ["memset", ..] => (Intrinsic::AlignedFill(alignment(1)), &operands[..3]),
            ["bpf", "load", "byte"] => (Intrinsic::LoadPacket(NarrowSize::B), operands),
            ["bpf", "load", "half"] => (Intrinsic::LoadPacket(NarrowSize::H), operands),
            ["bpf", "load", "word"] => (Intrinsic::LoadPacket(NarrowSize::W), operands),
            // These two only hide a value from LLVM's optimiser. llc removes them before it selects instructions.
            ["bpf", "passthrough", ..] => return self.all_values(&operands[1..]),
            ["bpf", "compare", ..] => {
                let condition = condition(Self::number(operands[0])?)?;
                let args = self.all_values(&operands[1..])?;
                return Ok(vec![self.builder.ins().icmp(condition, args[0], args[1])]);
            }
            ["trap"] => return Ok(self.trap()),
            _ => {
                return Ok(vec![
                    self.arithmetic(name, call, operands)
                        .with_context(|| format!("in `llvm.{name}`"))?,
                ]);
            }
        };
        let args = self.all_values(operands)?;
        Ok(self.call_as_is(Callee::Intrinsic(intrinsic), &args, &words(call.ty())?))
    }

    /// A trap that does not end the block, as a call with no results.
    pub(super) fn trap(&mut self) -> Vec<ir::Value> {
        let always = self.constant(types::I8, 1);
        self.builder.ins().trapnz(always, TRAP);
        Vec::new()
    }

    fn arithmetic(
        &mut self,
        name: &str,
        call: Value<'m>,
        operands: &[Value<'m>],
    ) -> Result<ir::Value> {
        ensure!(!call.ty().is_bool(), "arithmetic on `i1`");
        let bits = i64::from(scalar(call.ty())?.bits());
        let args = self.all_values(operands)?;
        let is_rotation = operands.first() == operands.get(1);
        let ins = self.builder.ins();
        Ok(
            match (
                name.rsplit_once('.').map_or(name, |(stem, _)| stem),
                &args[..],
            ) {
                ("bswap", &[x]) => ins.bswap(x),
                ("bitreverse", &[x]) => ins.bitrev(x),
                ("ctpop", &[x]) => ins.popcnt(x),
                ("ctlz", &[x, _]) => ins.clz(x),
                ("cttz", &[x, _]) => ins.ctz(x),
                ("abs", &[x, _]) => ins.iabs(x),
                ("umin", &[x, y]) => ins.umin(x, y),
                ("umax", &[x, y]) => ins.umax(x, y),
                ("smin", &[x, y]) => ins.smin(x, y),
                ("smax", &[x, y]) => ins.smax(x, y),
                ("usub.sat", &[x, y]) => {
                    let greater = ins.umax(x, y);
                    self.builder.ins().isub(greater, y)
                }
                ("uadd.sat", &[x, y]) => {
                    let room = ins.bnot(y);
                    let lesser = self.builder.ins().umin(x, room);
                    self.builder.ins().iadd(lesser, y)
                }
                ("fshl", &[x, _, count]) if is_rotation => ins.rotl(x, count),
                ("fshr", &[x, _, count]) if is_rotation => ins.rotr(x, count),
                (stem @ ("fshl" | "fshr"), &[high, low, _]) => {
                    let count = Self::number(operands[2])?.rem_euclid(bits);
                    ensure!(count != 0, "a funnel shift by 0");
                    let left = if stem == "fshl" { count } else { bits - count };
                    let high = ins.ishl_imm_u(high, left);
                    let low = self.builder.ins().ushr_imm_u(low, bits - left);
                    self.builder.ins().bor(high, low)
                }
                _ => bail!("the intrinsic `llvm.{name}`"),
            },
        )
    }
}
