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

#[test]
fn a_repeated_difference_is_not_kept_at_the_price_of_a_spill() {
    let mut module = new_module();
    program(&mut module, "main", "xdp", |_, b, context| {
        let [kind, port] = [12, 16].map(|field| b.ins().load(I32, TRUSTED, context, field));
        let done = b.create_block();
        for rule in 0..200 {
            let low = b.ins().iconst(I32, 1000 + 100 * (rule % 100));
            let difference = b.ins().isub(port, low);
            let is_near = b
                .ins()
                .icmp_imm_u(IntCC::UnsignedLessThanOrEqual, difference, 9);
            let is_kind = b.ins().icmp_imm_u(IntCC::Equal, kind, rule);
            let (matches, next) = (b.ins().band(is_near, is_kind), b.create_block());
            b.ins().brif(matches, done, &[], next, &[]);
            b.switch_to_block(next);
        }
        let none = b.ins().iconst(I64, 0);
        b.ins().return_(&[none]);
        b.switch_to_block(done);
        b.ins().iconst(I64, 1)
    });
    assert_eq!(
        module
            .finish()
            .unwrap()
            .function("main")
            .unwrap()
            .frame_size,
        0
    );
}
