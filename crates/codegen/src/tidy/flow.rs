//! Takes jumps out: one shared exit, no empty blocks, and common tails merged.

use cranelift_bpf_asm::{Reg, Width};
use cranelift_codegen::entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::analysis::Liveness;
use crate::mir::{Allocated, Block, BlockId, Constant, ENTRY, Exit, Identity, Inst, Op};

/// Each round merges one more block of two copies of the same code. A fixed number keeps the pass linear.
const MOST_ROUNDS: usize = 8;

/// Makes every return a jump to one last block.
pub(crate) fn share_exit(code: &mut Allocated, liveness: &mut Liveness) {
    let exit = code.blocks.next_key();
    let mut last = Block {
        insts: Vec::new(),
        exit: Exit::Return(None),
        location: code.blocks[ENTRY].location,
        place: u32::MAX,
        loop_depth: 0,
    };
    for block in code.blocks.values_mut() {
        if let Exit::Return(result) = block.exit {
            if result.is_some() {
                (last.exit, last.location) = (block.exit, block.location);
            }
            code.may_leave_r0_unset |= result.is_none();
            block.exit = Exit::Jump(exit);
        }
    }
    let exit = code.blocks.push(last);
    liveness.update(code, exit);
}

/// Where blocks end with the same instructions and the same exit, keeps one copy of those.
pub(crate) fn merge_tails(code: &mut Allocated, liveness: &mut Liveness) {
    for _ in 0..MOST_ROUNDS {
        if !merge_last_tails(code, liveness) {
            break;
        }
    }
}

/// One round. Tells whether a block has become empty, so that those before it may now end alike.
fn merge_last_tails(code: &mut Allocated, liveness: &mut Liveness) -> bool {
    let mut has_emptied = false;
    let entrances = code.thread_jumps();
    let goes_forward = |block: &Block| {
        block
            .exit
            .successors()
            .iter()
            .all(|&target| code.blocks[target].place > block.place)
    };
    let is_shared = |block: &Block| {
        block
            .exit
            .successors()
            .iter()
            .all(|target| entrances[target.index()] > 1)
    };
    let candidates = code
        .blocks
        .iter()
        .filter(|(id, block)| entrances[id.index()] > 0 && is_shared(block) && goes_forward(block));
    let mut work: Vec<Vec<BlockId>> = vec![candidates.map(|(id, _)| id).collect()];
    while let Some(candidates) = work.pop() {
        if candidates.len() < 2 {
            continue;
        }
        let mut by_ending = FxHashMap::default();
        let mut groups: Vec<SmallVec<[BlockId; 2]>> = Vec::new();
        for id in candidates {
            let block = &code.blocks[id];
            let last = block.insts.last().map(comparable);
            let is_mergeable = match last {
                Some((_, identity)) => identity != Identity::Unique,
                None => block.exit.compare().is_some_and(|test| !test.is_in_table),
            };
            if is_mergeable {
                let group = *by_ending.entry((block.exit, last)).or_insert(groups.len());
                groups.resize_with(groups.len().max(group + 1), SmallVec::new);
                groups[group].push(id);
            }
        }
        for group in groups.into_iter().filter(|group| group.len() > 1) {
            merge_group(code, liveness, &group);
            has_emptied |= group.iter().any(|&it| code.blocks[it].insts.is_empty());
            work.push(group.into_vec());
        }
    }
    has_emptied
}

/// All that decides what an instruction does and how the verifier takes it.
pub(super) fn comparable(inst: &Inst) -> (Op<Reg>, Identity) {
    match inst.op {
        Op::Const {
            dst,
            value: Constant::Int(_, value),
        } => (
            Op::Const {
                dst,
                value: Constant::Int(Width::W64, value),
            },
            inst.identity,
        ),
        op => (op, inst.identity),
    }
}

fn merge_group(code: &mut Allocated, liveness: &mut Liveness, group: &[BlockId]) {
    let first = &code.blocks[group[0]];
    let common_with = |other: &Block| {
        let pairs = first.insts.iter().rev().zip(other.insts.iter().rev());
        pairs
            .take_while(|(a, b)| comparable(a) == comparable(b) && a.identity != Identity::Unique)
            .count()
    };
    let length = group[1..]
        .iter()
        .map(|&id| common_with(&code.blocks[id]))
        .min()
        .unwrap_or(0);
    let place = group
        .iter()
        .map(|&id| code.blocks[id].place)
        .max()
        .unwrap_or(0);
    let tail = Block {
        insts: first.insts[first.insts.len() - length..].to_vec(),
        place,
        ..*first
    };

    let tail = code.blocks.push(tail);
    liveness.update(code, tail);
    for &id in group {
        let block = &mut code.blocks[id];
        block.insts.truncate(block.insts.len() - length);
        block.exit = Exit::Jump(tail);
    }
}
