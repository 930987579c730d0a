//! One walk from the entry onwards, which folds constants and branches, applies the rules, and
//! reuses earlier loads and results. Nothing moves, so nothing comes above a check of its operands.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{BlockCall, Inst, InstructionData, Opcode, Type, Value};
use smallvec::SmallVec;

use super::body::{Atom, Body, Values, is_placeless};
use super::cells::Cells;
use super::effect::Effect;
use super::facts::Facts;
use super::memory::Stored;
use super::reuse::Reuse;
use super::rewrite;
use super::thread::{self, Shortcut};
use crate::clif::operands_of;
use crate::mir::{BlockId, ENTRY};
use crate::value::low_mask;
use crate::value::numbers::{sign_extended, truncated};

/// How deep the rules may go in rewriting what they have made.
const MOST_NESTED: u32 = 8;

/// How many sums of constants in a row are taken as one.
const MOST_SUMS: usize = 32;

pub(super) struct Simplifier<'a, 'b> {
    pub body: &'a mut Body<'b>,
    pub block: BlockId,
    /// New instructions go before this one.
    pub at: Inst,
    pub cells: Cells,
    /// The stores of this block that could still be made later.
    pub stored: SmallVec<[Stored; 8]>,
    pub reuse: Reuse,
    facts: Facts,
    entrances: Vec<Entrance>,
    /// The last cycle of which it was asked whether it spares the packet, and the answer.
    pub last_cycle: Option<((BlockId, BlockId), bool)>,
    depth: u32,
    pub outcome: Outcome,
}

/// The edges into a block that may be taken, of those seen so far.
#[derive(Default)]
struct Entrance {
    edges: SmallVec<[BlockCall; 2]>,
    cells: Cells,
    /// What the last of them tested, and how that came out.
    test: Option<(Value, bool)>,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// Another walk may find more.
    pub is_promising: bool,
    pub shortcuts: Vec<Shortcut>,
    /// The conditional traps that always fire.
    pub stops: Vec<Inst>,
}

/// The function has been swept, and its slots surveyed.
pub(super) fn simplify(body: &mut Body) -> Outcome {
    let counters = body.headers().flat_map(|header| body.counters(header));
    body.counts =
        (counters.flat_map(|it| [(it.value, it.greatest), (it.next, it.greatest)])).collect();
    body.packet_params = body.find_packet_params();
    let count = body.graph.blocks.len();
    let mut simplifier = Simplifier {
        block: ENTRY,
        at: body.first_inst(body.graph.blocks[ENTRY]),
        cells: Cells::default(),
        stored: SmallVec::new(),
        reuse: Reuse::new(body),
        facts: Facts::default(),
        entrances: (0..count).map(|_| Entrance::default()).collect(),
        last_cycle: None,
        depth: 0,
        outcome: Outcome::default(),
        body,
    };
    for block in (0..count).map(BlockId::new) {
        if simplifier.enter(block) {
            simplifier.walk();
        }
    }
    simplifier.body.counts.clear();
    simplifier.body.possible_bits.clear();
    simplifier.body.packet_params.clear();
    simplifier.outcome
}

impl Simplifier<'_, '_> {
    /// Tells whether the block may be reached.
    fn enter(&mut self, id: BlockId) -> bool {
        let Entrance { edges, cells, test } = std::mem::take(&mut self.entrances[id.index()]);
        let (cfg, block) = (&self.body.graph.cfg, self.body.graph.blocks[id]);
        self.block = id;
        self.reuse.note_block();
        self.stored.clear();
        if let (Some((tested, is_true)), 1) = (test, edges.len())
            && !(cfg.is_irreducible && cfg.is_header(id))
        {
            self.facts.assume(self.body, id, tested, is_true);
        }
        if id == ENTRY || cfg.is_header(id) {
            let is_reached = id == ENTRY || cfg.is_irreducible || !edges.is_empty();
            self.enter_loop(cells);
            return is_reached;
        }
        self.cells = cells;
        if self.body.func.dfg.num_block_params(block) > 0 {
            let passed: SmallVec<[Values; 2]> = (edges
                .iter()
                .map(|&edge| self.body.arguments(edge).collect()))
            .collect();
            for index in 0..self.body.func.dfg.num_block_params(block) {
                let param = self.body.func.dfg.block_params(block)[index];
                let passed = passed
                    .iter()
                    .filter_map(|values| values.get(index).copied());
                let bits = (passed.clone()).try_fold(0, |all, it| Some(all | self.body.int(it)?));
                self.body.possible_bits.extend(bits.map(|it| (param, it)));
                self.body.merge(block, param, passed);
            }
        }
        !edges.is_empty()
    }

