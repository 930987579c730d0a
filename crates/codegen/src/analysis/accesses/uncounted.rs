//! The loops that soon end, though by no counter that the verifier follows.

use cranelift_codegen::ir::{Block, Inst, Opcode};

use super::Accesses;
use super::checks::Check;
use super::counters::Carried;
use crate::mir::BlockId;

/// `branch` takes the edge that stays in its loop at most `turns` times in a row.
pub(crate) struct Uncounted {
    pub header: Block,
    /// The branches into the loop and round it.
    pub entrance: Inst,
    pub latch: Inst,
    pub branch: Inst,
    pub edge: usize,
    pub turns: u32,
}

impl Accesses<'_> {
    pub fn uncounted(&self, header: BlockId) -> Option<Uncounted> {
        self.all_carried(header).find_map(|number| {
            let (test, turns) = (self.until_folded(number))
                .or_else(|| self.until_zero(number))
                .or_else(|| self.until_caught_up(number))
                .or_else(|| self.until_round(number))?;
            let branch = self.terminator(test.from.block());
            let is_branch = self.site(branch) == test.from.before()
                && self.func.dfg.insts[branch].opcode() == Opcode::Brif;
            is_branch.then_some(Uncounted {
                header: self.graph.blocks[header],
                entrance: self.terminator(number.entrance.block()),
                latch: self.terminator(number.latch.block()),
                branch,
                edge: test.from.edge? as usize,
                turns,
            })
        })
    }

    /// The checks of a parameter, or of what the next turn gets, that hold on the way round.
    pub(super) fn tests_of(&self, number: Carried) -> impl Iterator<Item = &Check> {
        let values = [number.value, number.next].into_iter();
        values.flat_map(move |it| self.checks_of(it, number.latch))
    }
}
