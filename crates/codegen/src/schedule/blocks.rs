//! Puts the blocks in reverse postorder, drops unreachable ones and splits critical edges.

use cranelift_codegen::entity::packed_option::ReservedValue;
use cranelift_codegen::entity::{EntityRef, PrimaryMap};

use crate::mir::{BlockId, Cfg, Def, ENTRY, Exit, Rank, Ssa, SsaBlock};

/// In a function with more blocks than this, the source's order may leave more far jumps side by
/// side than can be carried.
const MOST_IN_SOURCE_ORDER: usize = 8_000;

pub(crate) fn order_blocks(ssa: &mut Ssa) -> Cfg {
    if ssa.blocks.len() > MOST_IN_SOURCE_ORDER {
        return_at_once(ssa);
    }
    split_critical_edges(ssa);
    let cfg = renumber(ssa, &postorder(ssa, |block| ssa.blocks[block].rank));
    if ssa.blocks.len() <= MOST_IN_SOURCE_ORDER {
        return cfg;
    }
    // With the smaller arm of each branch first, few edges pass any one place.
    let mut sizes = vec![1; ssa.blocks.len()];
    for block in ssa.blocks.keys().skip(1).rev() {
        sizes[cfg.idom(block).index()] += sizes[block.index()];
    }
    let rank = |block| {
        Rank::new(
            ssa.blocks[block].rank.loop_depth(),
            false,
            sizes[block.index()],
        )
    };
    renumber(ssa, &postorder(ssa, rank))
}

fn renumber(ssa: &mut Ssa, postorder: &[BlockId]) -> Cfg {
    let mut renamed = vec![BlockId::reserved_value(); ssa.blocks.len()];
    for (index, old) in postorder.iter().rev().enumerate() {
        renamed[old.index()] = BlockId::new(index);
    }
    let mut blocks = PrimaryMap::with_capacity(postorder.len());
    for &old in postorder.iter().rev() {
        let mut block = std::mem::replace(&mut ssa.blocks[old], SsaBlock::new(Rank::default()));
        for successor in block.exit.successors_mut() {
            *successor = renamed[successor.index()];
        }
        for (index, &param) in (0..).zip(&block.params) {
            ssa.vregs[param].def = Def::Param(blocks.next_key(), index);
        }
        blocks.push(block);
    }
    ssa.blocks = blocks;
    for inst in ssa.insts.iter_mut().filter(|inst| inst.is_live()) {
        inst.block = renamed[inst.block.index()];
    }
    Cfg::new(ssa)
}

/// Turns each jump to a block that only returns into a return, which cannot be too far away.
fn return_at_once(ssa: &mut Ssa) {
    let mut has_code = vec![false; ssa.blocks.len()];
    (ssa.live_insts()).for_each(|inst| has_code[inst.block.index()] = true);
    for id in ssa.blocks.keys() {
        if let Exit::Jump(target) = ssa.blocks[id].exit
            && let Exit::Return(Some(result)) = ssa.blocks[target].exit
            && !has_code[target.index()]
            && ssa.blocks[target].params[..] == [result]
        {
            let block = &mut ssa.blocks[id];
            block.exit = Exit::Return(block.args.pop());
        }
    }
}

fn split_critical_edges(ssa: &mut Ssa) {
    let mut entrances = vec![0u8; ssa.blocks.len()];
    for successor in (ssa.blocks.values()).flat_map(|block| block.exit.successors()) {
        entrances[successor.index()] = entrances[successor.index()].saturating_add(1);
    }
    for block in ssa.blocks.keys() {
        let Exit::Branch(test, targets) = ssa.blocks[block].exit else {
            continue;
        };
        let targets = targets.map(|target| {
            if entrances[target.index()] == 1 {
                return target;
            }
            let edge = ssa.new_block(ssa.blocks[target].rank);
            ssa.blocks[edge].exit = Exit::Jump(target);
            ssa.blocks[edge].location = ssa.blocks[block].location;
            edge
        });
        ssa.blocks[block].exit = Exit::Branch(test, targets);
    }
}

/// Of two successors the one that is searched first comes last in reverse postorder.
fn postorder(ssa: &Ssa, rank: impl Fn(BlockId) -> Rank) -> Vec<BlockId> {
    let mut order = Vec::with_capacity(ssa.blocks.len());
    let mut seen = vec![false; ssa.blocks.len()];
    let mut stack = Vec::with_capacity(2 * ssa.blocks.len());
    stack.push((ENTRY, false));
    while let Some((block, finished)) = stack.pop() {
        if finished {
            order.push(block);
        } else if !std::mem::replace(&mut seen[block.index()], true) {
            stack.push((block, true));
            match *ssa.blocks[block].exit.successors() {
                [a, b] if rank(b) < rank(a) => stack.extend([(b, false), (a, false)]),
                ref successors => {
                    stack.extend(successors.iter().map(|&successor| (successor, false)))
                }
            }
        }
    }
    order
}
