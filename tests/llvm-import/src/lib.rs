//! Translates LLVM IR to CLIF, so that both compilers can be given the same program.
//!
//! Each instruction is translated on its own, with no optimisation, through the public API of
//! `cranelift-bpf`. Of llc's object only the BTF is used.

mod core_relocation;
mod data;
mod function;
pub mod llvm;
mod module;
mod source;

pub use crate::module::{Imported, import};
