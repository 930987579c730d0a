//! What the code generator is told about the functions that it compiles together.
//!
//! This is the boundary with `cranelift-bpf`'s module layer, and is not a stable interface.

use std::ops::Range;

use cranelift_bpf_asm::NarrowSize;
use cranelift_codegen::ir;

use crate::Name;
use crate::facts::{Context, Custody, Object, Prototype, Resource};
use crate::float::Operation;

/// Accesses that are this close after one address in an arena may share its cast.
pub(crate) const MOST_ARENA_OFFSET: i64 = 1 << 14;

/// The cause with which a call through a pointer is refused.
pub const UNKNOWN_CALLEE: &str = "BPF has no indirect call: the callee must come straight from a `func_addr`, or be one of the module's subprograms with that signature";

/// A function of the module, and what CLIF does not say about it.
#[derive(Clone, Debug)]
pub struct UnitFunction {
    /// The name that errors show.
    pub name: String,
    /// The body.
    pub body: ir::Function,
    /// Who may call it.
    pub role: Role,
    /// What the function returns after a trap, where no caller can pass the trap on.
    pub trap_value: i64,
    /// A trap ends the whole program instead, with that value.
    pub throws: bool,
    /// Whether calls to it are inlined, if the front end has said.
    pub inline: Option<bool>,
    /// Its own code is wanted at once, even if every call to it is inlined.
    pub is_wanted: bool,
    /// What its first argument points to, if that is the context of a program.
    pub context: Option<Context>,
    /// Whether its accesses get guards.
    pub guards: bool,
}

impl UnitFunction {
    /// A static function, of which nothing else is said.
    pub fn new(name: String, body: ir::Function) -> Self {
        Self {
            name,
            body,
            role: Role::Static,
            trap_value: 0,
            throws: false,
            inline: None,
            is_wanted: true,
            context: None,
            guards: false,
        }
    }
}

/// Who may call a function, which decides its calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An entry point.
    Program {
        /// The verifier requires the result to lie in a range.
        result_is_checked: bool,
    },
    /// An entry point that the kernel's C code calls, which reads no more of r0 than the signature gives.
    Hook,
    /// A subprogram that only this unit calls, or passes as a callback.
    Static,
    /// A subprogram that the verifier checks on its own, and that other objects may call.
    Global,
}

impl Role {
    /// Whether neither a caller nor the kernel relies on the range of its result.
    pub(crate) fn has_free_result(self) -> bool {
        matches!(
            self,
            Self::Program {
                result_is_checked: false
            }
        )
    }
}

/// Says what the names in a unit's functions stand for. An `Err` is the cause, in words.
pub trait Environment: Sync {
    /// The function that `name` stands for, where it is used with `signature`.
    fn callee(&self, name: &Name, signature: &ir::Signature) -> Result<Callee, String>;

    /// The data that `name` stands for.
    fn symbol(&self, name: &Name) -> Result<Symbol<'_>, String>;

    /// The data or map whose address the data `name` holds at `offset`, and the addend.
    fn address_in(&self, _name: &Name, _offset: usize) -> Option<(ir::UserExternalName, i64)> {
        None
    }

    /// The bytes of the data `name` that hold addresses which no loader relocates, in order.
    fn addresses_in(&self, _name: &Name) -> &[Range<usize>] {
        &[]
    }

    /// The path of what lies `offset` bytes into the field whose CO-RE offset is `name`.
    fn path_within(&self, _name: &Name, _offset: i64) -> Option<String> {
        None
    }

    /// The name of `bpf_throw`, which a unit has if any of its functions throws.
    fn thrower(&self) -> Option<Name> {
        None
    }

    /// The line that a source location stands for, or 0.
    fn line(&self, _location: ir::SourceLoc) -> u32 {
        0
    }

    /// What the address of `name` leads to, if that is known.
    fn object(&self, _name: &Name) -> Option<Object> {
        None
    }

    /// Whether the module declares an arena.
    fn has_arena(&self) -> bool {
        false
    }

    /// Whether `name` is a variable in the arena.
    fn is_in_arena(&self, _name: &Name) -> bool {
        false
    }

    /// What a call of the helper with this number reaches.
    fn helper(&self, _number: i32) -> Option<Callee> {
        None
    }

