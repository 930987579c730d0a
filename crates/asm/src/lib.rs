//! The BPF instruction set: types, encoding and printing.

mod inst;

pub use inst::*;
