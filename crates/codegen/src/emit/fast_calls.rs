//! Calls across which values stay in r1 to r5.
//!
//! Each such value is spilled directly before the call and filled directly after it, in the
//! frame's lowest words. That is correct on any kernel, and one that makes the call inline removes
//! both. It does so only if nothing else uses those words.

use cranelift_bpf_asm::{Reg, Size};

use crate::abi::STACK_LIMIT;
use crate::analysis::liveness::{Liveness, step_back};
use crate::job::Job;
use crate::mir::{Addr, Allocated, CallKind, FastCalls, Inst, Op, Slot, SlotKind, Src, bit};
use crate::target::Quirk;
use crate::{Feature, RelocationTarget};

/// The only helper that allows it.
const FAST_HELPER: &str = "get_smp_processor_id";

/// The least to which a verifier rounds a frame.
const FRAME_STEP: u64 = 16;

/// The spills and fills that stay in the code.
fn spills(code: &Allocated) -> usize {
    let is_spill = |op: &Op<Reg>| matches!(op, Op::Spill { .. } | Op::Fill { .. });
    code.emitted().filter(is_spill).count()
}

/// What is worth trying, given the code without fast calls. Each register that is kept takes a
/// word of the frame, so no more are offered than that code has spill slots.
pub(crate) fn attempts(job: &Job, code: &Allocated) -> Vec<FastCalls> {
    let calls = candidates(job, code);
    if calls.is_empty() {
        return Vec::new();
    }
    let slots = code
        .frame
        .contents
        .iter()
        .filter(|it| it.0 == SlotKind::Spill);
    let attempt = |kept| FastCalls {
        calls: calls.clone(),
        kept,
    };
    (1..=slots.count().min(5)).rev().map(attempt).collect()
}

fn candidates(job: &Job, code: &Allocated) -> Vec<CallKind> {
    let mut calls = Vec::new();
    let is_allowed = job.optimises()
        && job.has(Feature::FastCalls)
        && !job.has_quirk(Quirk::PrecisionAcrossCalls);
    if !is_allowed || code.frame.size > STACK_LIMIT || spills(code) == 0 {
        return calls;
    }
    for op in code.emitted() {
        let Op::Call { kind, .. } = op else { continue };
        let is_fast = match kind {
            CallKind::Helper { number, .. } => {
                (job.environment.prototype(number)).is_some_and(|it| it.name == FAST_HELPER)
            }
            CallKind::Linked(callee) => matches!(
                &code.tables.references[callee],
                RelocationTarget::Symbol(name) if job.environment.is_fast(name)
            ),
            _ => false,
        };
        if is_fast && !calls.contains(&kind) {
            calls.push(kind);
        }
    }
    calls
}

/// Whether fast calls leave fewer spills, and take no more stack even where theirs stay.
pub(crate) fn is_better(fast: &Allocated, plain: &Allocated) -> bool {
    let stack = |code: &Allocated| code.frame.size.next_multiple_of(FRAME_STEP);
    spills(fast) < spills(plain) && stack(fast) <= stack(plain)
}

/// Adds the spills and fills. After this, every call may spoil r0 to r5, so no dead read may be left.
pub(crate) fn protect(code: &mut Allocated) {
    let liveness = Liveness::of(code);
    // In each block, from the last call to the first.
    let mut calls = Vec::new();
    for &id in &code.order {
        let mut live = liveness.at_end(&code.blocks[id]);
        for (position, inst) in code.blocks[id].insts.iter().enumerate().rev() {
            if let Op::Call { .. } = inst.op {
                let kept = live & !code.tables.spoilt_by(&inst.op);
                let regs = Reg::ALL[1..6].iter().copied();
                calls.push((
                    id,
                    position,
                    Vec::from_iter(regs.filter(|&reg| kept & bit(reg) != 0)),
                ));
            }
            step_back(code, &mut live, &inst.op);
        }
    }
    code.tables.fast.calls.clear();
    let size = 8 * calls.iter().map(|call| call.2.len()).max().unwrap_or(0) as u32;
    if size == 0 {
        return;
    }
    code.frame.size = code.frame.size.next_multiple_of(8) + u64::from(size);
    code.frame.contents.push((SlotKind::Spill, size));
    let area = code.tables.slots.push(Slot {
        // A larger frame is refused.
        offset: -(code.frame.size.min(2 * STACK_LIMIT) as i16),
        ..Slot::new(SlotKind::Temporary, size, 8)
    });
    for (id, position, regs) in calls {
        let insts = &mut code.blocks[id].insts;
        let (size, location) = (Size::DW, insts[position].location);
        // The pair nearest the call has the lowest word.
        let words = regs
            .iter()
            .enumerate()
            .map(|(word, &reg)| (Addr::Slot(area, 8 * word as i16), reg));
        let spills = words.clone().rev().map(|(addr, reg)| Op::Store {
            size,
            addr,
            src: Src::Reg(reg),
        });
        let fills = words.map(|(addr, dst)| Op::Load {
            size,
            signed: false,
            dst,
            addr,
        });
        let inst = |op| Inst::anonymous(op, location);
        let protected = spills
            .map(inst)
            .chain([insts[position]])
            .chain(fills.map(inst));
        insts.splice(position..=position, protected);
    }
}
