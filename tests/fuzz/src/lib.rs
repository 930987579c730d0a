//! Compares the backend with Cranelift's interpreter on random functions.
//!
//! A seed gives a [`Case`]. [`check`] compiles it and runs it both ways, [`shrink`] makes a failing
//! one small, and [`filetest`] prints it. [`modules`] does the same for whole modules.
//! docs/internals/fuzzing.md has the method.

mod case;
mod check;
mod clif;
mod filetest;
mod generate;
mod legal;
pub mod modules;
mod oracle;
mod plain;
mod shrink;

pub use case::Case;
pub use check::{Failure, Verdict, check};
pub use filetest::filetest;
pub use generate::generate;
pub use legal::violation;
pub use plain::Plain;
pub use shrink::{shrink, shrink_while};
