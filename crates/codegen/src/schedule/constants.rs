//! Gives each use of a constant a definition.
//!
//! Uses share one where that saves slots and a register is to spare all the way. Otherwise each
//! gets its own, since making a constant again is never dearer than spilling it.

use std::cmp::Reverse;

use cranelift_bpf_asm::Size;
use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::SourceLoc;

use crate::analysis::pressure::{live_until, spanning_values};
use crate::job::Job;
use crate::mir::{
    Addr, BlockId, Cfg, Constant, Constraint, Def, Exit, Op, Src, Ssa, SsaInst, VReg,
};
use crate::value::is_short;

/// How many values may be live across a call, and anywhere else. The allocator needs some room.
const ACROSS_CALLS: i32 = 4;
const ELSEWHERE: i32 = 8;

/// How many times over all the positions may be searched, which keeps the pass linear.
const MOST_SEARCHES: usize = 64;

/// A use that would be shorter if the constant were in a register already.
#[derive(Clone, Copy)]
struct Use {
    constant: VReg,
    position: u32,
    block: BlockId,
    saving: u32,
}

/// At a position, a register that stands for a constant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Binding {
    position: u32,
    constant: VReg,
    reg: VReg,
}

#[derive(Default)]
struct Plan {
    definitions: Vec<Binding>,
    uses: Vec<Binding>,
}

fn slots_to_make(constant: Constant) -> u32 {
    match constant {
        Constant::Int(_, value) if is_short(value) => 1,
        Constant::Core { form, .. } if !form.is_wide() => 1,
        _ => 2,
    }
}

/// Two stores of immediates are shorter than a wide constant and its store.
fn halved(ssa: &Ssa, inst: &SsaInst, big_endian: bool) -> Option<[Op<VReg>; 2]> {
    let Op::Store {
        size: Size::DW,
        addr: Addr::Slot(slot, offset),
        src: Src::Reg(src),
    } = inst.op
    else {
        return None;
    };
    let Constant::Int(_, value) = ssa.constant(src).filter(|_| inst.stores_bytes)? else {
        return None;
    };
    let halves = if big_endian {
        [value >> 32, value]
    } else {
        [value, value >> 32]
    };
    Some([0, 1].map(|half| Op::Store {
        size: Size::W,
        addr: Addr::Slot(slot, offset + 4 * half as i16),
        src: Src::Imm(halves[half] as i32),
    }))
}

pub(crate) fn place_constants(job: &Job, ssa: &mut Ssa, cfg: &Cfg) {
    let mut plan = plan_sharing(ssa, cfg);
    plan.definitions.sort_unstable();
    plan.uses.sort_unstable();
    let capacity = ssa.insts.len() * 5 / 4;
    let old = std::mem::replace(&mut ssa.insts, Vec::with_capacity(capacity));
    let old_starts = std::mem::take(&mut ssa.starts);
    let mut placer = Placer {
        ssa,
        definitions: &plan.definitions,
        uses: &plan.uses,
        block: BlockId::new(0),
        location: SourceLoc::default(),
    };
    let mut starts = Vec::with_capacity(old_starts.len());
    for (index, range) in old_starts.windows(2).enumerate() {
        placer.block = BlockId::new(index);
        starts.push(placer.ssa.insts.len() as u32);
        for (position, &inst) in
            (range[0] + index as u32..).zip(&old[range[0] as usize..range[1] as usize])
        {
            placer.advance(position, inst.location);
            match halved(placer.ssa, &inst, job.is_big_endian()) {
                Some(halves) => placer
                    .ssa
                    .insts
                    .extend(halves.map(|op| SsaInst { op, ..inst })),
                None => placer.place(position, inst),
            }
        }
        placer.finish_block(range[1] + index as u32);
    }
    starts.push(ssa.insts.len() as u32);
    ssa.starts = starts;
}

fn profitable_uses(ssa: &Ssa) -> Vec<Use> {
    let mut uses = Vec::new();
    for (block, data) in &ssa.blocks {
        let mut note = |position: u32, constant: VReg, constraint: Constraint| {
            if let Some(value) = ssa.constant(constant) {
                let saving = slots_to_make(value) - u32::from(constraint != Constraint::Use);
                uses.extend((saving > 0).then_some(Use {
                    constant,
                    position,
                    block,
                    saving,
                }));
            }
        };
        for (position, inst) in ssa.scheduled(block).filter(|(_, inst)| !inst.stores_bytes) {
            inst.op
                .map(|reg, constraint| note(position, reg, constraint));
        }
        data.exit
            .map(|reg, constraint| note(ssa.exit_position(block), reg, constraint));
    }
    uses.sort_by_key(|found| found.constant);
    uses
}

/// How many registers are to spare from just after each position to the next.
fn spare_registers(ssa: &Ssa, cycles: &[(u32, u32)]) -> Vec<i32> {
    let mut spare = spanning_values(ssa, cycles);
    spare.iter_mut().for_each(|live| *live = ELSEWHERE - *live);
    for (position, inst) in ssa.blocks.keys().flat_map(|block| ssa.scheduled(block)) {
        if matches!(inst.op, Op::Call { .. }) {
            spare[position as usize] -= ELSEWHERE - ACROSS_CALLS;
        }
    }
    spare
}

