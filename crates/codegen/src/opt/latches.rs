//! Gives one way round to a loop whose several ways each end in the same test.
//!
//! ```text
//! do { if (skips) { if (++p == end) break; continue; } …; } while (++p != end);
//! ```
//!
//! A counter is known only by a test that every turn passes.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Block, BlockCall, Inst, InstBuilder, InstructionData, Opcode, Value};

use super::alike::{Meeting, are_alike};
use super::body::{Body, Values};
use crate::mir::BlockId;

/// `branch` goes `onward` if its two `sides` compare so, and otherwise `out`.
struct Way {
    branch: Inst,
    cond: IntCC,
    sides: [Value; 2],
    onward: BlockCall,
    out: BlockCall,
}

pub(super) fn merge_latches(body: &mut Body) -> bool {
    let headers = body.headers().filter(|_| !body.graph.cfg.is_irreducible);
    let loops = Vec::from_iter(headers.filter_map(|it| ways_round(body, it)));
    let mut is_changed = false;
    for ways in &loops {
        // A branch that goes round two loops serves the first.
        if (ways.iter()).all(|it| body.func.dfg.insts[it.branch].opcode() == Opcode::Brif) {
            merge(body, ways);
            is_changed = true;
        }
    }
    is_changed
}

fn ways_round(body: &Body, header: BlockId) -> Option<Vec<Way>> {
    let latches = body.graph.few_latches(header).filter(|it| it.len() > 1)?;
    let ways = latches.iter().map(|&it| way_round(body, header, it));
    let mut ways = ways.collect::<Option<Vec<_>>>()?;
    let (first, others) = ways.split_first_mut()?;
    let is_alike = |it: &Way| {
        it.cond == first.cond
            && it.branch != first.branch
            && body.target(it.out) == body.target(first.out)
            && (0..2).all(|side| are_alike(body, &[it.sides[side], first.sides[side]]))
    };
    for way in others {
        if !is_alike(way) {
            (way.cond, way.sides) = (way.cond.swap_args(), [way.sides[1], way.sides[0]]);
            is_alike(way).then_some(())?;
        }
    }
    Some(ways)
}

fn way_round(body: &Body, header: BlockId, latch: BlockId) -> Option<Way> {
    let header = body.graph.blocks[header];
    let tester = match *body.graph.cfg.preds(latch) {
        [pred] if only_jump(body, body.graph.blocks[latch]).is_some() => pred,
        _ => latch,
    };
    let branch = body.terminator(body.graph.blocks[tester]);
    let InstructionData::Brif { arg, blocks, .. } = body.func.dfg.insts[branch] else {
        return None;
    };
    let &InstructionData::IntCompare { cond, args, .. } = body.definition(arg)? else {
        return None;
    };
    let [taken, other] = blocks.map(|it| only_jump(body, body.target(it)).unwrap_or(it));
    let (cond, onward, out) = match [taken, other].map(|it| body.target(it) == header) {
        [true, false] => (cond, taken, other),
        [false, true] => (cond.complement(), other, taken),
        _ => return None,
    };
    Some(Way {
        branch,
        cond,
        sides: args,
        onward,
        out,
    })
}

/// The edge out of a block that has no parameter, and nothing but a jump.
fn only_jump(body: &Body, block: Block) -> Option<BlockCall> {
    match body.func.dfg.insts[body.first_inst(block)] {
        InstructionData::Jump { destination, .. } => {
            (body.func.dfg.num_block_params(block) == 0).then_some(destination)
        }
        _ => None,
    }
}

fn merge(body: &mut Body, ways: &[Way]) {
    let (first, block) = (&ways[0], body.func.dfg.make_block());
    let last = body.func.layout.inst_block(ways[ways.len() - 1].branch);
    (body.func.layout).insert_block_after(block, last.expect("the branch is in its block"));
    let mut at = body.before(first.branch);
    at.goto_bottom(block);
    let branch = at.ins().jump(block, &[]);
    let mut meeting = Meeting::new(body, block);
    let args =
        [0, 1].map(|side| meeting.value(body, ways.iter().map(|it| it.sides[side]).collect()));
    let (opcode, cond) = (Opcode::Icmp, first.cond);
    let test = body.insert(
        InstructionData::IntCompare { opcode, cond, args },
        I8,
        branch,
    );
    let onward = merged_edge(
        body,
        &mut meeting,
        &Vec::from_iter(ways.iter().map(|it| it.onward)),
    );
    let out = merged_edge(
        body,
        &mut meeting,
        &Vec::from_iter(ways.iter().map(|it| it.out)),
    );
    body.func.dfg.insts[branch] = InstructionData::Brif {
        opcode: Opcode::Brif,
        arg: body.func.dfg.first_result(test),
        blocks: [onward, out],
    };
    for (index, way) in ways.iter().enumerate() {
        let passed = Values::from_iter(meeting.passed.iter().map(|it| it[index]));
        body.func.dfg.insts[way.branch] = InstructionData::Jump {
            opcode: Opcode::Jump,
            destination: body.make_edge(block, &passed),
        };
    }
}

/// One edge that does as each of these does, which have one target.
fn merged_edge(body: &mut Body, meeting: &mut Meeting, edges: &[BlockCall]) -> BlockCall {
    let all = Vec::from_iter(
        edges
            .iter()
            .map(|&it| Values::from_iter(body.arguments(it))),
    );
    let merged =
        (0..all[0].len()).map(|at| meeting.value(body, all.iter().map(|it| it[at]).collect()));
    let merged = Values::from_iter(merged);
    body.make_edge(body.target(edges[0]), &merged)
}
