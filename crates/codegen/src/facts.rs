//! What the kernel expects of a program: of each helper's arguments, of maps and of the context.
//!
//! The library supplies these through [`Environment`](crate::unit::Environment). This is not a
//! stable interface.

use std::ops::Range;

/// What the verifier requires of one of a helper's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(
    missing_docs,
    reason = "the others are numbers, or unchecked, of that width"
)]
pub enum Argument {
    I16,
    I32,
    I64,
    /// The verifier checks its range. After a buffer it is the size, and may be zero.
    Bounded32,
    Bounded64,
    /// The size of the buffer before it, which must not be zero.
    Size32,
    Size64,
    Context,
    Map,
    /// The address of a key of the map, which is only read.
    Key,
    /// The same for a value.
    Value,
    /// The address of room for a value.
    ValueOut,
    /// The address of a buffer that is only read. The next is its size.
    Input,
    /// The same for one that is written in full, with zeros on failure.
    Output,
    /// The same for one that may be read, and may be written.
    Buffer,
    /// Any other pointer, which must not be null.
    Pointer,
    /// The address of a dynptr, whose slices last only as long as its place in the stack.
    Dynptr,
    /// A function that runs before the helper returns.
    Callback,
    /// A function that runs later.
    Deferred,
}

/// What a helper returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are numbers of that width")]
pub enum Outcome {
    Nothing,
    I32,
    I64,
    /// A small number for the program to return, in 64 bits.
    Verdict,
    /// A value of the map, or null.
    Value,
    /// A value of the map.
    SureValue,
    /// As many bytes as its bounded argument says, or null.
    Bytes,
    /// An object of the kernel.
    Object,
    /// The same, or null.
    NullableObject,
}

/// Something that a program must give back before it exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Resource {
    Record,
    DynptrRecord,
    Socket,
    Lock,
    Iterator,
    /// To any other object of the kernel.
    Reference,
    /// A cleanup scope, which answers for what was held when it began.
    Scope,
}

/// What a function does with a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Custody {
    /// Its result is one, unless that is null.
    Gives(Resource),
    /// Its argument at this index is one from now on.
    Takes(Resource, usize),
    /// It gives back the one that is its first argument.
    Releases(Resource),
}

/// Where a helper finds a format string and what to print with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// The index of the string.
    pub text: usize,
    /// The index of the size of an array of 64-bit words. With none, they follow the string's size.
    pub data_size: Option<usize>,
}

/// What is known of a helper.
#[derive(Clone, Copy, Debug)]
pub struct Prototype {
    /// Without `bpf_`.
    pub name: &'static str,
    /// Its arguments.
    pub arguments: &'static [Argument],
    /// Its result.
    pub outcome: Outcome,
    /// The types of map that it takes, by name. None stands for any.
    pub maps: &'static [&'static str],
    /// The verifier refuses every earlier pointer into the packet after it.
    pub moves_packet: bool,
    /// The verifier bounds its result by the size of its buffer.
    pub gives_length: bool,
    /// Whether it takes or gives back a resource.
    pub custody: Option<Custody>,
    /// Whether it prints.
    pub format: Option<Format>,
}

/// What the verifier knows of a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapShape {
    /// The name of its type.
    pub kind: &'static str,
    /// In bytes.
    pub key_size: u32,
    /// In bytes.
    pub value_size: u32,
    /// A lookup gives plain memory, and not a socket or another map.
    pub holds_bytes: bool,
    /// A lookup gives another map.
    pub holds_maps: bool,
    /// Programs may write its values.
    pub is_writable: bool,
}

/// What a symbol's address leads to.
#[derive(Clone, Copy, Debug)]
pub enum Object {
    /// A variable of the module.
    Data {
        /// In bytes.
        size: u32,
        /// Programs may write it.
        is_writable: bool,
    },
    /// A map, and for a map of maps what it holds.
    Map(MapShape, Option<MapShape>),
    /// A variable of the kernel, which the verifier checks by its type.
    Kernel,
}

/// What the first argument of one type of program points to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// The fields that hold the packet's start and end.
    pub packet: Option<PacketFields>,
    /// The bytes that some program of this sort may write, if that is known.
    pub writable: Option<&'static [Range<i64>]>,
}

/// Where a context has its pointers into the packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PacketFields {
    /// The offset of `data`.
    pub start: i32,
    /// The offset of `data_end`.
    pub end: i32,
    /// The size of each.
    pub size: u32,
}
