//! Each ordinary mistake gets a warning at its line and is refused by the kernels, with a hint. Once it is
//! mended it gets no warning, and loads.

use anyhow::{Context, Result, ensure};
use clif_bpf::{ClifFile, Config};
use cranelift_bpf::{CompiledModule, WarningKind};
use guest::{Kernel, Refusal};

const START: &str = "
;;! license = 'GPL'
;;! programs.main.section = 'xdp'
;;! maps.table = { type = 'hash', key_size = 8, value_size = 16, max_entries = 1 }
;;! maps.ring = { type = 'ringbuf', max_entries = 4096 }
;;! data.fixed = { kind = 'const', size = 8 }
;;! data.free = { kind = 'mutable', size = 8 }
function %main(i64) -> i32 {
    ss0 = explicit_slot 8, align = 8
    ss1 = explicit_slot 4, align = 4
    gv0 = symbol %table
    gv1 = symbol %ring
    gv2 = symbol %fixed
    gv3 = symbol %free
    fn0 = %bpf_map_lookup_elem(i64, i64) -> i64
    fn1 = %bpf_xdp_adjust_head(i64, i64) -> i64
    fn2 = %bpf_ringbuf_reserve(i64, i64, i64) -> i64
    fn3 = %bpf_ringbuf_submit(i64, i64)
    fn4 = %bpf_probe_read_kernel(i64, i64, i64) -> i64
    fn5 = %bpf_skb_pull_data(i64, i64) -> i64
    fn6 = %bpf_trace_printk(i64, i64, i64) -> i64
block0(v0: i64):
    v1 = iconst.i64 0
    v2 = iconst.i64 8
    v3 = iconst.i32 2
    v4 = stack_addr.i64 ss0
    store v1, v4
    v5 = symbol_value.i64 gv0
    v6 = symbol_value.i64 gv1
";

struct Mistake {
    kind: WarningKind,
    /// Instructions, with semicolons between them. The one at fault ends in `!`.
    code: &'static str,
    /// A text, and what mends the file in its place.
    cure: (&'static str, &'static str),
    /// Words of the warning, and of the hint if the verifier refuses it.
    words: (&'static str, Option<&'static str>),
}

const fn mistake(
    kind: WarningKind,
    code: &'static str,
    cure: (&'static str, &'static str),
    words: (&'static str, Option<&'static str>),
) -> Mistake {
    Mistake {
        kind,
        code,
        cure,
        words,
    }
}

const MISTAKES: &[Mistake] = &[
    mistake(
        WarningKind::MissingCheck,
        "v10 = call fn0(v5, v4); nop; store v2, v10!",
        ("nop", "trapz v10, user1"),
        ("`bpf_map_lookup_elem` may be null", Some("may be null")),
    ),
    mistake(
        WarningKind::MissingCheck,
        "v10 = uload32 v0; v11 = uload32 v0+4; v12 = iadd v10, v2; v13 = icmp ugt v12, v11; trapnz v13, user1; store v3, v10+12!",
        ("v10+12", "v10+4"),
        ("16 bytes into the packet", Some("the packet's end")),
    ),
    mistake(
        WarningKind::StalePacket,
        "v10 = uload32 v0; v11 = uload32 v0+4; v12 = iadd v10, v2; v13 = icmp ugt v12, v11; trapnz v13, user1; v20 = call fn1(v0, v2); store v3, v10!",
        ("v20 = call fn1(v0, v2)", "v20 = call fn0(v5, v4)"),
        ("after `bpf_xdp_adjust_head`", Some("again after a helper")),
    ),
    mistake(
        WarningKind::NarrowPointer,
        "v10 = load.i32 v0; v11 = load.i32 v0+4; v12 = iadd v10, v3!; v13 = icmp ugt v12, v11; trapnz v13, user1",
        (
            "iadd v10, v3\nv13 = icmp ugt v12, v11",
            "iadd v3, v3\nv13 = icmp ugt v12, v3",
        ),
        ("in 32 bits", Some("widen")),
    ),
    mistake(
        WarningKind::TrapWhileHeld,
        "v10 = uload32 v0+12; v11 = call fn2(v6, v2, v1); trapz v11, user1; v12 = udiv v2, v10!; store v12, v11; call fn3(v11, v1)",
        ("udiv v2, v10", "udiv v10, v2"),
        (
            "division traps on zero while a ring-buffer record",
            Some("give back"),
        ),
    ),
    mistake(
        WarningKind::EndlessLoop,
        "jump block1; block1:; v10 = call fn0(v5, v4); jump block1!; block2:",
        ("v10 = call fn0(v5, v4)\njump block1", "jump block2"),
        ("no way out", None),
    ),
    mistake(
        WarningKind::UnboundedLoop,
        "v10 = call fn0(v5, v4); trapz v10, user1; jump block1(v1); block1(v11: i64):; v12 = uload32 v10; v13 = iconst.i64 1; v14 = iadd v11, v13; v15 = icmp ult v11, v12; brif v15, block1(v14), block2!; block2:",
        ("uload32 v10", "uload8.i64 v10"),
        ("again in each turn", None),
    ),
    mistake(
        WarningKind::FarPacketOffset,
        "v10 = uload32 v0; v11 = uload32 v0+4; v12 = iadd v10, v2; v13 = icmp ugt v12, v11; trapnz v13, user1; v14 = uload16.i64 v10; v15 = iadd v10, v14; v16 = iadd v15, v2; v17 = icmp ugt v16, v11; trapnz v17, user1; store v3, v15!",
        ("uload16.i64", "uload8.i64"),
        ("65,535 bytes", Some("the packet's end")),
    ),
    mistake(
        WarningKind::AccessFromPacketEnd,
        "v10 = uload32 v0; v11 = uload32 v0+4; v12 = iadd v10, v2; v13 = icmp ugt v12, v11; trapnz v13, user1; istore8 v3, v11-1!",
        ("v11-1", "v12-1"),
        ("from its end", None),
    ),
    mistake(
        WarningKind::HelperUnavailable,
        "v20 = call fn5(v0, v2)!",
        ("'xdp'", "'tc'"),
        (
            "`xdp` may not call `bpf_skb_pull_data`",
            Some("lacks the helper"),
        ),
    ),
    mistake(
        WarningKind::HelperArgument,
        "v20 = call fn2(v5, v2, v1)!",
        ("v20 = call fn2(v5, v2, v1)", "v20 = call fn0(v5, v4)"),
        ("the type `hash`", Some("another type of map")),
    ),
    mistake(
        WarningKind::HelperArgument,
        "v20 = call fn0(v5, v2)!",
        ("fn0(v5, v2)", "fn0(v5, v4)"),
        ("takes a pointer as argument 2", Some("wrong kind")),
    ),
    mistake(
        WarningKind::OutOfBounds,
        "v10 = iconst.i64 64; v20 = call fn4(v4, v10, v1)!",
        ("iconst.i64 64", "iconst.i64 8"),
        (
            "64 bytes at offset 0 of a stack slot of 8",
            Some("slot is smaller"),
        ),
    ),
    mistake(
        WarningKind::OutOfBounds,
        "v10 = stack_addr.i64 ss1; store v3, v10; v20 = call fn0(v5, v10)!",
        ("explicit_slot 4", "explicit_slot 8"),
        ("8 bytes at offset 0 of a stack slot of 4", None),
    ),
    mistake(
        WarningKind::ReadOnly,
        "store v3, v0+12!",
        ("v0+12", "v4"),
        ("the context at offset 12", Some("may not write it")),
    ),
    mistake(
        WarningKind::ReadOnly,
        "v10 = symbol_value.i64 gv2; store v2, v10!",
        ("i64 gv2", "i64 gv3"),
        ("may only read", Some("read-only")),
    ),
    // The text is "%d %d".
    mistake(
        WarningKind::Format,
        "v10 = iconst.i64 0x64_2520_6425; store v10, v4; v20 = call fn6(v4, v2, v2)!",
        ("0x64_2520_6425", "0x6425"),
        ("wants 2 values, and gets 1", None),
    ),
];

fn text(code: &str) -> String {
    format!("{START}{}\nreturn v3\n}}", code.replace("; ", "\n"))
}

fn compile(text: &str, config: Config) -> Result<CompiledModule> {
    Ok(ClifFile::parse("main.clif", &text.replace("!\n", "\n"))?.compile(&config.into())?)
}

fn check(wrong: &str, mistake: &Mistake) -> Result<()> {
    let (cure, (said, hinted)) = (mistake.cure, mistake.words);
    let line = wrong
        .lines()
        .position(|it| it.ends_with('!'))
        .map(|it| it as u32 + 1);
    let mended = wrong.replace("!\n", "\n").replace(cure.0, cure.1);
    for guest in [Kernel::V6_1, Kernel::V6_12, Kernel::Newest].map(Kernel::guest) {
        for config in kernel_tests::configs(guest) {
            let module = compile(wrong, config)?;
            let [warning] = module.warnings() else {
                anyhow::bail!("[{config}] {:?}", module.warnings());
            };
            ensure!(
                warning.kind == mistake.kind
                    && warning.message.contains(said)
                    && !warning.advice.is_empty(),
                "{warning}"
            );
            ensure!(
                line.is_none() || warning.source_line.as_ref().map(|it| it.line) == line,
                "{warning}"
            );
            ensure!(
                compile(&mended, config)?.warnings().is_empty(),
                "[{config}] the cure is warned of"
            );
        }
        let config = kernel_tests::config(guest);
        guest
            .load(&compile(&mended, config)?.emit()?)
            .context("the cure")?;
        if let Some(words) = hinted {
            let module = compile(wrong, config)?;
            let error = guest.load(&module.emit()?).err().context("it loads")?;
            let log = module.read_log("main", &error.downcast::<Refusal>()?.log);
            ensure!(log.hint().is_some_and(|it| it.contains(words)), "{log:?}");
            // A leak is found only at the exit.
            let is_found_late = mistake.kind == WarningKind::TrapWhileHeld;
            ensure!(
                is_found_late || log.source_line.as_ref().map(|it| it.line) == line,
                "{log:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn mistakes_in_code_are_named_at_their_lines() {
    let failures: Vec<_> = (MISTAKES.iter())
        .filter_map(|it| {
            Some(format!(
                "{}: {:#}",
                it.code,
                check(&text(it.code), it).err()?
            ))
        })
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_helper_for_the_gpl_needs_that_licence() -> Result<()> {
    let words = ("only for programs under the GPL", Some("set the licence"));
    let wrong = mistake(
        WarningKind::License,
        "v20 = call fn4(v4, v2, v1)!",
        ("'MIT'", "'Dual MIT/GPL'"),
        words,
    );
    check(&text(wrong.code).replace("'GPL'", "'MIT'"), &wrong)
}

#[test]
fn a_misspelt_section_is_given_the_nearest_name() -> Result<()> {
    let wrong = text("nop").replace("'xdp'", "'xpd'");
    let module = compile(&wrong, Config::default())?;
    assert!(module.warnings()[0].advice.contains("`xdp`"));
    assert!(Kernel::V6_12.guest().load(&module.emit()?).is_err());
    let words = ("the section `xpd`", None);
    check(
        &wrong,
        &mistake(WarningKind::UnknownSection, "", ("'xpd'", "'xdp'"), words),
    )
}

/// The index is out of range, and the guard must give the record back before it traps.
#[test]
fn a_guard_gives_back_what_is_held() -> Result<()> {
    let code = "v10 = uload32 v0; v11 = uload8.i64 v10; v12 = call fn2(v6, v2, v1); v13 = iadd v12, v11; istore8 v3, v13; call fn3(v12, v1)";
    let guarded = format!(";;! guards = true{}", text(code));
    for guest in Kernel::X86.map(Kernel::guest) {
        let module = compile(&guarded, kernel_tests::config(guest))?;
        assert_eq!(module.warnings(), []);
        let object = guest.load(&module.emit()?)?;
        for (index, verdict) in [(7, 2), (8, 0)] {
            let output = object
                .program("main")?
                .run(&guest::Input::packet(&[index; 20]))?;
            assert_eq!(output.value, verdict);
        }
    }
    Ok(())
}

#[test]
fn a_constant_key_of_an_array_needs_no_check_on_new_kernels() -> Result<()> {
    for key in ["iconst.i32 0", "load.i32 v0+12"] {
        let code = format!(
            "v8 = stack_addr.i64 ss1; v9 = {key}; store v9, v8; v10 = call fn0(v5, v8); store v2, v10"
        );
        let unchecked = text(&code).replace("'hash', key_size = 8", "'array', key_size = 4");
        for kernel in [Kernel::V6_12, Kernel::Newest] {
            let module = compile(&unchecked, kernel_tests::config(kernel.guest()))?;
            let is_seen = kernel == Kernel::Newest && key.starts_with("iconst");
            assert_eq!(module.warnings().is_empty(), is_seen, "{key} on {kernel}");
            assert_eq!(kernel.guest().load(&module.emit()?).is_ok(), is_seen);
        }
    }
    Ok(())
}
