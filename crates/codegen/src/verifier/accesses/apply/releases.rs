//! Gives back the locks and records that a program holds when a guard fires.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData};

use super::imports::Imports;
use super::values::zero;
use crate::clif::{new_cold_block, split_after};
use crate::verifier::accesses::plan::{Release, Releaser};

pub(super) fn release_before_trap(
    func: &mut Function,
    imports: &mut Imports,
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
    release(&mut cursor, imports, releases);
    cursor.ins().trap(code);
}

/// `resume` is the `%resume_trap` that ends a cleanup, with the trap after it.
pub(super) fn release_after_cleanup(
    func: &mut Function,
    imports: &mut Imports,
    resume: Inst,
    releases: &[Release],
) {
    let Some(block) = func.layout.inst_block(resume) else {
        return;
    };
    let (location, end) = (func.srcloc(resume), func.dfg.make_block());
    func.layout.split_block(end, resume);
    let mut cursor = FuncCursor::new(func).with_srcloc(location).at_bottom(block);
    release(&mut cursor, imports, releases);
    cursor.ins().jump(end, &[]);
}

fn release(cursor: &mut FuncCursor, imports: &mut Imports, releases: &[Release]) {
    for release in releases {
        let after = release.may_be_null.then(|| {
            let [held, after] = [(); 2].map(|()| new_cold_block(cursor.func));
            cursor.ins().brif(release.value, held, &[], after, &[]);
            cursor.goto_bottom(held);
            after
        });
        let callee = match release.function {
            Releaser::Imported(callee) => callee,
            Releaser::Helper(number) => imports.helper(cursor.func, number),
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
