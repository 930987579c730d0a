use cranelift_bpf::prelude::*;
use cranelift_bpf::{Endianness, Error, codegen};

use crate::support::*;

fn trapping(_: &mut BpfModule, b: &mut FunctionBuilder, x: Value) -> Value {
    b.ins().trapz(x, TrapCode::unwrap_user(1));
    x
}

#[test]
fn a_front_end_that_knows_only_the_trait_works() {
    fn front_end(module: &mut dyn Module) {
        let mut context = module.make_context();
        context.func.signature.returns.push(AbiParam::new(I64));
        let time =
            module.declare_function("bpf_ktime_get_ns", Linkage::Import, &context.func.signature);
        let now = module.declare_function("now", Linkage::Export, &context.func.signature);
        let mut scratch = FunctionBuilderContext::new();
        let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
        let entry = b.create_block();
        b.switch_to_block(entry);
        let time = module.declare_func_in_func(time.unwrap(), b.func);
        let call = b.ins().call(time, &[]);
        let result = b.inst_results(call)[0];
        b.ins().return_(&[result]);
        b.seal_all_blocks();
        b.finalize(module.target_config());
        module.define_function(now.unwrap(), &mut context).unwrap();
    }
    let mut module = new_module();
    front_end(&mut module);
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    instance
        .machine()
        .define_helper(Helper::KtimeGetNs.number(), |_, _| Ok(1234));
    assert_eq!(instance.run("now", &[]).unwrap(), 1234);
}

#[test]
fn the_stand_in_isa_answers_two_questions_and_compiles_nothing() {
    let mut module = BpfModule::for_target(Target::default().with_endianness(Endianness::Big));
    assert_eq!(module.isa().pointer_type(), I64);
    assert_eq!(module.isa().endianness(), codegen::ir::Endianness::Big);
    assert_eq!(
        new_module().isa().endianness(),
        codegen::ir::Endianness::Little
    );
    let id = module.declare_function("raw", Linkage::Local, &signature(&[], &[]));
    assert_refused(
        module.define_function_bytes(id.unwrap(), 8, &[0; 8], &[]),
        &["`raw`", "not BPF"],
    );
}

#[test]
fn a_trap_gives_the_failure_verdict_of_the_section() {
    for (section, verdict) in [
        ("xdp", 0),
        ("xdp.frags/devmap", 0),
        ("tc", 2),
        ("?tcx/ingress", 2),
        ("classifier", 2),
        ("netkit/peer", 2),
        ("lwt_xmit", 2),
        ("flow_dissector", 2),
        ("socket", 0),
        ("cgroup_skb/egress", 0),
        ("cgroup/connect4", 0),
        ("cgroup/recvmsg6", 1),
        ("lsm.s/file_open", -1),
        ("lsm/audit_rule_known", 0),
        ("lsm_cgroup/socket_bind", 0),
        ("fmod_ret/security_file_open", -1),
        ("sk_skb/stream_parser", -22),
        ("kprobe/vfs_read", 0),
    ] {
        let mut module = new_module();
        let inner = function(&mut module, "inner", trapping);
        program(&mut module, "main", section, |module, b, x| {
            let result = call(module, b, inner, &[x]);
            b.ins().iadd_imm_u(result, 100)
        });
        let compiled = module.finish().unwrap();
        let mut instance = compiled.interpreter().unwrap();
        assert_eq!(instance.run("main", &[7]).unwrap(), 107);
        assert_eq!(
            instance.run("main", &[0]).unwrap() as i64,
            verdict,
            "{section}"
        );
    }
}

#[test]
fn a_section_with_no_known_verdict_needs_a_trap_value_only_if_it_can_trap() {
    let build = |traps: bool, value: Option<i64>| {
        let mut module = new_module();
        let inner = function(&mut module, "inner", |module, b, x| match traps {
            true => trapping(module, b, x),
            false => b.ins().udiv_imm_u(x, 10),
        });
        let main = program(&mut module, "main", "freplace/f", |m, b, x| {
            call(m, b, inner, &[x])
        });
        if let Some(value) = value {
            module.set_trap_value(main, value).unwrap();
        }
        module.finish()
    };
    assert_refused(build(true, None), &["`main`", "trap value"]);
    build(false, None).unwrap();
    let compiled = build(true, Some(9)).unwrap();
    assert_eq!(
        compiled.interpreter().unwrap().run("main", &[0]).unwrap(),
        9
    );
}

