//! Refuses invalid CLIF, and the types and operands that BPF has nothing for.

use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{self, ArgumentPurpose, InstructionData, Opcode, Type, types};
use cranelift_codegen::settings::Flags;

use crate::unit::UNKNOWN_CALLEE;
use crate::{CompileError, ErrorKind};

pub(crate) fn verify(name: &str, func: &ir::Function, flags: &Flags) -> Result<(), CompileError> {
    if func.layout.entry_block().is_none() {
        return Err(CompileError::in_function(
            name,
            ErrorKind::Invalid,
            "the function has no body",
        ));
    }
    if flags.enable_verifier()
        && let Err(errors) = cranelift_codegen::verify_function(func, flags)
        && let Some(first) = errors.0.into_iter().next()
    {
        let mut error = CompileError::in_function(name, ErrorKind::Invalid, first.message);
        match first.location {
            AnyEntity::Function => {}
            // Cranelift's verifier takes these only with one of its own ISAs.
            AnyEntity::Inst(inst)
                if matches!(
                    func.dfg.insts[inst].opcode(),
                    Opcode::GetPinnedReg
                        | Opcode::SetPinnedReg
                        | Opcode::GetFramePointer
                        | Opcode::GetReturnAddress
                ) =>
            {
                error = CompileError::at(
                    name,
                    func,
                    inst,
                    ErrorKind::Unsupported,
                    why_unsupported(func, inst),
                );
            }
            AnyEntity::Inst(inst) => {
                (error.instruction, error.location) = (
                    Some(first.context.unwrap_or_else(|| inst.to_string())),
                    func.srcloc(inst),
                )
            }
            entity => error.cause = format!("{entity}: {}", error.cause),
        }
        return Err(error);
    }
    signature(&func.signature)
        .map_err(|cause| CompileError::in_function(name, ErrorKind::Unsupported, cause))
}

fn value_type(ty: Type) -> Result<(), String> {
    match ty {
        _ if ty.is_int() || ty.is_float() => Ok(()),
        _ => Err(format!(
            "BPF has no vectors, so the type {ty} is not supported"
        )),
    }
}

pub(crate) fn signature(signature: &ir::Signature) -> Result<(), String> {
    signature
        .params
        .iter()
        .chain(&signature.returns)
        .try_for_each(|param| match param.purpose {
            ArgumentPurpose::StructArgument(_) => {
                Err("a struct cannot be passed by value: pass its address".into())
            }
            _ => value_type(param.value_type),
        })
}

/// Every value comes from a parameter of the function or from a result, so no other type need be checked.
pub(crate) fn instruction(func: &ir::Function, inst: ir::Inst) -> Result<(), String> {
    let dfg = &func.dfg;
    dfg.inst_results(inst)
        .iter()
        .try_for_each(|&result| value_type(dfg.value_type(result)))?;
    let address = match dfg.insts[inst] {
        InstructionData::Load { arg, .. }
        | InstructionData::LoadNoOffset {
            opcode: Opcode::AtomicLoad,
            arg,
            ..
        } => arg,
        InstructionData::Store { args, .. } | InstructionData::StoreNoOffset { args, .. } => {
            args[1]
        }
        InstructionData::AtomicRmw {
            args: [address, _], ..
        }
        | InstructionData::AtomicCas {
            args: [address, ..],
            ..
        } => address,
        InstructionData::TryCall { .. } | InstructionData::TryCallIndirect { .. } => {
            return Err(why_unsupported(func, inst));
        }
        _ => return Ok(()),
    };
    if dfg.value_type(address) == types::I64 {
        Ok(())
    } else {
        Err(ADDRESS_WIDTH.into())
    }
}

const ADDRESS_WIDTH: &str = "an address in BPF is an i64";

/// The cause, for an instruction that no rule lowers.
pub(crate) fn why_unsupported(func: &ir::Function, inst: ir::Inst) -> String {
    match func.dfg.insts[inst].opcode() {
        Opcode::CallIndirect | Opcode::ReturnCallIndirect => UNKNOWN_CALLEE.into(),
        Opcode::TryCall | Opcode::TryCallIndirect | Opcode::GetExceptionHandlerAddress => {
            "exceptions are not supported".into()
        }
        Opcode::StackAddr | Opcode::SymbolValue | Opcode::FuncAddr => ADDRESS_WIDTH.into(),
        opcode => format!("`{opcode}` is not supported: BPF has nothing like it"),
    }
}
