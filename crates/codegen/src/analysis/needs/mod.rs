//! Needs, backwards: which bits are observed, and which values the verifier must have bounds for.
//!
//! A bound is needed where a number becomes part of an address, a helper's size, a checked
//! result or the test that ends a loop, and so on back through all that it is computed from.

mod exits;
mod families;
mod uses;

use cranelift_bpf_asm::{AluOp, Size, Width};
use cranelift_codegen::entity::{EntityRef, EntitySet};

pub(crate) use self::exits::{CountedLoops, is_exit};
pub(crate) use self::families::{Families, each_shared};
pub(crate) use self::uses::{Form, Uses};
use super::{Escapes, ranges};
use crate::RelocationTarget;
use crate::collections::Lists;
use crate::job::Job;
use crate::mir::{Addr, CallKind, Cfg, Def, Exit, Op, SlotId, SlotKind, Src, Ssa, Unary, VReg};
use crate::value::Guess;

/// Several such steps stay within the 65,535 bytes in which a check gives a packet pointer a range.
pub(crate) const MOST_PACKET_STEP: u32 = 2047;

/// In rising order of what is asked.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Bounds {
    #[default]
    None,
    /// Those that masks and shifts leave are enough.
    Rough,
    Tight,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Need {
    /// It may be a pointer, and what was added to it must then be bounded.
    as_pointer: bool,
    as_number: Bounds,
}

impl Need {
    const NOTHING: Self = Self::number(Bounds::None);
    const ROUGH: Self = Self::number(Bounds::Rough);
    const TIGHT: Self = Self::number(Bounds::Tight);
    const POINTER: Self = Self {
        as_pointer: true,
        as_number: Bounds::None,
    };

    const fn number(as_number: Bounds) -> Self {
        Self {
            as_pointer: false,
            as_number,
        }
    }

    /// Tells whether that asks for more.
    fn include(&mut self, other: Self) -> bool {
        let both = Self {
            as_pointer: self.as_pointer || other.as_pointer,
            as_number: self.as_number.max(other.as_number),
        };
        std::mem::replace(self, both) != both
    }
}

pub(crate) struct Needs {
    of_reg: Vec<Need>,
    /// What is asked of the values that are stored in each group of slots.
    of_slot: Vec<Need>,
}

impl Needs {
    pub(crate) fn new(job: &Job, ssa: &Ssa, cfg: &Cfg, escapes: &Escapes) -> Self {
        let stores = ssa.live_insts().filter_map(|inst| match inst.op {
            Op::Store { addr, src, .. } => Some((escapes.of_address(addr)?, src.reg()?)),
            _ => None,
        });
        let pairs = ssa
            .blocks
            .values()
            .filter_map(|block| compared(&block.exit));
        let pairs: Vec<_> = pairs.flat_map(|[a, b]| [(a, b), (b, a)]).collect();
        let mut search = Search {
            ssa,
            cfg,
            escapes,
            stored: &Lists::new(ssa.tables.slots.len(), &stores.collect::<Vec<_>>()),
            compared: &Lists::new(ssa.vregs.len(), &pairs),
            needs: Needs {
                of_reg: vec![Need::NOTHING; ssa.vregs.len()],
                of_slot: vec![Need::NOTHING; ssa.tables.slots.len()],
            },
            work: Vec::with_capacity(ssa.vregs.len()),
        };
        search.start(job);
        while let Some(reg) = search.work.pop() {
            search.follow(reg);
        }
        search.needs
    }

    fn bounds(&self, reg: VReg) -> Bounds {
        self.of_reg
            .get(reg.index())
            .map_or(Bounds::None, |it| it.as_number)
    }

    pub(crate) fn is_bounded(&self, reg: VReg) -> bool {
        self.bounds(reg) >= Bounds::Rough
    }

    /// Whether it is worth more instructions to keep its bounds through an extension or a shift.
    pub(crate) fn is_tightly_bounded(&self, reg: VReg) -> bool {
        self.bounds(reg) == Bounds::Tight
    }

    /// Whether the verifier must know what is stored in a group of slots.
    pub(crate) fn is_tracked(&self, group: SlotId) -> bool {
        self.of_slot[group.index()] != Need::NOTHING
    }

