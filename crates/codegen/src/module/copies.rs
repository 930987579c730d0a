//! Inlines the routines behind `memcpy` and its like, where their bytes need checks of their own.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{ExtFuncData, ExternalName, Function, Inst, InstBuilder};

use super::splice::Caller;
use super::{Result, routines, survey};
use crate::abi::Routine;
use crate::clif::before;
use crate::job::Member;
use crate::opt::Surroundings;

/// The calls are in the order of the function.
pub(super) fn inline(
    member: &mut Member,
    calls: &[(Inst, Routine)],
    around: Surroundings,
) -> Result<()> {
    let body = &mut member.function.body;
    let calls = Vec::from_iter(
        calls
            .iter()
            .map(|&(call, it)| (conform(body, call, it), it)),
    );
    body.dfg.resolve_all_aliases();
    let mut caller = Caller::new(member);
    for (call, routine) in calls.into_iter().rev() {
        let built = routines::build(routine, around.isa);
        let callee = survey::admit(built, around.isa, around.environment)?;
        (caller.splice(call, &callee)).map_err(|it| it.in_function(&member.function.name))?;
    }
    (member.function.body, member.calls.callees) = caller.finish();
    Ok(())
}

/// Replaces a call by one that has the arguments and the results of its routine.
fn conform(func: &mut Function, call: Inst, routine: Routine) -> Inst {
    let callee = ExtFuncData {
        name: ExternalName::testcase(format!("{routine:?}")),
        signature: func.import_signature(routine.signature()),
        colocated: false,
        patchable: false,
    };
    let (callee, mut args) = (
        func.import_function(callee),
        func.dfg.inst_args(call).to_vec(),
    );
    let used = func.dfg.inst_results(call).first().copied();
    let mut cursor = before(func, call);
    for arg in &mut args {
        if cursor.func.dfg.value_type(*arg) != I64 {
            *arg = cursor.ins().uextend(I64, *arg);
        }
    }
    let conformed = cursor.ins().call(callee, &args);
    if let Some(used) = used {
        // All but `memcmp` give back their first argument.
        let mut result = *(cursor.func.dfg.inst_results(conformed).first()).unwrap_or(&args[0]);
        if cursor.func.dfg.value_type(used) == I32 {
            result = cursor.ins().ireduce(I32, result);
        }
        func.dfg.detach_inst_results(call);
        func.dfg.change_to_alias(used, result);
    }
    func.layout.remove_inst(call);
    conformed
}
