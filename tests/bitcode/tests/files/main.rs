//! Whole files: linking, damage, and the tool's commands.

mod damage;
mod linking;
mod tool;

use anyhow::Result;

/// An XDP program with a map of each style, a setting, a table and a subprogram.
const COUNTER: &str = include_str!("counter.c");

fn counter(release: u32, level: &str) -> Result<Vec<u8>> {
    bitcode_tests::clang(release, &["-g", level], COUNTER)
}
