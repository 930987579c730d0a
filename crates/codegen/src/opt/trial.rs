//! Runs a loop on what is constant, to see how long it would be if it were unrolled.
//!
//! No result rests on this, since the loop itself stays after the copies until it is found dead.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockCall, GlobalValue, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

use super::address::Place;
use super::body::{Atom, Body, is_placeless};
use super::chain::Test;
use super::effect::{Access, Effect};
use crate::clif::{cost, unextended};
use crate::mir::BlockId;
use crate::unit::Symbol;
use crate::value::low_mask;

const MOST_TURNS: usize = 32;

/// It takes two slots for a word, and more at the ends.
const BYTES_COPIED_BY_A_SLOT: usize = 3;

/// Constant data is given a made-up address: one more than its symbol's index, above an offset.
const OFFSET_BITS: u32 = 32;

/// Gives how often the header runs, unless the instructions that are left come to more than `most`.
pub(super) fn count_turns(
    body: &Body,
    blocks: &[BlockId],
    entrance: BlockId,
    most: usize,
) -> Option<usize> {
    let header = body.graph.blocks[blocks[0]];
    let insts = Vec::from_iter(body.instructions_in(blocks));
    let equalities = Vec::from_iter(insts.iter().filter_map(|&it| kept_equal(body, blocks, it)));
    let compared = (equalities.iter().flat_map(|it| it.1))
        .filter_map(|it| loaded_byte(body, unextended(body.func, it)));
    let copied = copied_bytes(body, &insts);
    let mut turn = Turn {
        merging: compared
            .map(|it| it.0)
            .chain(copied.iter().copied())
            .collect(),
        equalities,
        ..Turn::default()
    };
    for &edge in body.edges(body.terminator(body.graph.blocks[entrance])) {
        turn.follow(body, edge);
    }
    let results = insts
        .iter()
        .flat_map(|&it| body.func.dfg.inst_results(it))
        .copied();
    let (used_later, mut size) = (Vec::from_iter(body.used_elsewhere(&insts, results)), 0);
    for turns in 0..=MOST_TURNS {
        if !turn.reached.contains_key(&header) {
            return Some(turns);
        }
        turn.known.clear();
        for block in blocks.iter().map(|&block| body.graph.blocks[block]) {
            let Some(passed) = turn.reached.remove(&block) else {
                continue;
            };
            let params = body.func.dfg.block_params(block).iter().zip(passed);
            turn.known
                .extend(params.filter_map(|(&param, number)| Some((param, number?))));
            size += (body
                .func
                .layout
                .block_insts(block)
                .map(|inst| turn.run(body, inst)))
            .sum::<usize>();
        }
        // Each way out then has a move of its own.
        size += used_later
            .iter()
            .filter(|it| turn.known.contains_key(it))
            .count();
        size += usize::from(!copied.is_empty() && turns % BYTES_COPIED_BY_A_SLOT == 0);
        if size > most {
            break;
        }
    }
    None
}

#[derive(Default)]
struct Turn {
    /// The branches that go on only if two values are equal.
    equalities: Vec<(Inst, [Value; 2])>,
    /// The accesses to single bytes, of which several become one.
    merging: Vec<Inst>,
    known: FxHashMap<Value, u64>,
    /// The blocks that an edge has led to, with the constants that they were passed.
    reached: FxHashMap<Block, Vec<Option<u64>>>,
}

impl Turn {
    fn number(&self, body: &Body, value: Value) -> Option<u64> {
        match body.atom(value) {
            Atom::Int(number) => Some(number),
            Atom::Symbol(global, offset)
                if matches!(body.symbols.get(global), Symbol::Constant { .. }) =>
            {
                Some(((u64::from(global.as_u32()) + 1) << OFFSET_BITS).wrapping_add_signed(offset))
            }
            _ => self.known.get(&value).copied(),
        }
    }

    fn follow(&mut self, body: &Body, edge: BlockCall) {
        let passed: Vec<_> = body
            .arguments(edge)
            .map(|value| self.number(body, value))
            .collect();
        let agreed = self
            .reached
            .entry(body.target(edge))
            .or_insert_with(|| passed.clone());
        for (agreed, number) in agreed.iter_mut().zip(passed) {
            *agreed = agreed.filter(|_| *agreed == number);
        }
    }

