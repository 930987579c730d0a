//! Puts a variable into SSA form. The work follows the number of blocks in which it is live.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{Inst, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::body::{Body, Values};
use crate::mir::{BlockId, ENTRY};

/// How many variables may be live in the average block. No frame holds as many.
const MOST_LIVE: usize = 512;

#[derive(Clone, Copy)]
pub(super) enum Event {
    /// A load, and its result.
    Read(BlockId, Inst, Value),
    /// A store, and what it stores.
    Write(BlockId, Inst, Value),
    Forget(BlockId),
}

/// What the current variable holds in a block. `None` is any value at all.
#[derive(Clone, Copy, Default)]
struct InBlock {
    variable: u32,
    is_live_in: bool,
    is_written: bool,
    at_start: Option<Value>,
    at_end: Option<Value>,
}

pub(super) struct Variables {
    current: u32,
    blocks: Vec<InBlock>,
    live: Vec<BlockId>,
    budget: usize,
    /// What each edge is to pass to the new parameters of its target.
    passed: FxHashMap<(BlockId, BlockId), Values>,
    has_new_edges: SecondaryMap<BlockId, bool>,
    /// They stay in the layout until the end, where they tell which block a value is in.
    dead: Vec<Inst>,
}

impl Variables {
    pub fn new(body: &Body) -> Self {
        Self {
            current: 0,
            blocks: vec![InBlock::default(); body.graph.blocks.len()],
            live: Vec::new(),
            budget: MOST_LIVE * body.graph.blocks.len(),
            passed: FxHashMap::default(),
            has_new_edges: SecondaryMap::new(),
            dead: Vec::new(),
        }
    }

    fn at(&mut self, block: BlockId) -> &mut InBlock {
        let (state, variable) = (&mut self.blocks[block.index()], self.current);
        if state.variable != variable {
            *state = InBlock {
                variable,
                ..InBlock::default()
            };
        }
        state
    }

    /// The `events` are in the order of the blocks. Tells whether the variable has left memory.
    pub fn add(
        &mut self,
        body: &mut Body,
        ty: Type,
        events: impl Iterator<Item = Event> + Clone,
    ) -> bool {
        self.current += 1;
        if !self.find_live_blocks(body, events.clone()) {
            return false;
        }
        self.connect(body, ty);
        let mut held = (ENTRY, None);
        for event in events {
            let (Event::Read(block, ..) | Event::Write(block, ..) | Event::Forget(block)) = event;
            if block != held.0 {
                held = (block, self.at(block).at_start);
            }
            match event {
                Event::Read(_, load, result) => {
                    let value = held.1.unwrap_or_else(|| body.make_int(ty, 0, load));
                    body.replace(result, value);
                    self.dead.push(load);
                }
                Event::Write(_, store, value) => {
                    held.1 = Some(value);
                    self.dead.push(store);
                }
                Event::Forget(_) => held.1 = None,
            }
        }
        true
    }

    fn find_live_blocks(&mut self, body: &Body, events: impl Iterator<Item = Event>) -> bool {
        self.live.clear();
        let mut first_write = None;
        for event in events {
            let (block, value) = match event {
                Event::Read(block, ..) => {
                    self.make_live(block, |state| !state.is_written);
                    continue;
                }
                Event::Write(block, _, value) => (block, Some(value)),
                Event::Forget(block) => (block, None),
            };
            first_write = first_write.or(value.map(|_| block));
            let state = self.at(block);
            (state.is_written, state.at_end) = (true, value);
        }
        // No path leads from a write to a block before this one.
        let cfg = &body.graph.cfg;
        let Some(first) = first_write.map(|it| cfg.cycle_around(it).map_or(it, |cycle| cycle.0))
        else {
            self.live.clear();
            return true;
        };
        let mut done = 0;
        while let Some(&block) = self.live.get(done) {
            done += 1;
            for &pred in cfg.preds(block) {
                self.make_live(pred, |state| !state.is_written && pred >= first);
            }
            let Some(left) = self.budget.checked_sub(1) else {
                return false;
            };
            self.budget = left;
        }
        self.live.sort_unstable();
        true
    }

    fn make_live(&mut self, block: BlockId, is_exposed: impl Fn(&InBlock) -> bool) {
        let state = self.at(block);
        if is_exposed(state) && !std::mem::replace(&mut state.is_live_in, true) {
            self.live.push(block);
        }
    }

    fn at_end(&mut self, block: BlockId) -> Option<Value> {
        let state = self.at(block);
        if state.is_written {
            state.at_end
        } else {
            state.at_start
        }
    }

    /// Finds what each block starts with, and adds a parameter where its predecessors may differ.
    fn connect(&mut self, body: &mut Body, ty: Type) {
        let mut joins = SmallVec::<[BlockId; 8]>::new();
        for index in 0..self.live.len() {
            let block = self.live[index];
            self.at(block).at_start = self.agreed(body, block).unwrap_or_else(|| {
                joins.push(block);
                Some((body.func.dfg).append_block_param(body.graph.blocks[block], ty))
            });
        }
        for block in joins {
            let mut last = None;
            for index in 0..body.graph.cfg.preds(block).len() {
                let pred = body.graph.cfg.preds(block)[index];
                if last.replace(pred) != Some(pred) {
                    let branch = body.terminator(body.graph.blocks[pred]);
                    let value = self
                        .at_end(pred)
                        .unwrap_or_else(|| body.make_int(ty, 0, branch));
                    self.passed.entry((pred, block)).or_default().push(value);
                    self.has_new_edges[pred] = true;
                }
            }
        }
    }

    /// What the variable holds on every way into `block`, if that is one value.
    fn agreed(&mut self, body: &mut Body, block: BlockId) -> Option<Option<Value>> {
        if body.graph.cfg.is_header(block) {
            return None;
        }
        let (mut only, mut is_always_set) = (None, true);
        for index in 0..body.graph.cfg.preds(block).len() {
            match self.at_end(body.graph.cfg.preds(block)[index]) {
                Some(value) if *only.get_or_insert(body.resolve(value)) != body.resolve(value) => {
                    return None;
                }
                value => is_always_set &= value.is_some(),
            }
        }
        let Some(value) = only.filter(|_| !is_always_set) else {
            return Some(only);
        };
        if body.is_placeless(value) {
            return Some(Some(
                body.remake(value, body.first_inst(body.graph.blocks[block])),
            ));
        }
        let home = body.graph.find(body.home(value)?)?;
        (home != block && body.graph.cfg.dominates(home, block)).then_some(only)
    }

    pub fn drop_later(&mut self, insts: impl Iterator<Item = Inst>) {
        self.dead.extend(insts);
    }

    pub fn finish(self, body: &mut Body) {
        for (pred, _) in self.has_new_edges.iter().filter(|&(_, &has)| has) {
            body.edit_edges(body.terminator(body.graph.blocks[pred]), |body, _, edge| {
                let target = body.target(edge);
                let added = self.passed.get(&(pred, body.graph.id(target)))?;
                let arguments: Values = body.arguments(edge).chain(added.iter().copied()).collect();
                Some(body.make_edge(target, &arguments))
            });
        }
        (self.dead.iter()).for_each(|&inst| body.func.layout.remove_inst(inst));
    }
}
