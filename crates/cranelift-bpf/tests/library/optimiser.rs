//! What the optimiser inlines, and what becomes of an inlined function.

use cranelift_bpf::prelude::*;
use cranelift_bpf::{Bindings, RelocationKind};

use crate::support::{TRUSTED, call, new_module, program};

/// A program that calls `double`, which keeps its argument in a slot.
fn doubling(linkage: Linkage, adjust: impl FnOnce(&mut BpfModule, FuncId)) -> CompiledModule {
    let mut module = new_module();
    let double = module.declare_function("double", linkage, &signature(&[I64], &[I64]));
    let double = double.unwrap();
    let built = module.build(double, |module, b, params| {
        b.set_srcloc(module.source_location("double.src", 7, 1, "x + x"));
        let variable = b.stack_buffer(8);
        b.ins().store(TRUSTED, params[0], variable, 0);
        let [x, y] = [(); 2].map(|()| b.ins().load(I64, TRUSTED, variable, 0));
        let sum = b.ins().iadd(x, y);
        b.ins().return_(&[sum]);
        Ok(())
    });
    built.unwrap();
    program(&mut module, "main", "raw_tp", |module, b, _| {
        let number = b.call_helper(Helper::KtimeGetNs, &[]);
        call(module, b, double, &[number])
    });
    adjust(&mut module, double);
    module.finish().unwrap()
}

fn makes_a_call(module: &CompiledModule) -> bool {
    let relocations = &module.function("main").unwrap().relocations;
    (relocations.iter()).any(|relocation| relocation.kind == RelocationKind::Call)
}

#[test]
fn a_small_function_is_inlined_with_its_source_line() {
    let module = doubling(Linkage::Local, |_, _| {});
    let main = module.function("main").unwrap();
    assert!(!makes_a_call(&module));
    assert_eq!(main.frame_size, 0);
    let mut lines =
        (main.source_locations.iter()).filter_map(|run| module.source_line(run.location));
    assert!(lines.any(|line| line.text == "x + x"));
}

#[test]
fn an_inlined_function_is_still_found_and_run_by_name() {
    let module = doubling(Linkage::Local, |_, _| {});
    assert!(module.function("double").unwrap().is_inlined);
    assert_eq!(
        module.interpreter().unwrap().run("double", &[21]).unwrap(),
        42
    );
    assert!(
        !module
            .link("double", &Bindings::new())
            .unwrap()
            .bytes()
            .is_empty()
    );
}

#[test]
fn a_function_may_refuse_to_be_inlined() {
    let never = |module: &mut BpfModule, id| module.set_inline(id, false).unwrap();
    assert!(makes_a_call(&doubling(Linkage::Local, never)));
}

#[test]
fn a_global_subprogram_is_inlined_only_if_nothing_may_replace_it() {
    let fixed = |module: &mut BpfModule, id| module.set_replaceable(id, false).unwrap();
    assert!(makes_a_call(&doubling(Linkage::Export, |_, _| {})));
    assert!(!makes_a_call(&doubling(Linkage::Export, fixed)));
}
