//! The code generator of `cranelift-bpf`. Depend on that crate, which re-exports what is stable.

#[macro_use]
mod isle;

mod abi;
mod analysis;
mod build;
mod clif;
mod collections;
mod compiled;
mod emit;
mod error;
#[doc(hidden)]
pub mod facts;
mod float;
mod isa;
mod job;
mod lower;
mod mir;
mod module;
mod opt;
mod pipeline;
mod regalloc;
mod schedule;
mod target;
mod tidy;
#[doc(hidden)]
pub mod unit;
mod value;
mod verifier;
mod warning;

pub use compiled::{
    CompiledFunction, Guard, GuardKind, JumpTable, Name, Relocation, RelocationKind,
    RelocationTarget, SourceRun,
};
pub use error::{CompileError, ErrorKind};
pub use isa::{BpfIsa, Division, LookupError};
#[doc(hidden)]
pub use module::Postponed;
pub use target::{Arch, Cpu, Feature, KernelVersion, ParseTargetError, Target};
pub use unit::Intrinsic;
pub use warning::{CompileWarning, WarningKind};

/// Helpers on CLIF, for `cranelift-bpf`'s module layer. This is not a stable interface.
#[doc(hidden)]
pub mod body {
    pub use crate::clif::{before, instructions, params, same_types, split_after};
}

/// The analyses and the list of rules, for the proofs. This is not a stable interface.
#[doc(hidden)]
pub mod internals {
    pub use crate::float::{Operation, Operator, Recipe, Step};
    pub use crate::target::{Kernels, QUIRKS, Quirk, QuirkRow};
    pub use crate::value::numbers::{alu_immediate, outcome};
    pub use crate::value::{Interval, Known, Order, Range, Tnum, as_unsigned, immediate, mirrored};

    /// The name of every rule that selects instructions.
    pub const RULES: &[&str] = crate::lower::RULES;

    /// The name of every rule that keeps a range for the verifier.
    pub const RANGE_RULES: &[&str] = crate::verifier::RULES;

    /// The name of every rule of the optimiser.
    pub const SIMPLIFY_RULES: &[&str] = crate::opt::RULES;
}
