//! Which blocks and instructions are worth translating.
//!
//! A panic becomes a trap, which leaves unused the message that was built for it. That must go before
//! translation, since to name a function or a constant brings it into the module.

use std::ops::Range;

use cranelift_bpf::codegen::ir::TrapCode;

use super::callee::{Callee, builds_message};
use super::intrinsic::Builtin;
use super::memory::is_observable;
use super::{ABORT, PANIC, UNREACHABLE};
use crate::ir::{BlockId, Body, Call, CastOp, Inst, Op, ValueId, ValueKind};

/// The instruction at which a block stops.
#[derive(Clone, Copy)]
pub(super) struct Trap {
    pub(super) inst: usize,
    pub(super) code: TrapCode,
}

/// Why an instruction is needed, other than for its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    None,
    /// It matters only to what reads through this pointer.
    Writes(ValueId),
    /// It says that nothing will read what is behind this pointer.
    Discards(ValueId),
    Other,
    Traps(TrapCode),
}

pub(super) struct Plan {
    /// The blocks that are reached, in reverse postorder.
    pub(super) order: Vec<BlockId>,
    pub(super) has_loop: bool,
    traps: Vec<Option<Trap>>,
    is_live: Vec<bool>,
}

impl Plan {
    pub(super) fn new(body: &Body) -> Self {
        let effects: Vec<_> = body.insts.iter().map(|it| effect(body, it)).collect();
        let first_trap = |block: &Range<usize>| {
            block.clone().find_map(|inst| match effects[inst] {
                Effect::Traps(code) => Some(Trap { inst, code }),
                _ => None,
            })
        };
        let mut plan = Self {
            order: Vec::new(),
            has_loop: false,
            traps: body.blocks.iter().map(first_trap).collect(),
            is_live: vec![false; body.insts.len()],
        };
        plan.cut_idle_loops(body, &effects);
        plan.order_blocks(body);
        plan.mark_live(body, &effects);
        plan
    }

    pub(super) fn trap(&self, block: BlockId) -> Option<Trap> {
        self.traps[block.0 as usize]
    }

    pub(super) fn live_insts<'b>(
        &'b self,
        body: &'b Body,
        block: BlockId,
    ) -> impl Iterator<Item = &'b Inst> {
        let live = self.before_trap(body, block).filter(|&it| self.is_live[it]);
        live.map(|index| &body.insts[index])
    }

    fn before_trap(&self, body: &Body, block: BlockId) -> Range<usize> {
        let all = &body.blocks[block.0 as usize];
        all.start..self.trap(block).map_or(all.end, |trap| trap.inst)
    }

    fn successors(&self, body: &Body, block: BlockId) -> Vec<BlockId> {
        let mut successors = Vec::new();
        if let (None, Some(last)) = (self.trap(block), body.block(block).last()) {
            match (only_successor(body, &last.op), &last.op) {
                (Some(only), _) => successors.push(only),
                (_, Op::Switch { default, cases, .. }) => {
                    successors.push(default_of(body, *default, cases));
                    successors.extend(cases.iter().map(|case| case.1));
                }
                _ => last.op.for_each_successor(|next| successors.push(next)),
            }
        }
        successors
    }

    /// Makes a trap of each block from which no path leads to an effect, such as Rust's `loop {}`.
    fn cut_idle_loops(&mut self, body: &Body, effects: &[Effect]) {
        let mut predecessors = vec![Vec::new(); body.blocks.len()];
        let mut pending = Vec::new();
        for (index, insts) in body.blocks.iter().enumerate() {
            for next in self.successors(body, BlockId(index as u32)) {
                predecessors[next.0 as usize].push(index);
            }
            let acts = |effect: &Effect| !matches!(effect, Effect::None | Effect::Discards(_));
            if effects[insts.clone()].iter().any(acts) {
                pending.push(index);
            }
        }
        let mut is_idle = vec![true; body.blocks.len()];
        while let Some(block) = pending.pop() {
            if std::mem::take(&mut is_idle[block]) {
                pending.append(&mut predecessors[block]);
            }
        }
        for (index, insts) in body.blocks.iter().enumerate() {
            if is_idle[index] {
                self.traps[index] = Some(Trap {
                    inst: insts.end - 1,
                    code: UNREACHABLE,
                });
            }
        }
    }

    fn order_blocks(&mut self, body: &Body) {
        #[derive(Clone, Copy)]
        enum Visit {
            Due,
            Open,
            Done,
        }
        let mut visits = vec![Visit::Due; body.blocks.len()];
        visits[0] = Visit::Open;
        let mut stack = vec![(BlockId(0), self.successors(body, BlockId(0)))];
        while let Some((block, successors)) = stack.last_mut() {
            let Some(next) = successors.pop() else {
                visits[block.0 as usize] = Visit::Done;
                self.order.push(*block);
                stack.pop();
                continue;
            };
            match visits[next.0 as usize] {
                Visit::Due => {
                    visits[next.0 as usize] = Visit::Open;
                    stack.push((next, self.successors(body, next)));
                }
                Visit::Open => self.has_loop = true,
                Visit::Done => {}
            }
        }
        self.order.reverse();
    }

    /// A write to an `alloca` is live only once something else that is live uses the `alloca`.
    fn mark_live(&mut self, body: &Body, effects: &[Effect]) {
        let inst_of = |id| match body.value(id).kind {
            ValueKind::Inst(index) => Some(index as usize),
            _ => None,
        };
        // For each instruction, the `alloca` that it points into, and the writes to it if it is one.
        let mut slots = vec![None; body.insts.len()];
        let mut writes = vec![Vec::new(); body.insts.len()];
        let mut goes_on = vec![false; body.blocks.len()];
        let mut pending = Vec::new();
        for &block in &self.order {
            goes_on[block.0 as usize] = self.trap(block).is_none();
            for index in self.before_trap(body, block) {
                let op = &body.insts[index].op;
                let slot_of = |pointer| inst_of(pointer).and_then(|inst| slots[inst]);
                match effects[index] {
                    Effect::Writes(to) | Effect::Discards(to) => match slot_of(to) {
                        Some::<usize>(slot) => writes[slot].push(index),
                        None if effects[index] == Effect::Discards(to) => {}
                        None => pending.push(index),
                    },
                    Effect::None if !op.is_terminator() => {}
                    _ => pending.push(index),
                }
                slots[index] = match *op {
                    Op::Alloca { .. } => Some(index),
                    Op::Element { base, .. } | Op::Cast(CastOp::Bitcast, base) => slot_of(base),
                    _ => None,
                };
            }
        }
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut self.is_live[index], true) {
                continue;
            }
            pending.append(&mut writes[index]);
            let need = |id| pending.extend(inst_of(id));
            match &body.insts[index].op {
                Op::Phi(incoming) => (incoming.iter())
                    .filter(|(from, _)| goes_on[from.0 as usize])
                    .map(|&(_, value)| value)
                    .for_each(need),
                Op::Call(call) if !matches!(Callee::of(body, call), Callee::Indirect) => {
                    call.args.iter().copied().for_each(need);
                }
                op => op.for_each_operand(need),
            }
        }
    }
}

