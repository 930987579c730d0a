use cranelift_bpf::asm::{CallTarget, Inst};
use cranelift_bpf::prelude::*;
use cranelift_bpf::{Result, import_helper_number};

use crate::support::*;

fn compile_call(
    target: Target,
    callee: &str,
    arguments: usize,
    result: &str,
) -> Result<CompiledModule> {
    let mut module = BpfModule::for_target(target);
    let (types, values) = (
        vec!["i64"; arguments].join(", "),
        vec!["v0"; arguments].join(", "),
    );
    let results = if result.is_empty() { "" } else { "v1 =" };
    let text = format!(
        "function %f(i64) {{
            fn0 = %{callee}({types}) {result}
        block0(v0: i64):
            {results} call fn0({values})
            return
        }}"
    );
    define_text(&mut module, &text)?;
    module.finish()
}

fn calls(compiled: &CompiledModule, number: i32) -> bool {
    (compiled.functions()[0].insts).contains(&Inst::Call(CallTarget::Helper(number)))
}

#[test]
fn every_helper_is_found_by_name_and_number_and_compiles_to_that_number() {
    for (&helper, number) in Helper::ALL.iter().zip(1..) {
        assert_eq!(Helper::from_number(number), Some(helper));
        assert_eq!(Helper::from_name(helper.name()), Some(helper));
        let arguments = helper.signature().params.len();
        let compiled = compile_call(Target::default(), &helper.to_string(), arguments, "");
        assert!(calls(&compiled.unwrap(), number), "{helper}");
    }
    assert!(Helper::ALL.is_sorted_by_key(|helper| helper.first_kernel()));
    assert_eq!([0, -1, i32::MIN, 5000].map(Helper::from_number), [None; 4]);
}

#[test]
fn a_wrong_call_is_refused() {
    let call =
        |callee, arguments, result| compile_call(Target::default(), callee, arguments, result);
    assert_refused(
        call("bpf_map_lookup_elem", 3, ""),
        &["`f`", "takes 2 arguments, not 3"],
    );
    assert_refused(call("bpf_trace_printk", 1, ""), &["2 to 5"]);
    assert_refused(call("bpf_trace_printk", 6, ""), &["2 to 5"]);
    assert_refused(call("bpf_ringbuf_submit", 2, "-> i64"), &["no result"]);
    assert_refused(call("bpf_ktime_get_ns", 0, "-> i128"), &["i128"]);
    assert_refused(
        call("bpf_no_such", 0, ""),
        &["unknown helper `bpf_no_such`"],
    );
    for arguments in 2..=5 {
        call("bpf_trace_printk", arguments, "-> i32").unwrap();
    }
}

#[test]
fn a_helper_must_not_be_newer_than_the_kernel() {
    let on = |minor| {
        compile_call(
            Target::for_kernel(KernelVersion::new(5, minor)),
            "bpf_loop",
            4,
            "",
        )
    };
    assert_refused(on(16), &["`bpf_loop`", "5.17", "5.16"]);
    on(17).unwrap();
}

#[test]
fn a_bare_number_is_not_checked() {
    let mut module = new_module();
    function(&mut module, "f", |_, b, x| {
        let callee = import_helper_number(b.func, 4000, signature(&[I64], &[I64]));
        let call = b.ins().call(callee, &[x]);
        b.inst_results(call)[0]
    });
    assert!(calls(&module.finish().unwrap(), 4000));
}

#[test]
fn a_definition_hides_the_helper_of_its_name() {
    let mut module = new_module();
    function(&mut module, "bpf_ktime_get_ns", |_, b, x| {
        b.ins().iadd_imm_u(x, 1)
    });
    let text = "function %f(i64) -> i64 {
        fn0 = %bpf_ktime_get_ns(i64) -> i64
        fn1 = %opaque(i64) -> i64
    block0(v0: i64):
        v1 = call fn0(v0)
        v2 = call fn1(v1)
        return v2
    }";
    define_text(&mut module, text).unwrap();
    let compiled = module.finish().unwrap();
    assert_eq!(compiled.interpreter().unwrap().run("f", &[4]).unwrap(), 5);
    assert!(
        compiled
            .listing(compiled.function("f").unwrap())
            .contains("  ; bpf_ktime_get_ns\n")
    );
}
