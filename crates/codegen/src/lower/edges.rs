//! CLIF's edges: block arguments, merges, loop headers and jump tables.

use cranelift_bpf_asm::{AluOp, JumpCond};
use cranelift_codegen::ir::types::{I32, I64, I128};
use cranelift_codegen::ir::{self, BlockCall, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Lower, Lowered, rules};
use crate::Feature;
use crate::analysis::needs::Form;
use crate::build::Cond;
use crate::mir::{BlockId, Exit, Rank, VReg};
use crate::value::{Known, Pointee, Range};

/// What has been lowered of the ways into a CLIF block.
#[derive(Clone, Default)]
pub(super) struct Entrance {
    block: Option<BlockId>,
    /// The blocks that jump here with arguments.
    sources: SmallVec<[BlockId; 2]>,
    edges: u32,
    /// What holds on the last edge that came from a branch.
    condition: Option<Cond>,
    pub rank: Rank,
    /// An edge comes in from a block that is lowered later.
    pub is_header: bool,
    /// That block can be reached without passing through this one.
    pub is_irreducible: bool,
}

impl Entrance {
    pub(super) fn start_at(&mut self, block: BlockId) {
        self.block = Some(block);
    }
}

/// The indices from `first` up to the next run's, which all go to one block.
#[derive(Clone, Copy)]
struct Run {
    first: u32,
    target: BlockId,
}

