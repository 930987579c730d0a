//! The exits of loops, and which of them the verifier relies on to see a loop end.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use crate::analysis::ranges::without_steps;
use crate::mir::{BlockId, Cfg, Def, Exit, Src, Ssa};

/// The verifier can afford to go round a loop this often, where it might have seen an earlier exit.
const MOST_TURNS: u64 = 256;

fn depth(ssa: &Ssa, block: BlockId) -> u32 {
    ssa.blocks[block].rank.loop_depth()
}

pub(crate) fn is_exit(ssa: &Ssa, cfg: &Cfg, block: BlockId) -> bool {
    matches!(ssa.blocks[block].exit, Exit::Branch(_, [a, b]) if depth(ssa, a) != depth(ssa, b))
        && cfg.cycle_around(block).is_some()
}

/// The loops that seem to end after a few turns, by a counter that is compared with a constant.
#[derive(Default)]
pub(crate) struct CountedLoops {
    /// The header of the innermost loop around each block.
    headers: SecondaryMap<BlockId, Option<BlockId>>,
    counted: EntitySet<BlockId>,
    /// The blocks that test the counters.
    tests: EntitySet<BlockId>,
}

impl CountedLoops {
    pub fn new(ssa: &Ssa, cfg: &Cfg) -> Self {
        let mut this = Self::default();
        if cfg.cycles.is_empty() || cfg.is_irreducible {
            return this;
        }
        for block in ssa.blocks.keys().skip(1) {
            let mut header = match cfg.is_header(block) {
                true => Some(block),
                false => this.headers[cfg.idom(block)],
            };
            while let Some(inner) = header.filter(|&it| depth(ssa, it) > depth(ssa, block)) {
                header = this.headers[cfg.idom(inner)];
            }
            this.headers[block] = header;
            if let Some(header) = header
                && is_exit(ssa, cfg, block)
                && !this.counted.contains(header)
                && counts_turns(ssa, cfg, block, header)
            {
                this.counted.insert(header);
                this.tests.insert(block);
            }
        }
        this
    }

    pub fn is_within_one(&self, block: BlockId) -> bool {
        self.headers[block].is_some_and(|it| self.counted.contains(it))
    }

    /// Whether `exit` leaves only a counted loop, and by another test than its counter's.
    pub fn is_early_exit(&self, ssa: &Ssa, exit: BlockId) -> bool {
        let mut successors = ssa.blocks[exit].exit.successors().iter();
        self.is_within_one(exit)
            && !self.tests.contains(exit)
            && successors.all(|&it| depth(ssa, it) + 1 >= depth(ssa, exit))
    }
}

fn counts_turns(ssa: &Ssa, cfg: &Cfg, block: BlockId, header: BlockId) -> bool {
    let Some(test) = ssa.blocks[block].exit.compare() else {
        return false;
    };
    let counter = without_steps(ssa, test.lhs);
    let (Src::Imm(limit), Def::Param(home, index)) = (test.rhs, ssa.vregs[counter].def) else {
        return false;
    };
    let counts = |(&pred, passed): (&BlockId, _)| match pred < header {
        true => (ssa.int_value(passed))
            .is_some_and(|it| (it as i64).abs_diff(limit.into()) <= MOST_TURNS),
        false => {
            passed != counter && without_steps(ssa, passed) == counter && cfg.dominates(block, pred)
        }
    };
    home == header
        && (cfg
            .preds(header)
            .iter()
            .zip(cfg.arguments(ssa, header, index)))
        .all(counts)
}
