//! Refuses a function with far more live values than a frame holds, before time is spent on it.

use cranelift_codegen::entity::{EntityRef, SecondaryMap};

use crate::abi::STACK_LIMIT;
use crate::job::Job;
use crate::mir::{BlockId, Cfg, REGISTERS, Ssa, VReg};
use crate::{CompileError, ErrorKind};

/// Twice what the registers and a frame hold, since a copy may turn out to need no place.
const MOST_LIVE: usize = 2 * (REGISTERS + STACK_LIMIT as usize / 8);

/// The function is scheduled.
pub(crate) fn check(job: &Job, ssa: &Ssa, cfg: &Cfg) -> Result<(), CompileError> {
    if ssa.vregs.len() <= MOST_LIVE || most_spanned(ssa, cfg) <= MOST_LIVE || !is_crowded(ssa, cfg)
    {
        return Ok(());
    }
    let cause = format!(
        "the frame needs more than {} bytes of stack, and the kernel allows {STACK_LIMIT}: \
         over {MOST_LIVE} values are live at once",
        8 * (MOST_LIVE - REGISTERS)
    );
    Err(job.error(ErrorKind::StackOverflow, cause))
}

/// For each position, how many values are defined at or before it and used after it. That is at
/// least the number that are live there.
pub(crate) fn spanning_values(ssa: &Ssa, cycles: &[(u32, u32)]) -> Vec<i32> {
    let mut spans = vec![(0, 0); ssa.vregs.len()];
    for (id, block) in &ssa.blocks {
        for param in &block.params {
            spans[param.index()].0 = ssa.first_position(id);
        }
        for (position, inst) in ssa.scheduled(id) {
            inst.op.each_use(|reg| spans[reg.index()].1 = position);
            if let Some(dst) = inst.op.dst() {
                spans[dst.index()].0 = position + 1;
            }
        }
        block.each_use(|reg| spans[reg.index()].1 = ssa.exit_position(id));
    }
    let mut counts = vec![0; ssa.insts.len() + ssa.blocks.len() + 1];
    for (reg, &(first, last)) in ssa.vregs.keys().zip(&spans) {
        if first <= last && ssa.constant(reg).is_none() {
            counts[first as usize] += 1;
            counts[live_until(first, last, cycles) as usize] -= 1;
        }
    }
    for position in 1..counts.len() {
        counts[position] += counts[position - 1];
    }
    counts
}

/// A value that is used in a loop, and made before it, lives to the loop's end.
pub(crate) fn live_until(first: u32, last: u32, cycles: &[(u32, u32)]) -> u32 {
    match cycles.get(cycles.partition_point(|&(_, end)| end < last)) {
        Some(&(start, end)) if first < start && start <= last => end,
        _ => last,
    }
}

fn most_spanned(ssa: &Ssa, cfg: &Cfg) -> usize {
    let counts = spanning_values(ssa, &cfg.cycle_spans(ssa));
    counts.into_iter().max().unwrap_or(0) as usize
}

/// Exact liveness, one value at a time. It stops at the first block that has too many, and so is linear.
fn is_crowded(ssa: &Ssa, cfg: &Cfg) -> bool {
    let uses = ssa.uses(|block, _| block);
    let mut live_out = SecondaryMap::<BlockId, Vec<VReg>>::new();
    let mut work = Vec::new();
    for (reg, home) in (ssa.vregs.keys()).filter_map(|reg| Some((reg, ssa.home(reg)?))) {
        work.extend(uses.of(reg).iter().filter(|&&block| block != home));
        while let Some(block) = work.pop() {
            for &pred in cfg.preds(block) {
                if live_out[pred].last() != Some(&reg) {
                    live_out[pred].push(reg);
                    work.extend(Some(pred).filter(|&pred| pred != home));
                }
                if live_out[pred].len() > MOST_LIVE {
                    return true;
                }
            }
        }
    }
    let mut live_in = SecondaryMap::<VReg, Option<BlockId>>::new();
    ssa.blocks.iter().any(|(id, block)| {
        let mut count = 0;
        let mut set = |reg: VReg, is_live: bool| {
            let now = Some(id).filter(|_| is_live && ssa.constant(reg).is_none());
            count += usize::from(now.is_some());
            count -= usize::from(std::mem::replace(&mut live_in[reg], now) == Some(id));
            count
        };
        let mut most = block.params.len();
        live_out[id]
            .iter()
            .for_each(|&reg| most = most.max(set(reg, true)));
        block.each_use(|reg| most = most.max(set(reg, true)));
        for inst in ssa.insts_of(id).iter().rev() {
            inst.op.dst().map(|dst| set(dst, false));
            inst.op.each_use(|reg| most = most.max(set(reg, true)));
        }
        most > MOST_LIVE
    })
}
