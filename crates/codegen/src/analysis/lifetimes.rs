//! The positions between which each stack slot's contents matter.
//!
//! A slot lives from its first mention to its last, and throughout any loop that it is
//! mentioned in. If its address escapes it lives to the end. A discard ends either early.

use cranelift_codegen::entity::EntitySet;

use super::Escapes;
use super::slot_paths::{MOST_SLOTS, intervals};
use crate::mir::{Cfg, Constant, Op, SlotEvent, SlotId, SlotKind, Ssa, VReg};

/// Discards are followed for this many slots, which keeps the pass linear.
const MOST_FOLLOWED: usize = 4 * MOST_SLOTS;

/// Widens an interval to cover the cycles that it reaches into.
pub(crate) fn cover_cycles((first, last): (u32, u32), cycles: &[(u32, u32)]) -> (u32, u32) {
    let around = |position: u32| {
        cycles
            .get(cycles.partition_point(|&(_, end)| end < position))
            .filter(|&&(start, _)| start <= position)
    };
    (
        around(first).map_or(first, |cycle| cycle.0),
        around(last).map_or(last, |cycle| cycle.1),
    )
}

pub(crate) fn find(ssa: &mut Ssa, cfg: &Cfg, escapes: &Escapes) {
    if ssa.tables.slots.is_empty() {
        return;
    }
    let mut slots = std::mem::take(&mut ssa.tables.slots);
    let mut events = events(ssa, escapes);
    let mut is_discarded = EntitySet::new();
    for event in &events {
        match event.is_discard {
            true => _ = is_discarded.insert(event.slot),
            false => slots[event.slot].touch(event.position),
        }
    }
    // A discard of one slot says nothing of the others in its group.
    let mut is_grouped = EntitySet::new();
    for slot in slots.keys().filter(|&slot| escapes.group(slot) != slot) {
        is_grouped.extend([slot, escapes.group(slot)]);
    }
    events.retain(|it| !is_grouped.contains(it.slot));

    let cycles = cfg.cycle_spans(ssa);
    let mut followed = Vec::new();
    for (id, slot) in slots
        .iter_mut()
        .filter(|(_, slot)| slot.kind != SlotKind::Temporary)
    {
        let Some(mentions) = slot.live else { continue };
        let (first, last) = cover_cycles(mentions, &cycles);
        slot.escapes = escapes.escapes(id);
        slot.live = Some((first, if slot.escapes { u32::MAX } else { last }));
        if is_discarded.contains(id)
            && !is_grouped.contains(id)
            && slot.live != Some(mentions)
            && followed.len() < MOST_FOLLOWED
        {
            followed.push(id);
        }
    }
    for some in followed.chunks(MOST_SLOTS) {
        for (&id, (first, last)) in some.iter().zip(intervals(ssa, &events, some)) {
            let live = &mut slots[id].live;
            *live = live.map(|live| (live.0.max(first), live.1.min(last)));
        }
    }
    for slot in slots.keys() {
        slots[slot].live = slots[escapes.group(slot)].live;
    }
    (ssa.tables.slots, ssa.tables.slot_events) = (slots, events);
}

/// In order of position. A mention names the slot that leads its group.
fn events(ssa: &Ssa, escapes: &Escapes) -> Vec<SlotEvent> {
    let group_of = |reg: VReg| match ssa.constant_in(reg) {
        Some(Constant::Stack(slot, _)) => Some(escapes.group(slot)),
        _ => escapes.of(reg),
    };
    let mut events = Vec::new();
    for block in ssa.blocks.keys() {
        let mut note = |position, slot: Option<SlotId>, is_discard| {
            events.extend(slot.map(|slot| SlotEvent {
                block,
                position,
                slot,
                is_discard,
            }));
        };
        for (position, inst) in ssa.scheduled(block) {
            match inst.op {
                Op::Discard(slot) => note(position, Some(slot), true),
                op => note(position, op.slot().map(|it| escapes.group(it)), false),
            }
            inst.op.each_use(|reg| note(position, group_of(reg), false));
        }
        let position = ssa.exit_position(block);
        (ssa.blocks[block].exit).each_use(|reg| note(position, group_of(reg), false));
    }
    events
}
