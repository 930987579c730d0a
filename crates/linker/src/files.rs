//! Reading the inputs, and writing the output.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use memmap2::Mmap;
use object::{Object, ObjectSection, SectionKind};

pub struct Input {
    pub name: String,
    contents: Box<dyn AsRef<[u8]>>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let contents = contents(path).with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, contents })
    }

    /// What the reader is to get. It is `None` for an ELF object with nothing in it, such as rustc's `symbols.o`.
    pub fn bitcode(&self) -> Result<Option<&[u8]>> {
        let (name, bytes) = (&self.name, (*self.contents).as_ref());
        if !bytes.starts_with(&object::elf::ELFMAG) {
            return Ok(Some(bytes));
        }
        let damaged = || format!("{name}: the ELF object is damaged");
        let elf = object::File::parse(bytes).with_context(damaged)?;
        if let Some(embedded) = elf.section_by_name(".llvmbc") {
            return Ok(Some(embedded.data().with_context(damaged)?));
        }
        let has_contents = |section: object::Section| {
            use SectionKind::{Data, ReadOnlyData, Text, UninitializedData};
            matches!(
                section.kind(),
                Text | Data | ReadOnlyData | UninitializedData
            ) && section.size() != 0
        };
        if elf.sections().any(has_contents) {
            bail!(
                "{name}: it is compiled code, and only bitcode is linked: give clang `-c -emit-llvm`"
            );
        }
        Ok(None)
    }
}

/// A program uses almost none of `core`'s tens of megabytes, so a file is mapped.
#[allow(unsafe_code, reason = "a system call")]
fn contents(path: &Path) -> io::Result<Box<dyn AsRef<[u8]>>> {
    /// A pipe or a device may never end.
    const MOST_FROM_A_STREAM: u64 = 1 << 28;

    let file = File::open(path)?;
    if file.metadata()?.is_file()
        // SAFETY: as for any linker, the build leaves the inputs alone while they are linked.
        && let Ok(map) = unsafe { Mmap::map(&file) }
    {
        return Ok(Box::new(map));
    }
    let mut bytes = Vec::new();
    if file.take(MOST_FROM_A_STREAM).read_to_end(&mut bytes)? as u64 == MOST_FROM_A_STREAM {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(Box::new(bytes))
}

/// Leaves either all of `bytes` in a regular file, or what was there before.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let attempt = || {
        if path.as_os_str() == "-" {
            return io::stdout().write_all(bytes);
        }
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            return fs::write(path, bytes);
        }
        // A symbolic link stays one.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().unwrap_or(&path);
        let mut file = tempfile::Builder::new().make_in(directory, |it| File::create_new(it))?;
        file.write_all(bytes)?;
        Ok(file.persist(&path).map(drop)?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
