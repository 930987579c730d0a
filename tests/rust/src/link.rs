//! Compiling the programs once, and linking them with either linker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{complete, product, source};

/// One binary of the package in `programs`.
pub struct Program {
    pub name: String,
    /// What rustc gave the linker, but for the output.
    arguments: Vec<String>,
}

/// A command of Cargo for that package, with the flags that aya-build passes.
pub fn cargo(subcommand: &str, linker: &Path) -> Result<Command> {
    let mut command = Command::new("cargo");
    command
        .current_dir(source("programs"))
        .args([subcommand, "--locked", "--release", "-Zbuild-std=core"])
        .args(["--target", "bpfel-unknown-none", "--target-dir"])
        .arg(product("build")?)
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "RUSTFLAGS",
            r#"--cfg=bpf_target_arch="x86_64" -Cdebuginfo=2 -Clink-arg=--btf"#,
        );
    Ok(command)
}

impl Program {
    pub fn build_all() -> Result<Vec<Self>> {
        complete(&mut cargo("build", &source("capture-link"))?)?;
        let mut programs = Vec::new();
        for entry in fs::read_dir(source("programs/src/bin"))? {
            let path = entry?.path();
            let name = path.file_stem().context("no name")?.display().to_string();
            let kept = format!("build/bpfel-unknown-none/release/links/{name}/arguments");
            let arguments = fs::read_to_string(product(&kept)?).context(kept)?;
            let arguments = arguments.lines().map(Into::into).collect();
            programs.push(Self { name, arguments });
        }
        programs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(programs)
    }

    /// Whether bpf-linker fails to link it, or the kernel refuses its object.
    pub fn is_beyond_peer(&self) -> bool {
        self.name.starts_with("only_")
    }

    pub fn script(&self) -> PathBuf {
        source(&format!("scripts/{}.txt", self.name))
    }
}

pub struct Linker {
    pub name: &'static str,
    pub path: PathBuf,
    pub is_peer: bool,
}

impl Linker {
    pub fn ours(path: &Path) -> Result<Self> {
        Self::new("clif-bpf-linker", path, false)
    }

    pub fn peer(path: &Path) -> Result<Self> {
        Self::new("bpf-linker", path, true)
    }

    fn new(name: &'static str, path: &Path, is_peer: bool) -> Result<Self> {
        fs::create_dir_all(product(name)?)?;
        let path = std::path::absolute(path)?;
        Ok(Self {
            name,
            path,
            is_peer,
        })
    }

    pub fn object(&self, program: &Program) -> Result<PathBuf> {
        product(&format!("{}/{}.o", self.name, program.name))
    }

    pub fn command(&self, program: &Program) -> Result<Command> {
        let mut command = Command::new(&self.path);
        command
            .args(&program.arguments)
            .arg("-o")
            .arg(self.object(program)?);
        // The programs are ordinary ones, so any warning is a false one.
        command.args((!self.is_peer).then_some("--deny-warnings"));
        Ok(command)
    }

    pub fn link(&self, program: &Program) -> Result<Vec<u8>> {
        complete(&mut self.command(program)?)?;
        Ok(fs::read(self.object(program)?)?)
    }
}
