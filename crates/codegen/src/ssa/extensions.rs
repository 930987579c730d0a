//! Keeps a range through an extension.
//!
//! A mask makes the verifier forget a number's least value and round its greatest up. A pair of
//! shifts makes it forget a range that may be negative, and older verifiers then round the range of
//! the lower half too, which is the one that a 32-bit operation starts from. So where a number may
//! already have a range, a jump passes over the extension if it would change nothing. The verifier
//! decides that jump from the range, and never sees the extension.

use cranelift_bpf_asm::{AluOp, JumpCond, NarrowSize, Size, Width};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};

use super::cfg::Cfg;
use crate::mir::{
    Addr, BlockId, CallKind, Constant, Def, ENTRY, Exit, Extension, Op, Region, Src, Ssa, Test,
    Unary, VReg,
};
use crate::program::Job;
use crate::{Feature, KernelVersion};

/// The narrowest width that the verifier's range for a register may fit in. A guess that is too
/// low costs a jump, and never a wrong result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// On each path the verifier knows the very value, and so loses nothing.
    Exact,
    Bits(u32),
}

const ANY_RANGE: Fit = Fit::Bits(0);
const NO_RANGE: Fit = Fit::Bits(64);

impl Fit {
    fn map(self, f: impl Fn(u32) -> u32) -> Fit {
        match self {
            Fit::Exact => self,
            Fit::Bits(bits) => Fit::Bits(f(bits)),
        }
    }
}

pub(super) fn keep_ranges(job: &Job, ssa: &mut Ssa, cfg: &Cfg, is_bounded: impl Fn(VReg) -> bool) {
    sign_merged_constants(ssa, cfg);
    let needed = |op| extension(op).filter(|_| op.dst().is_some_and(&is_bounded));
    let insts = || {
        (0..)
            .zip(&ssa.insts)
            .filter(|(_, inst)| inst.is_reachable())
    };
    if !insts().any(|(_, inst)| needed(inst.op).is_some()) {
        return;
    }
    let lower_half_matters = lower_halves_that_matter(ssa, cfg, &is_bounded);
    // Shifts lose an i32's range on 5.10 if it may be negative. A level below v3 may be meant for it.
    let target = job.isa.target;
    let shifts_lose_words = match target.kernel() {
        Some(kernel) => kernel < KernelVersion::new(6, 1),
        None => !target.has(Feature::FetchAtomics),
    };
    let mut fits = Fits::new(
        ssa,
        cfg,
        job.interface().is_internal && job.interface().has_callers,
    );
    let mut changes: Vec<(usize, _)> = Vec::new();
    for (index, inst) in insts() {
        let Some(dst) = inst.op.dst() else { continue };
        let mut fit = fits.of_result(inst.op);
        if let Some((src, size, signed)) = needed(inst.op) {
            let bits = Size::from(size).bits();
            let has_range = (ANY_RANGE..Fit::Bits(bits)).contains(&fits.of(src));
            let known = ssa.vregs[src].known.actual;
            let how = match (signed, has_range) {
                (true, _) if size == NarrowSize::W => (has_range
                    && (shifts_lose_words || lower_half_matters.contains(dst)))
                .then_some(Extension::SignOfWord),
                (true, true) => Some(Extension::Sign),
                (true, false) => (fit != Fit::Exact && lower_half_matters.contains(dst))
                    .then_some(Extension::SignByMask),
                (false, false) => None,
                (false, true) if known.is_signed(bits) => Some(Extension::ZeroOfSigned),
                (false, true) if known.is_unsigned(31) => Some(Extension::ZeroOfNatural),
                (false, true) => Some(Extension::Zero),
            };
            if let Some(how) = how {
                fit = fit.min(fits.of(src));
                let op = Unary::Extend(how, size);
                changes.push((index, Op::Unary { op, dst, src }));
            }
        }
        fits.set(dst, fit);
    }
    for (index, op) in changes {
        ssa.insts[index].op = op;
    }
}

