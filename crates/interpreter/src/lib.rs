//! A checked interpreter for BPF: RFC 9669 and `may_goto`, with Linux's maps and common helpers.
//!
//! Running a program needs no kernel and no privilege. Every access is checked, and whatever
//! Linux leaves undefined holds garbage, so a program that relies on it goes wrong here too.
//!
//! ```
//! use cranelift_bpf_asm::{AluOp, Endianness, Inst, Operand, Reg, Width};
//! use cranelift_bpf_interpreter::Machine;
//!
//! let (width, dst) = (Width::W64, Reg::R0);
//! let add = [
//!     Inst::Mov { width, dst, src: Operand::Reg(Reg::R1) },
//!     Inst::Alu { op: AluOp::Add, width, dst, src: Operand::Reg(Reg::R2) },
//!     Inst::Exit,
//! ];
//! let mut machine = Machine::new(Endianness::Little);
//! let program = machine.load(&add, 0)?;
//! assert_eq!(machine.run(program, &[40, 2])?, 42);
//! # Ok::<(), cranelift_bpf_interpreter::Fault>(())
//! ```

mod access;
mod arena;
mod context;
mod environment;
mod error;
mod execute;
mod helpers;
mod host;
mod machine;
mod maps;
mod memory;
mod packet;
mod path;
mod per_cpu;
mod program;
mod random;
mod route;

pub use arena::Arena;
pub use environment::Environment;
pub use error::{Access, Cause, Fault, MapError};
pub use host::Host;
pub use machine::{Machine, Settings};
pub use maps::{Map, MapId, MapKind, MapSpec};
pub use memory::Memory;
pub use packet::{Packet, Redirect, Vlan};
pub use program::ProgramId;
pub use route::{Route, RouteKind};