    /// The registers that are computed from one whose bound is needed and comes from a jump.
    pub(crate) fn bounded_by_jumps(&self, ssa: &Ssa) -> Vec<bool> {
        let mut found = vec![false; ssa.vregs.len()];
        for block in ssa.blocks.values() {
            (block.exit).each_use(|reg| found[reg.index()] = self.is_bounded(reg));
        }
        for inst in ssa.live_insts() {
            if let Op::Unary { dst, .. } | Op::Alu { dst, .. } = inst.op {
                (inst.op).each_use(|reg| found[dst.index()] |= found[reg.index()]);
            }
        }
        found
    }

    /// The registers from whose lower half a bound is computed, here or perhaps in another function.
    pub(crate) fn bounded_halves(&self, ssa: &Ssa, cfg: &Cfg) -> EntitySet<VReg> {
        let mut work = Vec::new();
        for inst in ssa.live_insts() {
            match inst.op {
                Op::Alu {
                    width: Width::W64, ..
                } => {}
                Op::Alu { dst, .. } | Op::Unary { dst, .. } if self.is_bounded(dst) => {
                    inst.op.each_use(|reg| work.push(reg));
                }
                Op::Call {
                    kind: CallKind::Linked(_),
                    args,
                    ..
                } => {
                    work.extend(args.iter());
                }
                Op::Store { size, src, addr } if size == Size::DW && ssa.may_be_a_frame(addr) => {
                    work.extend(src.reg());
                }
                _ => {}
            }
        }
        for block in ssa.blocks.values() {
            if let Exit::Return(result) = block.exit {
                work.extend(result);
            }
        }
        let mut found = EntitySet::new();
        while let Some(reg) = work.pop() {
            if self.is_bounded(reg)
                && found.insert(reg)
                && !matches!(ssa.operation(reg), Some(Op::Unary { .. }))
            {
                ssa.each_source(cfg, reg, |source| work.push(source));
            }
        }
        found
    }
}

/// The arguments of a call that may be any number, as bits, besides those that its kind tells of.
fn unchecked_args(job: &Job, ssa: &Ssa, kind: CallKind) -> u8 {
    let CallKind::Linked(callee) = kind else {
        return 0;
    };
    match &ssa.tables.references[callee] {
        RelocationTarget::Symbol(name) => job.environment.unchecked_args(name),
        &RelocationTarget::Function(index)
            if job.interfaces.get(index).is_some_and(|it| it.is_global) =>
        {
            u8::MAX
        }
        _ => 0,
    }
}

fn compared(exit: &Exit<VReg>) -> Option<[VReg; 2]> {
    let test = exit.compare()?;
    Some([test.lhs, test.rhs.reg()?])
}

struct Search<'a> {
    ssa: &'a Ssa,
    cfg: &'a Cfg,
    escapes: &'a Escapes,
    /// What is stored in each group of slots.
    stored: &'a Lists<VReg>,
    /// The registers that a jump compares with each.
    compared: &'a Lists<VReg>,
    needs: Needs,
    work: Vec<VReg>,
}

