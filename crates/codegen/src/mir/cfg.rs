//! The edges, dominators and cycles of a function whose blocks are in reverse postorder.

use cranelift_codegen::entity::{EntityRef, EntitySet};

use super::{BlockId, ENTRY, Ssa, VReg};
use crate::collections::Lists;

pub(crate) struct Cfg {
    /// Each block's predecessors, in rising order.
    preds: Lists<BlockId>,
    dominators: Vec<Dominator>,
    /// The runs of blocks that edges going backwards span, in order and apart from each other.
    pub cycles: Vec<(BlockId, BlockId)>,
    /// Some cycle has more than one way in.
    pub is_irreducible: bool,
}

/// A block's place in the dominator tree.
#[derive(Clone, Copy, PartialEq)]
struct Dominator {
    parent: BlockId,
    /// A higher ancestor, so spaced that any other is a logarithmic number of steps away.
    leap: BlockId,
    depth: u32,
}

/// The blocks from `first` to `last`, in order.
pub(crate) fn blocks_between(
    (first, last): (BlockId, BlockId),
) -> impl DoubleEndedIterator<Item = BlockId> + Clone {
    (first.index()..=last.index()).map(BlockId::new)
}

impl Cfg {
    pub(crate) fn new(ssa: &Ssa) -> Self {
        let mut edges = Vec::with_capacity(2 * ssa.blocks.len());
        for (id, block) in &ssa.blocks {
            edges.extend(
                block
                    .exit
                    .successors()
                    .iter()
                    .map(|&successor| (successor, id)),
            );
        }
        Self::from_edges(ssa.blocks.len(), &edges)
    }

    /// Each edge is its target and its source, and they are in the order of their sources.
    pub(crate) fn from_edges(blocks: usize, edges: &[(BlockId, BlockId)]) -> Self {
        let root = Dominator {
            parent: ENTRY,
            leap: ENTRY,
            depth: 0,
        };
        let mut cfg = Self {
            preds: Lists::new(blocks, edges),
            dominators: vec![root; blocks],
            cycles: Vec::new(),
            is_irreducible: false,
        };
        for header in (0..blocks).map(BlockId::new) {
            if let Some(&latch) = cfg.preds(header).last().filter(|&&pred| pred >= header) {
                match cfg.cycles.last_mut() {
                    Some((_, last)) if header <= *last => *last = latch.max(*last),
                    _ => cfg.cycles.push((header, latch)),
                }
            }
        }
        // Edges that go backwards matter only if one comes from outside its target's subtree.
        cfg.refine_dominators(false);
        let mut back_edges = edges.iter().filter(|(header, latch)| latch > header);
        cfg.is_irreducible = back_edges.any(|&(header, latch)| !cfg.dominates(header, latch));
        while cfg.is_irreducible && cfg.refine_dominators(true) {}
        cfg
    }

    /// One round of Cooper, Harvey and Kennedy's algorithm. Tells whether anything changed.
    fn refine_dominators(&mut self, with_back_edges: bool) -> bool {
        let mut changed = false;
        for block in (1..self.dominators.len()).map(BlockId::new) {
            let preds = self.preds(block).iter().rev().copied();
            let preds = preds.filter(|&pred| pred < block || with_back_edges);
            let parent = preds
                .reduce(|a, b| self.common_dominator(a, b))
                .unwrap_or(ENTRY);
            let near = self.dominators[parent.index()];
            let far = self.dominators[near.leap.index()];
            let is_even =
                near.depth - far.depth == far.depth - self.dominators[far.leap.index()].depth;
            let dominator = Dominator {
                parent,
                leap: if is_even { far.leap } else { parent },
                depth: near.depth + 1,
            };
            changed |=
                std::mem::replace(&mut self.dominators[block.index()], dominator) != dominator;
        }
        changed
    }

    pub(crate) fn preds(&self, block: BlockId) -> &[BlockId] {
        self.preds.of(block)
    }

    /// The predecessors that come before `header`, and those that go round to it.
    pub(crate) fn entrances_and_latches(&self, header: BlockId) -> (&[BlockId], &[BlockId]) {
        let preds = self.preds(header);
        preds.split_at(preds.partition_point(|&it| it < header))
    }

    /// What each predecessor passes to one of a block's parameters.
    pub(crate) fn arguments(
        &self,
        ssa: &Ssa,
        block: BlockId,
        index: u32,
    ) -> impl Iterator<Item = VReg> {
        let preds = self.preds(block).iter();
        preds.map(move |&pred| ssa.blocks[pred].args[index as usize])
    }

    pub(crate) fn idom(&self, block: BlockId) -> BlockId {
        self.dominators[block.index()].parent
    }

    pub(crate) fn is_header(&self, block: BlockId) -> bool {
        self.preds(block).last().is_some_and(|&pred| pred >= block)
    }

    pub(crate) fn cycle_around(&self, block: BlockId) -> Option<(BlockId, BlockId)> {
        let at = self.cycles.partition_point(|&(_, last)| last < block);
        (self.cycles.get(at).copied()).filter(|&(first, _)| first <= block)
    }

    /// Those from which a latch can be reached. A loop's exits may lie among its blocks in the order.
    pub(crate) fn blocks_in_loops(&self) -> EntitySet<BlockId> {
        let mut found = EntitySet::new();
        for &(first, last) in &self.cycles {
            let blocks = blocks_between((first, last));
            for block in blocks.clone() {
                found.extend(self.preds(block).iter().copied().filter(|&it| it >= block));
            }
            for block in blocks.rev() {
                if found.contains(block) {
                    found.extend(self.preds(block).iter().copied().filter(|&it| it >= first));
                }
            }
        }
        found
    }

    /// The first and last position of each cycle, once the function is scheduled.
    pub(crate) fn cycle_spans(&self, ssa: &Ssa) -> Vec<(u32, u32)> {
        let span = |&(first, last)| (ssa.first_position(first), ssa.exit_position(last));
        self.cycles.iter().map(span).collect()
    }

    /// The closest of `block` and its dominators that comes no later than `limit`.
    fn dominator_up_to(&self, mut block: BlockId, limit: BlockId) -> BlockId {
        while block > limit {
            let Dominator { parent, leap, .. } = self.dominators[block.index()];
            block = if leap >= limit { leap } else { parent };
        }
        block
    }

    pub(crate) fn dominates(&self, a: BlockId, b: BlockId) -> bool {
        self.dominator_up_to(b, a) == a
    }

    /// The closest block that dominates both.
    pub(crate) fn common_dominator(&self, mut a: BlockId, mut b: BlockId) -> BlockId {
        while a != b {
            (a, b) = (self.dominator_up_to(a.max(b), a.min(b)), a.min(b));
        }
        a
    }
}
