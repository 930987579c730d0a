//! Gives each slot its place in the frame.
//!
//! ```text
//! r10 -> +---------------------------+
//!        | explicit slots, the areas |   Slots whose lifetimes do not
//!        | of calls, and spill slots |   overlap share their bytes.
//!        +---------------------------+ <- r10 - size
//! ```
//!
//! There is no prologue: the kernel makes the frame, and saves r6 to r9.

use std::cmp::Reverse;

use cranelift_bpf_asm::Reg;
use cranelift_codegen::bitset::ScalarBitSet;
use cranelift_codegen::entity::EntityRef;

use crate::mir::{Addr, Allocated, Constant, Op, SlotId, SlotKind};

/// With more slots than this they are placed in order of time, which keeps the pass linear.
const MOST_SORTED_BY_SIZE: usize = 128;

/// A frame this large is refused anyway, so no more time is spent on packing it.
const HOPELESS_SIZE: u64 = 2048;

/// A set of offsets in a frame. Bit `n` is the eight bytes that end `8 * n` below r10.
pub(crate) type Words = u64;

pub(crate) struct Frame {
    /// How far below r10 each slot starts.
    depths: Vec<u64>,
    pub size: u64,
    /// The slots that are in use, with their sizes.
    pub contents: Vec<(SlotKind, u32)>,
}

impl Frame {
    pub(super) fn offset(&self, slot: SlotId) -> i32 {
        -(self.depths[slot.index()] as i32)
    }

    /// Adds a spill slot below all the others, and gives its offset.
    pub(super) fn add_word(&mut self, avoided: Words) -> i16 {
        let word = self.size.div_ceil(8);
        let avoided_below = avoided.checked_shr(word as u32).unwrap_or(0);
        self.size = 8 * (word + u64::from(avoided_below.trailing_ones()) + 1);
        self.contents.push((SlotKind::Spill, 8));
        -(self.size as i16)
    }
}

struct Placed {
    top: u64,
    depth: u64,
    live: (u32, u32),
}

/// Leaves the `avoided` words unused, for the sake of the function's callers. `shelter` says why.
pub(crate) fn lay_out_frame(function: &Allocated, avoided: Words) -> Frame {
    let slots = &function.tables.slots;
    let mut frame = Frame {
        depths: vec![0; slots.len()],
        size: 0,
        contents: Vec::new(),
    };
    if slots.is_empty() {
        return frame;
    }
    let mut used: Vec<SlotId> = function
        .blocks
        .values()
        .flat_map(|block| &block.insts)
        .filter_map(|inst| inst.op.slot())
        .collect();
    used.sort_unstable();
    used.dedup();
    let live = |slot: SlotId| slots[slot].live.unwrap_or((0, u32::MAX));
    let by_time = used.len() > MOST_SORTED_BY_SIZE;
    if by_time {
        used.sort_by_key(|&slot| live(slot));
    } else {
        used.sort_by_key(|&slot| {
            (
                Reverse(slots[slot].align),
                Reverse(slots[slot].size),
                live(slot),
            )
        });
    }

    // In order of `top`.
    let mut placed: Vec<Placed> = ScalarBitSet(avoided)
        .iter()
        .map(u64::from)
        .map(|word| Placed {
            top: 8 * word,
            depth: 8 * word + 8,
            live: (0, u32::MAX),
        })
        .collect();
    for id in used {
        let (slot, live) = (&slots[id], live(id));
        let (size, align) = (u64::from(slot.size.max(1)), u64::from(slot.align));
        let mut depth = (frame.size + size).next_multiple_of(align);
        if frame.size < HOPELESS_SIZE {
            placed.retain(|other| !by_time || other.live.1 >= live.0);
            depth = size.next_multiple_of(align);
            for other in placed
                .iter()
                .filter(|other| other.live.0 <= live.1 && live.0 <= other.live.1)
            {
                if other.top < depth && depth - size < other.depth {
                    depth = (other.depth + size).next_multiple_of(align);
                }
            }
            let at = placed.partition_point(|other| other.top < depth - size);
            placed.insert(
                at,
                Placed {
                    top: depth - size,
                    depth,
                    live,
                },
            );
        }
        frame.depths[id.index()] = depth;
        frame.size = frame.size.max(depth);
        frame.contents.push((slot.kind, slot.size));
    }
    frame
}

/// Replaces slots by offsets from r10, so that instructions on slots that share their bytes are equal.
pub(crate) fn address_by_offset(function: &mut Allocated, frame: &Frame) {
    for inst in function
        .blocks
        .values_mut()
        .flat_map(|block| &mut block.insts)
    {
        match &mut inst.op {
            Op::Load { addr, .. } | Op::Store { addr, .. } | Op::Atomic { addr, .. } => {
                if let Addr::Slot(slot, offset) = *addr {
                    *addr = Addr::Reg(Reg::R10, frame.offset(slot) as i16 + offset);
                }
            }
            Op::Const { value, .. } => {
                if let Constant::Stack(slot, offset) = *value {
                    *value = Constant::Frame(frame.offset(slot) + offset);
                }
            }
            _ => {}
        }
    }
}