/// Where a terminator goes, if that is settled. Macros leave assembly that is not valid, or that
/// needs constants, on the other side of such branches.
pub(super) fn only_successor(body: &Body, op: &Op) -> Option<BlockId> {
    let (condition, taken, other) = match *op {
        Op::Jump(target) => return Some(target),
        Op::Branch {
            condition,
            taken,
            other,
        } => (body.value(condition), taken, other),
        _ => return None,
    };
    Some(if condition.as_number()? == 0 {
        other
    } else {
        taken
    })
}

/// A `switch` that cannot reach its default need not test for its last case. clang ends each
/// cleanup with one, and a trap there would make every caller test for it.
pub(super) fn default_of(body: &Body, default: BlockId, cases: &[(ValueId, BlockId)]) -> BlockId {
    match (body.block(default), cases.last()) {
        ([only], Some(&(_, last))) if matches!(only.op, Op::Unreachable) => last,
        _ => default,
    }
}

fn effect(body: &Body, inst: &Inst) -> Effect {
    match inst.op {
        Op::Load { access, .. } | Op::Store { access, .. } if is_observable(access) => {
            Effect::Other
        }
        Op::Store { address, .. } => Effect::Writes(address),
        Op::Call(ref call) => effect_of_call(body, call, inst.result.is_some()),
        Op::Unreachable => Effect::Traps(UNREACHABLE),
        Op::Atomic { .. }
        | Op::CompareExchange { .. }
        | Op::Fence { is_shared: true }
        | Op::CallBranch { .. }
        | Op::Return(_) => Effect::Other,
        _ => Effect::None,
    }
}

fn effect_of_call(body: &Body, call: &Call, has_result: bool) -> Effect {
    let is_zero = |id| body.value(id).as_number() == Some(0);
    match (Callee::of(body, call), &call.args[..]) {
        (Callee::Panic, _) => Effect::Traps(PANIC),
        (Callee::Builtin(builtin), args) => match (builtin, args) {
            (Builtin::Trap, _) => Effect::Traps(ABORT),
            // Before LLVM 22, a size comes first.
            (Builtin::EndLifetime, &[.., slot]) => Effect::Discards(slot),
            (Builtin::Bulk(_), &[to, _, _, volatile]) if is_zero(volatile) => Effect::Writes(to),
            _ if builtin.is_pure() => Effect::None,
            _ => Effect::Other,
        },
        (Callee::Function(id), args) if builds_message(&body.module.global(id).name) => {
            match args {
                [to, ..] if !has_result => Effect::Writes(*to),
                _ => Effect::None,
            }
        }
        _ => Effect::Other,
    }
}
