//! Where the code generator gives less than CLIF promises, it says so.

use clif_bpf::{ClifFile, Config};
use cranelift_bpf::{CompiledModule, WarningKind};

fn compile(text: &str, config: &str) -> CompiledModule {
    let config: Config = config.parse().unwrap();
    let file = ClifFile::parse("input", text).unwrap();
    file.compile(&config.into()).unwrap()
}

/// `text` gets one warning with `words` in it for `exposed`, and none for `safe`.
fn check(text: &str, kind: WarningKind, words: &str, exposed: &[&str], safe: &[&str]) {
    for config in exposed {
        let module = compile(text, config);
        let [warning] = module.warnings() else {
            panic!("{config}: {:?}", module.warnings());
        };
        assert_eq!(warning.kind, kind);
        assert!(warning.to_string().contains(words), "{warning}");
    }
    for config in safe {
        assert_eq!(compile(text, config).warnings(), [], "{config}");
    }
}

fn check_exposed(text: &str, words: &str) {
    let (exposed, safe) = (["v2", "v3", "v4", "6.6"], ["6.12"]);
    check(
        text,
        WarningKind::ExposedToKernelFault,
        words,
        &exposed,
        &safe,
    );
}

/// The caller's flag differs by path, lives across the call and decides a jump.
fn flag_across_a_call(caller_bytes: u32, callee_bytes: u32) -> String {
    format!(
        "function %callee(i64) -> i64 {{
            ss0 = explicit_slot {callee_bytes}
            fn0 = %bpf_get_current_comm(i64, i64) -> i64
        block0(v0: i64):
            v1 = stack_addr.i64 ss0
            v2 = iconst.i64 {callee_bytes}
            v3 = call fn0(v1, v2)
            v4 = iadd v3, v0
            return v4
        }}
        function %caller(i64) -> i64 {{
            ss0 = explicit_slot {caller_bytes}
            fn0 = %callee(i64) -> i64
            fn1 = %bpf_get_current_comm(i64, i64) -> i64
        block0(v0: i64):
            v1 = iconst.i64 1
            v2 = iconst.i64 {caller_bytes}
            v3 = select v0, v1, v2
            v4 = stack_addr.i64 ss0
            v8 = call fn1(v4, v2)
            v5 = call fn0(v0)
            v6 = icmp eq v3, v1
            brif v6, block1, block2
        block1:
            v7 = call fn1(v4, v2)
            return v7
        block2:
            return v5
        }}"
    )
}

#[test]
fn frames_with_room_for_the_workaround_get_no_warning() {
    for (caller, callee) in [(64, 64), (256, 256)] {
        let module = compile(&flag_across_a_call(caller, callee), "v3");
        assert_eq!(module.warnings(), []);
    }
}

#[test]
fn frames_too_full_for_the_workaround() {
    // A function that may start another program is not inlined unasked.
    let text = flag_across_a_call(256, 256).replacen(
        "block0(v0: i64):",
        "fn1 = %bpf_tail_call(i64, i64, i64) -> i64
         block0(v0: i64):
            v9 = call fn1(v0, v0, v0)",
        1,
    );
    check_exposed(&text, "use less stack");
}

#[test]
fn many_arguments_of_a_function_that_cannot_be_inlined() {
    let text = "function %callee(i64, i64, i64, i64, i64, i64) -> i64 {
        fn0 = %bpf_tail_call(i64, i64, i64) -> i64
    block0(v0: i64, v1: i64, v2: i64, v3: i64, v4: i64, v5: i64):
        v6 = call fn0(v0, v1, v5)
        return v6
    }
    function %caller(i64) -> i64 {
        fn0 = %callee(i64, i64, i64, i64, i64, i64) -> i64
    block0(v0: i64):
        v1 = call fn0(v0, v0, v0, v0, v0, v0)
        return v1
    }";
    check_exposed(text, "`callee` takes arguments in this frame");
}

fn record_with(field: &str) -> String {
    format!(
        ";;! functions.callee.inline = false
        function %callee(i64) -> i64 {{
        block0(v0: i64):
            v1 = load.i64 v0+8
            trapz v1, user1
            return v1
        }}
        function %caller(i64) -> i64 {{
            ss0 = explicit_slot 16
            fn0 = %callee(i64) -> i64
        block0(v0: i64):
            v1 = iconst.i64 0
            v2 = iconst.i64 7
            v3 = {field}
            v4 = stack_addr.i64 ss0
            store v3, v4+8
            v5 = call fn0(v4)
            return v5
        }}"
    )
}

#[test]
fn a_field_that_the_callee_tests() {
    let (text, kind) = (
        record_with("select v0, v1, v2"),
        WarningKind::ExposedToKernelFault,
    );
    let (exposed, safe) = (["v2 none", "v4 none", "6.6 none"], ["6.12 none", "v3"]);
    check(&text, kind, "in a stack slot", &exposed, &safe);
    let is_inlined = |config| {
        compile(&text, config)
            .function("callee")
            .unwrap()
            .is_inlined
    };
    assert!(is_inlined("v3") && !is_inlined("6.12"));
    let alike_on_every_path = record_with("iadd v0, v2");
    assert_eq!(compile(&alike_on_every_path, "v3 none").warnings(), []);
}

