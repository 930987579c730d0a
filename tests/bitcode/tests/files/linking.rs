//! Several files, archives, and what is exported.

use std::process::Command;

use anyhow::{Result, ensure};
use bitcode_tests::{assemble, clang};
use cranelift_bpf::{BpfIsa, BpfModule, Module, RelocationTarget, Target};
use cranelift_bpf_bitcode::Reader;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, SymbolScope};

const MAIN: &str = "extern int total, triple(int);
    static __attribute__((noinline)) int own(int x) { return x + 1; }
    int entry(int x) { return own(triple(x)) + total; }";
const LIBRARY: &str = "int total = 100;
    static __attribute__((noinline)) int own(int x) { return x * 3; }
    int triple(int x) { return own(x); }
    int unused(int (*f)(void)) { return f(); }";

fn c(source: &str) -> Result<Vec<u8>> {
    clang(22, &["-O1", "-g"], source)
}

fn link(files: &[(&str, &[u8])], exports: Option<&[&str]>) -> Result<BpfModule> {
    let mut reader = Reader::new();
    for (name, bytes) in files {
        reader.add(name, bytes)?;
    }
    if let Some(exports) = exports {
        reader.export_only(exports.iter().copied());
    }
    Ok(reader.read(BpfIsa::for_target(Target::default()))?)
}

fn entry(module: BpfModule, x: u64) -> Result<u32> {
    Ok(module.finish()?.interpreter()?.run("entry", &[x])? as u32)
}

/// `keys` are `llvm-ar`'s: `s` writes an index, and `S` none.
fn archive(keys: &str, members: &[(&str, &[u8])]) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let mut ar = Command::new("llvm-ar-22");
    ar.current_dir(&folder).args([keys, "all.a"]);
    for (name, bytes) in members {
        std::fs::write(folder.path().join(name), bytes)?;
        ar.arg(name);
    }
    ensure!(ar.status()?.success());
    Ok(std::fs::read(folder.path().join("all.a"))?)
}

#[test]
fn only_what_is_reached_is_read_and_static_names_stay_apart() -> Result<()> {
    let (main, library) = (c(MAIN)?, c(LIBRARY)?);
    let module = link(
        &[("main.bc", &main), ("library.bc", &library)],
        Some(&["entry"]),
    )?;
    assert!(module.get_name("unused").is_none());
    assert!(module.get_name("own").is_some() && module.get_name("own.2").is_some());
    assert_eq!(entry(module, 5)?, 116);
    Ok(())
}

#[test]
fn an_archive_supplies_what_is_missing_with_an_index_or_without() -> Result<()> {
    let (main, library, other) = (c(MAIN)?, c(LIBRARY)?, c("int entry(int x) { return 0; }")?);
    let members: [(&str, &[u8]); 3] = [
        ("lib.rmeta", b"odd"),
        ("other.o", &other),
        ("library.o", &library),
    ];
    for keys in ["rcs", "rcS"] {
        let module = link(
            &[("all.a", &archive(keys, &members)?), ("main.bc", &main)],
            None,
        )?;
        assert!(module.get_name("unused").is_none());
        assert_eq!(entry(module, 5)?, 116);
    }
    Ok(())
}

#[test]
fn a_strong_definition_replaces_a_weak_one_and_an_alias_is_followed() -> Result<()> {
    let weak = c(
        "__attribute__((weak)) int value(void) { return 1; } int entry(int x) { return value(); }",
    )?;
    let strong = c(
        r#"static int seven(void) { return 7; } int value(void) __attribute__((alias("seven")));"#,
    )?;
    assert_eq!(entry(link(&[("weak.bc", &weak)], Some(&["entry"]))?, 0)?, 1);
    assert_eq!(
        entry(
            link(
                &[("weak.bc", &weak), ("strong.bc", &strong)],
                Some(&["entry"])
            )?,
            0
        )?,
        7
    );
    Ok(())
}

