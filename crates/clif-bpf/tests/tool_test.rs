//! `clif-bpf test` must fail what is wrong, and count what it ran.

mod common;

use clif_bpf::{ClifFile, Garbage};
use common::{ADD, Workshop};

const UNSUPPORTED: &str =
    "function %half(f16) -> f16 {\nblock0(v0: f16):\nv1 = fmul v0, v0\nreturn v1\n}\n";

#[track_caller]
fn ends_with(text: &str, options: &str, summary: &str, phrases: &[&str]) {
    let status = i32::from(!summary.contains(" 0 failed"));
    let outcome = Workshop::with(&[("a.clif", text)]).fails(
        &format!("test a.clif {options}"),
        status,
        phrases,
    );
    assert_eq!(
        outcome.stdout.lines().last(),
        Some(summary),
        "{}",
        outcome.stdout
    );
}

#[test]
fn each_run_line_counts_once() {
    let lines = "; run: %add(1, 2) == 3\n; run: %add(1, 2) != 4\n; run: %add(1, 2) == 4\n; run: %add(1, 2) != 3
        ; print: %add(-5, 2)\n; run the lines above\n; max-slots: 3";
    let phrases = [
        "a.clif:8: %add(1, 2) gave 3 (0x3), not 4 (0x4)",
        "a.clif:9: ",
        "%add(-5, 2) -> -3",
    ];
    ends_with(
        &format!("{ADD}{lines}"),
        "",
        "2 passed, 2 failed, 0 skipped",
        &phrases,
    );
}

#[test]
fn a_bare_run_line_wants_any_result_but_zero() {
    let text = |name, value| {
        format!(
            "function %{name}() -> i32 {{\nblock0:\nv0 = iconst.i32 {value}\nreturn v0\n}}\n; run\n"
        )
    };
    ends_with(
        &(text("a", 256) + &text("b", 0)),
        "",
        "1 passed, 1 failed, 0 skipped",
        &["%b()"],
    );
}

#[test]
fn a_malformed_run_line_fails() {
    for line in [
        "run: %add(1) == 1",
        "run: %sub(1, 1) == 2",
        "run %add(1, 1) == 2",
        "run v5: %add(1, 1) == 2",
        "run: %add(1, 1) == 2, 3",
    ] {
        ends_with(
            &format!("{ADD}; {line}"),
            "",
            "0 passed, 1 failed, 0 skipped",
            &["a.clif:6: "],
        );
    }
}

#[test]
fn an_unsupported_function_is_skipped_and_stops_no_other() {
    let text = format!(
        "{UNSUPPORTED}; run: %half(0x1.0) == 0x1.0\n; run: %half(0x2.0) == 0x4.0\n{ADD}; run: %add(1, 1) == 2"
    );
    ends_with(
        &text,
        "",
        "1 passed, 0 failed, 2 skipped",
        &["skip a.clif:", "half", "(2 run lines)"],
    );
}

#[test]
fn an_invalid_function_fails_with_or_without_run_lines() {
    let invalid = ADD.replace("-> i32", "-> i64");
    ends_with(
        &invalid,
        "",
        "0 passed, 1 failed, 0 skipped",
        &["a.clif:4: "],
    );
    ends_with(
        &format!("{invalid}; run: %add(1, 1) == 2"),
        "",
        "0 passed, 1 failed, 0 skipped",
        &[],
    );
    ends_with(
        ";;! maps.m.type = 'array'",
        "",
        "0 passed, 1 failed, 0 skipped",
        &["a.clif:1: "],
    );
}

#[test]
fn a_run_line_may_name_its_targets() {
    let text =
        format!("target x86_64\n{ADD}; run: %add(1, 1) == 2\n; run bpfeb v3 v4: %add(1, 1) == 3");
    ends_with(&text, "", "1 passed, 0 failed, 0 skipped", &[]);
    ends_with(
        &text,
        "--target bpfeb --cpu v2",
        "1 passed, 0 failed, 0 skipped",
        &[],
    );
    ends_with(
        &text,
        "--target bpfeb",
        "1 passed, 1 failed, 0 skipped",
        &[],
    );
}

#[test]
fn a_trap_must_be_expected_and_must_happen() {
    let text = ADD.replace("iadd", "udiv")
        + "; run: %add(1, 0) traps\n; run: %add(1, 1) traps\n; run: %add(1, 0) == 1";
    ends_with(&text, "", "1 passed, 2 failed, 0 skipped", &["not a trap"]);
}

#[test]
fn a_fault_names_the_line_of_its_instruction() {
    let text = "function %peek(i64) -> i8 {\nblock0(v0: i64):\nv1 = load.i8 v0\nreturn v1\n}\n; run: %peek(0) == 0";
    ends_with(
        text,
        "",
        "0 passed, 1 failed, 0 skipped",
        &["a.clif:6: ", "a.clif:3: in `%peek`"],
    );
}

