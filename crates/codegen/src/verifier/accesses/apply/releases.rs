//! Gives back the locks and records that a program holds when a guard fires.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, FuncRef, Function, Inst, InstBuilder, InstructionData,
    Signature,
};
use cranelift_codegen::isa::CallConv;

use super::values::zero;
use crate::clif::{new_cold_block, split_after};
use crate::job::Callees;
use crate::unit::Environment;
use crate::verifier::accesses::plan::{Release, Releaser};

pub(super) fn release_before_trap(
    func: &mut Function,
    callees: &mut Callees,
    environment: &dyn Environment,
    trap: Inst,
    releases: &[Release],
) {
    let (InstructionData::CondTrap { arg, code, .. }, location) =
        (func.dfg.insts[trap], func.srcloc(trap))
    else {
        return;
    };
    let Some(rest) = split_after(func, trap) else {
        return;
    };
    let first = new_cold_block(func);
    func.replace(trap).brif(arg, first, &[], rest, &[]);
    let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(first);
    release(&mut cursor, callees, environment, releases);
    cursor.ins().trap(code);
}

/// `resume` is the `%resume_trap` that ends a cleanup, with the trap after it.
pub(super) fn release_after_cleanup(
    func: &mut Function,
    callees: &mut Callees,
    environment: &dyn Environment,
    resume: Inst,
    releases: &[Release],
) {
    let Some(block) = func.layout.inst_block(resume) else {
        return;
    };
    let (location, end) = (func.srcloc(resume), func.dfg.make_block());
    func.layout.split_block(end, resume);
    let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(block);
    release(&mut cursor, callees, environment, releases);
    cursor.ins().jump(end, &[]);
}

fn release(
    cursor: &mut FuncCursor,
    callees: &mut Callees,
    environment: &dyn Environment,
    releases: &[Release],
) {
    for release in releases {
        let after = release.may_be_null.then(|| {
            let [held, after] = [(); 2].map(|()| new_cold_block(cursor.func));
            cursor.ins().brif(release.value, held, &[], after, &[]);
            cursor.goto_bottom(held);
            after
        });
        let callee = match release.function {
            Releaser::Imported(callee) => callee,
            Releaser::Helper(number) => import_helper(cursor.func, callees, environment, number),
        };
        let params = cursor.func.dfg.signatures[cursor.func.dfg.ext_funcs[callee].signature]
            .params
            .clone();
        let mut args = vec![release.value];
        args.extend(params.iter().skip(1).map(|it| zero(cursor, it.value_type)));
        cursor.ins().call(callee, &args);
        if let Some(after) = after {
            cursor.ins().jump(after, &[]);
            cursor.goto_bottom(after);
        }
    }
}

fn import_helper(
    func: &mut Function,
    callees: &mut Callees,
    environment: &dyn Environment,
    number: i32,
) -> FuncRef {
    let mut signature = Signature::new(CallConv::SystemV);
    let prototype = environment.prototype(number);
    signature.params = vec![AbiParam::new(I64); prototype.map_or(1, |it| it.arguments.len())];
    let name = ExternalName::testcase(format!("bpf_{}", prototype.map_or("", |it| it.name)));
    let signature = func.import_signature(signature);
    let callee = func.import_function(ExtFuncData {
        name,
        signature,
        colocated: false,
        patchable: false,
    });
    callees[callee] = environment.helper(number);
    callee
}
