//! Unrolls an innermost loop whose turns can be counted, where that makes it hardly longer or
//! lets it load.

use cranelift_codegen::ir::Inst;

use super::body::{Body, Values};
use super::copy::{Copies, Regions, copy_block, isolate};
use super::trial::count_turns;
use crate::clif::cost;
use crate::mir::BlockId;

const MOST_BLOCKS: usize = 16;
const MOST_INSTRUCTIONS: usize = 96;

/// What a loop may grow by. Each turn that is left costs the verifier a step and a jump.
const ALLOWANCE: usize = 4;

struct Loop {
    /// In order, the header first.
    blocks: Vec<BlockId>,
    entrance: BlockId,
    turns: usize,
}

/// The function has been swept, and its slots surveyed. Tells whether any loop was unrolled.
pub(super) fn unroll(body: &mut Body, takes_context: bool) -> bool {
    let loops = Vec::from_iter(
        body.headers()
            .filter_map(|it| plan(body, it, takes_context)),
    );
    let mut regions = Regions::new();
    for (number, found) in (0..).zip(&loops) {
        (found.blocks.iter()).for_each(|&block| regions[body.graph.blocks[block]] = Some(number));
    }
    if !loops.is_empty() {
        isolate(body, &regions);
    }
    // A loop may be entered from an earlier one, which must by then lead to its first copy.
    for found in loops.iter().rev() {
        let mut entrances = vec![body.terminator(body.graph.blocks[found.entrance])];
        for _ in 0..found.turns {
            entrances = peel(body, found, &entrances);
        }
    }
    !loops.is_empty()
}

fn plan(body: &Body, header: BlockId, takes_context: bool) -> Option<Loop> {
    let entrance = body.graph.only_entrance(header)?;
    let blocks = body.innermost_loop(header, MOST_BLOCKS)?;
    let insts = || body.instructions_in(&blocks);
    if insts().nth(MOST_INSTRUCTIONS).is_some() {
        return None;
    }
    // Each parameter also takes an instruction to set.
    let params = body.func.dfg.num_block_params(body.graph.blocks[header]);
    let rolled = params + insts().map(|inst| cost(body.func, inst)).sum::<usize>();
    let indexes_context = takes_context && insts().any(|inst| indexes_parameter(body, inst));
    let most = if indexes_context {
        usize::MAX
    } else {
        rolled + ALLOWANCE
    };
    let turns = count_turns(body, &blocks, entrance, most)?;
    Some(Loop {
        blocks,
        entrance,
        turns,
    })
}

/// The verifier takes an access to the context only if the whole offset is in the instruction.
fn indexes_parameter(body: &Body, inst: Inst) -> bool {
    let &[result] = body.func.dfg.inst_results(inst) else {
        return false;
    };
    body.as_sum(result).is_some_and(|[base, by]| {
        body.is_parameter(body.displaced(base).0)
            && body.int(by).is_none()
            && !body.is_core_value(by)
    })
}

/// Puts a copy of the loop between `entrances` and its header. Gives the copy's branches.
fn peel(body: &mut Body, found: &Loop, entrances: &[Inst]) -> Vec<Inst> {
    let header = body.graph.blocks[found.blocks[0]];
    let (mut copies, mut blocks) = (Copies::default(), Vec::new());
    for &id in &found.blocks {
        let (block, copy) = (body.graph.blocks[id], body.func.dfg.make_block());
        body.func.layout.insert_block(copy, header);
        for param in Values::from_slice(body.func.dfg.block_params(block)) {
            let ty = body.ty(param);
            copies.insert(param, body.func.dfg.append_block_param(copy, ty));
        }
        blocks.push((block, copy));
    }
    let branches: Vec<Inst> = (blocks.iter())
        .map(|&(block, copy)| copy_block(body, block, copy, &mut copies, None))
        .collect();
    for (branches, renamed) in [(entrances, &blocks[..1]), (&branches, &blocks[1..])] {
        for &branch in branches {
            body.edit_edges(branch, |body, _, edge| {
                let &(_, copy) = renamed
                    .iter()
                    .find(|&&(block, _)| block == body.target(edge))?;
                Some(body.make_edge(copy, &Values::from_iter(body.arguments(edge))))
            });
        }
    }
    branches
}
