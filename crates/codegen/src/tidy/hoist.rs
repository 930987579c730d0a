//! Runs an arm's moves before the branches that lead to it, which saves the arm's jump.
//!
//! A 64-bit move keeps the verifier's link between the copy and what is checked.

use cranelift_bpf_asm::JumpCond;
use cranelift_codegen::entity::EntityRef;
use smallvec::SmallVec;

use crate::analysis::Liveness;
use crate::collections::Lists;
use crate::mir::{
    Allocated, Block, BlockId, CALLER_SAVED, Constant, Exit, Op, Places, Test, Unary, bit,
    first_register,
};

/// An arm with more moves than this is left in its place, since every path would run them.
const MOST_MOVES: usize = 2;

/// The most blocks that the moves may pass on their way up.
const MOST_PASSED: usize = 48;

/// The registers that an arm of nothing but moves writes, and those that it reads.
fn moved_registers(arm: &Block) -> Option<(Places, Places)> {
    arm.insts
        .iter()
        .try_fold((0, 0), |(written, read), inst| match inst.op {
            Op::Unary {
                op: Unary::Copy,
                dst,
                src,
            } => Some((written | bit(dst), read | bit(src))),
            Op::Const {
                dst,
                value: Constant::Int(..) | Constant::Data(..) | Constant::Address(_),
            } => Some((written | bit(dst), read)),
            _ => None,
        })
}

pub(crate) fn hoist_arms(code: &mut Allocated, liveness: &mut Liveness) {
    let entrances = code.thread_jumps();
    let is_arm = |(id, block): &(BlockId, &Block)| {
        entrances[id.index()] > 0
            && id.index() > 0
            && matches!(block.exit, Exit::Jump(join) if entrances[join.index()] > 1)
            && (1..=MOST_MOVES).contains(&block.insts.len())
            && moved_registers(block).is_some()
    };
    let mut arms: Vec<BlockId> = code
        .blocks
        .iter()
        .filter(is_arm)
        .map(|(id, _)| id)
        .collect();
    if arms.is_empty() {
        return;
    }
    let preds = code.preds(|id| entrances[id.index()] > 0);
    // How many blocks still end by jumping to each. One of them can fall through, at no cost.
    let mut jumps = vec![0; code.blocks.len()];
    for (id, block) in &code.blocks {
        if let Exit::Jump(join) = block.exit {
            jumps[join.index()] += usize::from(entrances[id.index()] > 0);
        }
    }

    // A test of bits has no opposite, so it cannot jump over the arm that it leads to.
    let needs_a_jump = |arm| {
        matches!(preds.of(arm), &[branch] if matches!(code.blocks[branch].exit,
            Exit::Branch(Test::Compare(test), [taken, _]) if test.cond == JumpCond::Set && taken == arm))
    };
    let moves = |arm: BlockId| code.blocks[arm].insts.len();
    arms.sort_by_key(|&arm| (moves(arm), preds.of(arm).len(), !needs_a_jump(arm)));
    for arm in arms {
        let Exit::Jump(join) = code.blocks[arm].exit else {
            continue;
        };
        let is_last = jumps[join.index()] == 1 && code.blocks[join].place > code.blocks[arm].place;
        if is_last {
            continue;
        } else if let &[branch] = preds.of(arm) {
            test_another_register(code, liveness, branch, arm);
        }
        if let Some((top, passed)) = way_up(code, liveness, &preds, arm) {
            let mut moves = std::mem::take(&mut code.blocks[arm].insts);
            let written = moves
                .iter()
                .filter_map(|inst| inst.op.dst())
                .fold(0, |written, dst| written | bit(dst));
            code.blocks[top].insts.append(&mut moves);
            passed
                .into_iter()
                .for_each(|block| liveness.at_start[block] |= written);
            jumps[join.index()] -= 1;
        }
    }
}

/// Where a branch tests a value that it has just got, in a register that the arm writes, it gets it in another.
fn test_another_register(
    code: &mut Allocated,
    liveness: &Liveness,
    branch: BlockId,
    arm: BlockId,
) -> Option<()> {
    let (written, read) = moved_registers(&code.blocks[arm])?;
    let block = &mut code.blocks[branch];
    let live = (block.exit.successors().iter()).fold(0, |live, &it| live | liveness.at_start[it]);
    let old = first_register(block.exit.registers() & written & !live)?;
    let mut taken = live | written | read | block.exit.registers();
    let mut insts = block.insts.iter().enumerate().rev();
    let start = loop {
        match insts.next().map(|(index, inst)| (index, inst.op))? {
            (
                index,
                Op::Const { dst, .. }
                | Op::Load { dst, .. }
                | Op::Fill { dst, .. }
                | Op::Unary {
                    op: Unary::Copy,
                    dst,
                    ..
                },
            ) if dst == old => break index,
            (_, Op::Call { .. } | Op::Atomic { .. }) => return None,
            (_, op) => taken |= op.registers() | op.dst().map_or(0, bit),
        }
    };
    let new = first_register(CALLER_SAVED & !taken)?;
    let renamed = |reg, is_wanted| if is_wanted && reg == old { new } else { reg };
    for (index, inst) in block.insts[start..].iter_mut().enumerate() {
        inst.op = inst
            .op
            .map(|reg, constraint| renamed(reg, index > 0 || constraint.is_def()));
    }
    block.exit = block.exit.map(|reg, _| renamed(reg, true));
    Some(())
}

/// The closest block through whose branch all ways to the arm go, and the blocks from there to the
/// arm. On all those ways the arm's registers must be left alone, and not be wanted for anything else.
fn way_up(
    code: &Allocated,
    liveness: &Liveness,
    preds: &Lists<BlockId>,
    arm: BlockId,
) -> Option<(BlockId, SmallVec<[BlockId; 8]>)> {
    let (written, read) =
        moved_registers(&code.blocks[arm]).filter(|&(written, _)| written != 0)?;
    let order = |block: BlockId| (code.blocks[block].place, block);
    let mut passed: SmallVec<[BlockId; 8]> = SmallVec::new();
    let mut frontier: SmallVec<[BlockId; 8]> = SmallVec::new();
    let mut block = arm;
    while passed.len() < MOST_PASSED && !preds.of(block).is_empty() {
        passed.push(block);
        for &pred in preds.of(block) {
            if order(pred) >= order(block) || frontier.len() > MOST_PASSED {
                return None;
            } else if !frontier.contains(&pred) {
                frontier.push(pred);
            }
        }
        frontier.sort_unstable_by_key(|&block| order(block));
        block = frontier.pop()?;

        let data = &code.blocks[block];
        if data.exit.compare().is_some_and(|test| test.is_in_table) {
            return None;
        }
        let mut wanted = data
            .exit
            .successors()
            .iter()
            .filter(|&&successor| successor != arm)
            .fold(0, |live, successor| live | liveness.at_start[*successor]);
        wanted |= data.exit.registers();
        if wanted & written != 0 {
            return None;
        } else if frontier.is_empty() {
            return matches!(data.exit, Exit::Branch(..)).then_some((block, passed));
        }
        let mut touched = 0;
        for inst in &data.insts {
            touched |= inst.op.registers() & written;
            touched |= if let Op::Call { .. } = inst.op {
                CALLER_SAVED
            } else {
                inst.op.dst().map_or(0, bit)
            };
        }
        if touched & (written | read) != 0 {
            return None;
        }
    }
    None
}
