//! Cranelift's execution tests, from the directory `$CLIF_BPF_SUITES/runtests`, in every guest.
//!
//! This is a binary of its own because Rust's harness cannot decide at run time to ignore a test.

#[path = "kernel_backend/run_lines.rs"]
mod run_lines;

use std::path::PathBuf;

use libtest_mimic::{Arguments, Trial};

const LEAST_PASSES: usize = 9600;

fn main() {
    let suites = std::env::var_os("CLIF_BPF_SUITES").map(PathBuf::from);
    let is_absent = suites.is_none();
    if is_absent {
        eprintln!("Left out: Cranelift's runtests, since CLIF_BPF_SUITES is not set.");
    }
    let trial = Trial::test("runtests", || {
        let directory = suites.ok_or("CLIF_BPF_SUITES is not set")?.join("runtests");
        run_lines::run_suite(&directory, LEAST_PASSES).map_err(|error| format!("{error:#}").into())
    });
    let trials = vec![trial.with_ignored_flag(is_absent)];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
