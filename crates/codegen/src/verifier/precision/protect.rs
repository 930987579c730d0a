//! Works around the precision tracking of old verifiers, which loses a caller's numbers in a callee.
//!
//! When 5.10 or 6.1 prunes a path within a callee, it walks back along the path to mark the numbers
//! that its future depends on as precise. It takes the callee's write of r6, or of its own
//! `r10 - 8`, for the origin of the caller's, and stops short. It then prunes paths that differ in
//! that number, and removes the jumps that only they would take.
//!
//! So a number that may differ from path to path, and that may decide a jump after the call, is
//! spilled across the call, to a word of the frame whose offset no callee uses.

use cranelift_bpf_asm::Reg;

use super::{Callers, Subject, as_callees, places, varying};
use crate::CompiledFunction;
use crate::abi::STACK_LIMIT;
use crate::job::Job;
use crate::mir::{Allocated, Inst, Op, Slot, SlotId, SlotKind, Words};

pub(crate) fn protect_calls(
    jobs: &[Job],
    bottom_up: &[usize],
    built: &mut [(Allocated, CompiledFunction)],
) {
    if built.iter().any(|(code, _)| code.frame.size > STACK_LIMIT) {
        return;
    }
    let callees = as_callees(jobs, bottom_up, built);
    let mut callers = vec![Callers::default(); jobs.len()];
    for &index in bottom_up.iter().rev() {
        let (job, code, own) = (&jobs[index], &mut built[index].0, callers[index]);
        avoid_words(code, own.avoided);
        if !job.calls.enter_any() || code.frame.size > STACK_LIMIT {
            continue;
        }
        let callbacks = job.callbacks();
        let subject = Subject {
            callers: own,
            ..Subject::new(job, code, &callbacks, &callees)
        };
        let calls = varying::survey_calls(subject);
        let most_spilled = calls.iter().map(|call| call.spilled.count_ones()).max();
        let slots: Vec<SlotId> = (0..most_spilled.unwrap_or(0))
            .map(|_| add_word(code, own.avoided))
            .collect();
        for call in &calls {
            let used = slots.iter().take(call.spilled.count_ones() as usize);
            let words = used.map(|&slot| places::word(code.tables.slots[slot].offset.into()));
            let words = places::words(words.fold(call.at_risk, |all, word| all | word));
            for &callee in &call.callees {
                let callers = &mut callers[callee];
                callers.varying |= call.varying_arguments;
                callers.result_decides |= call.result_decides;
                if callees[callee].may_prune {
                    callers.avoided |= own.avoided | words;
                }
            }
        }
        spill_around(code, &calls, &slots);
    }
}

/// Moves each run of the frame's words to the first place where it covers none of `avoided`.
fn avoid_words(code: &mut Allocated, avoided: Words) {
    let frame = &mut code.frame;
    let count = frame.size.div_ceil(8) as u32;
    if avoided == 0 || avoided.trailing_zeros() >= count {
        return;
    }
    let (mut taken, mut moved_to) = (u128::from(avoided), Vec::new());
    let old_size = std::mem::take(&mut frame.size);
    while (moved_to.len() as u32) < count {
        let run = frame.run_around(moved_to.len() as u32);
        let words = (1u128 << run.len()) - 1;
        let top = (0..Words::BITS).find(|top| taken & words << top == 0);
        let top = top.unwrap_or(Words::BITS);
        taken |= words << top;
        let bytes = old_size.min(8 * u64::from(run.end)) - 8 * u64::from(run.start);
        frame.size = frame.size.max(8 * u64::from(top) + bytes);
        moved_to.extend(top..top + run.len() as u32);
    }
    for slot in (code.tables.slots.values_mut()).filter(|slot| slot.offset != 0) {
        slot.offset -= 8 * (moved_to[slot.word() as usize] as i16 - slot.word() as i16);
    }
}

/// Adds a spill slot below all the others.
fn add_word(code: &mut Allocated, avoided: Words) -> SlotId {
    let frame = &mut code.frame;
    let word = frame.size.div_ceil(8);
    let avoided_below = avoided.checked_shr(word as u32).unwrap_or(0);
    frame.size = 8 * (word + u64::from(avoided_below.trailing_ones()) + 1);
    frame.contents.push((SlotKind::Spill, 8));
    code.tables.slots.push(Slot {
        offset: -(frame.size as i16),
        ..Slot::new(SlotKind::Spill, 8, 8)
    })
}

fn spill_around(code: &mut Allocated, calls: &[varying::Call], slots: &[SlotId]) {
    for calls in calls
        .chunk_by(|a, b| a.block == b.block)
        .filter(|_| !slots.is_empty())
    {
        let insts = &mut code.blocks[calls[0].block].insts;
        let mut calls = calls.iter().peekable();
        for (index, inst) in std::mem::take(insts).into_iter().enumerate() {
            let spilled = calls
                .next_if(|call| call.index == index)
                .map_or(0, |call| call.spilled);
            let pairs = || places::each(spilled).map(|reg| Reg::ALL[reg]).zip(slots);
            let beside = |op| Inst::anonymous(op, inst.location);
            insts.extend(pairs().map(|(src, &slot)| beside(Op::Spill { slot, src })));
            insts.push(inst);
            insts.extend(pairs().map(|(dst, &slot)| beside(Op::Fill { dst, slot })));
        }
    }
}
