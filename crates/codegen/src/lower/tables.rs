//! Marks the searches that `emit/tables.rs` may turn into jump tables.
//!
//! Each comparison of a search tells the verifier something of the index, and a `gotox` tells it
//! nothing. So a search is marked only if its cases have no use for the index.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{self, InstructionData, Opcode, Value};

use super::Lower;
use crate::Feature;
use crate::clif::{constant, definition};
use crate::mir::BlockId;

/// With no more runs of equal targets than this, a search executes fewer instructions than a table.
const MOST_RUNS_TO_SEARCH: usize = 32;

/// How far back an index, and the checks before its `br_table`, are traced.
const MOST_STEPS: usize = 8;

impl Lower<'_> {
    /// The search is made of `root`, and of the blocks from `first_inner` on.
    pub(super) fn allow_table(&mut self, runs: usize, root: BlockId, first_inner: usize) {
        let is_allowed = self.job.isa.wants_jump_tables
            && self.job.has(Feature::JumpTables)
            && runs > MOST_RUNS_TO_SEARCH
            && self.source_inst.is_some_and(|it| self.ends_its_index(it));
        if !is_allowed {
            return;
        }
        let blocks = &mut self.mir.ssa.blocks;
        for block in (first_inner..blocks.len()).map(BlockId::new).chain([root]) {
            if let Some(mut test) = blocks[block].exit.compare() {
                test.is_in_table = true;
                blocks[block].exit.set_compare(test);
            }
        }
    }

    /// Whether the index, and the values that the verifier may link to it, are used only to get here.
    fn ends_its_index(&self, br_table: ir::Inst) -> bool {
        let (func, layout) = (self.func, &self.func.layout);
        let above = std::iter::successors(layout.inst_block(br_table), |&block| {
            self.flow.domtree.idom(block)
        });
        let checks = above.take(MOST_STEPS).filter_map(|block| {
            let InstructionData::Brif { arg, .. } = func.dfg.insts[layout.last_inst(block)?] else {
                return None;
            };
            match definition(func, arg)? {
                InstructionData::IntCompare { args, .. } => Some(args),
                _ => None,
            }
        });
        let checked: Vec<Value> = checks.flatten().collect();
        let index = func.dfg.inst_args(br_table).first().copied();
        let linked = std::iter::successors(index, |&value| linked_operand(func, value));
        linked.take(MOST_STEPS).all(|value| {
            let checks = checked.iter().filter(|&&it| it == value).count();
            self.uses.count(value) as usize <= 1 + checks
        })
    }
}

/// The value of which `value` is a copy, or a copy moved by a constant.
fn linked_operand(func: &ir::Function, value: Value) -> Option<Value> {
    match definition(func, value)? {
        InstructionData::Unary {
            opcode: Opcode::Ireduce | Opcode::Uextend | Opcode::Sextend,
            arg,
        } => Some(arg),
        InstructionData::Binary {
            opcode: Opcode::Iadd | Opcode::Isub,
            args: [x, y],
        } => (constant(func, y).map(|_| x)).or_else(|| constant(func, x).map(|_| y)),
        _ => None,
    }
}
