//! What compiles, but may not load or may not do what was meant.

use cranelift_codegen::ir;

/// A doubt about a function that was compiled: where, why, and what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompileWarning {
    /// The kind of doubt.
    pub kind: WarningKind,
    /// The function's name.
    pub function: String,
    /// The source location of the instruction in doubt, or the default.
    pub location: ir::SourceLoc,
    /// The cause, in words.
    pub cause: String,
    /// What to write or to set instead.
    pub advice: String,
}

/// The kinds of warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// A kernel that the target allows has a fault that can make this code give a wrong result.
    ExposedToKernelFault,
    /// The target has no instruction that orders this atomic access as CLIF does.
    UnorderedAtomic,
    /// The verifier or the loader will refuse this use of a CO-RE value.
    CoreAccess,
    /// `select_spectre_guard` is a branch, past which the processor may speculate.
    SpeculativeSelect,
    /// A loader or an old kernel may refuse a symbol for its name or its type.
    Linking,
    /// A program uses more maps than the verifier allows.
    TooManyMaps,
    /// A program reaches more subprograms than the verifier allows.
    TooManySubprograms,
    /// A subprogram makes a tail call under more stack than the verifier allows.
    TailCallStack,
    /// A helper's result or the packet is used with no check.
    MissingCheck,
    /// A pointer into the packet is used after a helper that may move the packet.
    StalePacket,
    /// Something is added to a pointer into the packet in 32 bits.
    NarrowPointer,
    /// A trap can happen while a record, a reference, a lock or an iterator is held.
    TrapWhileHeld,
    /// A loop has no way out.
    EndlessLoop,
    /// The program's type may not call a helper.
    HelperUnavailable,
    /// A helper or a kernel function needs a licence that is compatible with the GPL.
    License,
    /// A helper gets the wrong kind of map, or a number where it takes a pointer.
    HelperArgument,
    /// An access or a helper's buffer reaches beyond its object.
    OutOfBounds,
    /// Memory that programs may only read is written.
    ReadOnly,
    /// A format string wants more values than it gets.
    Format,
    /// No loader knows a program's section.
    UnknownSection,
    /// Guards are on, and an access could not be given one.
    Unguarded,
    /// A loop ends only by what it reads in each turn from memory that others may write.
    UnboundedLoop,
    /// A pointer may lie further into the packet than the verifier follows.
    FarPacketOffset,
    /// The packet is reached through a pointer that is made from its end.
    AccessFromPacketEnd,
    /// An address may be read from data, where no loader relocates it.
    AddressInData,
}
