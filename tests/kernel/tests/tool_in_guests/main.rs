//! The `clif-bpf` tool in guests, and its objects under bpftool, clang and real probes.

mod bpftool;
mod commands;
mod filled;
mod kernel_calls;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use clif_bpf::{ClifFile, Config, Options};
use guest::{Guest, Kernel};
use tempfile::TempDir;

const KERNELS: [Kernel; 2] = [Kernel::V6_1, Kernel::V6_12];

/// The kernel's shared guest, with `clif-bpf` and `bpftool` in it.
fn equipped(kernel: Kernel) -> Result<&'static Guest> {
    static EQUIPPED: Mutex<Vec<Kernel>> = Mutex::new(Vec::new());
    let guest = kernel.guest();
    let mut equipped = EQUIPPED.lock().unwrap();
    if !equipped.contains(&kernel) {
        guest.install(guest::built("clif-bpf")?)?;
        guest.install("bpftool")?;
        equipped.push(kernel);
    }
    Ok(guest)
}

fn object(text: &str) -> Result<Vec<u8>> {
    let file = ClifFile::parse("test.clif", text)?;
    Ok(file.compile(&Options::checked(Config::default()))?.emit()?)
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// A directory on the host in which to run compilers and linkers.
struct Workshop(TempDir);

impl Workshop {
    fn with(files: &[(&str, &[u8])]) -> Result<Self> {
        let workshop = Self(tempfile::tempdir()?);
        for (name, contents) in files {
            std::fs::write(workshop.path(name), contents)?;
        }
        Ok(workshop)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, line: &str) -> Result<Vec<u8>> {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        // Debian keeps bpftool where only root's PATH looks.
        command.env("PATH", std::env::var("PATH")? + ":/usr/sbin");
        let output = command.args(words).current_dir(self.0.path()).output()?;
        ensure!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    }
}
