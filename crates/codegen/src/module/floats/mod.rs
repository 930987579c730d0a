//! Takes the floats out of a function, so that no later step meets one. Each becomes the integer
//! of its bits, and each operation becomes logic on those, or a call of a routine.

mod expand;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{self, Inst, InstBuilder, Opcode, Type, Value, types};
use cranelift_frontend::FunctionBuilder;

use self::expand::Expander;
use crate::clif::{check, instructions};
use crate::float::{Operation, Operator, Step};
use crate::job::Callees;
use crate::unit::UnitFunction;
use crate::{CompileError, ErrorKind};

pub(super) fn occur_in(func: &ir::Function) -> bool {
    let signatures = func.dfg.signatures.values().chain([&func.signature]);
    let mut params = signatures.flat_map(|it| it.params.iter().chain(&it.returns));
    params.any(|param| param.value_type.is_float())
        || (func.dfg.values()).any(|value| func.dfg.value_type(value).is_float())
}

/// The function's calls have been resolved, by the signatures that were written.
pub(super) fn remove(
    function: &mut UnitFunction,
    callees: &mut Callees,
) -> Result<(), CompileError> {
    let func = &mut function.body;
    let mut operations = Vec::new();
    for inst in instructions(func) {
        let opcode = operation_of(func, inst)
            .map_err(|(kind, cause)| CompileError::at(&function.name, func, inst, kind, cause))?;
        operations.extend(opcode.map(|opcode| (inst, opcode)));
    }
    retype(func);
    let mut expander = Expander::new(callees);
    for (inst, opcode) in operations {
        expander.replace(func, inst, opcode);
    }
    func.dfg.resolve_all_aliases();
    Ok(())
}

/// What `inst` computes, unless it does the same to integers as to floats.
fn operation_of(func: &ir::Function, inst: Inst) -> Result<Option<Opcode>, (ErrorKind, String)> {
    use Opcode::*;
    let (dfg, opcode) = (&func.dfg, func.dfg.insts[inst].opcode());
    let values = dfg.inst_args(inst).iter().chain(dfg.inst_results(inst));
    let has = |ty| values.clone().any(|&value| dfg.value_type(value) == ty);
    let refuse = |cause| Err((ErrorKind::Unsupported, cause));
    match opcode {
        Call | ReturnCall => library_operation(func, inst),
        F16const | F32const | F64const | F128const | Bitcast | Fneg | Fabs | Fcopysign => {
            Ok(Some(opcode))
        }
        Fadd | Fsub | Fmul | Fdiv | Sqrt | Fma | Fcmp | Fmin | Fmax | Ceil | Floor | Trunc
        | Nearest | Fpromote | Fdemote | FcvtToSint | FcvtToUint | FcvtToSintSat
        | FcvtToUintSat | FcvtFromSint | FcvtFromUint => {
            match [types::F16, types::F128].into_iter().find(|&ty| has(ty)) {
                Some(ty) => refuse(format!(
                    "`{opcode}` is not supported for {ty}, which can only be moved and have its sign changed"
                )),
                None => Ok(Some(opcode)),
            }
        }
        X86Cvtt2dq => refuse(check::why_unsupported(func, inst)),
        _ => Ok(None),
    }
}

fn library_operation(
    func: &ir::Function,
    call: Inst,
) -> Result<Option<Opcode>, (ErrorKind, String)> {
    use ir::LibCall::*;
    use types::{F32, F64};
    let ir::InstructionData::Call { func_ref, .. } = func.dfg.insts[call] else {
        return Ok(None);
    };
    let callee = &func.dfg.ext_funcs[func_ref];
    let ir::ExternalName::LibCall(libcall) = callee.name else {
        return Ok(None);
    };
    let (opcode, ty, count) = match libcall {
        CeilF32 => (Opcode::Ceil, F32, 1),
        CeilF64 => (Opcode::Ceil, F64, 1),
        FloorF32 => (Opcode::Floor, F32, 1),
        FloorF64 => (Opcode::Floor, F64, 1),
        TruncF32 => (Opcode::Trunc, F32, 1),
        TruncF64 => (Opcode::Trunc, F64, 1),
        NearestF32 => (Opcode::Nearest, F32, 1),
        NearestF64 => (Opcode::Nearest, F64, 1),
        FmaF32 => (Opcode::Fma, F32, 3),
        FmaF64 => (Opcode::Fma, F64, 3),
        _ => return Ok(None),
    };
    let signature = &func.dfg.signatures[callee.signature];
    let fits = |params: &[ir::AbiParam], count| {
        params.len() == count && params.iter().all(|param| param.value_type == ty)
    };
    if fits(&signature.params, count) && fits(&signature.returns, 1) {
        return Ok(Some(opcode));
    }
    let cause = format!("{libcall} cannot have the signature `{signature}`");
    Err((ErrorKind::Invalid, cause))
}

fn retype(func: &mut ir::Function) {
    let ir::function::FunctionStencil {
        signature,
        dfg,
        layout,
        ..
    } = &mut func.stencil;
    let as_integer = |ty: Type| ty.is_float().then(|| ty.as_int());
    for signature in dfg.signatures.values_mut().chain([signature]) {
        for param in signature.params.iter_mut().chain(&mut signature.returns) {
            param.value_type = as_integer(param.value_type).unwrap_or(param.value_type);
        }
    }
    let mut integers = SecondaryMap::<Value, Option<Value>>::new();
    for block in layout.blocks() {
        for param in dfg.block_params(block).to_vec() {
            let ty = as_integer(dfg.value_type(param));
            integers[param] = ty.map(|ty| dfg.replace_block_param(param, ty));
        }
        for inst in layout.block_insts(block) {
            for index in 0..dfg.inst_results(inst).len() {
                let result = dfg.inst_results(inst)[index];
                let ty = as_integer(dfg.value_type(result));
                integers[result] = ty.map(|ty| dfg.replace_result(result, ty));
            }
        }
    }
    for inst in layout.blocks().flat_map(|block| layout.block_insts(block)) {
        dfg.map_inst_values(inst, |value| integers[value].unwrap_or(value));
    }
}

/// Writes the body of a routine, and gives its result.
pub(super) fn routine(
    builder: &mut FunctionBuilder,
    operation: Operation,
    args: &[Value],
) -> Value {
    let mut words: Vec<Value> = Vec::new();
    for &step in &operation.recipe().steps {
        words.push(match step {
            Step::Argument(at) if at < args.len() => args[at],
            Step::Argument(_) => builder.ins().iconst(types::I64, 0),
            Step::Constant(value) => builder.ins().iconst(types::I64, value),
            Step::Apply(operator, a, b) => {
                let opcode = match operator {
                    Operator::Add => Opcode::Iadd,
                    Operator::Subtract => Opcode::Isub,
                    Operator::Multiply => Opcode::Imul,
                    Operator::Divide => Opcode::Udiv,
                    Operator::And => Opcode::Band,
                    Operator::Or => Opcode::Bor,
                    Operator::Xor => Opcode::Bxor,
                    Operator::ShiftLeft => Opcode::Ishl,
                    Operator::ShiftRight => Opcode::Ushr,
                    Operator::ShiftRightSigned => Opcode::Sshr,
                };
                let (inst, dfg) = builder.ins().Binary(opcode, types::I64, words[a], words[b]);
                dfg.first_result(inst)
            }
        });
    }
    words[words.len() - 1]
}