    /// What the helper with this number takes and gives.
    fn prototype(&self, _number: i32) -> Option<Prototype> {
        None
    }

    /// What the kernel's function `name` does with a resource.
    fn custody(&self, _name: &Name) -> Option<Custody> {
        None
    }

    /// Whether the verifier removes the spills around a call of the kernel's function `name`.
    fn is_fast(&self, _name: &Name) -> bool {
        false
    }

    /// Whether `name` is the arena's map or one of its variables.
    fn refers_to_arena(&self, _name: &Name) -> bool {
        false
    }

    /// The arguments of the kernel's function `name` that may be any number, as bits.
    fn unchecked_args(&self, _name: &Name) -> u8 {
        0
    }

    /// The number of the helper that gives up a resource and publishes nothing.
    fn releaser(&self, _resource: Resource) -> Option<i32> {
        None
    }
}

/// What a call reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// The function at this index in the unit.
    Local(usize),
    /// A numbered helper.
    Helper {
        /// The number in the call instruction.
        number: i32,
        /// What it returns.
        result: CallResult,
        /// What it does with its arguments.
        helper: Behaviour,
    },
    /// A kernel function, or a function in another object. The call gets a relocation.
    External {
        /// What it returns.
        result: CallResult,
    },
    /// An operation that CLIF lacks.
    Intrinsic(Intrinsic),
}

impl Callee {
    /// `keepers` tells which of the unit's functions are known not to.
    pub(crate) fn may_move_packet(self, environment: &dyn Environment, keepers: &[bool]) -> bool {
        match self {
            Self::Intrinsic(_) => false,
            Self::Local(index) => keepers.get(index) != Some(&true),
            Self::Helper { number, helper, .. } if helper.control == Control::Returns => {
                (environment.prototype(number)).is_none_or(|it| it.moves_packet)
            }
            _ => true,
        }
    }
}

/// What a helper does with its arguments. In each set, bit `n` stands for argument `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Behaviour {
    /// The verifier cares about the range of these, as for a size.
    pub bounded_args: u8,
    /// What these point to must stay as it is after the call, as a dynptr must.
    pub kept_args: u8,
    /// What these point to is not written.
    pub read_args: u8,
    /// What these point to is written in full, even on failure, and not read. The next is the size.
    pub filled_args: u8,
    /// No more of what these point to is reached than the next says.
    pub sized_args: u8,
    /// What else it runs.
    pub control: Control,
}

/// What a helper runs besides the kernel's own code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Control {
    /// Nothing.
    #[default]
    Returns,
    /// A callback, before it returns.
    CallsBack,
    /// A callback, later and on a stack of its own.
    Defers,
    /// Another program, in place of the calling frame. The kernel compiles a constant map and
    /// index into the call.
    TailCalls,
}

/// What is known of the result of a function outside the unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallResult {
    /// Nothing.
    Unknown,
    /// Only its lowest bit means anything.
    Bool,
    /// It points to plain memory, such as a map value or a ring-buffer record, or is null.
    Memory,
}