impl Lower<'_> {
    /// The target of one more edge.
    fn edge_to(&mut self, block: ir::Block) -> BlockId {
        self.entrances[block].edges += 1;
        self.machine_block(block)
    }

    fn machine_block(&mut self, block: ir::Block) -> BlockId {
        let entrance = &mut self.entrances[block];
        *entrance
            .block
            .get_or_insert_with(|| self.mir.ssa.new_block(entrance.rank))
    }

    /// Starts a block, unless constant branches have cut it off.
    pub(super) fn enter(&mut self, block: ir::Block) -> bool {
        let entrance = &self.entrances[block];
        let reached_later = entrance.is_irreducible
            && self
                .flow
                .domtree
                .idom(block)
                .is_some_and(|idom| self.entrances[idom].block.is_some());
        if entrance.block.is_none() && !reached_later {
            return false;
        }
        if let (Some(cond), 1, false) = (entrance.condition, entrance.edges, entrance.is_header) {
            self.mir.assume(cond);
        }
        self.mir.at.block = self.machine_block(block);
        if self.entrances[block].is_header {
            self.define_loop_params(block);
        } else {
            self.define_merged_params(block);
        }
        true
    }

    fn used_params(&self, block: ir::Block) -> SmallVec<[Value; 8]> {
        self.func
            .dfg
            .block_params(block)
            .iter()
            .copied()
            .filter(|&param| self.uses.count(param) > 0)
            .collect()
    }

    fn define_merged_params(&mut self, block: ir::Block) {
        let sources = std::mem::take(&mut self.entrances[block].sources);
        let target = self.mir.at.block;
        let mut position = 0;
        let mut kept: SmallVec<[bool; 8]> = SmallVec::new();
        let mut merged: SmallVec<[(Value, Lowered); 4]> = SmallVec::new();
        for param in self.used_params(block) {
            let lowered = Lowered::from_words(self.func.dfg.value_type(param), || {
                let incoming: SmallVec<[VReg; 4]> = sources
                    .iter()
                    .map(|&source| self.mir.ssa.blocks[source].args[position])
                    .collect();
                position += 1;
                let reg = self.mir.merge(target, &incoming);
                kept.push(reg != incoming[0]);
                reg
            });
            merged.push((param, lowered));
        }
        for source in sources {
            let mut kept = kept.iter();
            self.mir.ssa.blocks[source]
                .args
                .retain(|_| kept.next() == Some(&true));
        }
        for (param, lowered) in merged {
            self.define(param, lowered);
        }
    }

    /// The edges that come later have not been seen, so the facts here are promises that
    /// `pass_argument` keeps.
    fn define_loop_params(&mut self, block: ir::Block) {
        for param in self.used_params(block) {
            let ty = self.func.dfg.value_type(param);
            let (mut known, pointee) = if ty == I64 {
                self.loop_pointer(param)
            } else {
                (Known::NOTHING, Pointee::UNKNOWN)
            };
            if self.promises_boolean(param) {
                known = Known::visible(Range::unsigned(1));
            } else if let Some(form) = self.uses.promise(param, ty) {
                known = match form {
                    Form::Zero => Known::visible(Range::unsigned(ty.bits())),
                    Form::Sign => Known::NOTHING.sign_extend(ty.bits()),
                };
            }
            self.values[param] =
                Lowered::from_words(ty, || self.mir.new_param(self.mir.at.block, known, pointee));
        }
    }

    fn pass_argument(
        &mut self,
        header: bool,
        param: Value,
        arg: Value,
        words: &mut SmallVec<[VReg; 4]>,
    ) {
        let ty = self.func.dfg.value_type(param);
        if ty == I128 {
            return words.extend(self.pair_of(arg));
        }
        let mut reg = self.reg_of(arg);
        if header {
            if self.promises_boolean(param) {
                reg = rules::constructor_alu_imm(self, &AluOp::And, I64, reg, 1);
            } else if let Some(form) = self.uses.promise(param, ty) {
                reg = self.extend(form, ty, reg);
            } else if self.uses.is_compared(param) {
                reg = self.for_word_jumps(ty, reg);
            }
        }
        words.push(reg);
    }

    pub(super) fn follow(&mut self, call: BlockCall) {
        let dfg = &self.func.dfg;
        let block = call.block(&dfg.value_lists);
        let header = self.entrances[block].is_header;
        let mut words = SmallVec::new();
        for (&param, arg) in dfg
            .block_params(block)
            .iter()
            .zip(call.args(&dfg.value_lists))
        {
            if let Some(arg) = arg.as_value().filter(|_| self.uses.count(param) > 0) {
                self.pass_argument(header, param, arg, &mut words);
            }
        }
        let target = self.edge_to(block);
        if !words.is_empty() {
            self.entrances[block].sources.push(self.mir.at.block);
        }
        self.mir.jump_with(target, &words);
    }

    /// The block to jump to for an edge: its target, or a new one for `pass_arguments_on` to fill.
    fn edge(&mut self, call: BlockCall) -> BlockId {
        let pool = &self.func.dfg.value_lists;
        let block = call.block(pool);
        if call.len(pool) == 0 {
            self.edge_to(block)
        } else {
            self.mir.ssa.new_block(self.entrances[block].rank)
        }
    }

    fn pass_arguments_on(&mut self, edges: impl IntoIterator<Item = (BlockId, BlockCall)>) {
        self.mir.at.on_side_path = true;
        for (block, call) in edges {
            if call.len(&self.func.dfg.value_lists) > 0 {
                self.mir.at.block = block;
                self.follow(call);
            }
        }
        self.mir.at.on_side_path = false;
    }

    pub(super) fn branch(&mut self, cond: Cond, taken: BlockCall, otherwise: BlockCall) {
        match cond {
            Cond::TRUE => self.follow(taken),
            Cond::FALSE => self.follow(otherwise),
            _ => {
                // The test comes first, so that the arguments are computed from checked values.
                let ways = [taken, otherwise].map(|call| (self.edge(call), call));
                self.mir.test_and_jump(cond, ways[0].0, ways[1].0);
                self.pass_arguments_on(ways);
                for (call, cond) in [(taken, cond), (otherwise, !cond)] {
                    self.entrances[call.block(&self.func.dfg.value_lists)].condition = Some(cond);
                }
            }
        }
    }

    pub(super) fn jump_table(&mut self, index: VReg, table: ir::JumpTable) {
        let dfg = &self.func.dfg;
        let table = &dfg.jump_tables[table];
        let entry = |index: u64| {
            table
                .as_slice()
                .get(index as usize)
                .copied()
                .unwrap_or(table.default_block())
        };
        let possible = self.mir.known(index).seen.bits.zero_extend(32);
        if let Some(index) = possible.as_constant() {
            return self.follow(entry(index));
        }

        let mut blocks = FxHashMap::default();
        let mut edges = Vec::new();
        let mut runs: Vec<Run> = Vec::new();
        for first in 0..=possible.max().min(table.as_slice().len() as u64) {
            let call = entry(first);
            let key = (
                call.block(&dfg.value_lists),
                call.args(&dfg.value_lists).collect::<SmallVec<[_; 2]>>(),
            );
            let target = *blocks
                .entry(key)
                .or_insert_with(|| edges.push_mut((self.edge(call), call)).0);
            if runs.last().is_none_or(|run| run.target != target) {
                runs.push(Run {
                    first: first as u32,
                    target,
                });
            }
        }
        let index = if self.job.has(Feature::Jump32) {
            index
        } else {
            self.extend(Form::Zero, I32, index)
        };
        let (root, first_inner) = (self.mir.at.block, self.mir.ssa.blocks.len());
        self.search(index, &runs);
        self.allow_table(runs.len(), root, first_inner);
        self.pass_arguments_on(edges);
    }

    fn search(&mut self, index: VReg, runs: &[Run]) {
        let compare = |lower: &mut Self, cond: JumpCond, bound: u32| {
            let bound = lower.mir.int(I32, bound.into());
            rules::constructor_compare(lower, &cond, I32, index, bound)
        };
        // Single indices in a sea of one target take a jump each, where ranges take two.
        let is_island = |at: usize| {
            runs[at + 1].first == runs[at].first + 1 && runs[at + 1].target == runs[0].target
        };
        if runs.len() % 2 == 1 && runs.len() <= 7 && (1..runs.len()).step_by(2).all(is_island) {
            for island in runs.iter().skip(1).step_by(2) {
                let cond = compare(self, JumpCond::Eq, island.first);
                self.mir.leave_if(cond, island.target);
            }
            return self.mir.end_block(Exit::Jump(runs[0].target));
        }
        let (below, above) = runs.split_at(runs.len() / 2);
        let [if_below, if_above] = [(); 2].map(|()| self.mir.new_block());
        let cond = compare(self, JumpCond::Ge, above[0].first);
        self.mir.test_and_jump(cond, if_above, if_below);
        for (block, half) in [(if_below, below), (if_above, above)] {
            self.mir.at.block = block;
            self.search(index, half);
        }
    }
}
