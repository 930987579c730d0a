//! Follows stack slots along a function's paths, from their mentions to their discards.

use cranelift_codegen::bitset::ScalarBitSet;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use crate::collections::{Lists, fixed_point};
use crate::mir::{Allocated, BlockId, SlotEvent, SlotId, Ssa};

/// Some of the slots that are asked about, each by its place among them.
type Set = u128;

/// How many slots are followed at once.
pub(crate) const MOST_SLOTS: usize = Set::BITS as usize;

/// What the instructions at one position do.
#[derive(Clone, Copy, Default)]
struct Step {
    position: u32,
    mentioned: Set,
    discarded: Set,
}

impl Step {
    fn pass(self, slots: Set) -> Set {
        slots & !self.discarded | self.mentioned
    }
}

/// For each slot, the interval that holds every position on a path from a mention to a discard.
pub(super) fn intervals(ssa: &Ssa, events: &[SlotEvent], slots: &[SlotId]) -> Vec<(u32, u32)> {
    let steps = steps_by_block(ssa.blocks.len(), events, slots);
    let written = written_before(ssa.blocks.len(), &steps, |it| {
        ssa.blocks[it].exit.successors()
    });
    let mut intervals = vec![(u32::MAX, 0); slots.len()];
    let mut touch = |live: Set, position: u32| {
        for place in places(live) {
            let (first, last) = intervals[place];
            intervals[place] = (first.min(position), last.max(position));
        }
    };
    for (block, mut live) in ssa.blocks.keys().zip(written) {
        touch(live, ssa.first_position(block));
        for step in steps.of(block) {
            touch(step.mentioned | live & step.discarded, step.position);
            live = step.pass(live);
        }
        touch(live, ssa.exit_position(block));
    }
    intervals
}

/// Which slots are in use at the same time on some path. An interval also holds the blocks of other
/// paths that happen to lie between its ends.
pub(crate) struct Overlaps {
    /// For each slot, those whose contents matter where it is mentioned.
    live_at_mentions: Vec<Set>,
    /// The slots of which every mention is known.
    followed: Set,
}

impl Overlaps {
    /// The blocks are still those in which the events were noted.
    pub(crate) fn new(code: &Allocated, slots: &[SlotId]) -> Self {
        let mut events = code.tables.slot_events.clone();
        events.sort_by_key(|it| it.position);
        let steps = steps_by_block(code.blocks.len(), &events, slots);
        let written = written_before(code.blocks.len(), &steps, |it| {
            code.blocks[it].exit.successors()
        });
        let wanted = wanted_after(code, &steps);
        let escaped = (slots.iter().enumerate()).fold(0, |all, (place, &slot)| {
            all | Set::from(code.tables.slots[slot].escapes) << place
        });

        let (mut live_at_mentions, mut followed) = (vec![0; slots.len()], 0);
        let mut wanted_later = Vec::new();
        for block in code.blocks.keys() {
            (steps.of(block).iter().rev()).fold(wanted[block.index()], |wanted, step| {
                wanted_later.push(wanted);
                step.pass(wanted)
            });
            let mut written = written[block.index()];
            for (step, wanted) in steps.of(block).iter().zip(wanted_later.drain(..).rev()) {
                let live = step.mentioned | written & (wanted | escaped);
                places(step.mentioned).for_each(|place| live_at_mentions[place] |= live);
                followed |= step.mentioned;
                written = step.pass(written);
            }
        }
        Self {
            live_at_mentions,
            followed,
        }
    }

    /// Whether the slots at two places may share their bytes.
    pub(crate) fn are_apart(&self, a: usize, b: usize) -> bool {
        let is_clear =
            |a: usize, b: usize| (self.followed & !self.live_at_mentions[a]) >> b & 1 == 1;
        is_clear(a, b) && is_clear(b, a)
    }
}

fn places(set: Set) -> impl Iterator<Item = usize> {
    ScalarBitSet(set).iter().map(usize::from)
}

/// The events are in order of position, and there are at most [`MOST_SLOTS`] slots.
fn steps_by_block(blocks: usize, events: &[SlotEvent], slots: &[SlotId]) -> Lists<Step> {
    let mut sets = SecondaryMap::<SlotId, Set>::new();
    (slots.iter().enumerate()).for_each(|(place, &slot)| sets[slot] = 1 << place);
    let step_of = |together: &[SlotEvent]| {
        let mut step = Step {
            position: together[0].position,
            ..Step::default()
        };
        for event in together {
            match event.is_discard {
                true => step.discarded |= sets[event.slot],
                false => step.mentioned |= sets[event.slot],
            }
        }
        (together[0].block, step)
    };
    let steps = events
        .chunk_by(|a, b| a.position == b.position)
        .map(step_of);
    Lists::new(blocks, &Vec::from_iter(steps))
}

/// For each block, the slots that may have been mentioned before its start, and not discarded.
fn written_before<'a>(
    blocks: usize,
    steps: &Lists<Step>,
    successors: impl Fn(BlockId) -> &'a [BlockId],
) -> Vec<Set> {
    let mut at_start = vec![0; blocks];
    let order = Vec::from_iter((0..blocks).map(BlockId::new));
    fixed_point(&order, &successors, |block| {
        let at_end =
            (steps.of(block).iter()).fold(at_start[block.index()], |it, step| step.pass(it));
        spread(&mut at_start, successors(block), at_end)
    });
    at_start
}

/// For each block, the slots that may be mentioned after its end, before they are discarded.
fn wanted_after(code: &Allocated, steps: &Lists<Step>) -> Vec<Set> {
    let (mut at_end, preds) = (vec![0; code.blocks.len()], code.preds(|_| true));
    let order = Vec::from_iter(code.blocks.keys().rev());
    fixed_point(
        &order,
        |block| preds.of(block),
        |block| {
            let at_start =
                (steps.of(block).iter()).rfold(at_end[block.index()], |it, step| step.pass(it));
            spread(&mut at_end, preds.of(block), at_start)
        },
    );
    at_end
}

/// Tells whether any of the blocks' sets has grown.
fn spread(sets: &mut [Set], blocks: &[BlockId], more: Set) -> bool {
    let has_grown = blocks.iter().any(|it| more & !sets[it.index()] != 0);
    blocks.iter().for_each(|it| sets[it.index()] |= more);
    has_grown
}
