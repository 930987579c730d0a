//! Arenas and per-CPU variables, as clang writes them.

use anyhow::Result;
use bitcode_tests::{clang, read};
use cranelift_bpf::{BpfIsa, CompiledModule, DataKind, KernelVersion, Target};
use cranelift_bpf_bitcode::Reader;

const ARENA: &str = r#"
    #define __arena __attribute__((address_space(1)))
    struct { int (*type)[33], (*map_flags)[1024], (*max_entries)[2]; }
        arena __attribute__((section(".maps")));
    struct node { struct node __arena *next; long value; };
    struct node __arena nodes[3] = { {0, 5}, {0, 6}, {0, 7} };
"#;

fn compile(release: u32, level: &str, source: &str) -> Result<CompiledModule> {
    let (bytes, mut reader) = (clang(release, &[level, "-g"], source)?, Reader::new());
    reader.add("test.bc", &bytes)?;
    let target = Target::for_kernel(KernelVersion::new(7, 3));
    Ok(reader.read(BpfIsa::for_target(target))?.finish()?)
}

#[test]
fn a_list_in_an_arena_is_linked_and_followed() -> Result<()> {
    let body = "
        static __attribute__((noinline)) long value_of(struct node *node) { return node->value; }
        long f(long index) {
            nodes[0].next = &nodes[index];
            nodes[index].next = (struct node __arena *)((struct node *)nodes + 2);
            __sync_fetch_and_add(&nodes[0].next->value, 10);
            long old = __sync_fetch_and_or(&nodes[2].value, 8);
            return 10000 * old + 100 * nodes[1].value + value_of((struct node *)nodes[1].next);
        }";
    for release in [19, 22] {
        for level in ["-O0", "-O2"] {
            let compiled = compile(release, level, &format!("{ARENA}{body}"))?;
            let mut instance = compiled.interpreter()?;
            assert_eq!(instance.run("f", &[1])?, 71615);
            let start = instance.machine().memory_mut().arena()?.start();
            assert_eq!(instance.data("nodes")?[16..24], (start + 32).to_le_bytes());
            assert_eq!(instance.machine().memory_mut().arena()?.faults(), 0);
        }
    }
    Ok(())
}

#[test]
fn a_cast_that_is_spelt_in_bytes_is_read() -> Result<()> {
    let body = r#"
        #define CAST(p, how) asm volatile(".byte 0xBF; .ifc %0, r0; .byte 0x00; .endif;" \
            ".ifc %0, r1; .byte 0x11; .endif; .short %1; .long %2" : "+r"(p) : "i"(1), "i"(how))
        long f(struct node *p) { CAST(p, 1); return p[1].value; }
        long g(long p) { CAST(p, 1 << 16); return p; }"#;
    let compiled = compile(22, "-O2", &format!("{ARENA}{body}"))?;
    let mut instance = compiled.interpreter()?;
    let start = instance.machine().memory_mut().arena()?.start();
    assert_eq!(instance.run("f", &[start])?, 6);
    assert_eq!(instance.run("g", &[(start as u32).into()])?, start);
    Ok(())
}

#[test]
fn an_arena_needs_a_kernel_to_be_named() -> Result<()> {
    let cast = "long f(long __attribute__((address_space(1))) *p) { return *p; }";
    for source in [ARENA, cast] {
        let module = read(&clang(22, &["-O2", "-g"], source)?)?;
        let message = module.finish().unwrap_err().to_string();
        assert!(message.contains("name a kernel"), "{message}");
    }
    Ok(())
}

#[test]
fn the_arena_may_be_that_of_another_object() -> Result<()> {
    let library = "
        long __attribute__((address_space(1))) total;
        __attribute__((weak)) long add(long __attribute__((address_space(1))) *p) { return total += *p; }";
    let program = |result| {
        let source = format!(
            r#"{library} long elsewhere(void);
            __attribute__((section("syscall"))) long run(void *context) {{ return {result}; }}"#
        );
        compile(22, "-O2", &source)
    };
    for compiled in [program("0")?, program("elsewhere() + add(0)")?] {
        let mut insts = compiled.function("add").unwrap().insts.iter();
        assert!(insts.any(|it| it.to_string().contains("addr_space_cast")));
        compiled.emit()?;
    }
    let message = program("add(0)").unwrap_err().to_string();
    assert!(message.contains("no map of type arena"), "{message}");
    Ok(())
}

#[test]
fn the_section_percpu_holds_per_cpu_variables() -> Result<()> {
    let source = r#"long n __attribute__((section(".percpu"))) = 4; long f(void) { return ++n; }"#;
    let compiled = compile(22, "-O2", source)?;
    let kind = compiled.declaration("n").and_then(|it| it.kind);
    assert_eq!(kind, Some(DataKind::PerCpu));
    assert_eq!(compiled.interpreter()?.run("f", &[])?, 5);
    Ok(())
}
