//! Finds the functions that are given the address of a field of the context or of a socket.
//!
//! The verifier takes no arithmetic on those pointers, so the offset must end up in each load and
//! store, which only inlining allows.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value, ValueDef};

use super::Module;
use crate::clif::{constant, definition};
use crate::facts::Outcome;
use crate::job::Member;
use crate::unit::Callee;

/// Deeper sums and loads are not followed.
const MOST_STEPS: u32 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Pointer {
    #[default]
    Other,
    /// The context, or what may be a socket.
    Rigid,
    Field,
}

/// The first five parameters, each as the worst that any call passes.
type Params = [Pointer; 5];

pub(super) fn takes_a_field(module: Module) -> Vec<bool> {
    let mut params = vec![Params::default(); module.members.len()];
    for &index in module.bottom_up.iter().rev() {
        let member = &module.members[index];
        let mut own = params[index];
        if member.function.context.is_some() {
            own[0] = Pointer::Rigid;
        }
        for (callee, args) in member.local_calls() {
            for (param, &arg) in params[callee].iter_mut().zip(args) {
                *param = classify(module, member, own, arg, MOST_STEPS).max(*param);
            }
        }
    }
    params
        .iter()
        .map(|it| it.contains(&Pointer::Field))
        .collect()
}

fn classify(module: Module, member: &Member, params: Params, value: Value, steps: u32) -> Pointer {
    let func = &member.function.body;
    if func.dfg.value_type(value) != I64 || steps == 0 {
        return Pointer::Other;
    }
    if let ValueDef::Param(block, index) = func.dfg.value_def(value) {
        let is_entry = func.layout.entry_block() == Some(block);
        return params
            .get(index)
            .copied()
            .filter(|_| is_entry)
            .unwrap_or_default();
    }
    let follows = |base| classify(module, member, params, base, steps - 1) != Pointer::Other;
    let gives_object = |number| {
        let outcome = module.environment.prototype(number).map(|it| it.outcome);
        outcome == Some(Outcome::NullableObject)
    };
    match definition(func, value) {
        Some(InstructionData::Binary {
            opcode: Opcode::Iadd,
            args: [base, offset],
        }) if constant(func, offset).is_some() && follows(base) => Pointer::Field,
        Some(InstructionData::Load {
            opcode: Opcode::Load,
            arg,
            ..
        }) if classify(module, member, params, arg, 2) != Pointer::Other => Pointer::Rigid,
        Some(InstructionData::Call { func_ref, .. }) if matches!(member.calls.callees[func_ref], Some(Callee::Helper { number, .. }) if gives_object(number)) => {
            Pointer::Rigid
        }
        _ => Pointer::Other,
    }
}
