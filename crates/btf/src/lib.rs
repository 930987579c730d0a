//! The BPF Type Format: building, reading and CO-RE.
//!
//! A [`Btf`] is a graph of types. Build one, or read a kernel's or an object's with
//! [`Btf::parse`]; ask it about fields and prototypes; and write it in either byte order.
//!
//! ```
//! use cranelift_bpf_btf::{Btf, CoreKind, CoreRelocation, Endianness};
//!
//! // The program declares only the field that it reads.
//! let mut local = Btf::new();
//! let int = local.signed(4);
//! let task = local.structure("task_struct", &[("pid", int)])?;
//! let pid = CoreRelocation::new(&local, CoreKind::FieldOffset, task, "pid")?;
//! assert_eq!(pid.local_value(&local, Endianness::Little)?, 0);
//!
//! // This stands in for the bytes of /sys/kernel/btf/vmlinux.
//! let mut kernel = Btf::new();
//! let (long, int) = (kernel.unsigned(8), kernel.signed(4));
//! kernel.structure("task_struct", &[("flags", long), ("pid", int)])?;
//! let bytes = kernel.write(Endianness::Little)?;
//!
//! let answer = pid.resolve(&local, &Btf::parse(&bytes)?, Endianness::Little)?;
//! assert_eq!(answer.map(|answer| answer.value), Some(8));
//! # Ok::<(), cranelift_bpf_btf::Error>(())
//! ```

mod budget;
mod datum;
mod error;
mod ext;
mod graph;
mod import;
mod index;
mod names;
mod output;
mod path;
mod query;
mod read;
mod relocation;
mod types;
mod wire;
mod write;

pub use cranelift_bpf_asm::Endianness;

pub use crate::datum::Datum;
pub use crate::error::Error;
pub use crate::ext::{Code, CoreInfo, FuncInfo, LineInfo, LoadInfo, ObjectSections};
pub use crate::graph::Btf;
pub use crate::names::legal_name;
pub use crate::path::Field;
pub use crate::relocation::{CoreKind, CoreRelocation, CoreValue, Resize};
pub use crate::types::{
    Composite, Enum, Enumerator, Int, IntEncoding, Linkage, Member, Param, SectionVar, Type, TypeId,
};
