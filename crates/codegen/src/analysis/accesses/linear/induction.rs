//! Proves a goal about a loop's parameter for the first turn, and then for each turn by the one before.

use cranelift_codegen::ir::Value;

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
        let is_fixed = |it: Value| {
            accesses.home(it) != header && accesses.graph.cfg.dominates(accesses.home(it), header)
        };
        if let Some(&(_, holds)) = self.inductions.iter().find(|it| it.0.is_same(goal)) {
            return holds;
        } else if !self.follows_loops
            || self.inductions.len() == MOST_GOALS
            || accesses.choices(param).nth(MOST_CHOICES).is_some()
            || !(goal.parts.iter().filter_map(|it| it.variable.value()))
                .all(|it| it == param || is_fixed(it))
        {
            return false;
        }
        let holds = accesses.choices(param).all(|(choice, edge)| {
            let is_latch = accesses.graph.cfg.dominates(header, edge.block());
            let mut prover = Prover {
                steps: MOST_STEPS,
                follows_loops: false,
                supposed: is_latch.then(|| (part.variable, goal.clone())),
                ..accesses.prover(edge, self.epoch)
            };
            let holds =
                (prover.with_choice(part, goal, choice)).is_some_and(|it| prover.holds(&it));
            self.used.append(&mut prover.used);
            holds
        });
        self.inductions.push((goal.clone(), holds));
        holds
    }
}