    fn walk(&mut self) {
        let mut next = Some(self.body.first_inst(self.body.graph.blocks[self.block]));
        while let Some(inst) = next {
            next = self.body.func.layout.next_inst(inst);
            if is_placeless(&self.body.func.dfg.insts[inst]) {
                continue;
            }
            self.at = inst;
            self.body.resolve_operands(inst);
            self.fold_decided_operands(inst);
            self.reuse.note_uses(self.body, inst);
            match self.body.effect(inst) {
                Effect::None if next.is_none() => self.leave(inst),
                Effect::None if self.always_traps(inst) => return self.outcome.stops.push(inst),
                Effect::None => self.compute(inst),
                effect => self.access(inst, effect),
            }
        }
    }

    /// What a comparison or a select has come to by the branches on the way.
    fn decided(&mut self, value: Value, test: Option<(Value, bool)>) -> Option<Value> {
        let (tested, arms) = match *self.body.definition(value)? {
            InstructionData::IntCompare { .. } => (value, None),
            InstructionData::Ternary {
                opcode: Opcode::Select,
                args: [tested, a, b],
            } => (tested, Some([b, a])),
            _ => return None,
        };
        let is_true = match test {
            Some((branched_on, is_true)) if branched_on == tested => is_true,
            _ => (self.facts).supposing(self.body, self.block, test, |facts, body| {
                facts.truth(body, self.block, tested)
            })?,
        };
        let ty = self.body.ty(value);
        let found = match arms.map(|it| self.body.resolve(it[usize::from(is_true)])) {
            None => self.int(ty, is_true.into()),
            Some(arm) if let Some(number) = self.body.int(arm) => self.int(ty, number),
            // A bound that a check has given the select would not reach a number that it chose.
            Some(arm)
                if self.reuse.is_checked(self.body, value) && !self.may_be_optional(value, arm) =>
            {
                return None;
            }
            Some(arm) => {
                self.body.uses[arm] += 1;
                arm
            }
        };
        self.outcome.is_promising = true;
        Some(found)
    }

    /// Whether `choice` may be a pointer or null.
    fn may_be_optional(&self, choice: Value, arm: Value) -> bool {
        self.body.ty(arm) == I64
            && !self.body.is_number(arm)
            && self.body.as_optional(choice).is_some()
    }

    fn fold_decided_operands(&mut self, inst: Inst) {
        for index in 0..self.body.func.dfg.inst_args(inst).len() {
            if let Some(known) = self.decided(self.body.func.dfg.inst_args(inst)[index], None) {
                self.body.func.dfg.inst_args_mut(inst)[index] = known;
            }
        }
    }

    /// `test` is what decides for the edge.
    fn fold_decided_arguments(&mut self, branch: Inst, index: usize, test: Option<(Value, bool)>) {
        let edge = self.body.edges(branch)[index];
        let passed = Values::from_iter(self.body.arguments(edge));
        let folded =
            Values::from_iter((passed.iter()).map(|&it| self.decided(it, test).unwrap_or(it)));
        if folded != passed {
            self.body.edit_edges(branch, |body, other, _| {
                (other == index).then(|| body.make_edge(body.target(edge), &folded))
            });
        }
    }

    fn always_traps(&self, inst: Inst) -> bool {
        matches!(self.body.func.dfg.insts[inst], InstructionData::CondTrap { opcode, arg, .. }
            if self.facts.truth(self.body, self.block, arg) == Some(opcode == Opcode::Trapnz))
    }

    fn compute(&mut self, inst: Inst) {
        let data = self.body.func.dfg.insts[inst];
        if let InstructionData::CondTrap { opcode, arg, .. } = data {
            let passes = opcode == Opcode::Trapz;
            if self.facts.truth(self.body, self.block, arg) == Some(passes) {
                return self.body.func.layout.remove_inst(inst);
            }
            self.reuse.note_check(self.body, arg);
            self.facts.assume(self.body, self.block, arg, passes);
        } else if let Some(value) = self.improved(inst) {
            return self.replace(inst, value);
        }
        if self.body.may_trap(inst) || data.opcode().is_call() {
            self.stored.clear();
        }
    }

    /// Drops an instruction, whose one result is `value`.
    pub fn replace(&mut self, inst: Inst, value: Value) {
        self.body
            .replace(self.body.func.dfg.first_result(inst), value);
        self.body.func.layout.remove_inst(inst);
        // It may be the last thing that kept a slot in memory, or decide a branch on some path.
        self.outcome.is_promising |=
            self.body.slots.slot_of(value).is_some() || self.reuse.is_checked(self.body, value);
    }

