//! Finds the parameter that is a loop's state, the edges that set it, and where each then leads.

use cranelift_codegen::ir::{Block, BlockCall, InstructionData, Value, ValueDef};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Edge, Next, Setting};
use crate::mir::BlockId;
use crate::opt::body::{Atom, Body, is_placeless};
use crate::opt::effect::Effect;
use crate::opt::thread::Path;

/// How many blocks may lie between a state's setting and its code.
const MOST_BLOCKS: usize = 128;

/// How many selects may choose one state.
const MOST_LEVELS: u32 = 4;

struct Machine<'a, 'b> {
    body: &'a Body<'b>,
    header: Block,
    /// One of the header's parameters.
    state: Value,
    /// The edges that set it, each with the index of that argument. Some may leave it as it was.
    settings: Vec<(Edge, usize)>,
    edges: FxHashSet<Edge>,
    constants: Vec<u64>,
    is_ever_kept: bool,
    steps: &'a mut usize,
}

/// The state in which an edge is taken, unless there are several. One that is left out is never taken.
type States = FxHashMap<Edge, Option<u64>>;

/// Gives nothing unless every way into the loop and round it leads to a known state's code.
pub(super) fn settings(body: &Body, header: BlockId, steps: &mut usize) -> Option<Vec<Setting>> {
    let header = body.graph.blocks[header];
    let mut insts = body.func.layout.block_insts(header);
    let only_decides = insts.all(|it| matches!(body.effect(it), Effect::None | Effect::Discard(_)));
    let params = body.func.dfg.block_params(header).iter();
    params.take_while(|_| only_decides).find_map(|&state| {
        let mut machine = Machine {
            body,
            header,
            state,
            settings: Vec::new(),
            edges: FxHashSet::default(),
            constants: Vec::new(),
            is_ever_kept: false,
            steps,
        };
        machine.find_settings()?;
        machine.follow_settings()
    })
}