#[test]
fn declarations_must_agree() {
    let mut module = new_module();
    let id = function(&mut module, "f", |_, _, x| x);
    let other = signature(&[I32], &[I64]);
    assert_refused(
        module.declare_program("f", "xdp", &other),
        &["`f`", "(i32)", "(i64)"],
    );
    assert_refused(
        module.add_data("f", DataKind::Const, &[]),
        &["`f`", "more than once"],
    );
    let same = signature(&[I64], &[I64]);
    assert_refused(
        module.declare_extern("f", &same, Extern::kernel()),
        &["`f`"],
    );
    let again = module.build(id, |_, b, params| {
        b.ins().return_(params);
        Ok(())
    });
    assert!(matches!(again, Err(Error::Duplicate { name, .. }) if name == "f"));

    module
        .declare_function("g", Linkage::Local, &other)
        .unwrap();
    assert_refused(
        define_text(&mut module, "function %g() {\nblock0:\n return\n}"),
        &["`g`"],
    );
    assert_refused(module.set_inline(FuncId::from_u32(99), true), &["funcid99"]);
    assert!(matches!(module.finish(), Err(Error::Undefined { name, .. }) if name == "g"));
}

#[test]
fn a_call_must_match_what_it_calls() {
    for (callee, parts) in [
        ("%f(i32)", &["`caller`", "`f`", "declared as"][..]),
        ("%nowhere(i32)", &["`caller`", "nowhere"]),
        ("%table(i32)", &["`table` is not a function"]),
    ] {
        let mut module = new_module();
        function(&mut module, "f", |_, _, x| x);
        module.add_data("table", DataKind::Const, &[1]).unwrap();
        let text = format!(
            "function %caller(i32) {{\n fn0 = {callee}\nblock0(v0: i32):\n call fn0(v0)\n return\n}}"
        );
        define_text(&mut module, &text).unwrap();
        assert_refused(module.finish(), parts);
    }
}

#[test]
fn errors_and_faults_show_the_source_line() {
    let build = |helper| {
        let mut module = new_module();
        function(&mut module, "f", |module, b, x| {
            b.set_srcloc(module.source_location("policy.txt", 3, 1, "first"));
            b.call_helper(helper, &[]);
            b.set_srcloc(module.source_location("policy.txt", 4, 1, "second"));
            b.ins().load(I64, TRUSTED, x, 0)
        });
        module.finish()
    };
    assert_refused(build(Helper::MapLookupElem), &["policy.txt:3: ", "`f`"]);
    let compiled = build(Helper::KtimeGetNs).unwrap();
    assert_refused(
        compiled.interpreter().unwrap().run("f", &[0]),
        &["policy.txt:4: ", "`f`"],
    );
}

#[test]
fn externs_run_as_host_functions_and_weak_ones_may_be_missing() {
    let mut module = new_module();
    let source = Extern::kernel().weak().returning_bool();
    let is_odd = module
        .declare_extern("is_odd", &signature(&[I64], &[I8]), source)
        .unwrap();
    function(&mut module, "ask", |module, b, x| {
        let answer = call(module, b, is_odd, &[x]);
        b.ins().uextend(I64, answer)
    });
    function(&mut module, "address", |module, b, _| {
        let callee = module.declare_func_in_func(is_odd, b.func);
        b.ins().func_addr(I64, callee)
    });
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    assert_eq!(instance.run("address", &[0]).unwrap(), 0);
    assert_refused(instance.run("ask", &[1]), &["`is_odd` is not defined"]);

    instance
        .define_extern("is_odd", |_, args| Ok(args[0] | !1))
        .unwrap();
    assert_ne!(instance.run("address", &[0]).unwrap(), 0);
    assert_eq!([6, 7].map(|x| instance.run("ask", &[x]).unwrap()), [0, 1]);
}

