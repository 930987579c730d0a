//! Makes bitcode with LLVM's own tools, and compiles it.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cranelift_bpf::{BpfIsa, BpfModule, Division, Target};
use cranelift_bpf_bitcode::Reader;

/// The releases of LLVM that the tests have: the oldest that is read, the newest, and one between.
pub const RELEASES: [u32; 3] = [15, 19, 22];

/// What `command` prints when it is given a file that holds `source` and has this extension.
pub fn output_of(command: &mut Command, extension: &str, source: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(format!("test.{extension}"));
    std::fs::write(&path, source)?;
    let output = command.arg(path).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?}: {errors}");
    Ok(output.stdout)
}

/// The bitcode of a C file, for `bpfel` unless `flags` name another target.
pub fn clang(release: u32, flags: &[&str], source: &str) -> Result<Vec<u8>> {
    let mut clang = Command::new(format!("clang-{release}"));
    clang.args(["--target=bpfel", "-c", "-emit-llvm", "-o", "-"]);
    clang.args(["-idirafter", "/usr/include/x86_64-linux-gnu"]);
    output_of(clang.args(flags), "c", source)
}

/// The bitcode of textual IR.
pub fn assemble(ir: &str) -> Result<Vec<u8>> {
    output_of(Command::new("llvm-as-22").args(["-o", "-"]), "ll", ir)
}

/// The module of one file, called `test.bc`, for the default target in the file's byte order.
pub fn read(bitcode: &[u8]) -> Result<BpfModule, cranelift_bpf_bitcode::Error> {
    let mut reader = Reader::new();
    reader.add("test.bc", bitcode)?;
    let mut target = Target::default();
    if let Some(endianness) = reader.endianness() {
        target = target.with_endianness(endianness);
    }
    reader.read(BpfIsa::for_target(target).with_division(Division::Total))
}
