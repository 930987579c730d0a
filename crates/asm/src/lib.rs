//! The BPF instruction set: types, encoding and printing.
//!
//! ```
//! use cranelift_bpf_asm::{Endianness, Inst, Operand, Reg, Width, decode, encode};
//!
//! let two = Inst::Mov { width: Width::W32, dst: Reg::R0, src: Operand::Imm(2) };
//! assert_eq!(two.to_string(), "w0 = 0x2");
//!
//! let bytes = encode(&[two, Inst::Exit], Endianness::Little);
//! assert_eq!(decode(&bytes, Endianness::Little), Ok(vec![two, Inst::Exit]));
//! ```

mod decode;
mod display;
mod encode;
mod inst;
mod semantics;
mod wire;

pub use decode::{DecodeError, DecodeErrorKind, decode};
pub use encode::encode;
pub use inst::*;
pub use wire::SLOT_BYTES;
