//! A function's loops, each with its blocks and the most turns that it truly takes.

use std::iter::successors;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Inst, InstructionData, Value};

use super::{Accesses, Uncounted};
use crate::clif::{definition, edges};
use crate::mir::BlockId;

/// Each loop's blocks are found on their own, so a limit keeps the time linear.
const MOST_LOOPS: usize = 64;

/// How far above an instruction its loop's header is looked for.
const MOST_DOMINATORS: usize = 32;

/// One with one way in and one way round.
pub(crate) struct Loop {
    pub header: BlockId,
    pub entrance: BlockId,
    pub latch: BlockId,
    pub blocks: EntitySet<BlockId>,
    /// The index of the closest loop around it.
    pub parent: Option<usize>,
    /// How often its header may be reached in a row.
    pub turns: u32,
}

impl Accesses<'_> {
    /// In the order of their headers. It gives nothing unless each is known to end, or there is a `guess` at its turns.
    pub fn loops(&self, guess: Option<u32>) -> Option<Vec<Loop>> {
        let (cfg, mut loops) = (&self.graph.cfg, Vec::<Loop>::new());
        if cfg.is_irreducible || self.headers().nth(MOST_LOOPS).is_some() {
            return None;
        }
        for header in self.headers() {
            let &[entrance, latch] = cfg.preds(header) else {
                return None;
            };
            let (mut blocks, mut work) = (EntitySet::new(), vec![latch]);
            blocks.insert(header);
            while let Some(block) = work.pop() {
                if blocks.insert(block) {
                    work.extend(cfg.preds(block));
                }
            }
            loops.push(Loop {
                header,
                entrance,
                latch,
                blocks,
                parent: loops.iter().rposition(|it| it.blocks.contains(header)),
                turns: self.true_turns(header).or(guess)?,
            });
        }
        Some(loops)
    }

    /// The last branch before the closest loop that starts between the making of `value` and its `user`.
    pub fn entrance_after(&self, value: Value, user: Inst) -> Option<Inst> {
        let (cfg, home) = (&self.graph.cfg, self.home(value));
        let above = successors(Some(self.site(user).block()), |&it| Some(cfg.idom(it)));
        let mut between = above.take(MOST_DOMINATORS).take_while(|&it| it > home);
        let header = between.find(|&it| cfg.is_header(it))?;
        Some(self.terminator(cfg.idom(header)))
    }

    /// The indices of the edges by which `block` leaves a loop.
    pub fn exits(&self, from: &Loop, block: BlockId) -> impl Iterator<Item = usize> {
        let targets = edges(self.func, self.terminator(block)).iter();
        let targets = targets.map(|it| self.graph.id(it.block(&self.func.dfg.value_lists)));
        (targets.enumerate()).filter_map(|(index, it)| (!from.blocks.contains(it)).then_some(index))
    }

    /// A test that every turn passes, and that a count of the turns could join.
    pub fn as_uncounted(&self, it: &Loop) -> Option<Uncounted> {
        let cfg = &self.graph.cfg;
        let above = successors(Some(it.latch), |&block| {
            (block != it.header).then(|| cfg.idom(block))
        });
        let tests = above.filter_map(|block| {
            let branch = self.terminator(block);
            let InstructionData::Brif { arg, .. } = self.func.dfg.insts[branch] else {
                return None;
            };
            let exit = self.exits(it, block).next()?;
            (!self.may_test_for_null(arg)).then_some((branch, 1 - exit))
        });
        let (branch, edge) = tests.last()?;
        Some(Uncounted {
            header: self.graph.blocks[it.header],
            entrance: self.terminator(it.entrance),
            latch: self.terminator(it.latch),
            branch,
            edge,
            turns: it.turns,
        })
    }

    /// The same, with no turn to spare. The verifier would follow a pointer through that.
    pub fn as_counted_in_truth(&self, it: &Loop) -> Option<Uncounted> {
        let test = self.as_uncounted(it)?;
        let turns = self.true_turns_to(it.header, self.site(test.branch).along(test.edge));
        Some(Uncounted {
            turns: turns.map_or(test.turns, |it| it.min(test.turns)),
            ..test
        })
    }

    fn may_test_for_null(&self, tested: Value) -> bool {
        let tested = match definition(self.func, tested) {
            Some(InstructionData::IntCompare { args, .. }) if self.signed(args[1]) == Some(0) => {
                args[0]
            }
            _ => tested,
        };
        self.ty(tested).bits() == 64 && !self.origin(tested).is_number()
    }
}
