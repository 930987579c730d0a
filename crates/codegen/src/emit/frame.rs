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

use crate::abi::STACK_LIMIT;
use crate::analysis::slot_paths::{self, Overlaps};
use crate::mir::{Addr, Allocated, Constant, Op, Slot, SlotId, SlotKind};

/// With more slots than this they are placed in order of time, which keeps the pass linear.
const MOST_SORTED_BY_SIZE: usize = slot_paths::MOST_SLOTS;

/// A frame this large is refused anyway, so no more time is spent on packing it.
const HOPELESS_SIZE: u64 = 2048;

/// The bytes from `top` to `depth` below r10, for a time.
struct Placed {
    top: u64,
    depth: u64,
    live: (u32, u32),
    /// Among the slots that are used.
    place: usize,
}

pub(crate) fn lay_out_frame(code: &mut Allocated) {
    if code.tables.slots.is_empty() {
        return;
    }
    let mut used: Vec<SlotId> = code.insts().filter_map(|inst| inst.op.slot()).collect();
    used.sort_unstable();
    used.dedup();
    let live = |slot: &Slot| slot.live.unwrap_or((0, u32::MAX));
    let by_time = used.len() > MOST_SORTED_BY_SIZE;
    used.sort_by_key(|&slot| {
        let slot = &code.tables.slots[slot];
        (
            Reverse((!by_time).then_some((slot.align, slot.size))),
            live(slot),
        )
    });

    let overlaps =
        (!by_time && used.len() > 1 && code.blocks.len() > 1).then(|| Overlaps::new(code, &used));
    let (slots, frame) = (&mut code.tables.slots, &mut code.frame);
    // In order of `top`.
    let mut placed: Vec<Placed> = Vec::new();
    for (place, &id) in used.iter().enumerate() {
        let slot = &mut slots[id];
        let (size, align, live) = (
            u64::from(slot.size.max(1)),
            u64::from(slot.align),
            live(slot),
        );
        let mut depth = (frame.size + size).next_multiple_of(align);
        if frame.size < HOPELESS_SIZE {
            placed.retain(|other| !by_time || other.live.1 >= live.0);
            depth = size.next_multiple_of(align);
            let is_live_too = |other: &&Placed| {
                other.live.0 <= live.1
                    && live.0 <= other.live.1
                    && !(overlaps.as_ref()).is_some_and(|it| it.are_apart(place, other.place))
            };
            for other in placed.iter().filter(is_live_too) {
                if other.top < depth && depth - size < other.depth {
                    depth = (other.depth + size).next_multiple_of(align);
                }
            }
            let top = depth - size;
            let at = placed.partition_point(|other| other.top < top);
            placed.insert(
                at,
                Placed {
                    top,
                    depth,
                    live,
                    place,
                },
            );
        }
        slot.offset = -(depth.min(HOPELESS_SIZE) as i16);
        frame.size = frame.size.max(depth);
        frame.contents.push((slot.kind, slot.size));
        if depth <= STACK_LIMIT {
            ((depth - size) / 8..(depth - 1) / 8).for_each(|word| frame.joined |= 1 << word);
        }
    }
    if frame.size <= STACK_LIMIT {
        address_by_run(code);
    }
}

/// Names each place by its run of joined words, so that instructions on slots that share their
/// bytes are equal. A run can still be moved as a whole.
fn address_by_run(code: &mut Allocated) {
    let (slots, frame) = (&mut code.tables.slots, &code.frame);
    let mut runs = [None; STACK_LIMIT as usize / 8];
    let mut in_run = |slot: SlotId| {
        let offset = slots[slot].offset;
        let top = frame.run_around(slots[slot].word()).start;
        let run = *runs[top as usize].get_or_insert_with(|| {
            slots.push(Slot {
                offset: -8 * (top as i16 + 1),
                ..Slot::new(SlotKind::Temporary, 8, 8)
            })
        });
        (run, offset - slots[run].offset)
    };
    for inst in (code.blocks.values_mut()).flat_map(|block| &mut block.insts) {
        match &mut inst.op {
            Op::Load { addr, .. } | Op::Store { addr, .. } | Op::Atomic { addr, .. } => {
                if let Addr::Slot(slot, offset) = *addr {
                    let (run, start) = in_run(slot);
                    *addr = Addr::Slot(run, start + offset);
                }
            }
            Op::Const { value, .. } => {
                if let Constant::Stack(slot, offset) = *value {
                    let (run, start) = in_run(slot);
                    *value = Constant::Stack(run, i32::from(start) + offset);
                }
            }
            _ => {}
        }
    }
}
