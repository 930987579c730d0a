//! Estimates how many branches the verifier has pending at the end of a function's loops.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use crate::analysis::accesses::Accesses;
use crate::clif::edges;
use crate::mir::{BlockId, blocks_between};

/// The kernel allows 8,192, among which are those outside the loops and those within a `select`.
const MOST_PENDING: u32 = 6000;

/// Only the last loops of a cycle are counted, which keeps the time linear.
const MOST_LOOPS: usize = 16;

/// Whether the tests in its loops may leave more branches pending than the kernel allows.
pub(super) fn has_long_paths(accesses: &Accesses, is_widened: bool) -> bool {
    let mut of_loops = SecondaryMap::new();
    let of_cycles = accesses.graph.cfg.cycles.iter().map(|&cycle| {
        let headers = Vec::from_iter(accesses.headers_in(cycle));
        let inner_first = headers.iter().rev().take(MOST_LOOPS);
        inner_first.fold(0, |most, &header| {
            // The loop's counter decides one test, unless it only joins it.
            let open =
                tests_in_a_turn(accesses, header, &of_loops).saturating_sub((!is_widened).into());
            let turns = (open > 0).then(|| match is_widened {
                true => accesses.true_turns(header),
                false => accesses.most_turns(header, |_| true),
            });
            of_loops[header] = open.saturating_mul(turns.flatten().unwrap_or(1));
            of_loops[header].max(most)
        })
    });
    of_cycles.fold(0, u32::saturating_add) > MOST_PENDING
}

/// The most on any way round a loop, with what its inner loops leave.
fn tests_in_a_turn(
    accesses: &Accesses,
    header: BlockId,
    of_loops: &SecondaryMap<BlockId, u32>,
) -> u32 {
    let cfg = &accesses.graph.cfg;
    let latch = cfg.preds(header).last().map_or(header, |&it| it);
    let mut at_end: Vec<u32> = Vec::new();
    let most_before = |at_end: &[u32], block| {
        let preds = cfg
            .preds(block)
            .iter()
            .filter_map(|it| it.index().checked_sub(header.index()));
        preds
            .filter_map(|it| at_end.get(it).copied())
            .max()
            .unwrap_or(0)
    };
    for block in blocks_between((header, latch)) {
        let is_test = edges(accesses.func, accesses.terminator(block)).len() > 1;
        at_end.push(
            most_before(&at_end, block)
                .saturating_add(of_loops[block])
                .saturating_add(is_test.into()),
        );
    }
    most_before(&at_end, header)
}