#[test]
fn each_fault_names_its_file_its_function_and_its_cause() -> Result<()> {
    let message = |files: &[(&str, &[u8])], exports| link(files, exports).unwrap_err().to_string();
    let main = c(MAIN)?;
    let missing = message(&[("main.bc", &main)], Some(&["entry"]));
    assert!(missing.starts_with("main.bc: in `entry`, at "), "{missing}");
    assert!(
        missing.contains("test.c:3:") && missing.ends_with("`triple` is not defined in any input"),
        "{missing}"
    );
    assert_eq!(
        message(&[("a.bc", &main), ("b.bc", &main)], None),
        "b.bc: in `entry`: it is also defined in a.bc"
    );
    assert_eq!(
        message(&[("a.bc", &main)], Some(&["typo"])),
        "the list of exports: `typo` is not defined in any input"
    );
    assert_eq!(
        message(&[("a.bc", &main[..main.len() / 2])], None),
        "a.bc: the bitcode is truncated"
    );

    let host = clang(22, &["--target=x86_64-linux-gnu"], MAIN)?;
    assert!(message(&[("a.bc", &host)], None).contains("`x86_64-unknown-linux-gnu`"));
    let big = clang(22, &["--target=bpfeb"], MAIN)?;
    assert!(message(&[("a.bc", &big)], None).contains("`bpfeb` in a little-endian module"));
    let unknown = assemble(
        "declare void @llvm.future() define void @_ZN3app4main17h0123456789abcdefE() { call void @llvm.future() ret void }",
    )?;
    let unknown = message(&[("a.bc", &unknown)], None);
    assert!(
        unknown.starts_with("a.bc: in `app::main`: ") && unknown.contains("`llvm.future`"),
        "{unknown}"
    );
    let huge = assemble("@huge = global [1000000000000 x i8] zeroinitializer")?;
    assert!(message(&[("a.bc", &huge)], None).contains("512 MiB"));
    Ok(())
}

#[test]
fn a_newer_release_is_refused_by_name() -> Result<()> {
    // The producer's name is near the start, in characters of six bits. Some one flip makes 22 into 23.
    let main = c(MAIN)?;
    let messages = (0..8 * 32).filter_map(|bit| {
        let mut changed = main.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        link(&[("a.bc", &changed)], None)
            .err()
            .map(|error| error.to_string())
    });
    let newer: Vec<_> = messages
        .filter(|it| it.starts_with("a.bc: LLVM 23."))
        .collect();
    assert!(newer[0].ends_with("wrote it, and only the bitcode of LLVM 15 to 22 is read"));
    Ok(())
}

#[test]
fn data_has_its_layout_and_its_addresses_in_both_byte_orders() -> Result<()> {
    let source =
        "struct { char a; short b[2]; __int128 c; double d; } data = { 1, { 2, -3 }, 4, 1.0 };";
    for (target, b, c, d) in [
        (
            "--target=bpfel",
            [2, 0, 0xfd, 0xff],
            4u128.to_le_bytes(),
            1f64.to_le_bytes(),
        ),
        (
            "--target=bpfeb",
            [0, 2, 0xff, 0xfd],
            4u128.to_be_bytes(),
            1f64.to_be_bytes(),
        ),
    ] {
        let compiled = bitcode_tests::read(&clang(22, &[target], source)?)?.finish()?;
        let expected = [&[1, 0][..], &b, &[0; 10], &c, &d, &[0; 8]].concat();
        assert_eq!(compiled.interpreter()?.data("data")?, expected);
    }
    let pointer = "static const int table[3] = { 5, 6, 7 }; const int *volatile at = table + 2; int entry(int x) { return *at; }";
    assert_eq!(entry(bitcode_tests::read(&c(pointer)?)?, 0)?, 7);
    Ok(())
}

#[test]
fn what_is_weak_and_hidden_stays_weak_and_is_called() -> Result<()> {
    let source = c(
        "#define SHARED __attribute__((weak, visibility(\"hidden\")))
        SHARED int total = 2;
        SHARED int value(void) { return 1; }
        int entry(int x) { return value() + total; }",
    )?;
    let module = link(&[("shared.bc", &source)], None)?.finish()?;
    let calls = &module.function("entry").unwrap().relocations;
    assert!(
        calls
            .iter()
            .any(|it| matches!(it.target, RelocationTarget::Function(_)))
    );
    let bytes = module.emit()?;
    let file = ElfFile64::<Endianness>::parse(&*bytes)?;
    let symbol = |name| file.symbol_by_name(name).unwrap();
    assert!(symbol("value").is_weak() && symbol("total").is_weak() && !symbol("entry").is_weak());
    assert_eq!(symbol("value").scope(), SymbolScope::Linkage);
    Ok(())
}

#[test]
fn variables_with_no_name_stay_apart() -> Result<()> {
    let ir = r#"
        target triple = "bpfel"
        @0 = global i32 3
        @1 = global i32 4
        define i32 @entry(i32 %x) {
            store i32 %x, ptr @0
            %kept = load i32, ptr @1
            ret i32 %kept
        }"#;
    assert_eq!(entry(link(&[("main.bc", &assemble(ir)?)], None)?, 5)?, 4);
    Ok(())
}
