//! Makes room for the verifier to save a state at the start of each turn of an outer loop.
//!
//! In a loop it saves one only every twenty jumps, and an inner loop's turns soon evict those that it
//! saves there. Each of that loop's exits would then be followed through the next outer turn again.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use crate::mir::{Allocated, BlockId, CallKind, Inst, Op};

/// So many jumps to the next instruction are enough. The kernel removes them before the program runs.
pub(super) const IDLE_JUMPS: usize = 10;

/// The first blocks of the loops that hold others or call what may have one, in that order of the blocks.
pub(super) fn outer_headers(code: &Allocated, order: &[BlockId]) -> EntitySet<BlockId> {
    let mut places = SecondaryMap::with_default(usize::MAX);
    (order.iter().enumerate()).for_each(|(place, &block)| places[block] = place);
    let (mut outer, mut after_inner) = (EntitySet::new(), 0);
    for (place, &block) in order.iter().enumerate() {
        let is_call = |it: &Inst| {
            matches!(
                it.op,
                Op::Call {
                    kind: CallKind::Linked(_),
                    ..
                }
            )
        };
        if code.blocks[block].insts.iter().any(is_call) {
            after_inner = place + 1;
        }
        for &header in code.blocks[block].exit.successors() {
            if places[header] < after_inner {
                outer.insert(header);
            } else if places[header] <= place {
                after_inner = places[header];
            }
        }
    }
    outer
}