    /// What `inst` loads, if its address is known to lie in constant data.
    fn loaded(&self, body: &Body, inst: Inst) -> Option<u64> {
        let Effect::Load(access) = body.effect(inst) else {
            return None;
        };
        let address = self
            .number(body, access.pointer)?
            .wrapping_add_signed(access.offset.into());
        let index = (address >> OFFSET_BITS).checked_sub(1)? as usize;
        let global = (index < body.func.global_values.len()).then(|| GlobalValue::new(index))?;
        let offset = (address & low_mask(OFFSET_BITS)) as i64;
        (body.symbols.get(global)).read(
            offset,
            access.ty.bytes(),
            body.is_big_endian() != access.is_swapped,
        )
    }

    /// Gives what is left of the instruction.
    fn run(&mut self, body: &Body, inst: Inst) -> usize {
        let (args, edges) = (body.func.dfg.inst_args(inst), body.edges(inst));
        let folded = body.fold(inst, |value| self.number(body, value));
        if let Some(number) = folded.or_else(|| self.loaded(body, inst)) {
            self.known.insert(body.func.dfg.first_result(inst), number);
            return 0;
        }
        let is_known = |&value: &Value| self.number(body, value).is_some();
        if let (Some(number), [_, ..]) = (args.first().and_then(|&it| self.number(body, it)), edges)
        {
            self.follow(body, edges[body.edge_for(inst, number)]);
            return 0;
        }
        // A constant that is added to a pointer goes into the access.
        let is_offset = body.func.dfg.insts[inst].opcode() == Opcode::Iadd
            && args
                .iter()
                .any(|arg| is_known(arg) && body.ty(*arg).bits() == 64);
        edges.iter().for_each(|&edge| self.follow(body, edge));
        if let Some(&(_, pair)) = self.equalities.iter().find(|it| it.0 == inst)
            && let Some(number) = pair.iter().find_map(|&it| self.number(body, it))
        {
            self.known
                .extend(pair.map(|it| (unextended(body.func, it), number)));
        }
        if is_offset || self.merging.contains(&inst) || is_placeless(&body.func.dfg.insts[inst]) {
            0
        } else {
            cost(body.func, inst)
        }
    }
}

/// The load that gives `value` and where it reads, if that is one byte and may become part of a wider one.
fn loaded_byte(body: &Body, value: Value) -> Option<(Inst, Place)> {
    let load = body.func.dfg.value_def(value).inst()?;
    match body.effect(load) {
        Effect::Load(access) => Some((load, byte_that_may_merge(body, access)?)),
        _ => None,
    }
}

fn byte_that_may_merge(body: &Body, access: Access) -> Option<Place> {
    let (entry, _) = body.displaced(access.pointer);
    let start = body.as_sum(entry).map_or(entry, |[start, _]| start);
    let may_widen = body.slots.slot_of(start).is_some() || body.takes_any_width(start);
    (access.ty.bytes() == 1 && may_widen).then(|| body.place(access.pointer, access.offset, 1))
}

/// The store, and any load, of a loop that is a `memset` or a `memcpy` written out.
fn copied_bytes(body: &Body, insts: &[Inst]) -> Vec<Inst> {
    let with_load = |&store: &Inst| {
        let Effect::Store(access) = body.effect(store) else {
            return None;
        };
        let to = byte_that_may_merge(body, access)?;
        match loaded_byte(body, access.value) {
            Some((load, from)) if !body.may_overlap(from, to) => Some(vec![load, store]),
            _ => body.int(access.value).map(|_| vec![store]),
        }
    };
    let is_straight = insts.iter().filter(|&&it| body.edges(it).len() > 1).count() == 1;
    (insts.iter().filter(|_| is_straight).find_map(with_load)).unwrap_or_default()
}

/// The two values that `branch` compares, if it leaves the loop unless they are equal.
fn kept_equal(body: &Body, blocks: &[BlockId], branch: Inst) -> Option<(Inst, [Value; 2])> {
    let [taken, other] = *body.edges(branch) else {
        return None;
    };
    let stays = |edge| blocks.contains(&body.graph.id(body.target(edge)));
    let test = Test {
        inst: branch,
        passes_if: stays(taken),
    };
    let (cond, pair) = test.requirement(body)?;
    (cond == IntCC::Equal && stays(taken) != stays(other)).then_some((branch, pair))
}
