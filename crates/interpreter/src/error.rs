//! Why a program could not be loaded or did not finish, and why a map refused an operation.

use std::fmt;
use std::ops::Range;

use crate::{MapKind, ProgramId};

/// The place where a program went wrong, and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The program whose code holds the slot. After a tail call it is not the one that was run.
    pub program: ProgramId,
    /// The instruction's first slot.
    pub slot: usize,
    /// The slots of the calls that led there, innermost first.
    pub callers: Vec<usize>,
    /// What went wrong.
    pub cause: Cause,
}

impl Fault {
    pub(crate) fn new(program: ProgramId, slot: usize, cause: Cause) -> Self {
        Self {
            program,
            slot,
            callers: Vec::new(),
            cause,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "slot {}", self.slot)?;
        for caller in &self.callers {
            write!(f, ", called from slot {caller}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Fault {}

/// The direction of a memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load, or a helper's read.
    Read,
    /// A store, an atomic operation, or a helper's write.
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Access::Read => "read",
            Access::Write => "write",
        })
    }
}

/// What a program did wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum Cause {
    #[error("{access} of {len} bytes at {address:#x}, which is not a pointer to memory")]
    NotAPointer {
        access: Access,
        address: u64,
        len: u64,
    },
    #[error("{access} of {len} bytes at offset {offset} of {region}, which spans {bounds:?}")]
    OutOfBounds {
        access: Access,
        region: &'static str,
        offset: i64,
        len: u64,
        bounds: Range<i64>,
    },
    #[error("write to {region}, which is read-only")]
    ReadOnly { region: &'static str },
    #[error("access of {len} bytes at {address:#x} is misaligned")]
    Misaligned { address: u64, len: u64 },
    #[error("the context allows no {access} of {len} bytes at offset {offset}")]
    ContextField {
        access: Access,
        offset: i64,
        len: u64,
    },
    #[error("no instruction starts at slot {0}")]
    NoInstruction(i64),
    #[error("the interpreter does not know the instruction `{0}`")]
    UnknownInstruction(cranelift_bpf_asm::Inst),
    #[error("r10 is read-only")]
    FramePointerWritten,
    #[error("more frames than the limit, which is 8, or 16 from Linux 7.2")]
    TooManyFrames,
    #[error("no stack argument can be at r11{0:+} here")]
    NoStackArgument(i16),
    /// A host function gives this to end the run with a result, as `bpf_throw` does.
    #[error("the program threw {0}")]
    Thrown(u64),
    #[error("{0} arguments do not fit in 5 registers")]
    TooManyArguments(usize),
    #[error("still running after {0} instructions")]
    StepLimit(u64),
    #[error("the program belongs to another machine")]
    UnknownProgram,
    #[error("there is no map {0}")]
    UnknownMap(i32),
    #[error("map {0} is not an array with a value at offset {1}")]
    NoMapValue(i32, i32),
    #[error("variable {0} is not defined")]
    UnknownVariable(i32),
    #[error("helper {0} is not built in, and no host function is defined for it")]
    UnknownHelper(i32),
    #[error("no host function is defined for kernel function {0}")]
    UnknownKernelFunction(i32),
    #[error("the call needs {expected}, and was given {found:#x}")]
    BadArgument { expected: &'static str, found: u64 },
    #[error("the helper does not work on a map of kind {0:?}")]
    WrongMap(MapKind),
    #[error("the machine has no arena")]
    NoArena,
    #[error("the call needs a packet, and the program was run without one")]
    NoPacket,
    #[error("the program exits while it holds {0}")]
    StillHeld(&'static str),
    #[error(
        "{0:#x} points to user memory, which only a helper such as `bpf_probe_read_user` reads"
    )]
    UserMemory(u64),
    #[error("maps, records and messages take more than the limit of {0} bytes")]
    MemoryLimit(u64),
    /// A host function failed.
    #[error("{0}")]
    Host(String),
}

/// Why a map could not be created, or refused an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what it means")]
pub enum MapError {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the {what} has {found} bytes, not {expected}")]
    WrongSize {
        what: &'static str,
        expected: u32,
        found: usize,
    },
    #[error("a map of kind {0:?} does not have this operation")]
    WrongKind(MapKind),
    #[error("the map has no such key")]
    NotFound,
    #[error("the map already has the key")]
    Exists,
    #[error("the map has no room for the entry")]
    Full,
}
