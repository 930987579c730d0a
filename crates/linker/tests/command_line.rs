//! What needs no bitcode. `tests/rust` has the rest.

use std::fs;
use std::process::Command;

/// Runs the linker among some files. Gives its messages and what is then in `out`, which held `old`.
fn link(files: &[(&str, &[u8])], arguments: &str) -> (Option<i32>, String, Vec<u8>) {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files.iter().chain(&[("out", &b"old"[..])]) {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_clif-bpf-linker"))
        .current_dir(&directory)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), files.len() + 1);
    let written = fs::read(directory.path().join("out")).unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stderr).unwrap(),
        written,
    )
}

const EMPTY_ARCHIVE: &[u8] = b"!<arch>\n";

#[test]
fn takes_the_arguments_of_bpf_linker() {
    let arguments = "a.rlib -L x -L y --cpu generic --cpu=v2 -o out -O3 -Oz --debug --btf --export memcpy,bcmp \
        --cpu-features -alu32 --llvm-args=-a,-b --unroll-loops --fatal-errors=false --log-level info \
        --target=bpfeb-unknown-none";
    let (code, messages, written) = link(&[("a.rlib", EMPTY_ARCHIVE)], arguments);
    assert_eq!((code, messages.as_str()), (Some(0), ""));
    assert!(
        written.starts_with(b"\x7fELF\x02\x02"),
        "a big-endian object"
    );
}

#[test]
fn reads_arguments_from_a_file() {
    let files = [
        ("a b.rlib", EMPTY_ARCHIVE),
        ("list", b"a\\ b.rlib\n-o\nout\n"),
    ];
    let (code, _, written) = link(&files, "@list");
    assert_eq!(code, Some(0));
    assert!(
        written.starts_with(b"\x7fELF\x02\x01"),
        "a little-endian object"
    );
}

#[test]
fn a_failure_names_its_cause_and_leaves_the_output() {
    let files = [
        ("a.rlib", EMPTY_ARCHIVE),
        ("cut.bc", b"BC\xc0\xde\x35\x14"),
        ("cut.o", b"\x7fELF\x02\x01"),
        ("a.ll", b"define void @f()"),
    ];
    for (arguments, cause) in [
        ("absent.o", "cannot read absent.o"),
        ("@absent", "cannot read absent"),
        ("cut.bc", "cut.bc: the bitcode is"),
        ("cut.o", "cut.o: the ELF object is damaged"),
        ("a.ll", "llvm-as"),
        ("out", "the output out is an input"),
        ("a.rlib --export f", "`f` is not defined"),
        ("a.rlib --emit llvm-ir", "invalid value 'llvm-ir'"),
        ("a.rlib --dump-module x", "--dump-module is not supported"),
        ("a.rlib --target x86_64", "neither bpfel nor bpfeb"),
    ] {
        let (code, messages, written) = link(&files, &format!("{arguments} -o out"));
        assert!(matches!(code, Some(1 | 2)), "{arguments}: {code:?}");
        assert!(messages.contains(cause), "{arguments}: {messages}");
        assert_eq!(written, b"old");
    }
}
