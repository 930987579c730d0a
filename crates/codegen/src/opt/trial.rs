//! Runs a loop on what is constant, to see how long it would be if it were unrolled.
//!
//! No result rests on this, since the loop itself stays after the copies until it is found dead.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockCall, GlobalValue, Inst, Opcode, Value};
use rustc_hash::FxHashMap;

use super::body::{Atom, Body, is_placeless};
use super::chain::Test;
use super::cost::cost;
use super::effect::Effect;
use crate::mir::BlockId;
use crate::unit::Symbol;
use crate::value::low_mask;

const MOST_TURNS: usize = 32;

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
    let branches = blocks
        .iter()
        .map(|&it| body.terminator(body.graph.blocks[it]));
    let mut turn = Turn {
        equalities: (branches.filter_map(|it| kept_equal(body, blocks, it))).collect(),
        ..Turn::default()
    };
    for &edge in body.edges(body.terminator(body.graph.blocks[entrance])) {
        turn.follow(body, edge);
    }
    let (used_later, mut size) = (results_used_later(body, blocks), 0);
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

    /// Four such loads and their tests may become one.
    fn loads_compared_byte(&self, body: &Body, inst: Inst) -> bool {
        let may_be_widened = |pointer| {
            let (entry, _) = body.displaced(pointer);
            let start = body.as_sum(entry).map_or(entry, |[start, _]| start);
            body.slots.slot_of(start).is_some() || body.takes_any_width(start)
        };
        let mut compared = self.equalities.iter().flat_map(|it| it.1);
        matches!(body.effect(inst), Effect::Load(access)
            if access.ty.bytes() == 1 && may_be_widened(access.pointer) && compared.any(|it| body.unextended(it) == access.value))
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
                .extend(pair.map(|it| (body.unextended(it), number)));
        }
        if is_offset
            || self.loads_compared_byte(body, inst)
            || is_placeless(&body.func.dfg.insts[inst])
        {
            0
        } else {
            cost(body.func, inst)
        }
    }
}

/// The results of the loop's instructions that have a use outside it.
fn results_used_later(body: &Body, blocks: &[BlockId]) -> Vec<Value> {
    let dfg = &body.func.dfg;
    let insts =
        || (blocks.iter()).flat_map(|&it| body.func.layout.block_insts(body.graph.blocks[it]));
    let mut uses = FxHashMap::<Value, u32>::default();
    (insts().flat_map(|it| dfg.inst_values(it))).for_each(|it| *uses.entry(it).or_default() += 1);
    let results = insts().flat_map(|it| dfg.inst_results(it)).copied();
    results
        .filter(|it| {
            !body.is_placeless(*it) && uses.get(it).is_none_or(|&inside| inside < body.uses[*it])
        })
        .collect()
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
