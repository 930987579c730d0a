//! The machine IR: BPF's instructions over virtual registers, and then over real ones.

mod allocated;
mod cfg;
mod check;
mod exit;
mod op;
mod print;
mod ssa;

use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir;

pub(crate) use self::allocated::*;
pub(crate) use self::cfg::{Cfg, blocks_between};
pub(crate) use self::check::Check;
pub(crate) use self::exit::*;
pub(crate) use self::op::*;
pub(crate) use self::ssa::*;
use crate::RelocationTarget;

/// A virtual register. Each is written once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct VReg(u32);
entity_impl!(VReg, "v");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct BlockId(u32);
entity_impl!(BlockId, "b");

/// A piece of the frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SlotId(u32);
entity_impl!(SlotId, "slot");

/// Something outside the function that an instruction refers to.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RefId(u32);
entity_impl!(RefId, "ref");

pub(crate) const ENTRY: BlockId = BlockId(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlotKind {
    Explicit(ir::StackSlot),
    /// Used within the expansion of one instruction, such as the arguments of a call.
    Temporary,
    Spill,
}

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub kind: SlotKind,
    pub size: u32,
    pub align: u32,
    /// The verifier is to know nothing of what is stored there.
    pub forgets: bool,
    /// It may be reached with no mention, until it is discarded.
    pub escapes: bool,
    /// The first and last position at which the contents matter.
    pub live: Option<(u32, u32)>,
    /// Where it starts, from r10, once the frame is laid out.
    pub offset: i16,
}

impl Slot {
    pub(crate) fn new(kind: SlotKind, size: u32, align: u32) -> Self {
        Self {
            kind,
            size,
            align,
            forgets: false,
            escapes: false,
            live: None,
            offset: 0,
        }
    }

    /// The word of the frame in which it starts.
    pub(crate) fn word(&self) -> u32 {
        (!self.offset >> 3) as u32
    }

    pub(crate) fn touch(&mut self, position: u32) {
        let (first, last) = self.live.unwrap_or((position, position));
        self.live = Some((first.min(position), last.max(position)));
    }
}

/// A mention or a discard of a slot, at a position of the schedule.
#[derive(Clone, Copy)]
pub(crate) struct SlotEvent {
    pub block: BlockId,
    pub position: u32,
    pub slot: SlotId,
    pub is_discard: bool,
}

/// The calls that are taken to leave some of r1 to r5 alone.
#[derive(Clone, Default)]
pub(crate) struct FastCalls {
    pub calls: Vec<CallKind>,
    /// How many registers, from r5 down, unless they carry arguments.
    pub kept: usize,
}

/// What a function's instructions name by number.
#[derive(Default)]
pub(crate) struct Tables {
    pub slots: PrimaryMap<SlotId, Slot>,
    /// A slot whose address may be merged with another's has none.
    pub slot_events: Vec<SlotEvent>,
    pub references: PrimaryMap<RefId, RelocationTarget>,
    pub fast: FastCalls,
}

impl Tables {
    /// The index of the module's function that the reference is to, if it is to one.
    pub(crate) fn function(&self, reference: RefId) -> Option<usize> {
        match self.references[reference] {
            RelocationTarget::Function(index) => Some(index),
            _ => None,
        }
    }

    /// The registers that an instruction spoils. They are always the lowest.
    pub(crate) fn spoilt_by<R: Copy>(&self, op: &Op<R>) -> Places {
        match op {
            Op::Call { kind, args, .. } if self.fast.calls.contains(kind) => {
                (2 << args.iter().count().max(5 - self.fast.kept)) - 1
            }
            Op::Call { .. } => CALLER_SAVED,
            _ => 0,
        }
    }

    pub(crate) fn is_function(&self, reference: RefId) -> bool {
        self.function(reference).is_some()
    }
}
