//! The files that were added, and the members of archives.

use std::cell::OnceCell;

use cranelift_bpf::Endianness;
use object::read::archive::ArchiveFile;
use rustc_hash::FxHashMap;

use crate::error::{Cause, Outcome, Result, malformed};
use crate::ir::{Module, is_bitcode};

/// An index into the inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId(pub(crate) usize);

pub(crate) struct File<'a> {
    pub(crate) name: String,
    bytes: &'a [u8],
    module: OnceCell<Module<'a>>,
}

impl<'a> File<'a> {
    pub(crate) fn module(&self) -> Result<&Module<'a>> {
        if let Some(module) = self.module.get() {
            return Ok(module);
        }
        let module = Module::read(self.bytes).map_err(|cause| cause.in_file(&self.name))?;
        Ok(self.module.get_or_init(|| module))
    }
}

#[derive(Default)]
pub(crate) struct Inputs<'a> {
    pub(crate) files: Vec<File<'a>>,
    /// The files that are in no archive.
    pub(crate) objects: Vec<FileId>,
    /// The first member that defines each symbol, by the archives' own indexes.
    pub(crate) indexed: FxHashMap<&'a [u8], FileId>,
    /// The members of archives that have no index.
    pub(crate) unindexed: Vec<FileId>,
}

impl<'a> Inputs<'a> {
    pub(crate) fn add(&mut self, name: &str, bytes: &'a [u8]) -> Result<()> {
        if bytes.starts_with(&object::archive::MAGIC) {
            return self
                .add_archive(name, bytes)
                .map_err(|cause| cause.in_file(name));
        }
        if !is_bitcode(bytes) {
            return Err(Cause::NotBitcode(advice(bytes)).in_file(name));
        }
        let id = self.push(name.into(), bytes);
        self.files[id.0].module()?;
        self.objects.push(id);
        Ok(())
    }

    pub(crate) fn endianness(&self) -> Option<Endianness> {
        Some(self.files[self.objects.first()?.0].module.get()?.endianness)
    }

    fn push(&mut self, name: String, bytes: &'a [u8]) -> FileId {
        self.files.push(File {
            name,
            bytes,
            module: OnceCell::new(),
        });
        FileId(self.files.len() - 1)
    }

    fn add_archive(&mut self, name: &str, bytes: &'a [u8]) -> Outcome<()> {
        let damaged = |_| malformed("an archive that is cut short, or has a bad header");
        let archive = ArchiveFile::parse(bytes).map_err(damaged)?;
        let mut members = Vec::new();
        for member in archive.members() {
            let member = member.map_err(damaged)?;
            let contents = member.data(bytes).map_err(damaged)?;
            if is_bitcode(contents) {
                let name = format!("{name}({})", String::from_utf8_lossy(member.name()));
                members.push((member.file_range().0, self.push(name, contents)));
            }
        }
        let mut is_indexed = false;
        for symbol in archive.symbols().map_err(damaged)?.into_iter().flatten() {
            let symbol = symbol.map_err(damaged)?;
            // A member's contents are the first thing after its header.
            let next = members.partition_point(|&(start, _)| start < symbol.offset().0);
            if let Some(&(_, id)) = members.get(next) {
                self.indexed.entry(symbol.name()).or_insert(id);
                is_indexed = true;
            }
        }
        if !is_indexed {
            self.unindexed.extend(members.iter().map(|&(_, id)| id));
        }
        Ok(())
    }
}

/// What to do about a file of another kind.
fn advice(bytes: &[u8]) -> &'static str {
    match bytes {
        [] => ": it is empty",
        [0x7f, b'E', b'L', b'F', ..] => " but an ELF object: give clang `-c -emit-llvm`",
        _ if str::from_utf8(bytes).is_ok() => {
            " but text. LLVM's textual IR changes between releases: `llvm-as FILE.ll` turns it into \
             bitcode, and clang writes that with `-c -emit-llvm`"
        }
        _ => "",
    }
}