/// An operation that CLIF lacks, written as a call. `T` is any of `i8` to `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Intrinsic {
    /// `(T) -> T`: the argument, in a register, with nothing assumed about it. It is computed
    /// where it is written, and never merged with another value.
    Opaque,
    /// `(i64) -> T`: a load that happens exactly once, at that place and width.
    VolatileLoad,
    /// `(T, i64)`: a store of a value to an address that happens exactly once, at that place and width.
    VolatileStore,
    /// `() -> i8`: 1 while the program's loop budget lasts, and then 0. This is `may_goto`.
    CanLoop,
    /// `(i64, T) -> T`: the legacy big-endian read of a socket buffer's packet at an offset.
    LoadPacket(NarrowSize),
    /// `(i64, i64, i64)`: `memcpy`, where both pointers are multiples of this many bytes.
    AlignedCopy(u8),
    /// `(i64, i64, i64)`: `memmove`, where both pointers are multiples of this many bytes.
    AlignedMove(u8),
    /// `(i64, T, i64)`: `memset`, where the pointer is a multiple of this many bytes.
    AlignedFill(u8),
    /// `(i64)`: the stack slot at this address holds nothing of use, until it is written again.
    /// No pointer to it that was stored or passed on earlier is used after this.
    DiscardSlot,
    /// `() -> i64`: begins a cleanup scope, and gives 0. A `brif` on the result must come next. Its
    /// first edge is the cleanup, to which a trap in the scope goes, and must end in a trap.
    ///
    /// There the result is the cause: the trap's code in bits 0 to 7, its line in bits 8 to 31, and
    /// its source location above.
    EnterScope,
    /// `()`: ends the innermost cleanup scope.
    LeaveScope,
    /// `(i64)`: makes the `trap` that comes next go on with this cause, in place of its own.
    ResumeTrap,
    /// `(i64) -> i64`: the pointer through which a program reaches this address in the arena. As a
    /// number it is the address's lower 32 bits, and sums with it wrap at 32 bits.
    ArenaPointer,
    /// `(i64) -> i64`: the address that user space has for this pointer into the arena. Null stays null.
    ArenaAddress,
    /// `() -> i64`: the cause with which the call before it trapped, or 0.
    #[doc(hidden)]
    Caught,
    /// `(i64) -> ..`: the results of the call that such a 0 came from.
    #[doc(hidden)]
    Collect,
    /// `(T) -> T`: the same number, of which the verifier then knows nothing.
    #[doc(hidden)]
    Forget,
    /// An operation on the bits of floats, which a routine does. It has no effect but its result.
    #[doc(hidden)]
    Float(Operation),
}

/// What a `symbol` global value stands for.
#[derive(Clone, Copy, Debug)]
pub enum Symbol<'a> {
    /// The address of data in a section of the object. A relocation may have an addend.
    Data,
    /// The same, where its place is settled. Code may reach it from a neighbour's address, so it
    /// must be kept even if no relocation names it.
    Placed {
        /// A number that tells its section from the others.
        section: u32,
        /// Its offset in that section.
        offset: u32,
    },
    /// The address of data that never changes, so that loads may be folded.
    Constant {
        /// The contents.
        bytes: &'a [u8],
        /// The bytes that the data's own relocations will overwrite, in order.
        relocated: &'a [Range<usize>],
    },
    /// A map. No relocation has an addend.
    Map {
        /// A lookup gives plain memory, and not a socket or another map.
        holds_bytes: bool,
    },
    /// An address that the loader supplies and that may be null. No relocation has an addend.
    Opaque,
    /// A number that CO-RE will replace.
    Core {
        /// Its value for the program's own types.
        local_value: u64,
        /// How the loader patches it.
        form: CoreForm,
    },
}

impl Symbol<'_> {
    pub(crate) fn is_data(self) -> bool {
        matches!(
            self,
            Symbol::Data | Symbol::Placed { .. } | Symbol::Constant { .. }
        )
    }

    /// The number in `size` bytes at `offset`, if they never change.
    pub(crate) fn read(self, offset: i64, size: u32, is_big_endian: bool) -> Option<u64> {
        let Symbol::Constant { bytes, relocated } = self else {
            return None;
        };
        let first = usize::try_from(offset).ok()?;
        let end = first + size as usize;
        let next_patch = relocated.get(relocated.partition_point(|patch| patch.end <= first));
        if next_patch.is_some_and(|patch| patch.start < end) {
            return None;
        }
        let bytes = bytes.get(first..end)?.iter();
        let append = |value: u64, &byte: &u8| (value << 8) | u64::from(byte);
        Some(match is_big_endian {
            true => bytes.fold(0, append),
            false => bytes.rev().fold(0, append),
        })
    }
}

/// The instructions in which a loader can patch a CO-RE value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CoreForm {
    /// A field's byte offset: the immediate of a move or add, or the offset of a load or store.
    /// libbpf then takes the access for one of the whole field, and may change or refuse its width.
    Offset {
        /// The field's size in bytes.
        size: u32,
        /// The module asks for the size, and may have an access of each width that it expects.
        may_vary: bool,
    },
    /// The immediate of a move or of an operation.
    Narrow,
    /// The immediate of a two-slot load, for an enumerator.
    Wide,
    /// The same for a type id, which has 32 bits.
    TypeId,
}

impl CoreForm {
    /// Whether its instruction takes two slots.
    pub(crate) fn is_wide(self) -> bool {
        matches!(self, Self::Wide | Self::TypeId)
    }
}
