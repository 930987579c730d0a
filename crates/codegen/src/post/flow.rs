//! Takes jumps out: one shared exit, no empty blocks, and common tails merged.

use cranelift_bpf_asm::{Reg, Size, Width};
use cranelift_codegen::entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::liveness::Liveness;
use crate::mir::{Allocated, Block, BlockId, Constant, ENTRY, Exit, Identity, Inst, Op};

/// How many empty blocks in a row an edge is sent past. They may form a loop.
const MOST_EMPTY_BLOCKS: usize = 32;

/// Makes every return a jump to one last block.
pub(crate) fn share_exit(function: &mut Allocated, liveness: &mut Liveness, is_subprogram: bool) {
    let exit = function.blocks.next_key();
    // The verifier refuses a subprogram that leaves a stack pointer in r0, even as no result.
    let may_leave_pointer = function
        .blocks
        .values()
        .flat_map(|block| &block.insts)
        .any(|inst| {
            inst.op.dst() == Some(Reg::R0)
                && !matches!(
                    inst.op,
                    Op::Call { .. }
                        | Op::Load {
                            size: Size::B | Size::H | Size::W,
                            ..
                        }
                        | Op::Const {
                            value: Constant::Int(..),
                            ..
                        }
                        | Op::Alu {
                            width: Width::W32,
                            ..
                        }
                )
        });
    let mut last = Block {
        insts: Vec::new(),
        exit: Exit::Return(None),
        location: function.blocks[ENTRY].location,
        place: u32::MAX,
    };
    for block in function.blocks.values_mut() {
        if let Exit::Return(result) = block.exit {
            if result.is_some() {
                (last.exit, last.location) = (block.exit, block.location);
            }
            block.exit = Exit::Jump(exit);
        }
    }
    if is_subprogram && last.exit == Exit::Return(None) && may_leave_pointer {
        let op = Op::Const {
            dst: Reg::R0,
            value: Constant::Int(Width::W32, 0),
        };
        last.insts.push(Inst {
            op,
            location: last.location,
            identity: Identity::Anonymous,
        });
    }
    liveness.at_start.push(liveness.at_end(&last));
    function.blocks.push(last);
}

/// Sends every edge past empty blocks. Gives each block's number of edges in, or 0 if it is unreachable.
pub(crate) fn thread_jumps(function: &mut Allocated) -> Vec<u32> {
    let blocks = &mut function.blocks;
    // Backwards, so that most edges meet a block that is threaded already.
    for id in blocks.keys().rev() {
        let mut exit = blocks[id].exit;
        for target in exit.successors_mut() {
            for _ in 0..MOST_EMPTY_BLOCKS {
                match blocks[*target] {
                    Block {
                        exit: Exit::Jump(next),
                        ref insts,
                        ..
                    } if insts.is_empty() => *target = next,
                    _ => break,
                }
            }
        }
        blocks[id].exit = match exit {
            Exit::Branch(_, [a, b]) if a == b => Exit::Jump(a),
            _ => exit,
        };
    }

    let mut entrances = vec![0; blocks.len()];
    entrances[ENTRY.index()] = 1;
    let mut work = vec![ENTRY];
    while let Some(id) = work.pop() {
        for &successor in blocks[id].exit.successors() {
            entrances[successor.index()] += 1;
            if entrances[successor.index()] == 1 {
                work.push(successor);
            }
        }
    }
    entrances
}

/// Where blocks end with the same instructions and the same exit, keeps one copy of those.
pub(crate) fn merge_tails(function: &mut Allocated, liveness: &mut Liveness) {
    let entrances = thread_jumps(function);
    let goes_forward = |block: &Block| {
        block
            .exit
            .successors()
            .iter()
            .all(|&target| function.blocks[target].place > block.place)
    };
    let is_shared = |block: &Block| {
        block
            .exit
            .successors()
            .iter()
            .all(|target| entrances[target.index()] > 1)
    };
    let candidates = function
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
            let block = &function.blocks[id];
            if let Some(last) = block
                .insts
                .last()
                .filter(|last| last.identity != Identity::Unique)
            {
                let group = *by_ending
                    .entry((block.exit, comparable(last)))
                    .or_insert(groups.len());
                groups.resize_with(groups.len().max(group + 1), SmallVec::new);
                groups[group].push(id);
            }
        }
        for group in groups.into_iter().filter(|group| group.len() > 1) {
            merge_group(function, liveness, &group);
            work.push(group.into_vec());
        }
    }
}

/// All that decides what an instruction does and how the verifier takes it.
fn comparable(inst: &Inst) -> (Op<Reg>, Identity) {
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

fn merge_group(function: &mut Allocated, liveness: &mut Liveness, group: &[BlockId]) {
    let first = &function.blocks[group[0]];
    let common_with = |other: &Block| {
        let pairs = first.insts.iter().rev().zip(other.insts.iter().rev());
        pairs
            .take_while(|(a, b)| comparable(a) == comparable(b) && a.identity != Identity::Unique)
            .count()
    };
    let length = group[1..]
        .iter()
        .map(|&id| common_with(&function.blocks[id]))
        .min()
        .unwrap_or(0);
    let place = group
        .iter()
        .map(|&id| function.blocks[id].place)
        .max()
        .unwrap_or(0);
    let tail = Block {
        insts: first.insts[first.insts.len() - length..].to_vec(),
        place,
        ..*first
    };

    let mut live = liveness.at_end(&tail);
    for inst in tail.insts.iter().rev() {
        liveness.step_back(&mut live, &inst.op);
    }
    liveness.at_start.push(live);
    let tail = function.blocks.push(tail);
    for &id in group {
        let block = &mut function.blocks[id];
        block.insts.truncate(block.insts.len() - length);
        block.exit = Exit::Jump(tail);
    }
}
