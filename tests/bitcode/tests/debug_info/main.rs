//! The BTF, CO-RE relocations and source lines that come from debug information.

mod damage;
mod outline;
mod rust;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use bitcode_tests::{RELEASES, clang, read};
use cranelift_bpf::btf::Type;
use cranelift_bpf::{BpfIsa, Target};
use cranelift_bpf_bitcode::Reader;
use guest::{Input, Kernel};

use crate::outline::Outline;

fn compile(bitcode: &[u8]) -> Result<Vec<u8>> {
    Ok(read(bitcode)?.finish()?.emit()?)
}

fn builds() -> impl Iterator<Item = (u32, &'static str)> {
    (RELEASES.into_iter()).flat_map(|release| ["-O0", "-O2"].map(|level| (release, level)))
}

/// Without optimisation, clang 15 does not describe a function that has no body.
fn builds_with_kfuncs() -> impl Iterator<Item = (u32, &'static str)> {
    builds().filter(|&build| build != (15, "-O0"))
}

/// Unlike [`clang`], it leaves the source where the reader can find it.
fn clang_file(release: u32, flags: &[&str], path: &Path) -> Result<Vec<u8>> {
    let mut clang = Command::new(format!("clang-{release}"));
    clang.args(["--target=bpfel", "-g", "-c", "-o", "-"]);
    let output = clang.args(flags).arg(path).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{errors}");
    Ok(output.stdout)
}

/// Our object and clang's, of a file beside this one.
fn both(name: &str, release: u32, level: &str) -> Result<(Outline, Outline)> {
    let path = Path::new("tests/debug_info").join(name);
    let ours = compile(&clang_file(release, &[level, "-emit-llvm"], &path)?)?;
    let theirs = clang_file(release, &[level], &path)?;
    Ok((Outline::of(&ours)?, Outline::of(&theirs)?))
}

#[track_caller]
fn assert_same(ours: &BTreeSet<String>, theirs: &BTreeSet<String>, build: (u32, &str)) {
    let extra: Vec<_> = ours.difference(theirs).collect();
    let missing: Vec<_> = theirs.difference(ours).collect();
    assert!(
        !ours.is_empty() && ours == theirs,
        "{build:?}: extra {extra:#?}, missing {missing:#?}"
    );
}

#[test]
fn types_and_declarations_are_those_of_clang() -> Result<()> {
    // Older releases leave out an inner map's key and value, and the target of a tagged pointer.
    let (_, newest) = both("types.c", 22, "-O2")?;
    for build @ (release, level) in builds_with_kfuncs() {
        let (ours, mut theirs) = both("types.c", release, level)?;
        assert_same(&ours.declarations, &theirs.declarations, build);
        assert_same(&ours.definitions, &newest.definitions, build);
        // Without optimisation, clang loses the names and tags of parameters.
        theirs
            .tags
            .insert("on a parameter on global Some(0)".into());
        assert_same(&ours.tags, &theirs.tags, build);
        let (_, params) = ours.btf.prototype(ours.btf.find_func("global")?)?;
        assert_eq!([&params[0].name, &params[1].name], ["first", "second"]);
        assert_eq!(ours.find("struct pruned/"), None);
    }
    Ok(())
}

#[test]
fn relocations_and_lines_are_those_of_clang() -> Result<()> {
    for build @ (release, level) in builds() {
        let (ours, theirs) = both("relocations.c", release, level)?;
        assert_eq!(ours.relocations.len(), 17);
        assert_same(&ours.relocations, &theirs.relocations, build);
        assert_same(&ours.definitions, &theirs.definitions, build);
        assert_same(&ours.files, &theirs.files, build);
        // Each compiler chooses among the columns of a statement.
        let statements = |outline: &Outline| {
            (outline.lines.iter().filter(|line| line.contains("sink =")))
                .filter_map(|line| {
                    Some([line.split_once(':')?.0, line.split_once(' ')?.1].concat())
                })
                .collect()
        };
        assert_same(&statements(&ours), &statements(&theirs), build);
    }
    Ok(())
}

#[test]
fn the_kernel_takes_lists_kptrs_kfuncs_and_struct_ops() -> Result<()> {
    for build @ (release, level) in builds_with_kfuncs() {
        let bitcode = clang(release, &["-g", level], include_str!("kernel.c"))?;
        let object = Kernel::V6_12.guest().load(&compile(&bitcode)?)?;
        let run = |name, input| anyhow::Ok(object.program(name)?.run(&input)?.value);
        let packet = |len| Input::packet(&[0; 100][..len]);
        assert_eq!(run("list", packet(64))?, 64, "{build:?}");
        assert_eq!(run("stash", packet(70))?, 0, "{build:?}");
        assert_eq!(run("stash", packet(80))?, 70, "{build:?}");
        assert_eq!(run("calls", packet(64))?, 134, "{build:?}");
        assert_eq!(run("relocated", Input::default())?, 1, "{build:?}");
        object.program("threshold")?;
    }
    Ok(())
}