#[test]
fn each_check_of_the_code_can_fail() {
    for (check, phrase) in [
        ("max-slots: 1", "may take 1"),
        ("max-slots: few", "not a number"),
        ("max-slots v4: 9", "applies to no code"),
        ("asm-has: *=", "has no `*=`"),
        ("asm-lacks: +=", "+="),
        ("compile-error: anything", "compiles"),
        ("asm v3 (slots 1, frame 0):\n;   exit", "--bless"),
    ] {
        ends_with(
            &format!("{ADD}; {check}\n"),
            "",
            "0 passed, 1 failed, 0 skipped",
            &[phrase],
        );
    }
    ends_with(
        &format!("{UNSUPPORTED}; compile-error: vector"),
        "",
        "0 passed, 1 failed, 0 skipped",
        &["does not say `vector`"],
    );
}

#[test]
fn blessing_writes_the_assembly_once_and_keeps_the_rest() {
    let text =
        format!(";;! test.targets = ['v3', 'v4']\n{ADD}; run: %add(1, 1) == 2\n\n;; The end.\n");
    let workshop = Workshop::with(&[("tests/deep/a.clif", &text), ("tests/notes.txt", "")]);
    assert!(
        workshop
            .succeeds("test tests --bless")
            .stdout
            .contains("blessed")
    );
    let blessed = String::from_utf8(workshop.read("tests/deep/a.clif")).unwrap();
    assert!(
        blessed.contains("== 2\n; asm v3, v4 (slots 3, frame 0):\n"),
        "{blessed}"
    );
    assert!(blessed.ends_with(";   exit\n\n;; The end.\n"), "{blessed}");
    assert_eq!(
        workshop.succeeds("test tests --bless").stdout,
        "1 passed, 0 failed, 0 skipped\n"
    );

    let failures = |text: &str| ClifFile::parse("a.clif", text).unwrap().test_strictly();
    assert_eq!(failures(&blessed), [""; 0]);
    assert!(failures(&text)[0].contains("--bless"));
    assert!(failures(&format!("{blessed}{UNSUPPORTED}"))[0].contains("half"));
}

#[test]
fn nothing_to_test_is_a_failure() {
    let workshop = Workshop::with(&[("empty/notes.txt", "")]);
    workshop.fails("test empty", 1, &["no .clif file"]);
    workshop.fails("test missing.clif", 1, &["missing.clif", "1 failed"]);
}

#[test]
fn every_bit_above_a_narrow_argument_is_both_set_and_clear() {
    let call = ClifFile::parse("a.clif", ADD)
        .unwrap()
        .call("add", &["7", "-1"])
        .unwrap();
    let [first, second] = Garbage::BOTH
        .map(|garbage| u64::from_le_bytes(call.packet(garbage)[..8].try_into().unwrap()));
    assert_eq!((first as u32, first ^ second), (7, 0xffff_ffff_0000_0000));
}

#[test]
fn a_test_for_cranelifts_runner_calls_the_function_above_each_line() {
    let function = |name, opcode| {
        format!("function %{name}(i8) -> i8 {{\nblock0(v0: i8):\nv1 = {opcode} v0\nreturn v1\n}}\n")
    };
    let functions = function("negate", "ineg") + &function("invert", "bnot");
    for (commands, result) in [
        ("test run\ntarget aarch64", -2),
        ("test run\ntarget aarch64\ntarget bpfel", -1),
        ("test interpret\ntarget aarch64", -1),
        ("test run", -1),
    ] {
        let text = format!("{commands}\n{functions}; run: %negate(1) == {result}");
        ends_with(&text, "", "1 passed, 0 failed, 0 skipped", &[]);
    }
}

#[test]
fn the_interpreters_limit_on_conversions_is_skipped_only_in_its_own_tests() {
    let text = format!(
        "function %f(f64) -> i128 {{\nblock0(v0: f64):\nv1 = fcvt_to_uint_sat.i128 v0\nreturn v1\n}}
        ; run: %f(0x1.8p127) == {}\n; run: %f(0x1.0) == 1\n; run: %f(0x1.0) == 2",
        i128::MAX
    );
    ends_with(
        &format!("test interpret\n{text}"),
        "",
        "1 passed, 1 failed, 1 skipped",
        &["only Cranelift's interpreter"],
    );
    for commands in ["", "test interpret\ntest run\n"] {
        let text = format!("{commands}{text}");
        ends_with(&text, "", "1 passed, 2 failed, 0 skipped", &[]);
    }
}
