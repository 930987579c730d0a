//! The guest's first file system: the agent, its libraries, and the serial port's drivers.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::Kernel;
use crate::process::{built, output_of, shared_libraries};

const DIRECTORY: usize = 0o040_755;
const EXECUTABLE: usize = 0o100_755;

/// The archive for `kernel`, whose drivers are in `modules`.
pub(crate) fn build(kernel: Kernel, modules: &Path) -> Result<Vec<u8>> {
    let mut archive = Archive::default();
    if kernel == Kernel::S390x {
        archive.add("/init".as_ref(), &compile_s390x_agent()?)?;
    } else {
        let agent = built("guest-agent")?;
        archive.add("/init".as_ref(), &fs::read(&agent)?)?;
        for library in shared_libraries(&agent)? {
            archive.add(&library, &fs::read(&library)?)?;
        }
    }
    archive.entry("/modules".as_ref(), DIRECTORY, &[])?;
    for (index, module) in fs::read_dir(modules)?.enumerate() {
        let path = format!("/modules/{index}");
        archive.add(path.as_ref(), &fs::read(module?.path())?)?;
    }
    archive.entry("TRAILER!!!".as_ref(), 0, &[])?;
    Ok(archive.bytes)
}

fn compile_s390x_agent() -> Result<Vec<u8>> {
    let agent = tempfile::NamedTempFile::new()?.into_temp_path();
    output_of(
        Command::new("s390x-linux-gnu-gcc")
            .args(["-Wall", "-Wextra", "-Werror", "-O1", "-static"])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/s390x-agent.c"))
            .arg("-o")
            .arg(&agent),
    )?;
    Ok(fs::read(&agent)?)
}

/// A cpio archive in the "newc" format.
#[derive(Default)]
struct Archive {
    bytes: Vec<u8>,
    directories: BTreeSet<PathBuf>,
}

impl Archive {
    fn add(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        let parents: Vec<_> = path.ancestors().skip(1).collect();
        for parent in parents.into_iter().rev() {
            if self.directories.insert(parent.into()) {
                self.entry(parent, DIRECTORY, &[])?;
            }
        }
        self.entry(path, EXECUTABLE, contents)
    }

    fn entry(&mut self, path: &Path, mode: usize, contents: &[u8]) -> Result<()> {
        let name = format!("{}\0", path.display());
        let (links, size) = (1, contents.len());
        self.bytes.extend(b"070701");
        for field in [0, mode, 0, 0, links, 0, size, 0, 0, 0, 0, name.len(), 0] {
            write!(self.bytes, "{field:08x}")?;
        }
        for part in [name.as_bytes(), contents] {
            self.bytes.extend(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
        Ok(())
    }
}
