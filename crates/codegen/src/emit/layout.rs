//! Chooses the order of the blocks, so that as many as can fall through to their successor.

use cranelift_bpf_asm::{JumpCond, Reg};
use cranelift_codegen::entity::EntityRef;

use crate::job::Job;
use crate::mir::{Allocated, Block, BlockId, Compare, ENTRY, Exit, Src, Test};
use crate::value::{inverse, mirrored};
use crate::{Feature, Target};

/// Half of those that the verifier may have pending.
const MANY_BRANCHES: usize = 4096;

const MOST_BLOCKS_TO_RETURN: usize = 8;

/// The jump for `test`, or for its opposite, if the target has one.
pub(super) fn encodable(mut test: Test<Reg>, opposite: bool, target: Target) -> Option<Test<Reg>> {
    let Test::Compare(Compare {
        cond,
        lhs,
        rhs,
        split,
        keeps_sides,
        ..
    }) = &mut test
    else {
        return Some(test).filter(|_| !opposite);
    };
    if opposite {
        *cond = inverse(*cond)?;
    }
    let is_missing = matches!(
        cond,
        JumpCond::Lt | JumpCond::Le | JumpCond::SLt | JumpCond::SLe
    ) && !target.has(Feature::LessThanJumps);
    if is_missing {
        // Old verifiers decide a jump only if its constant comes second.
        let (Src::Reg(rhs), None, false) = (rhs, split, keeps_sides) else {
            return None;
        };
        std::mem::swap(lhs, rhs);
        *cond = mirrored(*cond);
    }
    Some(test)
}

/// Only edges that go forwards fall through: older verifiers refuse a loop that is closed by one.
/// `firsts` are sides of branches that should fall through, even at the cost of a jump.
pub(crate) fn order_blocks(job: &Job, code: &mut Allocated, firsts: &[(BlockId, usize)]) {
    let (mut entrances, target) = (code.thread_jumps(), job.isa.target);
    if !end_paths_first(job, code, &entrances) {
        for &(id, first) in firsts {
            if let Exit::Branch(test, sides) = code.blocks[id].exit
                && sides.iter().all(|&side| follows(code, id, side))
                && encodable(test, first == 0, target).is_some()
            {
                fall_to_jump(code, id, first);
            }
        }
    }
    entrances.resize(code.blocks.len(), 1);
    let blocks = &code.blocks;
    let key = |block: BlockId| (blocks[block].place, block);
    let mut reachable: Vec<BlockId> = blocks.keys().collect();
    reachable.retain(|block| entrances[block.index()] > 0);
    reachable.sort_by_key(|&block| key(block));

    let mut next: Vec<Option<BlockId>> = vec![None; blocks.len()];
    let mut is_claimed = vec![false; blocks.len()];
    is_claimed[ENTRY.index()] = true;
    // First the successors that no other block wants. Then the last claim on a join wins,
    // which keeps the order of the source.
    for uncontested in [true, false] {
        for &block in reachable.iter().rev() {
            let candidates = match blocks[block].exit {
                _ if next[block.index()].is_some() => continue,
                Exit::Jump(successor) => [Some(successor), None],
                Exit::Branch(test, [taken, otherwise]) => [
                    encodable(test, true, target).map(|_| taken),
                    encodable(test, false, target).map(|_| otherwise),
                ],
                Exit::Return(_) => continue,
            };
            let is_open = |&successor: &BlockId| {
                !is_claimed[successor.index()]
                    && follows(code, block, successor)
                    && (!uncontested || entrances[successor.index()] == 1)
            };
            if let Some(successor) = candidates
                .into_iter()
                .flatten()
                .filter(is_open)
                .min_by_key(|&successor| key(successor))
            {
                next[block.index()] = Some(successor);
                is_claimed[successor.index()] = true;
            }
        }
    }

    let heads = reachable
        .iter()
        .copied()
        .filter(|&block| block == ENTRY || !is_claimed[block.index()]);
    let chain = |head| std::iter::successors(Some(head), |block: &BlockId| next[block.index()]);
    code.order.clear();
    code.order.reserve(reachable.len());
    code.order.extend(heads.flat_map(chain));
}

/// The verifier follows a branch's fallthrough, and keeps its other side pending until that path ends.
/// So where there would be very many, a side that soon returns or that leaves a long loop is reached by
/// falling through to a jump. Tells whether the function is such a one.
fn end_paths_first(job: &Job, code: &mut Allocated, entrances: &[u32]) -> bool {
    let is_branch = |&id: &BlockId| {
        entrances[id.index()] > 0 && matches!(code.blocks[id].exit, Exit::Branch(..))
    };
    let has_many = code.blocks.keys().filter(is_branch).count() > MANY_BRANCHES;
    if !has_many && !job.has_long_paths {
        return false;
    }
    for id in Vec::from_iter(code.blocks.keys().filter(is_branch)) {
        let Exit::Branch(_, sides) = code.blocks[id].exit else {
            continue;
        };
        let leaves =
            |side| job.has_long_paths && code.blocks[side].loop_depth < code.blocks[id].loop_depth;
        let [first, other] =
            match sides.map(|it| leaves(it) || (has_many && returns_soon(code, it))) {
                [true, false] => [0, 1],
                [false, true] => [1, 0],
                _ => continue,
            };
        // A way round the loop is never the fallthrough.
        if follows(code, id, sides[other])
            && (leaves(sides[first]) || entrances[sides[first].index()] > 1)
        {
            fall_to_jump(code, id, first);
        }
    }
    true
}

/// Puts an empty block on one side of a branch. No other block wants it, and none comes sooner.
fn fall_to_jump(code: &mut Allocated, branch: BlockId, side: usize) {
    let jump = Block {
        insts: Vec::new(),
        exit: Exit::Jump(code.blocks[branch].exit.successors()[side]),
        ..code.blocks[branch]
    };
    let jump = code.blocks.push(jump);
    code.blocks[branch].exit.successors_mut()[side] = jump;
}

fn returns_soon(code: &Allocated, block: BlockId) -> bool {
    let exits = std::iter::successors(Some(code.blocks[block].exit), |exit| match *exit {
        Exit::Jump(next) => Some(code.blocks[next].exit),
        _ => None,
    });
    exits
        .take(MOST_BLOCKS_TO_RETURN)
        .any(|exit| matches!(exit, Exit::Return(_)))
}

/// A merged tail has the place of the last block that it came from.
fn follows(code: &Allocated, block: BlockId, successor: BlockId) -> bool {
    let (from, to) = (code.blocks[block].place, code.blocks[successor].place);
    from < to || (from == to && block != successor)
}
