//! Builds machine IR for the lowering rules. It folds constants, gives each register its range and
//! its provenance, and reuses earlier results. It never hoists or reassociates, so a check and its
//! uses keep the order in which they were written.

mod cond;
mod refine;

use cranelift_bpf_asm::{AluOp, Width};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{self, SourceLoc, Type};
use rustc_hash::FxHashMap;

pub(crate) use self::cond::Cond;
use self::cond::Conds;
use self::refine::Outcomes;
use crate::RelocationTarget;
use crate::analysis::sharing::Sharing;
use crate::analysis::{provenance, ranges};
use crate::clif::Flow;
use crate::job::Job;
use crate::mir::{
    Addr, BlockId, Constant, Def, ENTRY, Op, Rank, RefId, Slot, SlotId, SlotKind, Src, Ssa,
    SsaInst, Unary, VReg, VRegData,
};
use crate::target::Quirk;
use crate::value::{Guess, Known, Pointee, Provenance, numbers};

pub(crate) struct Builder<'a> {
    job: &'a Job<'a>,
    domtree: &'a DominatorTree,
    pub ssa: Ssa,
    pub conds: Conds,
    outcomes: Outcomes,
    constants: FxHashMap<Constant, VReg>,
    references: FxHashMap<RelocationTarget, RefId>,
    computed: FxHashMap<Pure, Available>,
    sharing: Sharing,
    kept_until: SecondaryMap<VReg, u32>,
    displacements: SecondaryMap<VReg, Option<(VReg, i16)>>,
    /// When a jump last tested each register.
    checked_at: SecondaryMap<VReg, u32>,
    time: u32,
    /// The merges that are sign-extended on some paths only.
    partly_signed: EntitySet<VReg>,
    pub at: Cursor,
}

/// Where the next instruction goes, and what it is given.
pub(crate) struct Cursor {
    pub block: BlockId,
    /// The CLIF block. What was computed in its dominators can be reused.
    pub scope: ir::Block,
    /// The block does not dominate what follows, so nothing in it is reused.
    pub on_side_path: bool,
    pub location: SourceLoc,
    /// That of any new block.
    pub rank: Rank,
    /// Loads and stores are volatile.
    pub is_volatile: bool,
}

/// A computation that depends on its operands alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pure {
    Unary(Unary, VReg),
    Alu(AluOp, Width, VReg, Src<VReg>),
}

/// A register, and where and when it was computed.
#[derive(Clone, Copy)]
pub(crate) struct Available {
    pub reg: VReg,
    pub block: ir::Block,
    pub time: u32,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(job: &'a Job<'a>, flow: &'a Flow, entry: ir::Block) -> Self {
        let size = flow.func.dfg.num_insts();
        let mut ssa = Ssa {
            is_outermost: job.interface.takes_context,
            ..Ssa::default()
        };
        ssa.insts.reserve(size);
        ssa.vregs.reserve(size);
        ssa.blocks.reserve(3 * flow.func.dfg.num_blocks());
        Self {
            job,
            domtree: &flow.domtree,
            at: Cursor {
                block: ssa.new_block(Rank::default()),
                scope: entry,
                on_side_path: false,
                location: SourceLoc::default(),
                rank: Rank::default(),
                is_volatile: false,
            },
            ssa,
            conds: Conds::new(),
            outcomes: Outcomes::default(),
            constants: FxHashMap::with_capacity_and_hasher((size / 4).min(256), Default::default()),
            references: FxHashMap::default(),
            computed: FxHashMap::with_capacity_and_hasher(size / 4, Default::default()),
            sharing: Sharing::default(),
            kept_until: SecondaryMap::new(),
            displacements: SecondaryMap::new(),
            checked_at: SecondaryMap::with_capacity(size),
            time: 0,
            partly_signed: EntitySet::new(),
        }
    }

    pub(crate) fn known(&self, reg: VReg) -> &Known {
        &self.ssa.vregs[reg].known
    }

    pub(crate) fn provenance(&self, reg: VReg) -> Provenance {
        self.ssa.vregs[reg].provenance
    }

    pub(crate) fn guess(&self, reg: VReg) -> Guess {
        self.ssa.vregs[reg].guess
    }

    pub(crate) fn pointee(&self, reg: VReg) -> Pointee {
        self.ssa.vregs[reg].pointee()
    }

