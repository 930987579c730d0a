//! Makes room for the verifier to save a state at the start of each turn of an outer loop.
//!
//! In a loop it saves one only every twenty jumps, and an inner loop's turns soon evict those that it
//! saves there. Each of that loop's exits would then be followed through the next outer turn again.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use crate::mir::{Allocated, BlockId};

/// So many jumps to the next instruction are enough. The kernel removes them before the program runs.
pub(super) const IDLE_JUMPS: usize = 10;

/// The first blocks of the loops that hold others, in that order of the blocks.
pub(super) fn outer_headers(code: &Allocated, order: &[BlockId]) -> EntitySet<BlockId> {
    let mut places = SecondaryMap::with_default(usize::MAX);
    (order.iter().enumerate()).for_each(|(place, &block)| places[block] = place);
    let (mut outer, mut latest_header) = (EntitySet::new(), 0);
    for (place, &block) in order.iter().enumerate() {
        for &header in code.blocks[block].exit.successors() {
            if places[header] < latest_header {
                outer.insert(header);
            } else if places[header] <= place {
                latest_header = places[header];
            }
        }
    }
    outer
}
