//! Drops what is never used, and moves the rest down to the blocks that use it.
//!
//! Moving down only ever puts a computation after more checks, so the verifier knows at least
//! as much of it. It also shortens live ranges, and the paths that leave early.

use cranelift_codegen::entity::{EntityRef, EntitySet};

use crate::analysis::Needs;
use crate::mir::{BlockId, Cfg, Def, Exit, Op, Src, Ssa, VReg};

/// How far up the dominator tree a search may go, which keeps the pass linear.
const MOST_STEPS: usize = 48;

/// How many values may stay alive in place of one result that is computed later.
const MOST_KEPT_ALIVE: u8 = 4;

pub(crate) fn remove_unused(ssa: &mut Ssa, cfg: &Cfg) {
    let mut used = vec![false; ssa.vregs.len()];
    let mut work = Vec::with_capacity(ssa.vregs.len());
    let mut mark = |work: &mut Vec<VReg>, reg: VReg| {
        if !std::mem::replace(&mut used[reg.index()], true) {
            work.push(reg);
        }
    };
    for inst in ssa
        .insts
        .iter()
        .filter(|inst| inst.is_live() && (inst.is_volatile || inst.op.writes_memory()))
    {
        inst.op.each_use(|reg| mark(&mut work, reg));
    }
    for block in ssa.blocks.values() {
        block.exit.each_use(|reg| mark(&mut work, reg));
    }
    while let Some(reg) = work.pop() {
        match ssa.vregs[reg].def {
            Def::Const(_) => {}
            Def::Inst(index) => ssa.insts[index as usize]
                .op
                .each_use(|reg| mark(&mut work, reg)),
            Def::Param(block, index) => cfg
                .arguments(ssa, block, index)
                .for_each(|reg| mark(&mut work, reg)),
        }
    }

    for inst in ssa
        .insts
        .iter_mut()
        .filter(|inst| !inst.is_volatile && inst.op.dst().is_some_and(|dst| !used[dst.index()]))
    {
        match &mut inst.op {
            Op::Call { dst, .. } => *dst = None,
            Op::Atomic { .. } | Op::LoadAcquire { .. } => {}
            _ => inst.remove(),
        }
    }
    for block in ssa.blocks.keys().skip(1) {
        if ssa.blocks[block]
            .params
            .iter()
            .any(|param| !used[param.index()])
        {
            let params = ssa.blocks[block].params.clone();
            for &pred in cfg.preds(block) {
                let mut params = params.iter();
                ssa.blocks[pred]
                    .args
                    .retain(|_| params.next().is_some_and(|param| used[param.index()]));
            }
            ssa.blocks[block].params.retain(|param| used[param.index()]);
            for (index, &param) in (0..).zip(&ssa.blocks[block].params) {
                ssa.vregs[param].def = Def::Param(block, index);
            }
        }
    }
}

/// Two points have the same epoch if nothing of some kind can happen between them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Epochs {
    calls: u32,
    writes: u32,
    loops: u32,
}

/// The epochs at the start and at the end of each block.
fn epochs(ssa: &Ssa, cfg: &Cfg) -> Vec<(Epochs, Epochs)> {
    let mut epochs = vec![(Epochs::default(), Epochs::default()); ssa.blocks.len()];
    for inst in ssa
        .insts
        .iter()
        .filter(|inst| inst.is_live() && (inst.is_volatile || inst.op.writes_memory()))
    {
        let (own, end) = (
            2 * inst.block.as_u32() + 1,
            &mut epochs[inst.block.index()].1,
        );
        end.writes = own;
        if matches!(inst.op, Op::Call { .. }) {
            end.calls = own;
        }
    }
    for block in ssa.blocks.keys().skip(1) {
        let fresh = 2 * block.as_u32();
        let agreed = |a: u32, b: u32| if a == b { a } else { fresh };
        let incoming = cfg.preds(block).iter().map(|pred| epochs[pred.index()].1);
        let start = match incoming.reduce(|a, b| Epochs {
            calls: agreed(a.calls, b.calls),
            writes: agreed(a.writes, b.writes),
            loops: 0,
        }) {
            Some(start) if !cfg.is_header(block) => Epochs {
                loops: epochs[cfg.idom(block).index()].0.loops,
                ..start
            },
            _ => Epochs {
                calls: fresh,
                writes: fresh,
                loops: fresh,
            },
        };
        let own = epochs[block.index()].1;
        let or_start = |own: u32, start: u32| if own == 0 { start } else { own };
        epochs[block.index()] = (
            start,
            Epochs {
                calls: or_start(own.calls, start.calls),
                writes: or_start(own.writes, start.writes),
                loops: start.loops,
            },
        );
    }
    epochs
}