    pub(crate) fn int_value(&self, reg: VReg) -> Option<u64> {
        self.ssa.int_value(reg)
    }

    pub(crate) fn constant(&mut self, constant: Constant) -> VReg {
        *self
            .constants
            .entry(constant)
            .or_insert_with(|| self.ssa.new_constant(constant))
    }

    pub(crate) fn int(&mut self, ty: Type, value: u64) -> VReg {
        self.constant(Constant::Int(
            numbers::width(ty),
            numbers::truncated(ty, value),
        ))
    }

    pub(crate) fn reference(&mut self, target: RelocationTarget) -> RefId {
        *self
            .references
            .entry(target)
            .or_insert_with_key(|target| self.ssa.tables.references.push(target.clone()))
    }

    pub(crate) fn temporary_slot(&mut self, size: u32) -> SlotId {
        (self.ssa.tables.slots).push(Slot::new(SlotKind::Temporary, size, 8))
    }

    pub(crate) fn new_block(&mut self) -> BlockId {
        self.ssa.new_block(self.at.rank)
    }

    pub(crate) fn new_param(&mut self, block: BlockId, known: Known, pointee: Pointee) -> VReg {
        let params = &mut self.ssa.blocks[block].params;
        let reg = self.ssa.vregs.push(VRegData::new(
            Def::Param(block, params.len() as u32),
            known,
            pointee,
        ));
        params.push(reg);
        reg
    }

    /// The result of the instruction that is pushed next.
    pub(crate) fn new_result(&mut self, known: Known, pointee: Pointee) -> VReg {
        self.ssa.vregs.push(VRegData::new(
            Def::Inst(self.ssa.insts.len() as u32),
            known,
            pointee,
        ))
    }

    pub(crate) fn push(&mut self, op: Op<VReg>) -> &mut SsaInst {
        // A slot grows to hold what is accessed past its end, which would otherwise harm whatever shares the frame.
        if let Op::Load {
            size,
            addr: Addr::Slot(slot, offset),
            ..
        }
        | Op::Store {
            size,
            addr: Addr::Slot(slot, offset),
            ..
        } = op
        {
            let slot = &mut self.ssa.tables.slots[slot];
            slot.size = slot
                .size
                .max(size.bytes().saturating_add_signed(offset.into()));
        }
        let is_volatile = self.at.is_volatile && matches!(op, Op::Load { .. } | Op::Store { .. });
        self.ssa.insts.push_mut(SsaInst {
            is_volatile,
            ..SsaInst::new(op, self.at.block, self.at.location)
        })
    }

    /// Pushes the instruction that `make` gives for a new register.
    pub(crate) fn define(&mut self, make: impl FnOnce(VReg) -> Op<VReg>) -> VReg {
        let op = make(self.ssa.vregs.next_key());
        let known = ranges::of_result(&self.ssa, &op);
        self.push_with(op, known)
    }

    fn push_with(&mut self, op: Op<VReg>, known: Known) -> VReg {
        let is_redundant = ranges::is_redundant(&self.ssa, &op);
        let dst = self.new_result(known, provenance::of_result(&self.ssa, &op, &known));
        self.push(op).is_redundant = is_redundant;
        dst
    }

    pub(crate) fn load(&mut self, ty: Type, signed: bool, addr: Addr<VReg>) -> VReg {
        let size = numbers::size(ty);
        self.define(|dst| Op::Load {
            size,
            signed,
            dst,
            addr,
        })
    }

    /// Notes that a jump has told the verifier something about a register.
    pub(crate) fn mark_checked(&mut self, reg: VReg) {
        self.time += 1;
        self.checked_at[reg] = self.time;
    }

    pub(crate) fn available_here(&self, reg: VReg) -> Option<Available> {
        (!self.at.on_side_path).then_some(Available {
            reg,
            block: self.at.scope,
            time: self.time,
        })
    }

    pub(crate) fn is_in_scope(&self, earlier: Available) -> bool {
        self.is_dominated_by(earlier.block)
    }

    fn is_dominated_by(&self, block: ir::Block) -> bool {
        self.domtree.block_dominates(block, self.at.scope)
    }

