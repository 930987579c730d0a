//! What `compile` and `disasm` write, and what they leave alone.

mod common;

use std::process::Stdio;

use common::{ADD, Outcome, Workshop};
use cranelift_bpf::Endianness;
use cranelift_bpf::asm::decode;
use cranelift_bpf::interpreter::Machine;

const CALLS: &str = ";;! programs.main.section = 'raw_tp/sys_enter'
;;! functions.square.inline = false
function %square(i64) -> i64 {
block0(v0: i64):
    v1 = imul v0, v0
    return v1
}
function %main(i64) -> i64 {
    fn0 = %square(i64) -> i64
block0(v0: i64):
    v1 = call fn0(v0)
    v2 = iadd v0, v1
    return v2
}
";

fn workshop() -> Workshop {
    Workshop::with(&[
        ("add.clif", ADD),
        ("calls.clif", CALLS),
        ("bad.clif", "function"),
        ("old", "precious"),
    ])
}

#[test]
fn a_wrong_call_exits_with_2() {
    let workshop = workshop();
    for arguments in [
        "",
        "compile",
        "link add.clif",
        "compile add.clif --emit elf",
        "compile add.clif --cpu v5",
        "compile add.clif --kernel 6",
        "test add.clif --target x86_64",
        "run add.clif --opt-level 3",
    ] {
        workshop.fails(arguments, 2, &[]);
    }
}

#[test]
fn the_target_options_choose_the_instructions() {
    let text = "function %f(i8) -> i64 {\nblock0(v0: i8):\nv1 = sextend.i64 v0\nreturn v1\n}";
    let workshop = Workshop::with(&[("a.clif", text)]);
    let has_v4 = |options: &str| {
        workshop
            .succeeds(&format!("compile a.clif --emit asm {options}"))
            .stdout
            .contains("(s8)")
    };
    assert!(has_v4("--cpu v4") && has_v4("--kernel 6.12"));
    assert!(
        !has_v4("")
            && !has_v4("--kernel 6.1")
            && !has_v4("--kernel 6.12 --cpu v3")
            && !has_v4("--kernel 6.1 --cpu v4")
    );
}

#[test]
fn raw_output_starts_at_the_program_and_has_its_calls_resolved() {
    for (target, endianness) in [("bpfel", Endianness::Little), ("bpfeb", Endianness::Big)] {
        let bytes = workshop()
            .succeeds(&format!("compile calls.clif --emit raw --target {target}"))
            .bytes;
        let mut machine = Machine::new(endianness);
        let program = machine
            .load(&decode(&bytes, endianness).unwrap(), 0)
            .unwrap();
        assert_eq!(machine.run(program, &[6]).unwrap(), 42);
    }
}

