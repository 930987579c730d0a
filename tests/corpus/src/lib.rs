//! Compares the backend with LLVM on real programs. See `docs/internals/corpus.md` and
//! `docs/internals/benchmarks.md`.

pub mod baseline;
pub mod case;
pub mod check;
mod compare;
pub mod elf;
pub mod inputs;
pub mod inspect;
pub mod interpret;
pub mod llvm;
pub mod observe;
pub mod page;
pub mod ratios;
pub mod results;
pub mod selftests;
pub mod size;
pub mod synthetic;
pub mod timing;
pub mod totals;
mod type_ids;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.ancestors().nth(2).unwrap_or(package)
}

/// Cargo's target directory.
pub fn target_directory() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where the selftests, and all that is made from them, are kept.
pub fn cache_directory() -> PathBuf {
    target_directory().join("corpus")
}

/// Runs a tool that must succeed, and gives its standard output.
pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let tool = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {tool}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{tool} failed: {errors}");
    Ok(output.stdout)
}
