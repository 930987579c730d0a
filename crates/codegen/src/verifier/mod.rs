//! The passes whose only purpose is the kernel's verifier. None changes the result of a safe program.

pub(crate) mod accesses;
mod bit_tests;
mod counters;
mod links;
pub(crate) mod precision;
mod ranges;

use cranelift_bpf_asm::{Reg, Size, Width};
use cranelift_codegen::entity::EntityRef;

pub(crate) use self::counters::{mark_counters, unmark_counters_in_sight};
pub(crate) use self::ranges::{RULES, keep_ranges};
use crate::analysis::{Escapes, Liveness, Needs};
use crate::job::Job;
use crate::mir::{
    Addr, Allocated, Cfg, Constant, Def, ENTRY, Exit, Inst, Op, SlotId, Src, Ssa, SsaInst, Unary,
    VReg,
};
use crate::target::Quirk;
use crate::value::Guess;
use crate::{CompiledFunction, RelocationTarget, WarningKind};

/// Marks the jumps whose bounds are needed, and drops the redundant instructions whose are not.
pub(crate) fn keep_what_is_needed(ssa: &mut Ssa, needs: &Needs) {
    for block in ssa.blocks.keys() {
        let Some(mut test) = ssa.blocks[block].exit.compare() else {
            continue;
        };
        let data = &ssa.vregs[test.lhs];
        let is_redundant = ssa.defining(test.lhs).is_some_and(|inst| inst.is_redundant);
        let is_null_check = test.width == Width::W64 && data.guess == Guess::Memory;
        test.marks_known = data.known.seen.is_unsigned(32) && !is_redundant || is_null_check;
        test.refines =
            needs.is_bounded(test.lhs) || test.rhs.reg().is_some_and(|rhs| needs.is_bounded(rhs));
        ssa.blocks[block].exit.set_compare(test);
    }

    let mut same_as: Vec<VReg> = Vec::new();
    for inst in ssa.insts.iter_mut().filter(|inst| inst.is_live()) {
        if !same_as.is_empty() {
            inst.op = inst.op.map(|reg, _| same_as[reg.index()]);
        }
        if let Op::Unary { dst, src, .. } | Op::Alu { dst, lhs: src, .. } = inst.op
            && inst.is_redundant
            && !needs.is_bounded(dst)
        {
            if same_as.is_empty() {
                same_as = ssa.vregs.keys().collect();
            }
            same_as[dst.index()] = src;
            inst.remove();
        }
    }
    for block in ssa.blocks.values_mut().filter(|_| !same_as.is_empty()) {
        block.exit = block.exit.map(|reg, _| same_as[reg.index()]);
        (block.args.iter_mut()).for_each(|arg| *arg = same_as[arg.index()]);
    }
}

/// Marks the stores to the stack whose values the verifier need not know, and makes sure that it
/// knows the others.
pub(crate) fn track_stores(job: &Job, ssa: &mut Ssa, cfg: &Cfg, escapes: &Escapes, needs: &Needs) {
    let forgets_immediates = job.has_quirk(Quirk::StoredImmediateIsUntracked);
    let mut made: Option<(Constant, VReg)> = None;
    for index in 0..ssa.insts.len() {
        // The verifier follows a narrow number only at the start of a word that holds nothing else.
        if let Some(slot) = followed_slot(ssa, cfg, &ssa.insts[index], escapes, needs) {
            let slot = &mut ssa.tables.slots[slot];
            (slot.size, slot.align) = (slot.size.max(8), 8);
        }
        let Op::Store { size, addr, src } = ssa.insts[index].op else {
            continue;
        };
        if !(escapes.of_address(addr)).is_some_and(|group| needs.is_tracked(group)) {
            let inst = &mut ssa.insts[index];
            inst.stores_bytes = !inst.is_volatile && matches!(addr, Addr::Slot(..));
        } else if let (Src::Imm(imm), true) = (src, forgets_immediates) {
            let value = if size == Size::DW || imm == 0 {
                Constant::Int(Width::W64, imm as u64)
            } else {
                Constant::Int(Width::W32, (imm as u32).into())
            };
            let last = made.filter(|&(last, _)| last == value);
            let (_, reg) = *made.insert(last.unwrap_or_else(|| (value, ssa.new_constant(value))));
            let src = Src::Reg(reg);
            ssa.insts[index].op = Op::Store { size, addr, src };
        }
    }
}