#[test]
fn a_callback_from_another_function() {
    let text = "function %repeat(i64) -> i64 {
        fn0 = %bpf_loop(i64, i64, i64, i64) -> i64
    block0(v0: i64):
        v1 = iconst.i64 0
        v2 = call fn0(v1, v0, v1, v1)
        return v2
    }";
    check_exposed(text, "callback's address");
}

#[test]
fn atomic_accesses_with_no_barrier() {
    for access in ["v2 = atomic_load.i64 v0", "atomic_store v1, v0"] {
        let text =
            format!("function %f(i64, i8) {{\nblock0(v0: i64, v1: i8):\n{access}\nreturn\n}}");
        let kind = WarningKind::UnorderedAtomic;
        check(&text, kind, "overtake", &["v2", "5.10"], &["v3", "6.1"]);
    }
}

#[test]
fn a_select_that_guards_against_speculation() {
    let text = "function %f(i64, i64) -> i64 {
    block0(v0: i64, v1: i64):
        v2 = select_spectre_guard v0, v0, v1
        return v2
    }";
    check(
        text,
        WarningKind::SpeculativeSelect,
        "CAP_PERFMON",
        &["v3"],
        &[],
    );
}

/// Loads `access` from the field at `path`, in the context or in what a helper gives.
fn field_access(path: &str, base: &str, access: &str, more: &str) -> String {
    format!(
        r#";;! license = "GPL"
        ;;! programs.p = {{ section = "tc" }}
;;! types.__sk_buff.struct = {{ len = "u32", cb = "[u32; 5]", flag = "u32:3" }}
;;! core.field = {{ kind = "field_offset", type = "__sk_buff", path = "{path}" }}
{more}
function %p(i64) -> i32 {{
    gv0 = symbol %field
    fn0 = %bpf_get_current_task_btf() -> i64
block0(v0: i64):
    v1 = call fn0()
    v2 = symbol_value.i64 gv0
    v3 = iadd {base}, v2
    v4 = {access}
    return v4
}}"#
    )
}

#[test]
fn an_offset_beyond_a_field_of_the_context() {
    let text = field_access("cb", "v0", "load.i32 v3+8", "");
    check(&text, WarningKind::CoreAccess, "`cb[2]`", &["v3"], &[]);
    for (path, base, access) in [
        ("cb[2]", "v0", "load.i32 v3"),
        ("cb", "v1", "load.i32 v3+8"),
    ] {
        let module = compile(&field_access(path, base, access, ""), "v3");
        assert_eq!(module.warnings(), []);
    }
}

#[test]
fn only_a_whole_plain_field_has_its_offset_in_the_load() {
    let size = r#";;! core.size = { kind = "field_size", type = "__sk_buff", path = "cb[1]" }"#;
    let shift =
        r#";;! core.shift = { kind = "field_left_shift", type = "__sk_buff", path = "len" }"#;
    for (path, base, access, more, is_folded) in [
        ("cb[1]", "v1", "load.i32 v3", "", true),
        ("cb[1]", "v1", "uload8.i32 v3", "", false),
        ("cb[1]", "v0", "uload8.i32 v3", "", true),
        // libbpf narrows the first for a kernel in which the field is a byte, and would refuse the second.
        ("cb[1]", "v1", "load.i32 v3", size, true),
        ("cb[1]", "v0", "uload8.i32 v3", size, false),
        ("len", "v1", "load.i32 v3", shift, false),
        ("flag", "v1", "load.i32 v3", "", false),
    ] {
        let module = compile(&field_access(path, base, access, more), "v3");
        let function = module.function("p").unwrap();
        let patched = function.insts[function.relocations[0].slot as usize];
        let is_load = matches!(patched, cranelift_bpf::asm::Inst::Load { .. });
        assert_eq!(is_load, is_folded, "{path}: {access} {more}");
    }
}

/// Sends an event to a ring buffer with the helper for perf buffers, if `condition` gives 0.
fn output_unless(condition: &str) -> String {
    format!(
        r#";;! license = "GPL"
;;! programs.main.section = "kprobe"
;;! maps.events = {{ type = "ringbuf", max_entries = 4096 }}
;;! types.bpf_ringbuf.struct = {{ mask = "u64" }}
;;! core.has_ringbuf = {{ kind = "type_exists", type = "bpf_ringbuf" }}
        function %main(i64) -> i64 {{
            ss0 = explicit_slot 8
            gv0 = symbol %events
            gv1 = symbol %has_ringbuf
            fn0 = %bpf_perf_event_output(i64, i64, i64, i64, i64) -> i64
        block0(v0: i64):
            v1 = {condition}
            v2 = iconst.i64 8
            brif v1, block2, block1
        block1:
            v3 = symbol_value.i64 gv0
            v4 = stack_addr.i64 ss0
            store v2, v4
            v5 = call fn0(v0, v3, v1, v4, v2)
            jump block2
        block2:
            return v2
        }}"#
    )
}

#[test]
fn a_map_may_have_another_type_on_the_kernels_that_a_core_test_picks() {
    let (kind, words) = (WarningKind::HelperArgument, "of the type `ringbuf`");
    check(&output_unless("load.i64 v0"), kind, words, &["v3"], &[]);
    let for_old_kernels = compile(&output_unless("symbol_value.i64 gv1"), "v3");
    assert_eq!(for_old_kernels.warnings(), []);
}
