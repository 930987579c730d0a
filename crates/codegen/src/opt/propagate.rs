//! Sparse conditional constant propagation. It finds the constants that only a loop hides, such as
//! a flag that is set on a path which the flag itself rules out. So too the parameters that
//! only hand one value round a loop with several entries.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Value};

use super::body::Body;
use crate::collections::Lists;
use crate::mir::ENTRY;

/// A branch that is looked at more often than this passes no constant, which keeps the time linear.
const MOST_TURNS: u8 = 16;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unreached,
    Int(u64),
    /// For a parameter, another value that it always is.
    Copy(Value),
    Varies,
}

struct Solver<'a, 'b> {
    body: &'a Body<'b>,
    users: &'a Lists<Inst>,
    states: SecondaryMap<Value, State>,
    is_reached: EntitySet<Block>,
    blocks: Vec<Block>,
    changed: Vec<Value>,
}

/// The function has been swept.
pub(super) fn propagate(body: &mut Body) {
    if body.graph.cfg.cycles.is_empty() {
        return;
    }
    let mut uses = Vec::new();
    for &block in body.graph.blocks.values() {
        for inst in body.func.layout.block_insts(block) {
            uses.extend(body.func.dfg.inst_values(inst).map(|value| (value, inst)));
        }
    }
    let mut solver = Solver {
        body,
        users: &Lists::new(body.func.dfg.num_values(), &uses),
        states: SecondaryMap::with_capacity(body.func.dfg.num_values()),
        is_reached: EntitySet::new(),
        blocks: vec![body.graph.blocks[ENTRY]],
        changed: Vec::new(),
    };
    solver.solve();
    let states = solver.states;
    for id in body.graph.blocks.keys() {
        let block = body.graph.blocks[id];
        for index in 0..body.func.dfg.num_block_params(block) {
            let param = body.func.dfg.block_params(block)[index];
            let is_at_hand = |value| {
                let home = body.home(value).and_then(|it| body.graph.find(it));
                home.is_some_and(|it| it != id && body.graph.cfg.dominates(it, id))
            };
            let value = match states[param] {
                State::Int(value) => body.make_int(body.ty(param), value, body.first_inst(block)),
                State::Copy(value) if is_at_hand(value) => value,
                _ => continue,
            };
            body.replace(param, value);
        }
    }
}

impl Solver<'_, '_> {
    fn solve(&mut self) {
        let (func, entry) = (&*self.body.func, self.blocks[0]);
        self.is_reached.insert(entry);
        for &param in func.dfg.block_params(entry) {
            self.states[param] = State::Varies;
        }
        // A branch waits for the values to settle, since it may pass very many.
        let (mut branches, mut is_waiting) = (Vec::new(), EntitySet::new());
        let mut turns = SecondaryMap::<Inst, u8>::new();
        loop {
            if let Some(value) = self.changed.pop() {
                for &user in self.users.of(value) {
                    if !(func.layout.inst_block(user))
                        .is_some_and(|it| self.is_reached.contains(it))
                    {
                        continue;
                    } else if !func.dfg.insts[user].opcode().is_branch() {
                        self.compute(user);
                    } else if is_waiting.insert(user) {
                        branches.push(user);
                    }
                }
            } else if let Some(branch) = branches.pop() {
                is_waiting.remove(branch);
                turns[branch] = turns[branch].saturating_add(1);
                self.branch(branch, turns[branch] > MOST_TURNS);
            } else if let Some(block) = self.blocks.pop() {
                func.layout
                    .block_insts(block)
                    .for_each(|inst| self.compute(inst));
                self.branch(self.body.terminator(block), false);
            } else {
                return;
            }
        }
    }

    fn lower(&mut self, value: Value, to: State) {
        let state = match self.states[value] {
            State::Unreached => to,
            state if to == state || to == State::Unreached => state,
            _ => State::Varies,
        };
        if std::mem::replace(&mut self.states[value], state) != state {
            self.changed.push(value);
        }
    }

    fn compute(&mut self, inst: Inst) {
        let dfg = &self.body.func.dfg;
        if (dfg.inst_args(inst).iter()).any(|&arg| self.states[arg] == State::Unreached) {
            return;
        }
        let folded = self.body.fold(inst, |value| match self.states[value] {
            State::Int(value) => Some(value),
            _ => None,
        });
        for &result in dfg.inst_results(inst) {
            self.lower(result, folded.map_or(State::Varies, State::Int));
        }
    }

    fn branch(&mut self, branch: Inst, gives_up: bool) {
        let (body, edges) = (self.body, self.body.edges(branch));
        let tested = body.func.dfg.inst_args(branch).first();
        let taken = match tested.map_or(State::Varies, |&value| self.states[value]) {
            _ if edges.is_empty() => return,
            State::Unreached => return,
            State::Int(value) => std::slice::from_ref(&edges[body.edge_for(branch, value)]),
            State::Copy(_) | State::Varies => edges,
        };
        for &edge in taken {
            let target = body.target(edge);
            for (&param, value) in body
                .func
                .dfg
                .block_params(target)
                .iter()
                .zip(body.arguments(edge))
            {
                let state = match self.states[value] {
                    _ if gives_up => State::Varies,
                    State::Varies => State::Copy(value),
                    state => state,
                };
                self.lower(param, state);
            }
            if self.is_reached.insert(target) {
                self.blocks.push(target);
            }
        }
    }
}