#[test]
fn scratch_space_holds_what_the_stack_cannot() {
    let build = |bytes: u32, uses_scratch: bool| {
        let mut module = new_module();
        let id = function(&mut module, "f", |_, b, x| {
            let buffers = [
                b.stack_buffer(bytes),
                b.stack_buffer(bytes),
                b.stack_buffer(8),
            ];
            let ends = [(buffers[0], bytes - 8), (buffers[1], 0), (buffers[2], 0)];
            let places = ends.map(|(buffer, offset)| b.ins().iadd_imm_u(buffer, i64::from(offset)));
            for (place, factor) in places.into_iter().zip([1, 10, 100]) {
                let value = b.ins().imul_imm_u(x, factor);
                b.volatile_store(value, place);
            }
            let [one, ten, hundred] = places.map(|place| b.volatile_load(I64, place));
            let sum = b.ins().iadd(one, ten);
            b.ins().iadd(sum, hundred)
        });
        if uses_scratch {
            module.use_scratch(id, 256).unwrap();
        }
        module.finish()
    };
    assert_refused(build(4000, false), &["`f`", "512"]);
    assert_refused(build(20_000, true), &["`f`", "40000", "32768"]);
    let compiled = build(4000, true).unwrap();
    assert!(compiled.function("f").unwrap().frame_size <= 16);
    assert_eq!(compiled.maps()[0].definition.value_size, 8000);
    assert_eq!(compiled.interpreter().unwrap().run("f", &[3]).unwrap(), 333);
}

#[test]
fn probe_arguments_are_where_each_architecture_saves_them() {
    // The order of `struct pt_regs`.
    let x86_64 = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi";
    let arm64 = "x0 x1 x2 x3 x4 x5 x6 x7 x8";
    for (arch, saved, result_and_arguments) in [
        (ProbeArch::X86_64, x86_64, "rax rdi rsi rdx rcx r8 r9"),
        (ProbeArch::Arm64, arm64, "x0 x0 x1 x2 x3 x4 x5 x6 x7"),
    ] {
        let saved: Vec<&str> = saved.split(' ').collect();
        let count = result_and_arguments.split(' ').count() - 1;
        for (index, register) in result_and_arguments.split(' ').enumerate() {
            let mut module = new_module();
            function(&mut module, "f", |_, b, context| {
                assert_refused(b.probe_argument(arch, context, count), &["argument"]);
                match index.checked_sub(1) {
                    Some(index) => b.probe_argument(arch, context, index).unwrap(),
                    None => b.probe_result(arch, context),
                }
            });
            let compiled = module.finish().unwrap();
            let mut instance = compiled.interpreter().unwrap();
            let registers = (0..saved.len() as u64).flat_map(u64::to_le_bytes).collect();
            let context = instance.machine().memory_mut().allocate(registers);
            assert_eq!(
                saved[instance.run("f", &[context]).unwrap() as usize],
                register
            );
        }
    }
}

#[test]
fn threads_do_not_change_the_object() {
    let build = |threads| {
        let mut module = new_module();
        module.set_threads(threads);
        for index in 0..40 {
            let data = module
                .add_data(&format!("d{index}"), DataKind::Mutable, &[index; 8])
                .unwrap();
            program(&mut module, &format!("p{index}"), "xdp", |_, b, x| {
                let y = load(b, data);
                let (wide, divisor) = (b.ins().iconcat(x, y), b.ins().iconcat(y, x));
                let quotient = b.ins().udiv(wide, divisor);
                b.ins().ireduce(I64, quotient)
            });
        }
        module.finish().unwrap().emit().unwrap()
    };
    let single = build(1);
    assert!(
        [1, 2, 7]
            .into_iter()
            .all(|threads| build(threads) == single)
    );
}
