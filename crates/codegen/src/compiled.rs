//! What compiling a function gives.

use std::fmt;

use cranelift_bpf_asm::Inst;
use cranelift_codegen::ir;

use crate::CompileWarning;

/// The name of something outside a function, as its CLIF gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Name {
    /// A name such as `u0:3`, which a `Module` hands out.
    User(ir::UserExternalName),
    /// A name such as `%foo`, without its `%`.
    Text(String),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Name::User(name) => write!(f, "{name}"),
            Name::Text(name) => write!(f, "%{name}"),
        }
    }
}

/// One function's machine code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompiledFunction {
    /// The function's name.
    pub name: String,
    /// The instructions.
    pub insts: Vec<Inst>,
    /// The instructions that refer to something outside the function, in order.
    pub relocations: Vec<Relocation>,
    /// The tables of its `gotox` instructions, in order.
    pub jump_tables: Vec<JumpTable>,
    /// The bytes of stack that the function uses, before the kernel's rounding.
    pub frame_size: u32,
    /// The bytes along the heaviest chain of calls from it, as the kernel rounds and limits them.
    pub stack_depth: u32,
    /// Where each run of instructions came from, in order. The first is at slot 0.
    pub source_locations: Vec<SourceRun>,
    /// How many registers, from r1 up, carry arguments.
    pub argument_registers: u8,
    /// How many more arguments it takes through r11.
    pub stack_arguments: u8,
    /// Whether the function takes each argument word in a register and gives its result in r0.
    /// If not, it also uses its caller's frame, and only its own module can call it.
    pub has_plain_convention: bool,
    /// Whether it was called, and every call was inlined, so that no other function refers to it.
    pub is_inlined: bool,
    /// If its code relies on what its callers pass, the index of a function that takes any arguments.
    /// That one has the same name, and counts as inlined.
    pub general_form: Option<usize>,
    /// What may keep the code from loading, or from doing what was meant.
    pub warnings: Vec<CompileWarning>,
    /// The checks that were added, in the order of the code.
    pub guards: Vec<Guard>,
    /// The output of each pass, by name, if the ISA was asked to keep it.
    pub passes: Vec<(&'static str, String)>,
    /// The ISLE rules that fired, if the ISA was asked to keep the output of each pass.
    pub rules: Vec<&'static str>,
}

impl CompiledFunction {
    /// How many eight-byte slots the code takes.
    pub fn slots(&self) -> usize {
        self.insts.iter().map(Inst::slots).sum()
    }
}

/// The places to which one `gotox` may go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JumpTable {
    /// The first slot of the two-slot load that a linker or loader gives the table's address.
    pub slot: u32,
    /// The slot for each index.
    pub targets: Vec<u32>,
}

/// A check that the backend added before an access, and that traps if it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Guard {
    /// What it checks.
    pub kind: GuardKind,
    /// The source location of the first access that it covers.
    pub location: ir::SourceLoc,
}

/// What a [`Guard`] checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GuardKind {
    /// That a helper's result is not null.
    Null,
    /// That an offset and a size lie within a slot, data, a map value or a record, or within the
    /// 64 KiB of a packet that the verifier can follow.
    Bounds,
    /// That the packet reaches as far as the access.
    Packet,
}

impl fmt::Display for GuardKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Null => "null",
            Self::Bounds => "bounds",
            Self::Packet => "packet's end",
        })
    }
}

/// The start of a run of instructions that came from one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceRun {
    /// The run's first slot.
    pub slot: u32,
    /// The source location of the CLIF instruction.
    pub location: ir::SourceLoc,
}

/// An instruction that a linker or loader must complete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Relocation {
    /// The instruction's first slot.
    pub slot: u32,
    /// Which part of the instruction is completed.
    pub kind: RelocationKind,
    /// What it refers to.
    pub target: RelocationTarget,
}

/// The ways in which an instruction can refer to something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RelocationKind {
    /// A local call with the offset -1.
    Call,
    /// A two-slot load of an address. Its value is the addend.
    Address,
    /// An immediate or a memory offset that holds a CO-RE value, and nothing else.
    Core,
}

/// What a relocation refers to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RelocationTarget {
    /// The function at this index among those that were compiled together.
    Function(usize),
    /// Anything else.
    Symbol(Name),
}