#[test]
fn an_atomic_has_its_plain_type() -> Result<()> {
    let outline = Outline::of(&compile(&clang(22, &["-g"], "_Atomic int count;")?)?)?;
    assert_eq!(outline.find("var"), Some("var count Global int/Signed32"));
    Ok(())
}

#[test]
fn line_tables_alone_give_no_prototype() -> Result<()> {
    let source = "int add(int a, int b) { return a + b; }";
    let bitcode = clang(22, &["-O2", "-gline-tables-only"], source)?;
    let btf = Outline::of(&compile(&bitcode)?)?.btf;
    let (result, params) = btf.prototype(btf.find_func("add")?)?;
    assert_eq!((btf.size_of(result)?, params.len()), (4, 2));
    Ok(())
}

#[test]
fn files_share_equal_structs_and_keep_their_own_relocations() -> Result<()> {
    let file = |name: &str, member: &str| {
        let source = format!(
            "struct same {{ struct same *next; enum {{ A }} kind; int (*call)(char[2]); }};
             struct differs {{ {member} value; }};
             struct same {name}_same;
             struct differs {name}_differs;
             struct {name}_own {{ int a; }};
             int {name}(void) {{ return __builtin_btf_type_id(*(struct {name}_own *)0, 0); }}"
        );
        clang(22, &["-g", "-O2"], &source)
    };
    let (left, right) = (file("left", "int")?, file("right", "unsigned")?);
    let mut reader = Reader::new();
    reader.add("left.bc", &left)?;
    reader.add("right.bc", &right)?;
    let module = reader.read(BpfIsa::for_target(Target::default()))?;
    let outline = Outline::of(&module.finish()?.emit()?)?;
    let count = |name| outline.btf.named(name).count();
    assert_eq!((count("same"), count("differs")), (1, 2));
    let expected = ["left", "right"].map(|name| format!("LocalTypeId struct {name}_own 0"));
    assert_eq!(outline.relocations, expected.into());
    Ok(())
}

#[test]
fn a_long_chain_of_structs_needs_no_deep_stack() -> Result<()> {
    const COUNT: usize = 3000;
    let link = |index| {
        let tag = "__attribute__((btf_type_tag(\"complete\")))";
        format!(
            "struct s{} {{ struct s{index} {tag} *next; }} v{index};\n",
            index + 1
        )
    };
    let chain: String = (0..COUNT).map(link).collect();
    let source = format!("{chain} struct s{COUNT} last;");
    let bitcode = clang(22, &["-g"], &source)?;
    let count = move || {
        let mut reader = Reader::new();
        reader.add("chain.bc", &bitcode)?;
        reader.export_only(["last"]);
        let module = reader.read(BpfIsa::for_target(Target::default()))?;
        let types = module.types().iter();
        anyhow::Ok(types.filter(|it| matches!(it.1, Type::Struct(_))).count())
    };
    let thread = std::thread::Builder::new().stack_size(1 << 18);
    assert_eq!(thread.spawn(count)?.join().unwrap()?, COUNT);
    Ok(())
}

#[test]
fn lines_come_from_any_text_file_or_from_the_bitcode() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("odd.c");
    let lines = |bitcode: &[u8]| {
        let lines = Outline::of(&compile(bitcode)?)?.lines;
        let texts = lines.iter().filter_map(|line| line.split_once(' '));
        anyhow::Ok(BTreeSet::from_iter(texts.map(|it| it.1.to_string())))
    };
    let source =
        b"\xef\xbb\xbfint one(void) { return 1; }\r\nint two(void) { return 2; } // \xe9\r\n";
    let expected = BTreeSet::from([
        "int one(void) { return 1; }".to_string(),
        "int two(void) { return 2; } // \u{fffd}".to_string(),
    ]);
    for release in RELEASES {
        std::fs::write(&path, source)?;
        let plain = clang_file(release, &["-O2", "-emit-llvm"], &path)?;
        let flags = ["-O2", "-emit-llvm", "-gdwarf-5", "-gembed-source"];
        let embedded = clang_file(release, &flags, &path)?;
        assert_eq!(lines(&plain)?, expected);

        // Opening a pipe that nothing writes to would never end.
        std::fs::remove_file(&path)?;
        ensure!(Command::new("mkfifo").arg(&path).status()?.success());
        assert_eq!(lines(&embedded)?, expected);
        assert!(lines(&plain)?.iter().all(|text| !text.contains("int")));
        std::fs::remove_file(&path)?;
    }
    Ok(())
}

#[test]
fn a_map_whose_inner_map_is_left_to_the_loader_gets_no_warning() -> Result<()> {
    let source = r#"
        struct { int (*type)[13]; int *key, *value; } outer __attribute__((section(".maps")));
        static void *(*const lookup)(void *, const void *) = (void *)1;
        __attribute__((section("xdp"))) int program(void *context) {
            int key = 0;
            void *inner = lookup(&outer, &key);
            return inner && lookup(inner, &key);
        }"#;
    let module = read(&clang(22, &["-g", "-O2"], source)?)?.finish()?;
    ensure!(module.warnings().is_empty(), "{:?}", module.warnings());
    Ok(())
}