fn plan_sharing(ssa: &mut Ssa, cfg: &Cfg) -> Plan {
    let uses = profitable_uses(ssa);
    let savings = |uses: &[Use]| uses.iter().map(|found| found.saving).sum::<u32>();
    let cost = |ssa: &Ssa, uses: &[Use]| ssa.constant(uses[0].constant).map_or(0, slots_to_make);
    let mut candidates: Vec<&[Use]> = uses
        .chunk_by(|a, b| a.constant == b.constant)
        .filter(|uses| savings(uses) > cost(ssa, uses))
        .collect();
    let mut plan = Plan::default();
    if candidates.is_empty() {
        return plan;
    }
    candidates.sort_by_cached_key(|uses| Reverse(savings(uses)));
    let cycles = cfg.cycle_spans(ssa);
    let mut spare = spare_registers(ssa, &cycles);
    let mut budget = MOST_SEARCHES * spare.len();

    for mut uses in candidates {
        while let Some(&first) = uses.first() {
            // The run grows while the positions from `start` to `end` all have a register to spare.
            let (mut block, mut start, mut end, mut length) =
                (first.block, first.position, first.position, 1);
            for next in &uses[1..] {
                let dominator = cfg.common_dominator(block, next.block);
                let from = match ssa.constant(first.constant) {
                    _ if dominator == block => start,
                    // It stays behind whatever test guards it.
                    Some(Constant::Core { .. }) => break,
                    _ => ssa.exit_position(dominator),
                };
                let to = end.max(live_until(from, next.position, &cycles));
                let mut added = (from..start)
                    .chain(end..to)
                    .inspect(|_| budget = budget.saturating_sub(1));
                if !added.all(|position| spare[position as usize] > 0) || budget == 0 {
                    break;
                }
                (block, start, end, length) = (dominator, from, to, length + 1);
            }
            let run;
            (run, uses) = uses.split_at(length);
            if savings(run) > cost(ssa, run) {
                spare[start as usize..end as usize]
                    .iter_mut()
                    .for_each(|spare| *spare -= 1);
                let reg = ssa.vregs.push(ssa.vregs[first.constant]);
                plan.definitions.push(Binding {
                    position: start,
                    constant: first.constant,
                    reg,
                });
                plan.uses.extend(run.iter().map(|found| Binding {
                    position: found.position,
                    constant: found.constant,
                    reg,
                }));
            } else if budget == 0 {
                return plan;
            }
        }
    }
    plan
}

struct Placer<'a> {
    ssa: &'a mut Ssa,
    /// What is left of the plan.
    definitions: &'a [Binding],
    uses: &'a [Binding],
    block: BlockId,
    location: SourceLoc,
}

impl Placer<'_> {
    fn advance(&mut self, position: u32, location: SourceLoc) {
        self.location = location;
        while let Some(definition) = self
            .definitions
            .first()
            .filter(|definition| definition.position == position)
        {
            self.define(definition.reg);
            self.definitions = &self.definitions[1..];
        }
        while self
            .uses
            .first()
            .is_some_and(|found| found.position < position)
        {
            self.uses = &self.uses[1..];
        }
    }

    fn define(&mut self, dst: VReg) {
        if let Some(value) = self.ssa.constant(dst) {
            self.push(SsaInst::new(
                Op::Const { dst, value },
                self.block,
                self.location,
            ));
        }
    }

    fn push(&mut self, inst: SsaInst) {
        if let Some(dst) = inst.op.dst() {
            self.ssa.vregs[dst].def = Def::Inst(self.ssa.insts.len() as u32);
        }
        self.ssa.insts.push(inst);
    }

    fn place(&mut self, position: u32, inst: SsaInst) {
        let is_direct = inst.op.takes_constants();
        let op = inst.op.map(|reg, constraint| {
            if constraint.is_def() {
                reg
            } else {
                self.operand(position, reg, is_direct)
            }
        });
        self.push(SsaInst { op, ..inst });
    }

    fn finish_block(&mut self, position: u32) {
        let exit = self.ssa.blocks[self.block].exit;
        self.advance(position, self.ssa.blocks[self.block].location);
        self.ssa.blocks[self.block].exit =
            exit.map(|reg, _| self.operand(position, reg, matches!(exit, Exit::Return(_))));
        for index in 0..self.ssa.blocks[self.block].args.len() {
            self.ssa.blocks[self.block].args[index] =
                self.operand(position, self.ssa.blocks[self.block].args[index], false);
        }
    }

    /// A constant that `is_direct` is put straight into its fixed register, after allocation.
    fn operand(&mut self, position: u32, reg: VReg, is_direct: bool) -> VReg {
        if self.ssa.constant(reg).is_none() {
            return reg;
        }
        match self
            .uses
            .iter()
            .take_while(|found| found.position == position)
            .find(|found| found.constant == reg)
        {
            Some(found) => found.reg,
            None if is_direct => reg,
            None => {
                let own = self.ssa.vregs.push(self.ssa.vregs[reg]);
                self.define(own);
                own
            }
        }
    }
}