/// A signed clamp merges a sign-extended number with a narrow constant. With the constant's sign
/// extended too, the result needs no extension.
fn sign_merged_constants(ssa: &mut Ssa, cfg: &Cfg) {
    let mut uses = None;
    for index in 0..ssa.insts.len() {
        let inst = ssa.insts[index];
        let (Some((src, size, true)), Some(dst)) = (extension(inst.op), inst.op.dst()) else {
            continue;
        };
        let Def::Param(block, position) = ssa.vregs[src].def else {
            continue;
        };
        let signed = |argument| match ssa.constant(argument) {
            Some(Constant::Int(_, value)) => Some(Size::from(size).sign_extend(value) as u64),
            _ => None,
        };
        let can_be_signed = |argument| {
            signed(argument).is_some()
                || ssa.vregs[argument]
                    .known
                    .seen
                    .is_signed(Size::from(size).bits())
        };
        // Another use of the parameter might read the bits that change.
        if !inst.is_reachable()
            || block == ENTRY
            || !arguments(ssa, cfg, block, position).all(can_be_signed)
            || uses.get_or_insert_with(|| count_uses(ssa))[src] > 1
        {
            continue;
        }
        let values: Vec<_> = arguments(ssa, cfg, block, position).map(signed).collect();
        for (&pred, value) in cfg.preds(block).iter().zip(values) {
            if let Some(value) = value {
                ssa.blocks[pred].args[position as usize] =
                    ssa.new_constant(Constant::Int(Width::W64, value));
            }
        }
        ssa.vregs[src].known = ssa.vregs[dst].known;
        let op = Unary::Copy;
        ssa.insts[index].op = Op::Unary { op, dst, src };
    }
}

fn count_uses(ssa: &Ssa) -> SecondaryMap<VReg, u32> {
    let mut uses = SecondaryMap::new();
    for inst in ssa.insts.iter().filter(|inst| inst.is_reachable()) {
        inst.op.each_use(|reg| uses[reg] += 1);
    }
    for block in ssa.blocks.values() {
        block.exit.each_use(|reg| uses[reg] += 1);
        block.args.iter().for_each(|&reg| uses[reg] += 1);
    }
    uses
}

/// The operand and the size of an extension that can lose a range, and whether it is signed.
fn extension(op: Op<VReg>) -> Option<(VReg, NarrowSize, bool)> {
    match op {
        Op::Alu {
            op: AluOp::And,
            width: Width::W32,
            lhs,
            rhs,
            ..
        } => match rhs {
            Src::Imm(0xff) => Some((lhs, NarrowSize::B, false)),
            Src::Imm(0xffff) => Some((lhs, NarrowSize::H, false)),
            _ => None,
        },
        Op::Unary {
            op: Unary::SignExtend(size) | Unary::ShiftPair(size),
            src,
            ..
        } => Some((src, size, true)),
        _ => None,
    }
}

/// Whether an argument or a result of a static call may pass through `addr`.
fn may_be_a_frame(ssa: &Ssa, addr: Addr<VReg>) -> bool {
    (addr.base()).is_none_or(|base| ssa.vregs[base].region == Region::Unknown)
}

fn arguments(ssa: &Ssa, cfg: &Cfg, block: BlockId, index: u32) -> impl Iterator<Item = VReg> {
    let preds = cfg.preds(block).iter();
    preds.map(move |&pred| ssa.blocks[pred].args[index as usize])
}

/// The registers from whose lower half a bound is computed, here or perhaps in another function.
fn lower_halves_that_matter(
    ssa: &Ssa,
    cfg: &Cfg,
    is_bounded: impl Fn(VReg) -> bool,
) -> EntitySet<VReg> {
    let mut work = Vec::new();
    for inst in ssa.insts.iter().filter(|inst| inst.is_reachable()) {
        match inst.op {
            Op::Alu {
                width: Width::W32,
                dst,
                ..
            }
            | Op::Unary { dst, .. }
                if is_bounded(dst) =>
            {
                inst.op.each_use(|reg| work.push(reg));
            }
            Op::Call {
                kind: CallKind::Linked(_),
                args,
                ..
            } => work.extend(args.iter()),
            Op::Store {
                size: Size::DW,
                src: Src::Reg(src),
                addr,
            } if may_be_a_frame(ssa, addr) => work.push(src),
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
        let is_pointer = matches!(ssa.vregs[reg].region, Region::Stack | Region::Memory);
        if is_pointer || !is_bounded(reg) || !found.insert(reg) {
            continue;
        }
        match (ssa.vregs[reg].def, ssa.defining(reg).map(|inst| inst.op)) {
            (Def::Param(block, index), _) => work.extend(arguments(ssa, cfg, block, index)),
            (_, Some(op @ Op::Alu { .. })) => op.each_use(|operand| work.push(operand)),
            _ => {}
        }
    }
    found
}

struct Fits<'a> {
    ssa: &'a Ssa,
    cfg: &'a Cfg,
    tested: EntitySet<VReg>,
    /// What the function's parameters fit in.
    from_caller: Fit,
    of_reg: SecondaryMap<VReg, Option<Fit>>,
}