/// The slot through which `inst` takes a number from another function, or on to a loop's next turn.
fn followed_slot(
    ssa: &Ssa,
    cfg: &Cfg,
    inst: &SsaInst,
    escapes: &Escapes,
    needs: &Needs,
) -> Option<SlotId> {
    let Addr::Slot(slot, 0) = inst.op.addr().filter(|_| inst.is_live())? else {
        return None;
    };
    let is_followed = match inst.op {
        Op::Load { dst, .. } => {
            needs.is_tightly_bounded(dst) && escapes.is_read_elsewhere(escapes.group(slot))
        }
        Op::Store {
            src: Src::Reg(src), ..
        } => {
            needs.is_tracked(escapes.group(slot))
                && cfg.cycle_around(inst.block).is_some()
                && matches!(ssa.operation(src), Some(Op::Alu { .. }))
        }
        _ => false,
    };
    is_followed.then_some(slot)
}

/// Clears r0 at the exit, which is the last block, of a subprogram that may leave a pointer there.
pub(crate) fn clear_result(job: &Job, code: &mut Allocated) {
    let may_be_a_pointer = |inst: &Inst| match inst.op {
        _ if inst.op.dst() != Some(Reg::R0) => false,
        Op::Call { .. } => false,
        Op::Load { size, .. } => size == Size::DW,
        Op::Const { value, .. } => !matches!(value, Constant::Int(..)),
        Op::Alu { width, .. } => width == Width::W64,
        _ => true,
    };
    let is_exposed = job.interface.is_internal
        && job.has_quirk(Quirk::StackPointerInR0)
        && code.insts().any(may_be_a_pointer);
    if let Some((_, exit)) = code.blocks.last_mut()
        && is_exposed
        && exit.exit == Exit::Return(None)
    {
        let (dst, value) = (Reg::R0, Constant::Int(Width::W32, 0));
        (exit.insts).push(Inst::anonymous(Op::Const { dst, value }, exit.location));
        exit.exit = Exit::Return(Some(dst));
    }
}

/// Drops the load by which the entry block refers to the arena, if other code does so too. The blocks are in order.
pub(crate) fn drop_arena_reference(job: &Job, code: &mut Allocated) {
    let refers = |inst: &Inst| {
        matches!(inst.op, Op::Const { value: Constant::Address(reference), .. }
            if matches!(&code.tables.references[reference], RelocationTarget::Symbol(name) if job.environment.refers_to_arena(name)))
    };
    let is_only_kept = |pair: &[Inst]| {
        matches!(pair[1].op, Op::Unary { op: Unary::Opaque, src, .. } if pair[0].op.dst() == Some(src))
            && refers(&pair[0])
    };
    let Some(at) = code.blocks[ENTRY].insts.windows(2).position(is_only_kept) else {
        return;
    };
    let mut references =
        (code.order.iter().flat_map(|&it| &code.blocks[it].insts)).filter(|it| refers(it));
    if references.nth(1).is_some() {
        code.blocks[ENTRY].insts.remove(at + 1);
        Liveness::of(code).drop_dead(code);
    }
}

/// The verifier refuses an access through the context plus anything, and a loader patches an
/// instruction's offset only if that is the field's alone.
pub(crate) fn check_context_accesses(job: &Job, ssa: &Ssa, output: &mut CompiledFunction) {
    for inst in ssa.live_insts().filter(|_| job.interface.takes_context) {
        if let Some(Addr::Reg(base, offset)) = inst.op.addr()
            && let Some((object, field)) = ssa.as_field_address(base)
            && matches!(ssa.vregs[object].def, Def::Param(ENTRY, 0))
            && let RelocationTarget::Symbol(name) = &ssa.tables.references[field.reference]
        {
            let member = match job.environment.path_within(name, offset.into()) {
                Some(path) => format!("`{path}` itself"),
                None => "the very member that is accessed".into(),
            };
            output.warnings.push(job.warning(
                WarningKind::CoreAccess,
                inst.location,
                format!("the verifier refuses an access at the context plus a CO-RE offset plus {offset}"),
                format!("declare the offset of {member}, and add nothing to it"),
            ));
        }
    }
}
