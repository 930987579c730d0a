//! The code generator of `cranelift-bpf`. Depend on that crate, which re-exports what is stable.

mod compiled;
mod error;
mod isa;
mod target;
#[doc(hidden)]
pub mod unit;

pub use compiled::{
    CompiledFunction, Name, Relocation, RelocationKind, RelocationTarget, SourceRun,
};
pub use error::{CompileError, ErrorKind};
pub use isa::{BpfIsa, Division, LookupError};
pub use target::{Cpu, Feature, KernelVersion, ParseTargetError, Target};
pub use unit::Intrinsic;