    /// A value that is better than the one result of `inst`, and equal to it.
    fn improved(&mut self, inst: Inst) -> Option<Value> {
        let data = self.body.func.dfg.insts[inst];
        let &[result] = self.body.func.dfg.inst_results(inst) else {
            return None;
        };
        let decided = match data {
            InstructionData::Call { .. } if self.body.cast_address(inst).is_some() => None,
            InstructionData::Call { .. } => Some(self.body.fold(inst, |it| self.body.int(it))?),
            InstructionData::IntCompare { .. } => self
                .facts
                .truth(self.body, self.block, result)
                .map(u64::from),
            InstructionData::Binary {
                opcode: Opcode::Band,
                args: [whole, mask],
            } if let Some(mask) = self.body.int(mask)
                && let Some(bits) = self.facts.bits(self.body, self.block, whole, mask) =>
            {
                Some(bits)
            }
            InstructionData::Ternary {
                opcode: Opcode::Select,
                args: [tested, a, b],
            } if let Some(is_true) = self.facts.truth(self.body, self.block, tested) => {
                return Some(if is_true { a } else { b });
            }
            _ => self.body.fold(inst, |value| self.body.int(value)),
        };
        if let Some(value) = decided {
            return Some(self.int(self.body.ty(result), value));
        }
        if self.depth < MOST_NESTED {
            self.depth += 1;
            let rewritten = rewrite::rewrite(self, inst);
            self.depth -= 1;
            if rewritten.is_some() {
                return rewritten;
            }
        }
        self.reuse.earlier_result(self.body, self.block, inst)
    }

    /// Whether the checks on the way show that `value` is not negative, or the number that it is a step from.
    pub fn is_checked_natural(&self, value: Value) -> bool {
        let bits = self.body.ty(value).bits().min(64);
        let stepped = self
            .as_step(value)
            .filter(|it| it.1.abs() <= i8::MAX.into());
        self.stays_natural(value, 0, bits)
            || stepped.is_some_and(|(base, step)| self.stays_natural(base, step, bits))
    }

    fn as_step(&self, sum: Value) -> Option<(Value, i64)> {
        let [base, by] = operands_of(self.body.func, sum, Opcode::Iadd)?;
        let step = sign_extended(self.body.ty(sum), self.body.int(by)?) as i64;
        (step.unsigned_abs() <= u8::MAX.into()).then_some((base, step))
    }

    /// Whether the checks on the way show that `base + step` is a number of so many bits, with no sign.
    fn stays_natural(&self, base: Value, step: i64, bits: u32) -> bool {
        use IntCC::*;
        let (body, ty) = (&*self.body, self.body.ty(base));
        let holds = |cond, limit: i64| {
            let limit = Atom::Int(truncated(ty, limit as u64));
            self.facts.outcome(body, self.block, cond, base, limit) == Some(true)
        };
        let most = low_mask(bits - 1) as i64 - step.max(0);
        (step >= 0 && holds(UnsignedLessThanOrEqual, most))
            || (holds(SignedGreaterThanOrEqual, -step)
                && ((step <= 0 && bits == ty.bits()) || holds(SignedLessThanOrEqual, most)))
    }

    /// The operand and the small constant of a sum that may have been widened. Neither has a sign.
    pub fn as_raised(&self, mut value: Value) -> Option<(Value, u64)> {
        let body = &*self.body;
        if self.reuse.is_checked(body, value) {
            return None;
        } else if let &InstructionData::Unary {
            opcode: Opcode::Uextend,
            arg,
        } = body.definition(value)?
        {
            value = arg;
        }
        let (operand, step) = self.as_step(value)?;
        let bits = body.ty(value).bits().min(32);
        let most = u64::try_from(step).map(|it| low_mask(bits - 1) - it);
        (most.is_ok_and(|it| body.greatest(operand) <= it)
            || ((step < 0 || self.stays_natural(operand, 0, bits))
                && self.stays_natural(operand, step, bits)))
        .then_some((operand, step as u64))
    }

    /// The value that `sum` is made from by adding constants, and their total. It stops at one that has been checked.
    pub fn as_stepped(&self, sum: Value) -> Option<(Value, u64)> {
        let earlier = |&(value, total): &(Value, u64)| {
            let [base, by] = operands_of(self.body.func, value, Opcode::Iadd)?;
            let total = total.checked_add(self.body.int(by)?)?;
            (!self.reuse.is_checked(self.body, value)).then_some((base, total))
        };
        std::iter::successors(earlier(&(sum, 0)), earlier)
            .take(MOST_SUMS)
            .last()
    }