impl Machine<'_, '_> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        *self.steps = self.steps.saturating_sub(steps);
        (*self.steps > 0).then_some(())
    }

    fn call(&self, (from, index): Edge) -> BlockCall {
        self.body.edges(self.body.terminator(from))[index]
    }

    /// Goes back from the state through the parameters of the blocks at which its ways join.
    fn find_settings(&mut self) -> Option<()> {
        let (body, graph) = (self.body, &self.body.graph);
        let (mut pending, mut seen) = (vec![self.state], FxHashSet::default());
        while let Some(ValueDef::Param(block, argument)) =
            pending.pop().map(|it| body.func.dfg.value_def(it))
        {
            let preds = Some(graph.cfg.preds(graph.id(block))).filter(|it| !it.is_empty())?;
            for from in preds.chunk_by(|a, b| a == b).map(|it| graph.blocks[it[0]]) {
                let edges = body.edges(body.terminator(from));
                self.spend(edges.len())?;
                for index in (0..edges.len()).filter(|&it| body.target(edges[it]) == block) {
                    let passed = body.arguments(edges[index]).nth(argument)?;
                    if passed != self.state && body.definition(passed).is_none() {
                        pending.extend(seen.insert(passed).then_some(passed));
                    } else {
                        self.note_states(body.atom(passed), MOST_LEVELS)?;
                        self.settings.push(((from, index), argument));
                        self.edges.insert((from, index));
                    }
                }
            }
        }
        Some(())
    }

    fn note_states(&mut self, passed: Atom, levels: u32) -> Option<()> {
        match passed {
            Atom::Int(state) => self.constants.push(state),
            Atom::Value(value) if value == self.state => self.is_ever_kept = true,
            Atom::Value(value) => {
                for arm in self.body.as_choice(value)?.1 {
                    self.note_states(arm, levels.checked_sub(1)?)?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn follow_settings(&mut self) -> Option<Vec<Setting>> {
        let states = match self.is_ever_kept {
            true => self.states_of_edges()?,
            false => States::default(),
        };
        let mut found = Vec::new();
        for (edge, argument) in std::mem::take(&mut self.settings) {
            let passed = self.body.arguments(self.call(edge)).nth(argument)?;
            let before = states.get(&edge).copied();
            if passed == self.state && before.is_none() {
                continue;
            }
            let next = self.next((edge, argument), self.body.atom(passed), before.flatten())?;
            found.push(Setting {
                edge,
                argument,
                next,
            });
        }
        Some(found)
    }

    fn next(&mut self, setting: (Edge, usize), passed: Atom, before: Option<u64>) -> Option<Next> {
        let (body, call) = (self.body, self.call(setting.0));
        let state = match passed {
            Atom::Int(state) => state,
            Atom::Value(value) if value != self.state => {
                let (tested, arms) = body.as_choice(value)?;
                let [a, b] = arms.map(|it| self.next(setting, it, before));
                return Some(Next::Either(tested, Box::new([a?, b?])));
            }
            _ => before?,
        };
        let mut numbers = Vec::from_iter(body.arguments(call).map(|it| body.int(it)));
        numbers[setting.1] = Some(state);
        Some(Next::State(state, self.path(body.target(call), numbers)?))
    }

    /// Of those that follow the header.
    fn states_of_edges(&mut self) -> Option<States> {
        let (body, mut passed, mut pending) = (self.body, Vec::new(), Vec::new());
        self.constants.sort_unstable();
        self.constants.dedup();
        for state in std::mem::take(&mut self.constants) {
            let params = body.func.dfg.block_params(self.header).iter();
            let numbers = params.map(|&it| (it == self.state).then_some(state));
            let mut path = self.path(self.header, numbers.collect())?;
            pending.push((path.pop()?, Some(state)));
            passed.extend(path.into_iter().map(|it| (it, Some(state))));
        }
        let mut states = States::default();
        // Gives what it comes to, if that is new.
        let mut meet = |(edge, state): (Edge, Option<u64>)| {
            let met = state.filter(|_| states.get(&edge).is_none_or(|&it| it == state));
            (states.insert(edge, met) != Some(met)).then_some(met)
        };
        while let Some(next) = pending.pop() {
            let block = body.target(self.call(next.0));
            if let Some(state) = meet(next).filter(|_| block != self.header) {
                let count = body.edges(body.terminator(block)).len();
                self.spend(count)?;
                pending.extend((0..count).map(|it| ((block, it), state)));
            }
        }
        passed.into_iter().for_each(|it| _ = meet(it));
        Some(states)
    }

    /// From `block`, whose parameters have these `numbers`, past the header to the last branch that they decide.
    fn path(&mut self, mut block: Block, mut numbers: Vec<Option<u64>>) -> Option<Path> {
        let (body, dfg) = (self.body, &self.body.func.dfg);
        let (mut path, mut known) = (Path::new(), FxHashMap::default());
        let (mut has_passed_header, mut decided) = (false, 0);
        while path.len() < MOST_BLOCKS {
            let is_header = body.graph.cfg.is_header(body.graph.id(block));
            if is_header && (block != self.header || has_passed_header) {
                break;
            }
            has_passed_header |= is_header;
            self.spend(numbers.len() + 1)?;
            known.extend(dfg.block_params(block).iter().copied().zip(numbers));
            let Some(taken) = self.way_out(block, &mut known) else {
                break;
            };
            path.push((block, taken));
            if has_passed_header && body.edges(body.terminator(block)).len() > 1 {
                decided = path.len();
            }
            if self.edges.contains(&(block, taken)) {
                break;
            }
            let call = self.call((block, taken));
            numbers = body
                .arguments(call)
                .map(|it| number(body, &known, it))
                .collect();
            block = body.target(call);
        }
        path.truncate(decided);
        (decided > 0).then_some(path)
    }

    /// The index of the edge by which `block` is left, if it does nothing but compute constants.
    fn way_out(&mut self, block: Block, known: &mut Numbers) -> Option<usize> {
        let (body, dfg) = (self.body, &self.body.func.dfg);
        for inst in body.func.layout.block_insts(block) {
            self.spend(1)?;
            match dfg.insts[inst] {
                InstructionData::Jump { .. } => return Some(0),
                InstructionData::Brif { arg, .. } | InstructionData::BranchTable { arg, .. } => {
                    return Some(body.edge_for(inst, number(body, known, arg)?));
                }
                data if is_placeless(&data) || matches!(body.effect(inst), Effect::Discard(_)) => {}
                _ => {
                    let folded = body.fold(inst, |it| number(body, known, it))?;
                    known.insert(dfg.first_result(inst), Some(folded));
                }
            }
        }
        None
    }
}

/// What the values on a path are.
type Numbers = FxHashMap<Value, Option<u64>>;

fn number(body: &Body, known: &Numbers, value: Value) -> Option<u64> {
    body.int(value).or_else(|| *known.get(&value)?)
}
