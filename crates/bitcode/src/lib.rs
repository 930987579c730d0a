//! Reads LLVM bitcode into a [`BpfModule`], with no LLVM.
//!
//! ```no_run
//! use cranelift_bpf::{BpfIsa, Target};
//! use cranelift_bpf_bitcode::Reader;
//!
//! // From `clang --target=bpfel -O2 -g -c -emit-llvm filter.c`
//! let bytes = std::fs::read("filter.bc")?;
//! let mut reader = Reader::new();
//! reader.add("filter.bc", &bytes)?;
//! let module = reader.read(BpfIsa::for_target(Target::default()))?;
//! std::fs::write("filter.o", module.finish()?.emit()?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It takes what LLVM 15 to 22 write for `bpfel` and `bpfeb`. BTF, maps, CO-RE relocations and
//! source lines come from the debug information.

mod bitstream;
mod debug;
mod error;
mod import;
mod input;
mod ir;
mod link;
mod translate;

use cranelift_bpf::{BpfIsa, BpfModule, Endianness};

pub use crate::error::{Cause, Error, Result};
use crate::input::Inputs;

/// Files of bitcode that are to become one module.
///
/// Only what the exported symbols reach is read: neither a function's body, nor its debug
/// information, nor a member of an archive costs anything until then.
#[derive(Default)]
pub struct Reader<'a> {
    inputs: Inputs<'a>,
    exports: Option<Vec<String>>,
}

/// Whether `bytes` start as bitcode does.
pub fn is_bitcode(bytes: &[u8]) -> bool {
    ir::is_bitcode(bytes)
}

impl<'a> Reader<'a> {
    /// A reader with no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file of bitcode, or an archive of them such as an `.rlib`. Errors call it `name`.
    ///
    /// A member of an archive is used only for the symbols that other files need, or that are
    /// [exported](Self::export_only). Members that are not bitcode are passed over.
    pub fn add(&mut self, name: &str, bytes: &'a [u8]) -> Result<()> {
        self.inputs.add(name, bytes)
    }

    /// Keeps only these symbols and what they reach, and makes all others static.
    ///
    /// This also says that no linker will follow, so a symbol that no file defines is an error
    /// unless it is weak or the kernel's. Without it every external symbol is kept.
    pub fn export_only(&mut self, symbols: impl IntoIterator<Item = impl Into<String>>) {
        (self.exports.get_or_insert_default()).extend(symbols.into_iter().map(Into::into));
    }

    /// The byte order of the first file that is no archive. The target must have the same.
    pub fn endianness(&self) -> Option<Endianness> {
        self.inputs.endianness()
    }

    /// Links the files into a module, to which the caller may add before it is finished.
    ///
    /// LLVM gives division by zero no meaning, so `Division::Total` is the smallest choice for `isa`.
    pub fn read(&self, isa: BpfIsa) -> Result<BpfModule> {
        Ok(import::import(&self.inputs, self.exports.as_deref(), isa, false)?.0)
    }

    /// [`read`](Self::read), which also gives the functions as CLIF text, for people to read.
    pub fn read_with_listing(&self, isa: BpfIsa) -> Result<(BpfModule, String)> {
        import::import(&self.inputs, self.exports.as_deref(), isa, true)
    }
}
