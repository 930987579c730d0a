//! Makes one check of the packet's length do for the later ones that fail to the same place.
//!
//! ```text
//! if p + 14 > end goto pass          if p + 34 > end goto pass
//! if p[12] != 8 goto pass      =>    if p[12] != 8 goto pass
//! if p + 34 > end goto pass
//! ```
//!
//! A packet that now fails early would have come to that place too, with nothing done on the way.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, InstructionData, Value};

use super::body::Body;
use super::destination::Destination;
use super::effect::Effect;

/// How many instructions after a check are looked at, which keeps the time linear.
const MOST_STEPS: usize = 128;

/// A branch or a conditional trap that goes on if `base + offset` is below `end`, or is not above it.
#[derive(Clone, Copy)]
struct Check {
    inst: Inst,
    sum: Value,
    base: Value,
    offset: i64,
    cond: IntCC,
    end: Value,
    /// It goes on if what it tests is true, and not if that is false.
    passes_if: bool,
}

/// The function has been swept. Tells whether any check was dropped.
pub(super) fn merge_checks(body: &mut Body) -> bool {
    let (mut is_merged, mut chains) = (EntitySet::new(), Vec::new());
    let insts = (body.graph.blocks.values()).flat_map(|&it| body.func.layout.block_insts(it));
    for first in insts.filter_map(|it| Check::at(body, it)) {
        if !is_merged.contains(first.inst) {
            let mut later = later_checks(body, first);
            later.retain(|it| is_merged.insert(it.inst));
            chains.extend(later.last().copied().map(|last| (first, last, later)));
        }
    }
    for (first, last, later) in &chains {
        let mut at = body.before(first.inst);
        let offset = at.ins().iconst(I64, last.offset);
        let sum = at.ins().iadd(first.base, offset);
        let cond = [last.cond.complement(), last.cond][usize::from(first.passes_if)];
        let tested = at.ins().icmp(cond, sum, first.end);
        body.func.dfg.inst_args_mut(first.inst)[0] = tested;
        for check in later {
            match body.edges(check.inst) {
                [] => body.func.layout.remove_inst(check.inst),
                _ => body.take_edge(check.inst, usize::from(!check.passes_if)),
            }
        }
    }
    !chains.is_empty()
}

impl Check {
    fn at(body: &Body, inst: Inst) -> Option<Self> {
        let (InstructionData::Brif { arg, .. } | InstructionData::CondTrap { arg, .. }) =
            body.func.dfg.insts[inst]
        else {
            return None;
        };
        let &InstructionData::IntCompare { cond, args, .. } = body.definition(arg)? else {
            return None;
        };
        let (cond, [sum, end]) = match body.as_sum(args[0]) {
            Some(_) => (cond, args),
            None => (cond.swap_args(), [args[1], args[0]]),
        };
        let (cond, passes_if) = match cond.without_equal() {
            IntCC::UnsignedLessThan => (cond, true),
            IntCC::UnsignedGreaterThan => (cond.complement(), false),
            _ => return None,
        };
        let (base, offset) = body.displaced(sum);
        (body.is_loaded_word(end) && offset > 0 && body.may_be_in_packet(base, offset as u64))
            .then_some(Self {
                inst,
                sum,
                base,
                offset,
                cond,
                end,
                passes_if,
            })
    }
}

/// The checks that `first` can stand in for, each of more bytes than the one before.
fn later_checks(body: &Body, first: Check) -> Vec<Check> {
    let Some(failure) = Destination::after_test(body, first.inst, !first.passes_if) else {
        return Vec::new();
    };
    let (mut later, mut is_pointer) = (Vec::<Check>::new(), false);
    let mut next = next_if(body, first.inst, first.passes_if);
    for _ in 0..MOST_STEPS {
        let Some(inst) = next else { break };
        is_pointer |= accesses(body, inst, first.base);
        let fails_alike =
            |it: &bool| Destination::after_test(body, inst, !it).as_ref() == Some(&failure);
        next = match [true, false].into_iter().find(fails_alike) {
            Some(passes_if) => {
                later.extend(Check::at(body, inst).filter(|it| {
                    (it.base, it.end, it.passes_if) == (first.base, first.end, passes_if)
                        && it.offset > later.last().unwrap_or(&first).offset
                }));
                next_if(body, inst, passes_if)
            }
            None => (body.func.layout.next_inst(inst)).filter(|_| only_reads(body, inst)),
        };
    }
    // If these are numbers after all, a check may bound its sum for another use.
    if !is_pointer && (later.iter().chain([&first])).any(|it| body.uses[it.sum] > 1) {
        later.clear();
    }
    later
}

/// The instruction that follows a test with this outcome, if nothing else leads there.
fn next_if(body: &Body, inst: Inst, is_true: bool) -> Option<Inst> {
    let Some(&edge) = body.edges(inst).get(usize::from(!is_true)) else {
        return body.func.layout.next_inst(inst);
    };
    let block = body.target(edge);
    (body.graph.cfg.preds(body.graph.id(block)).len() == 1).then(|| body.first_inst(block))
}

fn only_reads(body: &Body, inst: Inst) -> bool {
    let opcode = body.func.dfg.insts[inst].opcode();
    match body.effect(inst) {
        Effect::Load(_) | Effect::Discard(_) => true,
        Effect::None => !opcode.can_trap() && !opcode.is_call(),
        _ => false,
    }
}

/// Whether `inst` loads or stores at a constant distance from `base`.
fn accesses(body: &Body, inst: Inst, base: Value) -> bool {
    let (Effect::Load(access) | Effect::Store(access)) = body.effect(inst) else {
        return false;
    };
    let field = (body.as_sum(access.pointer)).filter(|&[_, by]| body.is_core_value(by));
    body.displaced(field.map_or(access.pointer, |it| it[0])).0 == base
}
