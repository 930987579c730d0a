//! The first seeds, and checks on the generator, the shrinker and the printer themselves.

use std::collections::BTreeSet;

use clif_bpf::{ClifFile, Config, Options};
use fuzz::{Verdict, check, filetest, generate, shrink, shrink_while, violation};

#[test]
fn the_backend_agrees_with_the_oracle() {
    const CASES: usize = 5000;
    let mut results = 0;
    for seed in 0..CASES as u64 {
        match check(&generate(seed)) {
            Verdict::Agreed { returned, .. } => results += returned,
            Verdict::TooLarge => {}
            Verdict::Failed(failure) => {
                let (case, failure) = shrink(generate(seed), failure);
                panic!("seed {seed}: {}\n{}", failure.message, filetest(&case));
            }
        }
    }
    // A trap, a refusal or an undefined run compares next to nothing. Each case has four inputs.
    assert!(results > 3 * CASES, "only {results} runs gave a result");
}

#[test]
fn every_integer_opcode_is_generated() {
    let text: String = (0..2000).map(|seed| filetest(&generate(seed))).collect();
    let words: BTreeSet<&str> = text.split([' ', '.', '\n']).collect();
    let opcodes = "jump brif br_table trap trapz trapnz return call call_indirect return_call \
        func_addr smin umin smax umax load store uload8 sload8 istore8 uload16 sload16 istore16 \
        uload32 sload32 istore32 stack_addr symbol_value iconst select select_spectre_guard \
        bitselect icmp iadd isub ineg iabs imul umulhi smulhi udiv sdiv urem srem uadd_overflow \
        sadd_overflow usub_overflow ssub_overflow umul_overflow smul_overflow uadd_overflow_cin \
        sadd_overflow_cin usub_overflow_bin ssub_overflow_bin uadd_overflow_trap band bor bxor \
        bnot rotl rotr ishl ushr sshr bitrev clz cls ctz bswap popcnt bmask ireduce uextend \
        sextend isplit iconcat atomic_rmw atomic_cas atomic_load atomic_store";
    let missing: Vec<_> = opcodes
        .split(' ')
        .filter(|opcode| !words.contains(opcode))
        .collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn shrinking_leaves_little_but_the_cause() {
    let has_rotate = |case: &_| filetest(case).contains("rotl");
    let is_large = |case: &_| filetest(case).lines().count() > 300;
    let cases = (0..)
        .map(generate)
        .filter(|case| has_rotate(case) && is_large(case));
    for case in cases.take(3) {
        let text = filetest(&shrink_while(case, has_rotate));
        let values = text.matches("\n    v").count();
        assert!(text.contains("rotl") && values <= 12, "{text}");
    }
}

#[test]
fn a_printed_case_passes_as_a_filetest() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("case.clif");
    for text in (0..50).map(|seed| filetest(&generate(seed))) {
        std::fs::write(&path, &text).unwrap();
        // The first line gives the options.
        let options: Vec<&str> = text.split_whitespace().skip(2).step_by(2).take(3).collect();
        let config = options.join(" ").parse().unwrap();
        let report = ClifFile::read(&path).unwrap().test(config);
        assert!(report.failed.is_empty(), "{report:?}\n{text}");
        assert_eq!(report.passed, text.matches("; run").count(), "{text}");
    }
}

/// Their run lines cannot show an unreachable instruction, or one that the target lacks.
#[test]
fn past_failures_compile_to_legal_code() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../filetests/regressions");
    for entry in std::fs::read_dir(directory).unwrap() {
        let file = ClifFile::read(entry.unwrap().path()).unwrap();
        for config in Config::every_level() {
            for function in file.compile(&Options::checked(config)).unwrap().functions() {
                assert_eq!(
                    violation(function, config.target()),
                    None,
                    "{} at {config}",
                    file.name()
                );
            }
        }
    }
}
