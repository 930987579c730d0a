//! A BPF backend for Cranelift.
//!
//! Build functions with `cranelift-frontend`, put them into a [`BpfModule`] with their maps and
//! data, and get an ELF object for libbpf or aya, a flat image for `bpf(2)`, or a run in the
//! embedded interpreter. This XDP program counts packets, and drops those of under 60 bytes:
//!
//! ```
//! use cranelift_bpf::build::Shape;
//! use cranelift_bpf::build::verdict::{XDP_DROP, XDP_PASS};
//! use cranelift_bpf::interpreter::Packet;
//! use cranelift_bpf::prelude::*;
//!
//! let mut module = BpfModule::for_target(Target::default());
//! let packets = module.global("packets", DataKind::Mutable, Shape::U64)?;
//! module.program("drop_runts", "xdp", |b| {
//!     let counter = b.global(packets);
//!     b.add(counter, "", 1);
//!     let (start, end) = b.packet();
//!     let is_whole = b.has_bytes(start, 60, end);
//!     b.exit_if(is_whole, XDP_PASS);
//!     XDP_DROP
//! })?;
//! let compiled = module.finish()?;
//!
//! let elf = compiled.emit()?; // for `aya::Ebpf::load`, libbpf or bpftool
//! assert!(elf.starts_with(b"\x7fELF"));
//!
//! let mut instance = compiled.interpreter()?; // needs no kernel and no root
//! assert_eq!(instance.run_xdp("drop_runts", &mut Packet::new(vec![0; 20]))?, 1);
//! assert_eq!(instance.run_xdp("drop_runts", &mut Packet::new(vec![0; 80]))?, 2);
//! assert_eq!(instance.data("packets")?, 2u64.to_le_bytes());
//! # Ok::<(), cranelift_bpf::Error>(())
//! ```
//!
//! `b` is a `FunctionBuilder` with [more methods](build). A front end may also use Cranelift's alone.
//!
//! The crates of Cranelift that a front end needs are re-exported as [`codegen`], [`frontend`]
//! and [`module`]. The Cargo feature `probe` adds `probe_target`, which asks the running kernel
//! what it has.

mod bpf_module;
pub mod build;
mod builder;
mod compiled;
mod context;
mod core_fields;
mod decode;
mod environment;
mod error;
mod flatten;
mod helper;
mod image;
mod imports;
mod instance;
mod iterator;
mod jump_tables;
mod limits;
mod map;
mod object;
mod postponed;
#[cfg(all(feature = "probe", target_os = "linux"))]
mod probe;
mod probe_arch;
mod probe_kind;
mod program;
mod program_limits;
mod program_warnings;
mod source;
mod symbols;
mod verifier_log;
mod warning;

pub use cranelift_bpf_asm as asm;
pub use cranelift_bpf_btf as btf;
pub use cranelift_bpf_interpreter as interpreter;
pub use cranelift_codegen as codegen;
pub use cranelift_frontend as frontend;
pub use cranelift_module as module;
pub use target_lexicon;

pub use cranelift_bpf_asm::Endianness;
pub use cranelift_bpf_codegen::{
    Arch, BpfIsa, CompileError, CompileWarning, CompiledFunction, Cpu, Division, ErrorKind,
    Feature, Guard, GuardKind, Intrinsic, JumpTable, KernelVersion, LookupError, Name,
    ParseTargetError, Relocation, RelocationKind, RelocationTarget, SourceRun, Target, WarningKind,
};
pub use cranelift_module::{DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module};

pub use bpf_module::BpfModule;
pub use builder::{BpfBuilder, signature};
pub use compiled::{CompiledModule, Declaration};
pub use error::{Error, Result};
pub use helper::Helper;
pub use image::{Bindings, Image};
pub use imports::{import_helper, import_helper_number, import_intrinsic};
pub use instance::Instance;
pub use iterator::KernelIterator;
pub use map::{Map, MapDefinition, MapType};
#[cfg(all(feature = "probe", target_os = "linux"))]
pub use probe::probe_target;
pub use probe_arch::ProbeArch;
pub use source::SourceLine;
pub use symbols::{DataKind, Extern};
pub use verifier_log::VerifierLog;
pub use warning::Warning;

/// What most front ends need, from this crate and from Cranelift.
pub mod prelude {
    pub use cranelift_codegen::ir::condcodes::IntCC;
    pub use cranelift_codegen::ir::types::{I8, I16, I32, I64, I128};
    pub use cranelift_codegen::ir::{
        AbiParam, AtomicRmwOp, Block, InstBuilder, MemFlagsData, Signature, StackSlot,
        StackSlotData, StackSlotKind, TrapCode, Type, Value,
    };
    pub use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};

    pub use crate::{
        BpfBuilder, BpfIsa, BpfModule, CompiledModule, Cpu, DataDescription, DataId, DataKind,
        Extern, FuncId, FuncOrDataId, Helper, KernelVersion, Linkage, MapDefinition, MapType,
        Module, ProbeArch, Target, signature,
    };
}
