//! The examples of docs/clif.md, and the advice on text that is not today's CLIF.

mod common;

use common::{ADD, Workshop};

#[test]
fn every_example_of_the_primer_passes() {
    let page = include_str!("../../../docs/clif.md");
    let examples = Vec::from_iter(page.split("```clif\n").skip(1));
    assert!(!examples.is_empty());
    for example in examples {
        let (text, _) = example.split_once("```").unwrap();
        let count = text.matches("; run:").count();
        let said = Workshop::with(&[("a.clif", text)]).succeeds("test a.clif --deny-warnings");
        assert!(count > 0, "{text}");
        assert_eq!(
            said.stdout,
            format!("{count} passed, 0 failed, 0 skipped\n")
        );
    }
}

#[test]
fn a_former_opcode_says_what_to_write() {
    for (old, advice) in [
        ("v2 = iadd_imm v0, 1", "then `iadd v0, v1`"),
        ("v2 = icmp_imm eq v0, 1", "`icmp COND v0, v1`"),
        ("v2 = band_not v0, v1", "bnot v1"),
        ("v2 = stack_load.i32 ss0", "stack_addr"),
        ("v2 = bint.i32 v0", "uextend"),
        ("brz v0, block1", "brif"),
    ] {
        let workshop = Workshop::with(&[("a.clif", &ADD.replace("v2 = iadd v0, v1", old))]);
        workshop.fails("test a.clif", 1, &["a.clif:3: ", "no longer", advice]);
    }
}

#[test]
fn capitals_hide_no_test() {
    let text = format!(
        "; RUN: %clang -c %s\n{ADD}; RUN: %add(1, 1) == 3\n; Run: %add(1, 1) == 2\n; Run it"
    );
    let workshop = Workshop::with(&[("tests/A.CLIF", &text), ("tests/b.clif", ADD)]);
    let phrases = ["1 passed, 1 failed", "A.CLIF:1: this `RUN` line is not run"];
    assert_eq!(
        workshop
            .fails("test tests", 1, &phrases)
            .stderr
            .lines()
            .count(),
        1
    );
}

#[test]
fn utf16_is_refused_by_name() {
    let workshop = Workshop::with(&[]);
    for text in [ADD.into(), format!("\u{feff}{ADD}")] {
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            workshop.write(
                "a.clif",
                Vec::from_iter(text.encode_utf16().flat_map(bytes)),
            );
            workshop.fails(
                "test a.clif",
                1,
                &["a.clif: this is UTF-16: save it as UTF-8"],
            );
        }
    }
}
