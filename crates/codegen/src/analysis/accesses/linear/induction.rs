//! Proves a goal about a loop's parameters for the first turn, and then for each turn by the one before.

use super::{MOST_CHOICES, Part, Prover, Sum};

/// How many goals one prover tries so, and with how many steps for each edge.
const MOST_GOALS: usize = 3;
const MOST_STEPS: u32 = 32;

impl Prover<'_, '_> {
    pub(super) fn holds_in_every_turn(&mut self, part: Part, goal: &Sum) -> bool {
        let accesses = self.accesses;
        let Some((param, header)) =
            (part.variable.value()).and_then(|it| Some((it, accesses.header_of(it)?)))
        else {
            return false;
        };
        let cfg = &accesses.graph.cfg;
        let is_fixed = |part: &Part| match part.variable.value() {
            Some(value) => {
                let home = accesses.home(value);
                accesses.header_of(value) == Some(header)
                    || (home != header && cfg.dominates(home, header))
            }
            // A loop that may move the packet starts an epoch of its own.
            None => {
                self.epoch
                    < Some(
                        accesses
                            .site(accesses.terminator(cfg.idom(header)))
                            .position,
                    )
            }
        };
        if let Some(&(_, holds)) = self.inductions.iter().find(|it| it.0.is_same(goal)) {
            return holds;
        } else if !self.follows_loops
            || self.inductions.len() == MOST_GOALS
            || accesses.choices(param).nth(MOST_CHOICES).is_some()
            || !goal.parts.iter().all(is_fixed)
        {
            return false;
        }
        let holds = accesses.choices(param).all(|(_, edge)| {
            let is_latch = cfg.dominates(header, edge.block());
            let mut prover = Prover {
                steps: MOST_STEPS,
                follows_loops: false,
                ..accesses.prover(edge, self.epoch)
            };
            // The parameters' spans in the goal are those of one turn.
            let as_param = |it: &Part| {
                it.variable
                    .value()
                    .filter(|&it| accesses.header_of(it) == Some(header))
            };
            prover.supposed = is_latch
                .then(|| prover.substituted(goal, as_param))
                .flatten();
            let holds = (prover.as_chosen(goal, edge)).is_some_and(|it| prover.holds(&it));
            self.used.append(&mut prover.used);
            holds
        });
        self.inductions.push((goal.clone(), holds));
        holds
    }
}
