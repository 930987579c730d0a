//! Which stack slots are in use at the same time on some path.
//!
//! The intervals of `lifetimes.rs` also hold the blocks of other paths that happen to lie between.

use cranelift_codegen::bitset::ScalarBitSet;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use crate::collections::{Lists, fixed_point};
use crate::mir::{Allocated, BlockId, SlotId};

/// Some of the slots that are asked about, each by its place among them.
type Set = u128;

pub(crate) const MOST_SLOTS: usize = Set::BITS as usize;

/// What the instructions at one position do.
#[derive(Clone, Copy, Default)]
struct Step {
    mentioned: Set,
    discarded: Set,
}

impl Step {
    fn pass(self, slots: Set) -> Set {
        slots & !self.discarded | self.mentioned
    }
}

pub(crate) struct Overlaps {
    /// For each slot, those whose contents matter where it is mentioned.
    live_at_mentions: Vec<Set>,
    /// The slots of which every mention is known.
    followed: Set,
}

impl Overlaps {
    /// The blocks are still those in which the events were noted.
    pub(crate) fn new(code: &Allocated, slots: &[SlotId]) -> Self {
        let mut sets = SecondaryMap::<SlotId, Set>::new();
        for (place, &slot) in slots.iter().enumerate().take(MOST_SLOTS) {
            sets[slot] = 1 << place;
        }
        let mut events = code.tables.slot_events.clone();
        events.sort_by_key(|it| it.position);
        let (mut steps, mut followed, mut escaped) = (Vec::new(), 0, 0);
        for together in events.chunk_by(|a, b| a.position == b.position) {
            let mut step = Step::default();
            for event in together {
                match event.is_discard {
                    true => step.discarded |= sets[event.slot],
                    false => step.mentioned |= sets[event.slot],
                }
                if code.tables.slots[event.slot].escapes {
                    escaped |= sets[event.slot];
                }
            }
            followed |= step.mentioned;
            steps.push((together[0].block, step));
        }
        let steps = Lists::new(code.blocks.len(), &steps);
        let (written, wanted) = (written_before(code, &steps), wanted_after(code, &steps));

        let mut live_at_mentions = vec![0; slots.len()];
        let mut wanted_later = Vec::new();
        for block in code.blocks.keys() {
            (steps.of(block).iter().rev()).fold(wanted[block.index()], |wanted, step| {
                wanted_later.push(wanted);
                step.pass(wanted)
            });
            let mut written = written[block.index()];
            for (step, wanted) in steps.of(block).iter().zip(wanted_later.drain(..).rev()) {
                let live = step.mentioned | written & (wanted | escaped);
                for place in ScalarBitSet(step.mentioned) {
                    live_at_mentions[usize::from(place)] |= live;
                }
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
        let is_clear = |a: usize, b: usize| {
            a.max(b) < MOST_SLOTS && (self.followed & !self.live_at_mentions[a]) >> b & 1 == 1
        };
        is_clear(a, b) && is_clear(b, a)
    }
}

/// For each block, the slots that may have been mentioned before its start, and not discarded.
fn written_before(code: &Allocated, steps: &Lists<Step>) -> Vec<Set> {
    let mut at_start = vec![0; code.blocks.len()];
    let successors = |block: BlockId| code.blocks[block].exit.successors();
    fixed_point(&Vec::from_iter(code.blocks.keys()), successors, |block| {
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