impl Search<'_> {
    fn ask(&mut self, reg: VReg, mut need: Need) {
        if self.ssa.vregs[reg].guess.is_pointer() && need != Need::NOTHING {
            need = Need::POINTER;
        }
        if self.needs.of_reg[reg.index()].include(need) {
            self.work.push(reg);
        }
    }

    fn ask_of_slot(&mut self, group: SlotId, need: Need) {
        if !self.ssa.tables.slots[group].forgets && self.needs.of_slot[group.index()].include(need)
        {
            (self.stored.of(group).iter()).for_each(|&value| self.ask(value, need));
        }
    }

    fn start(&mut self, job: &Job) {
        let ssa = self.ssa;
        for inst in ssa.live_insts() {
            if let Some(base) = inst.op.addr().and_then(|addr| addr.base()) {
                self.ask(base, Need::POINTER);
                // This may be a result, on its way to a caller's frame.
                if let Op::Store { src, .. } = inst.op
                    && let Src::Reg(src) = src
                    && job.interface.has_callers
                    && ssa.vregs[base].guess == Guess::Unknown
                {
                    self.ask(src, Need::TIGHT);
                }
            } else if let Op::Store {
                addr: Addr::Argument(_),
                src: Src::Reg(src),
                ..
            } = inst.op
            {
                self.ask(src, Need::TIGHT);
            } else if let Op::Call { kind, args, .. } = inst.op
                && !matches!(kind, CallKind::Packet(..))
            {
                let unchecked = unchecked_args(job, ssa, kind);
                for (index, arg) in args.iter().enumerate() {
                    let is_bounded = kind.needs_bound(index) && unchecked >> index & 1 == 0;
                    self.ask(
                        arg,
                        if is_bounded {
                            Need::TIGHT
                        } else {
                            Need::POINTER
                        },
                    );
                }
            }
        }
        for (slot, data) in &ssa.tables.slots {
            if self.escapes.is_read_elsewhere(slot) || data.kind == SlotKind::Temporary {
                self.ask_of_slot(slot, Need::TIGHT);
            }
        }
        let counted = CountedLoops::new(ssa, self.cfg);
        for (id, block) in &ssa.blocks {
            let need = match block.exit {
                Exit::Return(_) if job.interface.result_is_bounded => Need::TIGHT,
                _ if !is_exit(ssa, self.cfg, id) => Need::NOTHING,
                _ if counted.is_early_exit(ssa, id) => Need::ROUGH,
                _ => Need::TIGHT,
            };
            block.exit.each_use(|reg| self.ask(reg, need));
            // A packet check bounds the pointer from which its operand was computed.
            if let Some(pair) = compared(&block.exit)
                && (pair.iter()).any(|&reg| ssa.vregs[reg].guess == Guess::Packet)
            {
                (pair.into_iter()).for_each(|reg| self.ask(reg, Need::POINTER));
            }
        }
    }

    /// Whether a sum moves a packet pointer by little. Only a check that follows gives it a range.
    fn is_step_in_packet(&self, [a, b]: [VReg; 2]) -> bool {
        [(a, b), (b, a)].into_iter().any(|(pointer, step)| {
            self.ssa.vregs[pointer].guess == Guess::Packet
                && (ranges::greatest_by_masks(self.ssa, self.cfg, step))
                    .is_some_and(|it| it <= MOST_PACKET_STEP)
        })
    }

    fn follow(&mut self, reg: VReg) {
        use AluOp::*;
        let (ssa, need) = (self.ssa, self.needs.of_reg[reg.index()]);
        (self.compared.of(reg).iter()).for_each(|&other| self.ask(other, need));
        let of_sources = match ssa.operation(reg) {
            None if matches!(ssa.vregs[reg].def, Def::Const(_)) => return,
            None => need,
            Some(Op::Load { addr, .. }) => {
                let group = self.escapes.of_address(addr);
                return group
                    .into_iter()
                    .for_each(|group| self.ask_of_slot(group, need));
            }
            Some(Op::Alu {
                op,
                width,
                lhs,
                rhs,
                ..
            }) => match (op, width, rhs) {
                (Add | Sub, Width::W64, Src::Imm(_)) => need,
                (Add, Width::W64, Src::Reg(rhs))
                    if need.as_number < Bounds::Tight && self.is_step_in_packet([lhs, rhs]) =>
                {
                    Need::ROUGH
                }
                (Add | Sub, Width::W64, Src::Reg(_)) if need.as_pointer => Need::TIGHT,
                // The verifier knows nothing of these, whatever it knew of their operands.
                (Div | SDiv | Mod | SMod, ..) => return,
                _ => Need::number(need.as_number),
            },
            Some(Op::Unary { op, .. }) => match op {
                Unary::Copy | Unary::Opaque | Unary::Patched(Add, Width::W64, _) => need,
                Unary::Swap(_) | Unary::Cast(_) => return,
                _ => Need::number(need.as_number),
            },
            Some(_) => return,
        };
        ssa.each_source(self.cfg, reg, |source| self.ask(source, of_sources));
    }
}