impl<'a> Fits<'a> {
    fn new(ssa: &'a Ssa, cfg: &'a Cfg, follows_callers: bool) -> Self {
        let mut tested = EntitySet::new();
        for block in ssa.blocks.values() {
            if let Exit::Branch(Test::Compare { cond, .. }, _) = block.exit
                && cond != JumpCond::Set
            {
                block.exit.each_use(|reg| _ = tested.insert(reg));
            }
        }
        Fits {
            ssa,
            cfg,
            tested,
            from_caller: if follows_callers { ANY_RANGE } else { NO_RANGE },
            of_reg: SecondaryMap::new(),
        }
    }

    fn set(&mut self, reg: VReg, fit: Fit) -> Fit {
        let most = if self.tested.contains(reg) {
            ANY_RANGE
        } else {
            NO_RANGE
        };
        *self.of_reg[reg].insert(fit.min(most))
    }

    fn of(&mut self, reg: VReg) -> Fit {
        match (self.of_reg[reg], self.ssa.vregs[reg].def) {
            (Some(fit), _) => fit,
            (None, Def::Const(_)) => Fit::Exact,
            (None, Def::Param(ENTRY, _)) => self.set(reg, self.from_caller),
            (None, Def::Param(block, index)) => {
                let fits = arguments(self.ssa, self.cfg, block, index)
                    .filter(|&argument| !self.is_constant_or_step(argument, reg))
                    .map(|argument| self.of_reg[argument].unwrap_or(ANY_RANGE));
                let fit = fits.filter(|&fit| fit != Fit::Exact).min();
                self.set(reg, fit.unwrap_or(Fit::Exact))
            }
            (None, _) => ANY_RANGE,
        }
    }

    /// Whether `reg` is a constant, or is `counter` moved by one.
    fn is_constant_or_step(&self, mut reg: VReg, counter: VReg) -> bool {
        // An addition, and an extension on each side of it.
        for _ in 0..3 {
            reg = match self.ssa.defining(reg).map(|inst| inst.op) {
                Some(
                    Op::Unary { src, .. }
                    | Op::Alu {
                        lhs: src,
                        rhs: Src::Imm(_),
                        ..
                    },
                ) => src,
                _ => break,
            };
        }
        reg == counter || self.ssa.constant(reg).is_some()
    }

    fn of_result(&mut self, op: Op<VReg>) -> Fit {
        if let Some((src, size, _)) = extension(op) {
            let bits = Size::from(size).bits();
            let keeps = |before: u32| {
                if size == NarrowSize::W {
                    before.min(bits)
                } else {
                    bits
                }
            };
            return self.of(src).map(keeps);
        }
        match op {
            Op::Alu {
                op,
                width,
                lhs,
                rhs,
                ..
            } => match (op, rhs) {
                (AluOp::Add | AluOp::Sub | AluOp::Mul, Src::Reg(rhs)) => {
                    self.of(lhs).max(self.of(rhs))
                }
                (AluOp::Add | AluOp::Sub | AluOp::Mul | AluOp::Lsh, Src::Imm(_)) => self.of(lhs),
                (AluOp::Rsh | AluOp::Arsh, Src::Imm(count)) => {
                    (self.of(lhs)).map(|bits| bits.min(width.bits()).saturating_sub(count as u32))
                }
                (AluOp::And, Src::Imm(mask)) => {
                    self.of(lhs).map(|bits| bits.min(32 - mask.leading_zeros()))
                }
                _ => NO_RANGE,
            },
            Op::Unary {
                op: Unary::Neg(_) | Unary::Swap(_),
                ..
            } => NO_RANGE,
            Op::Unary { src, .. } => self.of(src),
            Op::Load {
                size: Size::DW,
                addr,
                ..
            } if may_be_a_frame(self.ssa, addr) => {
                addr.base().map_or(ANY_RANGE, |_| self.from_caller)
            }
            Op::Load { size, .. } => Fit::Bits(size.bits()),
            Op::Call {
                kind: CallKind::Linked(_),
                ..
            } => ANY_RANGE,
            _ => NO_RANGE,
        }
    }
}
