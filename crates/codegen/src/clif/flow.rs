//! The shape of a CLIF function: its edges, its dominators and its loops.

use std::cell::{Cell, OnceCell};

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{self, Block, Value, ValueDef};

use super::is_merge;
use crate::collections::{Lists, Sets, is_worth_keeping};

thread_local! {
    /// Kept from one function to the next.
    static BUFFERS: Cell<Option<(ControlFlowGraph, DominatorTree)>> = const { Cell::new(None) };
}

/// The function has no aliases.
pub(crate) struct Flow<'a> {
    pub func: &'a ir::Function,
    pub cfg: ControlFlowGraph,
    pub domtree: DominatorTree,
    /// What is passed to each block parameter.
    arguments: OnceCell<Lists<Value>>,
}

impl<'a> Flow<'a> {
    pub(crate) fn new(func: &'a ir::Function) -> Self {
        let (mut cfg, mut domtree) =
            (BUFFERS.take()).unwrap_or_else(|| (ControlFlowGraph::new(), DominatorTree::new()));
        cfg.compute(func);
        domtree.compute(func, &cfg);
        Self {
            func,
            cfg,
            domtree,
            arguments: OnceCell::new(),
        }
    }

    /// Leaves its buffers for the next function.
    pub(crate) fn release(self) {
        BUFFERS
            .set(is_worth_keeping(self.func.dfg.num_blocks()).then_some((self.cfg, self.domtree)));
    }

    /// What a block parameter or a select chooses among.
    pub(crate) fn merged_values(&self, value: Value) -> &[Value] {
        let dfg = &self.func.dfg;
        match dfg.value_def(value) {
            ValueDef::Param(..) => self.arguments.get_or_init(|| self.arguments()).of(value),
            ValueDef::Result(inst, _) if is_merge(self.func, value) => &dfg.inst_args(inst)[1..],
            _ => &[],
        }
    }

    fn arguments(&self) -> Lists<Value> {
        let (dfg, layout) = (&self.func.dfg, &self.func.layout);
        let mut pairs = Vec::new();
        for branch in layout.blocks().filter_map(|block| layout.last_inst(block)) {
            for call in
                dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
            {
                let params = dfg.block_params(call.block(&dfg.value_lists)).iter();
                let passed = params.zip(call.args(&dfg.value_lists));
                pairs.extend(passed.filter_map(|(&param, arg)| Some((param, arg.as_value()?))));
            }
        }
        Lists::new(dfg.num_values(), &pairs)
    }

    /// How many natural loops each block is in. Cranelift's own analysis is quadratic in the depth.
    pub(crate) fn loop_depths(&self) -> SecondaryMap<Block, u32> {
        let preds = |block| {
            let preds = self.cfg.pred_iter(block).map(|pred| pred.block);
            preds.filter(|&pred| self.domtree.is_reachable(pred))
        };
        let mut enclosing = SecondaryMap::<Block, Option<Block>>::new();
        let mut depths = SecondaryMap::new();
        // Inner loops come first. Each is then one set, which its header leads.
        let mut bodies = Sets::<Block, ()>::new(self.func.dfg.num_blocks());
        let mut work = Vec::new();
        for &header in self.domtree.cfg_postorder() {
            work.extend(preds(header).filter(|&latch| self.domtree.block_dominates(header, latch)));
            depths[header] = u32::from(!work.is_empty());
            while let Some(block) = work.pop() {
                let block = bodies.leader(block);
                if block != header {
                    enclosing[block] = Some(header);
                    bodies.join(block, header);
                    work.extend(preds(block));
                }
            }
        }
        for &block in self.domtree.cfg_rpo() {
            depths[block] += enclosing[block].map_or(0, |header| depths[header]);
        }
        depths
    }
}
