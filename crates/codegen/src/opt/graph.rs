//! Tidies the edges of a function, and puts its blocks in order.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode};

use super::body::{Body, Values};
use super::destination::{Destination, MOST_EMPTY_BLOCKS};
use super::sweep::drop_unused;
use crate::analysis::Graph;

/// Drops the unreachable blocks, and joins those that always follow each other.
pub(super) fn order_blocks(body: &mut Body) {
    let mut entrances = SecondaryMap::<Block, u32>::with_capacity(body.func.dfg.num_blocks());
    let mut order = reverse_postorder(body, &mut entrances);
    let mut next = body.func.layout.entry_block();
    while let Some(block) = next {
        next = body.func.layout.next_block(block);
        if entrances[block] == 0 {
            body.func.layout.remove_block_and_insts(block);
        }
    }
    order.retain(|&block| {
        let is_kept = body.func.layout.is_block_inserted(block);
        while is_kept && absorb_successor(body, block, &entrances) {}
        is_kept
    });
    body.graph = Graph::in_order(body.func, order);
}

fn reverse_postorder(body: &mut Body, entrances: &mut SecondaryMap<Block, u32>) -> Vec<Block> {
    let mut order = Vec::with_capacity(body.func.dfg.num_blocks());
    let mut is_seen = vec![false; body.func.dfg.num_blocks()];
    let mut stack = Vec::with_capacity(body.func.dfg.num_blocks());
    stack.extend(body.func.layout.entry_block().map(|entry| (entry, false)));
    while let Some((block, is_finished)) = stack.pop() {
        if is_finished {
            order.push(block);
            continue;
        }
        entrances[block] += 1;
        if !std::mem::replace(&mut is_seen[block.index()], true) {
            stack.push((block, true));
            shorten_edges(body, block);
            let edges = body.edges(body.terminator(block)).iter();
            stack.extend(edges.map(|&edge| (body.target(edge), false)));
        }
    }
    order.reverse();
    order
}

/// Sends edges past empty blocks, and makes a jump of a branch whose edges are all alike.
fn shorten_edges(body: &mut Body, block: Block) {
    let branch = body.terminator(block);
    body.edit_edges(branch, |body, _, edge| {
        let mut furthest = None;
        for _ in 0..MOST_EMPTY_BLOCKS {
            let edge = furthest.unwrap_or(edge);
            let first = body.first_inst(body.target(edge));
            let pool = &body.func.dfg.value_lists;
            match (body.func.dfg.insts[first].opcode(), body.edges(first)) {
                (Opcode::Jump, &[next]) if edge.len(pool) + next.len(pool) == 0 => {
                    furthest = Some(next);
                }
                _ => break,
            }
        }
        furthest
    });
    if is_idle(body, branch) {
        body.take_edge(branch, 0);
    }
}

fn is_idle(body: &Body, branch: Inst) -> bool {
    let [first, ref others @ ..] = *body.edges(branch) else {
        return false;
    };
    !others.is_empty() && {
        let first = Destination::block(body, first);
        (others.iter()).all(|&other| Destination::block(body, other) == first)
    }
}

fn absorb_successor(body: &mut Body, block: Block, entrances: &SecondaryMap<Block, u32>) -> bool {
    let jump = body.terminator(block);
    let &[edge] = body.edges(jump) else {
        return false;
    };
    let successor = body.target(edge);
    if entrances[successor] != 1 {
        return false;
    }
    let params = Values::from_slice(body.func.dfg.block_params(successor));
    for (param, argument) in params
        .into_iter()
        .zip(Values::from_iter(body.arguments(edge)))
    {
        if body.replaced[param].is_none() {
            body.replace(param, argument);
        }
    }
    let layout = &mut body.func.layout;
    layout.remove_inst(jump);
    while let Some(inst) = layout.first_inst(successor) {
        layout.remove_inst(inst);
        layout.append_inst(inst, block);
    }
    if layout.is_cold(successor) && Some(block) != layout.entry_block() {
        layout.set_cold(block);
    }
    layout.remove_block(successor);
    true
}

/// Drops the branches whose edges all come to the same, and what only they needed. That may empty
/// their blocks, so it goes backwards. The function has been swept. Tells whether there were any.
pub(super) fn drop_idle_branches(body: &mut Body) -> bool {
    let mut has_dropped = false;
    for id in body.graph.blocks.keys().rev() {
        let block = body.graph.blocks[id];
        let branch = body.terminator(block);
        has_dropped = has_dropped || is_idle(body, branch);
        if has_dropped {
            let tested = body.func.dfg.inst_args(branch).first().copied();
            shorten_edges(body, block);
            if let (Some(tested), []) = (tested, body.func.dfg.inst_args(branch)) {
                body.uses[tested] -= 1;
            }
            drop_unused(body, block);
        }
    }
    has_dropped
}

/// Makes a terminator of a conditional trap that always fires.
pub(super) fn end_block_at(body: &mut Body, trap: Inst) {
    if let InstructionData::CondTrap { code, .. } = body.func.dfg.insts[trap] {
        let opcode = Opcode::Trap;
        body.func.dfg.insts[trap] = InstructionData::Trap { opcode, code };
        while let Some(next) = body.func.layout.next_inst(trap) {
            body.func.layout.remove_inst(next);
        }
    }
}