/// The results that stay where they are, since each stands for too many values that would stay alive.
fn summaries(ssa: &Ssa) -> EntitySet<VReg> {
    let uses = ssa.count_uses();
    let (mut found, mut kept_alive) = (EntitySet::new(), vec![1; ssa.vregs.len()]);
    for inst in ssa.live_insts() {
        let (Op::Alu { dst, .. } | Op::Unary { dst, .. } | Op::Load { dst, .. }) = inst.op else {
            continue;
        };
        let mut count = 0;
        inst.op.each_use(|reg| match uses[reg] {
            _ if ssa.constant(reg).is_some() => {}
            1 => count += kept_alive[reg.index()],
            _ => count += 1,
        });
        if count > MOST_KEPT_ALIVE {
            found.insert(dst);
        } else {
            kept_alive[dst.index()] = count.max(1);
        }
    }
    found
}

pub(crate) fn sink(ssa: &mut Ssa, cfg: &Cfg, needs: &Needs) {
    if ssa.blocks.len() == 1 {
        return;
    }
    let (epochs, is_bounded) = (epochs(ssa, cfg), needs.bounded_by_jumps(ssa));
    let summaries = summaries(ssa);
    // The closest block that dominates every use seen so far.
    let mut latest: Vec<Option<BlockId>> = vec![None; ssa.vregs.len()];
    let note_use = |latest: &mut [Option<BlockId>], reg: VReg, block: BlockId| {
        let entry = &mut latest[reg.index()];
        *entry = Some(entry.map_or(block, |other| cfg.common_dominator(other, block)));
    };
    let is_computed = |ssa: &Ssa, reg: VReg| matches!(ssa.vregs[reg].def, Def::Inst(_));
    let mut is_empty = vec![true; ssa.blocks.len()];
    for inst in ssa.live_insts() {
        is_empty[inst.block.index()] = false;
    }
    for (id, block) in ssa.blocks.iter().rev() {
        block.each_use(|reg| {
            if is_computed(ssa, reg) {
                note_use(&mut latest, reg, id);
            }
        });
    }

    // Whether a call, and whether a write, comes later in each block.
    let mut follows = vec![(false, false); ssa.blocks.len()];
    for index in (0..ssa.insts.len()).rev() {
        let inst = ssa.insts[index];
        if !inst.is_live() {
            continue;
        }
        let mut block = inst.block;
        let (call_follows, write_follows) = &mut follows[block.index()];
        if inst.is_volatile || inst.op.writes_memory() {
            *call_follows |= matches!(inst.op, Op::Call { .. });
            *write_follows = true;
        } else if let Some(dst) = inst.op.dst().filter(|&it| !summaries.contains(it)) {
            let here = epochs[block.index()].1;
            let may_enter = |target: BlockId| {
                let there = epochs[target.index()].0;
                // An edge with code of its own needs a jump of its own.
                let is_bare_edge = is_empty[target.index()]
                    && matches!(ssa.blocks[target].exit, Exit::Jump(_))
                    && cfg.preds(target).len() == 1;
                there.loops == here.loops
                    && (!is_bare_edge || is_bounded[dst.index()])
                    && match inst.op {
                        Op::Load { .. } if !inst.is_readonly => {
                            !*write_follows && there.writes == here.writes
                        }
                        // Two operands would have to outlive a call, in place of one result.
                        Op::Alu {
                            rhs: Src::Reg(_), ..
                        } => !*call_follows && there.calls == here.calls,
                        _ => true,
                    }
            };
            let upwards =
                std::iter::successors(latest[dst.index()], |&target| Some(cfg.idom(target)));
            block = upwards
                .take(MOST_STEPS)
                .take_while(|&target| target > block)
                .find(|&target| may_enter(target))
                .unwrap_or(block);
            ssa.insts[index].block = block;
        }
        inst.op.each_use(|reg| {
            if is_computed(ssa, reg) {
                note_use(&mut latest, reg, block);
            }
        });
    }
}