    /// An earlier result will not do if an operand has been checked since: the
    /// verifier would not carry the new bound over to it.
    fn reusable(&mut self, pure: Pure) -> Option<VReg> {
        let earlier = *self.computed.get(&pure)?;
        let unchecked = |reg: VReg| self.checked_at[reg] <= earlier.time;
        let operands_unchecked = match pure {
            Pure::Unary(_, src) | Pure::Alu(_, _, src, Src::Imm(_)) => unchecked(src),
            Pure::Alu(_, _, lhs, Src::Reg(rhs)) => unchecked(lhs) && unchecked(rhs),
        };
        (operands_unchecked && self.is_in_scope(earlier) && self.may_keep(earlier.reg))
            .then_some(earlier.reg)
    }

    /// The optimiser has shared what it could afford to, and computes the rest again on purpose.
    fn may_keep(&mut self, reg: VReg) -> bool {
        let (Def::Inst(made), now) = (self.ssa.vregs[reg].def, self.ssa.insts.len() as u32) else {
            return true;
        };
        let op = self.ssa.insts[made as usize].op;
        let may_keep = !self.job.is_optimised
            || op.as_extension().is_some()
            || self.sharing.extends(made.max(self.kept_until[reg]), now);
        if may_keep {
            self.kept_until[reg] = now;
        }
        may_keep
    }

    pub(crate) fn compute(&mut self, pure: Pure) -> VReg {
        if let Some(reg) = self.reusable(pure) {
            return reg;
        }
        let dst = self.ssa.vregs.next_key();
        let op = match pure {
            Pure::Unary(op, src) => Op::Unary { op, dst, src },
            Pure::Alu(op, width, lhs, rhs) => Op::Alu {
                op,
                width,
                dst,
                lhs,
                rhs,
            },
        };
        let known = ranges::of_result(&self.ssa, &op);
        if let Some(value) = known.actual.bits.as_constant() {
            let width = if value >> 32 == 0 {
                Width::W32
            } else {
                Width::W64
            };
            return self.constant(Constant::Int(width, value));
        }
        self.push_with(op, known);
        if let Pure::Alu(AluOp::Add, Width::W64, from, Src::Imm(by)) = pure {
            self.note_displacement(dst, from, by);
        }
        let may_be_a_packet_check = matches!(self.guess(dst), Guess::Packet | Guess::NotContext)
            && self.job.has_quirk(Quirk::FailedPacketCheckLosesRange)
            && matches!(pure, Pure::Alu(AluOp::Add, _, _, Src::Imm(_)));
        if let Some(available) = self.available_here(dst).filter(|_| !may_be_a_packet_check) {
            self.computed.insert(pure, available);
        }
        dst
    }

    /// The register from which a chain of added constants started, and their sum.
    pub(crate) fn as_displaced(&self, reg: VReg) -> Option<(VReg, i64)> {
        self.displacements[reg].map(|(base, by)| (base, by.into()))
    }

    fn note_displacement(&mut self, reg: VReg, from: VReg, by: i32) {
        let (base, so_far) = self.as_displaced(from).unwrap_or((from, 0));
        self.displacements[reg] = i16::try_from(so_far + i64::from(by))
            .ok()
            .map(|sum| (base, sum));
    }

    /// Whether the upper half may be ones on some path, and the verifier may know it.
    pub(crate) fn may_hold_sign(&self, reg: VReg) -> bool {
        let Known { seen, exact, .. } = self.known(reg);
        self.is_partly_signed(reg) || (seen.is_signed(32) && !seen.is_unsigned(32) && !exact)
    }

    pub(crate) fn is_partly_signed(&self, reg: VReg) -> bool {
        self.partly_signed.contains(reg)
    }

    /// Whether `reg` was worked out here, so that it is no pointer, and its bit 31 may be set.
    pub(crate) fn is_computed_word(&self, reg: VReg) -> bool {
        let is_computed = match self.ssa.vregs[reg].def {
            Def::Const(_) => false,
            Def::Param(block, _) => block != ENTRY && self.guess(reg) != Guess::Packet,
            Def::Inst(index) => matches!(self.ssa.insts[index as usize].op, Op::Alu { .. }),
        };
        is_computed && !self.known(reg).seen.is_unsigned(31)
    }

    /// The instruction that made a register, looking through any that change no bit.
    pub(crate) fn origin(&self, mut reg: VReg) -> Option<Op<VReg>> {
        loop {
            let inst = self.ssa.defining(reg)?;
            match inst.op {
                Op::Unary { src, .. } | Op::Alu { lhs: src, .. } if inst.is_redundant => reg = src,
                op => return Some(op),
            }
        }
    }
}
