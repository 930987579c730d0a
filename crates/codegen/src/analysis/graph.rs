//! The blocks of a CLIF function, numbered in reverse postorder.

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::{Block, Function};
use cranelift_codegen::traversals::Dfs;

use crate::clif::edges;
use crate::mir::{BlockId, Cfg};

const MOST_LATCHES: usize = 8;

pub(crate) struct Graph {
    pub blocks: PrimaryMap<BlockId, Block>,
    ids: SecondaryMap<Block, PackedOption<BlockId>>,
    pub cfg: Cfg,
}

impl Graph {
    /// Of the blocks that can be reached.
    pub fn new(func: &Function) -> Self {
        let mut order: Vec<Block> = Dfs::new().post_order_iter(func).collect();
        order.reverse();
        Self::in_order(func, order)
    }

    pub fn in_order(func: &Function, order: Vec<Block>) -> Self {
        let blocks = PrimaryMap::<BlockId, _>::from(order);
        let mut ids =
            SecondaryMap::<_, PackedOption<BlockId>>::with_capacity(func.dfg.num_blocks());
        (blocks.iter()).for_each(|(id, &block)| ids[block] = id.into());
        let mut pairs = Vec::with_capacity(2 * blocks.len());
        for (id, &block) in &blocks {
            let targets = func
                .layout
                .last_inst(block)
                .map_or(&[][..], |it| edges(func, it));
            pairs.extend(
                (targets.iter()).map(|it| (ids[it.block(&func.dfg.value_lists)].unwrap(), id)),
            );
        }
        Self {
            cfg: Cfg::from_edges(blocks.len(), &pairs),
            blocks,
            ids,
        }
    }

    pub fn id(&self, block: Block) -> BlockId {
        self.ids[block].expect("the block was reachable when the graph was made")
    }

    pub fn find(&self, block: Block) -> Option<BlockId> {
        self.ids[block].expand()
    }

    /// The blocks that one edge or more lead to from any of `starts`.
    pub fn reached_from(
        &self,
        func: &Function,
        starts: impl Iterator<Item = BlockId>,
    ) -> EntitySet<BlockId> {
        let (mut work, mut reached) = (Vec::from_iter(starts), EntitySet::new());
        while let Some(block) = work.pop() {
            let branch = func.layout.last_inst(self.blocks[block]);
            let targets = (branch.iter().flat_map(|&it| edges(func, it)))
                .map(|it| self.id(it.block(&func.dfg.value_lists)));
            work.extend(targets.filter(|&it| reached.insert(it)));
        }
        reached
    }

    /// The blocks that go round to `header`, unless there are too many to look at each for every parameter.
    pub fn few_latches(&self, header: BlockId) -> Option<&[BlockId]> {
        let (_, latches) = self.cfg.entrances_and_latches(header);
        (latches.len() <= MOST_LATCHES).then_some(latches)
    }

    /// The one way into a loop's header from before it, if there is only one.
    pub fn only_entrance(&self, header: BlockId) -> Option<BlockId> {
        match *self.cfg.preds(header) {
            [entrance, latch, ..] if latch >= header && !self.cfg.is_irreducible => Some(entrance),
            _ => None,
        }
    }
}