#[test]
fn raw_output_warns_of_what_it_cannot_resolve() {
    let text =
        ";;! externs.far = {}\nfunction %f() {\nfn0 = %far()\nblock0:\ncall fn0()\nreturn\n}";
    let outcome = Workshop::with(&[("a.clif", text)]).succeeds("compile a.clif --emit raw");
    assert!(
        outcome.stderr.contains("unresolved: far"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn disasm_reads_back_what_was_compiled() {
    let workshop = workshop();
    for target in ["bpfel", "bpfeb"] {
        workshop.succeeds(&format!("compile calls.clif -o calls.o --target {target}"));
        let listing = workshop.succeeds("disasm calls.o").stdout;
        assert!(
            listing.contains("section raw_tp/sys_enter\nmain:\n")
                && listing.contains("section .text\nsquare:\n"),
            "{listing}"
        );
        assert!(listing.contains("  ; square\n"), "{listing}");
        let assembly = workshop
            .succeeds(&format!(
                "compile calls.clif --emit asm --function square --target {target}"
            ))
            .stdout;
        assert!(assembly.contains(" *= "), "{assembly}");
        for line in assembly.lines().skip(1) {
            assert!(listing.contains(line.trim()), "{line} is not in {listing}");
        }
    }
    workshop.fails("disasm add.clif", 1, &["add.clif", "not an ELF object"]);
    workshop.write("cut.o", &workshop.read("calls.o")[..200]);
    workshop.fails("disasm cut.o", 1, &["cut.o"]);
}

#[test]
fn passes_are_shown_apart_from_the_output() {
    let workshop = workshop();
    let outcome = workshop.succeeds("compile add.clif --show-passes");
    assert!(
        outcome.stderr.matches(";; add after ").count() > 2,
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.bytes, workshop.succeeds("compile add.clif").bytes);
}

#[test]
fn a_refusal_leaves_an_existing_file_alone() {
    let workshop = workshop();
    let before = workshop.file_names();
    workshop.fails("compile bad.clif -o old", 1, &["bad.clif:1"]);
    workshop.fails("compile add.clif -o nowhere/a.o", 1, &["nowhere/a.o"]);
    workshop.fails("compile add.clif -o .", 1, &["cannot write"]);
    assert_eq!(workshop.read("old"), b"precious");
    assert_eq!(workshop.file_names(), before);
}

#[test]
fn the_input_is_never_overwritten() {
    let workshop = workshop();
    std::fs::hard_link(workshop.path("add.clif"), workshop.path("linked")).unwrap();
    workshop.fails("compile add.clif -o ./add.clif", 2, &["is the input"]);
    workshop.fails("compile add.clif -o linked", 2, &["is the input"]);
    assert_eq!(workshop.read("add.clif"), ADD.as_bytes());
}

#[test]
fn a_closed_pipe_changes_no_status() {
    let workshop = Workshop::with(&[("add.clif", &format!("{ADD}; run: %add(1, 1) == 3"))]);
    for (arguments, status) in [
        ("compile add.clif", 0),
        ("run add.clif 1 2", 0),
        ("test add.clif", 1),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = Outcome::from(
            workshop
                .command(arguments)
                .stdout(writer)
                .stderr(Stdio::piped())
                .output()
                .unwrap(),
        );
        assert_eq!(
            (outcome.status, outcome.stderr.as_str()),
            (status, ""),
            "{arguments}"
        );
    }
}

#[cfg(target_os = "linux")]
mod special_files {
    use std::fs::{self, OpenOptions, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::workshop;

    #[test]
    fn a_symbolic_link_stays_and_its_target_is_written() {
        let workshop = workshop();
        let object = workshop.succeeds("compile add.clif").bytes;
        for target in ["old", "not-yet"] {
            let link = format!("to-{target}");
            symlink(target, workshop.path(&link)).unwrap();
            workshop.succeeds(&format!("compile add.clif -o {link}"));
            assert!(workshop.path(&link).is_symlink());
            assert_eq!(workshop.read(target), object);
        }
        symlink("add.clif", workshop.path("to-input")).unwrap();
        workshop.fails("compile add.clif -o to-input", 2, &["is the input"]);
        symlink("loop", workshop.path("loop")).unwrap();
        workshop.fails("compile add.clif -o loop", 1, &["cannot write"]);
    }

    #[test]
    fn permissions_are_kept_and_respected() {
        let workshop = workshop();
        let mode = |name| {
            fs::metadata(workshop.path(name))
                .unwrap()
                .permissions()
                .mode()
                & 0o777
        };
        workshop.succeeds("compile add.clif -o new");
        assert_eq!(mode("new"), mode("add.clif"));
        fs::set_permissions(workshop.path("new"), Permissions::from_mode(0o640)).unwrap();
        workshop.succeeds("compile add.clif -o new");
        assert_eq!(mode("new"), 0o640);
        fs::set_permissions(workshop.path("old"), Permissions::from_mode(0o444)).unwrap();
        workshop.fails("compile add.clif -o old", 1, &["read-only"]);
        assert_eq!(workshop.read("old"), b"precious");
    }

    #[test]
    fn a_stream_is_written_and_not_replaced() {
        let workshop = workshop();
        let object = workshop.succeeds("compile add.clif").bytes;
        assert_eq!(
            workshop.succeeds("compile add.clif -o /dev/stdout").bytes,
            object
        );

        let appending = || {
            OpenOptions::new()
                .append(true)
                .open(workshop.path("old"))
                .unwrap()
        };
        assert!(
            workshop
                .command("compile add.clif -o /dev/stdout")
                .stdout(appending())
                .status()
                .unwrap()
                .success()
        );
        assert!(
            workshop
                .command("compile add.clif -o /dev/fd/2")
                .stderr(appending())
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(
            workshop.read("old"),
            [b"precious", &object[..], &object[..]].concat()
        );
    }

    #[test]
    fn a_full_device_is_an_error() {
        let full = OpenOptions::new().write(true).open("/dev/full").unwrap();
        let output = workshop()
            .command("compile add.clif")
            .stdout(full)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
    }
}
