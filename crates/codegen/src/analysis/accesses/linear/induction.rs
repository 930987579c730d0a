//! Proves a goal about a loop's parameters for the first turn, and then for each turn by the one before.

use cranelift_codegen::ir::Value;

use super::{MOST_EDGES, Part, Prover, Sum};
use crate::analysis::accesses::Site;
use crate::mir::BlockId;

/// One that is under way.
#[derive(Clone)]
pub(super) struct Induction {
    header: BlockId,
    /// On the way round the loop, what holds of its parameters in this turn.
    pub supposed: Option<Sum>,
}

impl Prover<'_, '_> {
    pub(super) fn holds_in_every_turn(&mut self, part: Part, goal: &Sum) -> bool {
        let accesses = self.accesses;
        let Some((param, header)) =
            (part.variable.value()).and_then(|it| Some((it, accesses.header_of(it)?)))
        else {
            return false;
        };
        if let Some(&(_, holds)) = self.tried.iter().find(|it| it.0.is_same(goal)) {
            return holds;
        } else if self.inductions_left == 0
            || self
                .inductions
                .iter()
                .filter(|it| it.header == header)
                .count()
                > self.is_deep().into()
            || accesses.choices(param).nth(MOST_EDGES).is_some()
            || !goal.parts.iter().all(|it| self.is_of_turns(it, header))
        {
            return false;
        }
        self.inductions_left -= 1;
        let holds = (accesses.choices(param)).all(|it| self.holds_along(it.1, param, goal));
        self.tried.push((goal.clone(), holds));
        holds
    }

    /// Whether it is a parameter of the loop, or stays the same throughout.
    fn is_of_turns(&self, part: &Part, header: BlockId) -> bool {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        let Some(value) = part.variable.value() else {
            // A loop that may move the packet starts an epoch of its own.
            let before = accesses.site(accesses.terminator(cfg.idom(header)));
            return self.epoch < Some(before.position);
        };
        let home = accesses.home(value);
        accesses.header_of(value) == Some(header) || (home != header && cfg.dominates(home, header))
    }

    fn holds_along(&mut self, edge: Site, param: Value, goal: &Sum) -> bool {
        let (accesses, cfg) = (self.accesses, &self.accesses.graph.cfg);
        let header = accesses.home(param);
        let lent = match self.is_deep() {
            true => std::mem::take(&mut self.inductions_left),
            false => 0,
        };
        let mut prover = Prover {
            steps: self.effort.steps_along_an_edge,
            follows_loops: false,
            inductions_left: lent,
            start: self.start,
            inductions: self.inductions.clone(),
            ..accesses.prover_with(self.effort, edge, self.epoch)
        };
        // What is supposed of this loop, or of a later one, speaks only of its last turn.
        for other in &mut prover.inductions {
            (other.supposed)
                .take_if(|_| other.header == header || !cfg.dominates(other.header, header));
        }
        let supposed = None;
        prover.inductions.push(Induction { header, supposed });
        if cfg.dominates(header, edge.block()) {
            // The parameters' spans in the goal are those of one turn.
            let as_param = |it: &Part| {
                (it.variable.value()).filter(|&it| accesses.header_of(it) == Some(header))
            };
            prover.inductions[self.inductions.len()].supposed = prover.substituted(goal, as_param);
        }
        let holds = (prover.as_chosen(goal, param, edge)).is_some_and(|it| prover.holds(&it));
        self.used.append(&mut prover.used);
        self.inductions_left += prover.inductions_left;
        holds
    }
}
