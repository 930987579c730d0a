//! The positions between which each stack slot's contents matter.
//!
//! A slot lives from its first mention to its last, and throughout any loop that it is
//! mentioned in. If its address escapes it lives to the end. A discard ends either early.

use cranelift_codegen::bitset::ScalarBitSet;
use cranelift_codegen::entity::{EntityRef, EntitySet};

use super::Escapes;
use crate::collections::fixed_point;
use crate::mir::{BlockId, Cfg, Constant, Op, SlotEvent, SlotId, SlotKind, Ssa, VReg};

/// Discards are followed for this many slots, which keeps the pass linear.
const MOST_FOLLOWED: usize = 512;

type SlotSet = [ScalarBitSet<u64>; MOST_FOLLOWED / 64];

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

enum Event {
    Mention(SlotId),
    Discard(SlotId),
}

struct Events<'a> {
    ssa: &'a Ssa,
    escapes: &'a Escapes,
}

impl Events<'_> {
    fn each(&self, block: BlockId, mut visit: impl FnMut(u32, Event)) {
        for (position, inst) in self.ssa.scheduled(block) {
            match (inst.op, inst.op.slot()) {
                (Op::Discard(slot), _) => visit(position, Event::Discard(slot)),
                (_, Some(slot)) => visit(position, Event::Mention(self.escapes.group(slot))),
                _ => {}
            }
            inst.op.each_use(|reg| {
                self.group_of(reg)
                    .into_iter()
                    .for_each(|group| visit(position, Event::Mention(group)))
            });
        }
        let position = self.ssa.exit_position(block);
        self.ssa.blocks[block].exit.each_use(|reg| {
            self.group_of(reg)
                .into_iter()
                .for_each(|group| visit(position, Event::Mention(group)))
        });
    }

    fn group_of(&self, reg: VReg) -> Option<SlotId> {
        match self.ssa.constant_in(reg) {
            Some(Constant::Stack(slot, _)) => Some(self.escapes.group(slot)),
            _ => self.escapes.of(reg),
        }
    }
}

pub(crate) fn find(ssa: &mut Ssa, cfg: &Cfg, escapes: &Escapes) {
    if ssa.tables.slots.is_empty() {
        return;
    }
    let mut slots = std::mem::take(&mut ssa.tables.slots);
    let events = Events { ssa, escapes };
    let mut is_discarded = vec![false; slots.len()];
    let mut noted = Vec::new();
    for block in ssa.blocks.keys() {
        events.each(block, |position, event| {
            let (Event::Mention(slot) | Event::Discard(slot)) = event;
            let is_discard = matches!(event, Event::Discard(_));
            match is_discard {
                true => is_discarded[slot.index()] = true,
                false => slots[slot].touch(position),
            }
            noted.push(SlotEvent {
                block,
                position,
                slot,
                is_discard,
            });
        });
    }
    // A discard of one slot says nothing of the others in its group.
    let mut is_grouped = EntitySet::new();
    for slot in slots.keys().filter(|&slot| escapes.group(slot) != slot) {
        is_grouped.extend([slot, escapes.group(slot)]);
    }
    noted.retain(|it| !is_grouped.contains(it.slot));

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
        if is_discarded[id.index()]
            && !is_grouped.contains(id)
            && slot.live != Some(mentions)
            && followed.len() < MOST_FOLLOWED
        {
            followed.push(id);
        }
    }
    if !followed.is_empty() {
        for (slot, (first, last)) in followed
            .iter()
            .zip(until_discarded(&events, cfg, &followed))
        {
            slots[*slot].live = slots[*slot]
                .live
                .map(|live| (live.0.max(first), live.1.min(last)));
        }
    }
    for slot in slots.keys() {
        slots[slot].live = slots[escapes.group(slot)].live;
    }
    (ssa.tables.slots, ssa.tables.slot_events) = (slots, noted);
}

/// For each slot, the interval that holds every position on a path from a mention to a discard.
fn until_discarded(events: &Events, cfg: &Cfg, slots: &[SlotId]) -> Vec<(u32, u32)> {
    let mut intervals = vec![(u32::MAX, 0); slots.len()];
    let mut touch = |bit: usize, position: u32| {
        intervals[bit] = (
            intervals[bit].0.min(position),
            intervals[bit].1.max(position),
        )
    };
    let ssa = events.ssa;
    let mut at_end = vec![SlotSet::default(); ssa.blocks.len()];
    let order: Vec<BlockId> = ssa.blocks.keys().collect();
    fixed_point(
        &order,
        |block| ssa.blocks[block].exit.successors(),
        |block| {
            let mut live = SlotSet::default();
            for pred in cfg.preds(block) {
                (live.iter_mut().zip(at_end[pred.index()]))
                    .for_each(|(word, more)| word.0 |= more.0);
            }
            members(live).for_each(|bit| touch(bit, ssa.first_position(block)));
            events.each(block, |position, event| {
                let (Event::Mention(slot) | Event::Discard(slot)) = event;
                let Ok(bit) = slots.binary_search(&slot) else {
                    return;
                };
                let (word, within) = (&mut live[bit / 64], (bit % 64) as u8);
                if word.remove(within) || matches!(event, Event::Mention(_)) {
                    touch(bit, position);
                }
                if matches!(event, Event::Mention(_)) {
                    word.insert(within);
                }
            });
            members(live).for_each(|bit| touch(bit, ssa.exit_position(block)));
            std::mem::replace(&mut at_end[block.index()], live) != live
        },
    );
    intervals
}

fn members(set: SlotSet) -> impl Iterator<Item = usize> {
    let words = set.into_iter().enumerate();
    words.flat_map(|(index, word)| word.iter().map(move |bit| 64 * index + usize::from(bit)))
}
