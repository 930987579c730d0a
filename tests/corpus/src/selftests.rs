//! The kernel's BPF selftests, as a folder of bitcode.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use guest::{Guest, Kernel};

use crate::case::Form;
use crate::{cache_directory, run, workspace};

/// The large programs, which must be among those imported.
pub const LARGE: &[&str] = &[
    "pyperf50",
    "strobemeta",
    "strobemeta_bpf_loop",
    "strobemeta_nounroll1",
    "strobemeta_nounroll2",
    "strobemeta_subprogs",
    "test_cls_redirect",
    "test_l4lb",
    "test_xdp_noinline",
];

/// How many of the modules that load from llc must be imported.
pub const LEAST_IMPORTED: usize = 380;

/// Builds the named selftests, or all if none is named, and gives their folder.
pub fn build(form: Form, names: &[String]) -> Result<PathBuf> {
    let directory = cache_directory();
    let folder = if form == Form::Plain {
        "plain"
    } else {
        "optimised"
    };
    let btf = directory.join("vmlinux.btf");
    let finished = directory.join(folder).join("finished");
    if !finished.exists() {
        if !btf.exists() {
            fs::create_dir_all(&directory)?;
            fs::write(&btf, Guest::boot(Kernel::V6_12)?.vmlinux_btf()?)?;
        }
        let jobs = std::thread::available_parallelism()?.to_string();
        let mut script = Command::new(workspace().join("tests/corpus/build-selftests"));
        run(script.arg(&directory).args([&jobs, folder]).args(names))?;
        if names.is_empty() {
            fs::write(finished, "")?;
        }
    }
    Ok(directory.join(folder))
}

/// The version of the package that the selftests came from.
pub fn version() -> Result<String> {
    Ok(fs::read_to_string(cache_directory().join("version"))?
        .trim()
        .into())
}