    /// The word of the context that `sum` comes to, if it is a pointer plus a difference. A loop is better
    /// counted, if a check has bounded that.
    pub fn as_restored_field(&self, sum: Value) -> Option<Value> {
        let body = &*self.body;
        let (length, _) = body.displaced(body.as_sum(body.displaced(sum).0)?[1]);
        operands_of(body.func, length, Opcode::Isub)?;
        let is_counted = body.graph.cfg.cycle_around(self.block).is_some()
            && self.facts.has_upper_limit(body, self.block, length);
        (body.only_term(sum)).filter(|&it| body.is_packet_field(it) && !is_counted)
    }

    /// The greatest number below the run of bits in `mask`, if `value` has none set above the run.
    pub fn below_run(&self, value: Value, mask: u64) -> Option<u64> {
        let below = low_mask(mask.trailing_zeros());
        let (all, body) = (mask | below, &*self.body);
        // Flags and the fields of a byte are better tested as they are, since such tests merge.
        let is_top =
            !mask.is_power_of_two() && all > u16::MAX.into() && body.greatest(value) <= all;
        let is_checked = || {
            let (cond, limit) = (IntCC::UnsignedLessThanOrEqual, Atom::Int(all));
            self.facts.outcome(body, self.block, cond, value, limit) == Some(true)
        };
        let is_run = mask != 0 && below != 0 && all & all.wrapping_add(1) == 0;
        (is_run && (is_top || (all != low_mask(body.ty(value).bits()) && is_checked())))
            .then_some(below)
    }

    pub fn int(&mut self, ty: Type, value: u64) -> Value {
        self.body.make_int(ty, value, self.at)
    }

    /// Adds an instruction that only computes, or finds something better.
    pub fn make(&mut self, data: InstructionData, ty: Type) -> Value {
        let inst = self.body.insert(data, ty, self.at);
        // What it is made from must come before it.
        let resume = std::mem::replace(&mut self.at, inst);
        let better = self.improved(inst);
        self.at = resume;
        better.unwrap_or_else(|| self.body.func.dfg.first_result(inst))
    }

    pub fn unary(&mut self, opcode: Opcode, ty: Type, arg: Value) -> Value {
        self.make(InstructionData::Unary { opcode, arg }, ty)
    }

    fn leave(&mut self, branch: Inst) {
        let mut tested = None;
        self.body.shorten_table(branch);
        if let InstructionData::Brif { arg, .. } | InstructionData::BranchTable { arg, .. } =
            self.body.func.dfg.insts[branch]
        {
            let is_table = self.body.func.dfg.insts[branch].opcode() == Opcode::BrTable;
            let arg = if is_table {
                arg
            } else {
                rewrite::truth(self, arg)
            };
            self.body.func.dfg.inst_args_mut(branch)[0] = arg;
            let known = match is_table {
                true => self.body.int(arg),
                false => self.facts.truth(self.body, self.block, arg).map(u64::from),
            };
            if let Some(value) = known {
                self.body
                    .take_edge(branch, self.body.edge_for(branch, value));
                self.outcome.is_promising = true;
            } else {
                self.reuse.note_check(self.body, arg);
                tested = (!is_table).then_some(arg);
            }
        }
        let count = self.body.edges(branch).len();
        for index in 0..count {
            let test = tested.map(|tested| (tested, index == 0));
            if count <= 2 {
                self.fold_decided_arguments(branch, index, test);
            }
            let edge = self.body.edges(branch)[index];
            let target = self.body.graph.id(self.body.target(edge));
            if target <= self.block {
                continue;
            }
            let entrance = &mut self.entrances[target.index()];
            match entrance.edges.is_empty() {
                true if index + 1 == count => entrance.cells = std::mem::take(&mut self.cells),
                true => entrance.cells = self.cells.clone(),
                false => entrance.cells.meet(&self.cells),
            }
            entrance.edges.push(edge);
            entrance.test = test;
            if count <= 2 && self.body.graph.cfg.preds(target).len() > 1 {
                let from = self.block;
                let find = |facts: &Facts, body: &mut Body| thread::find(body, facts, from, index);
                (self.outcome.shortcuts).extend(self.facts.supposing(self.body, from, test, find));
            }
        }
    }
}
