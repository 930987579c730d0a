//! Makes a move once, where every arm of a branch, or every way into a join, would make it.

use cranelift_codegen::entity::EntityRef;
use smallvec::SmallVec;

use super::flow::comparable;
use crate::analysis::Liveness;
use crate::mir::{Allocated, BlockId, Exit, Identity, Inst, Op, Places, Unary};

/// How far into a block a move is looked for.
const WINDOW: usize = 8;

/// The end of a block at which a move is wanted.
#[derive(Clone, Copy)]
enum End {
    /// With the registers that the branch before tests, and whether the verifier needs their bounds.
    Start {
        tested: Places,
        is_refined: bool,
    },
    Finish,
}

pub(crate) fn share_moves(code: &mut Allocated, liveness: &mut Liveness) {
    let entrances = code.thread_jumps();
    let is_reached = |id: &BlockId| entrances[id.index()] > 0;
    let preds = code.preds(|id| is_reached(&id));
    for join in code.blocks.keys().skip(1) {
        let (ways, place) = (preds.of(join), code.blocks[join].place);
        let jumps_forward = |&way: &BlockId| {
            let block = &code.blocks[way];
            matches!(block.exit, Exit::Jump(_)) && block.place <= place && way != join
        };
        if ways.len() > 1 && ways.iter().all(jumps_forward) {
            while let Some(moved) = take_common_move(code, ways, End::Finish) {
                code.blocks[join].insts.insert(0, moved);
                liveness.update(code, join);
            }
        }
    }
    // Backwards, so that a move may go on past several branches.
    for id in code.blocks.keys().rev().filter(is_reached) {
        let exit = code.blocks[id].exit;
        let is_own = |arm: &BlockId| entrances[arm.index()] == 1;
        if let Some(test) = exit.compare()
            && !test.is_in_table
            && exit.successors().iter().all(is_own)
        {
            let (tested, is_refined) = (exit.registers(), test.refines);
            while let Some(moved) =
                take_common_move(code, exit.successors(), End::Start { tested, is_refined })
            {
                code.blocks[id].insts.push(moved);
                (exit.successors().iter()).for_each(|&arm| _ = liveness.update(code, arm));
            }
        }
    }
}

/// Takes out of each block a move that they all could make at that end.
fn take_common_move(code: &mut Allocated, blocks: &[BlockId], end: End) -> Option<Inst> {
    let at = |block: BlockId, index: usize| comparable(&code.blocks[block].insts[index]);
    let indices = free_moves(code, blocks[0], end).find_map(|first| {
        let find = |&block: &BlockId| {
            free_moves(code, block, end).find(|&it| at(block, it) == at(blocks[0], first))
        };
        blocks
            .iter()
            .map(find)
            .collect::<Option<SmallVec<[usize; 4]>>>()
    })?;
    let taken =
        (blocks.iter().zip(indices)).map(|(&block, index)| code.blocks[block].insts.remove(index));
    taken.reduce(|first, _| first)
}

/// The indices of the moves that nothing keeps from that end of the block.
fn free_moves(code: &Allocated, block: BlockId, end: End) -> impl Iterator<Item = usize> {
    let insts = &code.blocks[block].insts;
    let (mut used, is_refined) = match end {
        End::Start { tested, is_refined } => (tested, is_refined),
        End::Finish => (0, false),
    };
    let mut changed = 0;
    let indices = (0..insts.len().min(WINDOW)).map(move |steps| match end {
        End::Start { .. } => steps,
        End::Finish => insts.len() - 1 - steps,
    });
    let before_calls = indices.take_while(|&index| !matches!(insts[index].op, Op::Call { .. }));
    before_calls.filter(move |&index| {
        let (read, _, written) = code.effects(&insts[index].op);
        let is_move = match insts[index].op {
            Op::Const { .. } => insts[index].identity != Identity::Unique,
            // A copy that is made before a test may not get its bounds.
            Op::Unary {
                op: Unary::Copy, ..
            } => !is_refined,
            _ => false,
        };
        let is_free = written & (used | changed) == 0 && read & changed == 0;
        (used, changed) = (used | read, changed | written);
        is_move && is_free
    })
}
