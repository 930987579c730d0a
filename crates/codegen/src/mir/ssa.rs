//! A function over virtual registers.

use std::cmp::Reverse;

use cranelift_bpf_asm::{AluOp, Width};
use cranelift_codegen::entity::packed_option::ReservedValue;
use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::SourceLoc;
use smallvec::SmallVec;

use super::{Addr, BlockId, Cfg, Constant, CoreValue, Exit, Op, Tables, Unary, VReg};
use crate::collections::Lists;
use crate::unit::CoreForm;
use crate::value::{Guess, Known, Pointee, Provenance, Range};

/// Where a virtual register gets its value.
#[derive(Clone, Copy)]
pub(crate) enum Def {
    /// It has no place of its own, and is made afresh near each use.
    Const(Constant),
    /// The instruction at this index.
    Inst(u32),
    /// The parameter at this index of a block.
    Param(BlockId, u32),
}

#[derive(Clone, Copy)]
pub(crate) struct VRegData {
    pub def: Def,
    pub known: Known,
    pub provenance: Provenance,
    pub guess: Guess,
}

impl VRegData {
    pub(crate) fn pointee(&self) -> Pointee {
        Pointee::new(self.provenance, self.guess)
    }

    pub(crate) fn new(def: Def, known: Known, Pointee { provenance, guess }: Pointee) -> Self {
        Self {
            def,
            known,
            provenance,
            guess,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SsaInst {
    pub op: Op<VReg>,
    pub block: BlockId,
    pub location: SourceLoc,
    /// It is neither dropped nor moved.
    pub is_volatile: bool,
    /// It changes no bit, and only shows the verifier what is true already.
    pub is_redundant: bool,
    /// It is a load of memory that nothing writes while the function runs.
    pub is_readonly: bool,
    /// It is a store to the stack of which the verifier need not know the value.
    pub stores_bytes: bool,
}

impl SsaInst {
    pub(crate) fn new(op: Op<VReg>, block: BlockId, location: SourceLoc) -> Self {
        Self {
            op,
            block,
            location,
            is_volatile: false,
            is_redundant: false,
            is_readonly: false,
            stores_bytes: false,
        }
    }

    /// Whether it is in a block. Others keep their indices until the function is scheduled.
    pub(crate) fn is_live(&self) -> bool {
        !self.block.is_reserved_value()
    }

    pub(crate) fn remove(&mut self) {
        self.block = BlockId::reserved_value();
    }
}

pub(crate) struct SsaBlock {
    pub params: SmallVec<[VReg; 2]>,
    pub exit: Exit<VReg>,
    /// What a jump passes to its target's parameters.
    pub args: SmallVec<[VReg; 2]>,
    pub location: SourceLoc,
    pub rank: Rank,
}

impl SsaBlock {
    pub(crate) fn new(rank: Rank) -> Self {
        Self {
            params: SmallVec::new(),
            exit: Exit::Return(None),
            args: SmallVec::new(),
            location: SourceLoc::default(),
            rank,
        }
    }

    /// Visits what its exit reads and what it passes on.
    #[inline]
    pub(crate) fn each_use(&self, mut visit: impl FnMut(VReg)) {
        self.exit.each_use(&mut visit);
        self.args.iter().copied().for_each(visit);
    }
}

/// The order that the layout follows where it can. A loop's blocks come before its exits, which
/// keeps them together.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    loop_depth: Reverse<u32>,
    is_cold: bool,
    place_in_source: u32,
}

impl Rank {
    pub(crate) const LAST: Rank = Rank::new(0, true, u32::MAX);

    pub(crate) const fn new(loop_depth: u32, is_cold: bool, place_in_source: u32) -> Self {
        Self {
            loop_depth: Reverse(loop_depth),
            is_cold,
            place_in_source,
        }
    }

    pub(crate) fn loop_depth(self) -> u32 {
        self.loop_depth.0
    }
}

/// A function in SSA form. Instructions stand in the order in which they were
/// emitted, which puts each before its uses. The entry block's parameters are r1 and up.
#[derive(Default)]
pub(crate) struct Ssa {
    pub blocks: PrimaryMap<BlockId, SsaBlock>,
    pub insts: Vec<SsaInst>,
    pub vregs: PrimaryMap<VReg, VRegData>,
    pub tables: Tables,
    /// Once it is scheduled, the index of each block's first instruction, and then their number.
    pub starts: Vec<u32>,
    /// Only the kernel calls the function, so no caller has a frame to lend it.
    pub is_outermost: bool,
}

impl Ssa {
    pub(crate) fn new_block(&mut self, rank: Rank) -> BlockId {
        self.blocks.push(SsaBlock::new(rank))
    }

    pub(crate) fn live_insts(&self) -> impl Iterator<Item = &SsaInst> {
        self.insts.iter().filter(|inst| inst.is_live())
    }

    pub(crate) fn count_uses(&self) -> SecondaryMap<VReg, u32> {
        let mut uses = SecondaryMap::new();
        uses.resize(self.vregs.len());
        (self.live_insts()).for_each(|inst| inst.op.each_use(|reg| uses[reg] += 1));
        (self.blocks.values()).for_each(|block| block.each_use(|reg| uses[reg] += 1));
        uses
    }

    pub(crate) fn insts_of(&self, block: BlockId) -> &[SsaInst] {
        &self.insts[self.starts[block.index()] as usize..self.starts[block.index() + 1] as usize]
    }

    /// A block's instructions with their positions, which count the blocks' exits too.
    pub(crate) fn scheduled(&self, block: BlockId) -> impl Iterator<Item = (u32, &SsaInst)> {
        (self.first_position(block)..).zip(self.insts_of(block))
    }

    /// What `place` makes of the block and the position of each use, by register and in order.
    pub(crate) fn uses<T: Copy>(&self, place: impl Fn(BlockId, u32) -> T) -> Lists<T> {
        let mut all = Vec::with_capacity(2 * self.insts.len());
        for (id, block) in &self.blocks {
            for (position, inst) in self.scheduled(id) {
                inst.op.each_use(|reg| all.push((reg, place(id, position))));
            }
            block.each_use(|reg| all.push((reg, place(id, self.exit_position(id)))));
        }
        Lists::new(self.vregs.len(), &all)
    }

    pub(crate) fn first_position(&self, block: BlockId) -> u32 {
        self.starts[block.index()] + block.as_u32()
    }

    pub(crate) fn exit_position(&self, block: BlockId) -> u32 {
        self.starts[block.index() + 1] + block.as_u32()
    }

    /// The block that defines a register, once the function is scheduled. A constant may have none.
    pub(crate) fn home(&self, reg: VReg) -> Option<BlockId> {
        match self.vregs[reg].def {
            Def::Inst(index) => Some(self.insts.get(index as usize)?.block),
            Def::Param(block, _) => Some(block),
            Def::Const(_) => None,
        }
    }

    pub(crate) fn int_value(&self, reg: VReg) -> Option<u64> {
        match self.vregs[reg].def {
            Def::Const(Constant::Int(_, value)) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn operation(&self, reg: VReg) -> Option<Op<VReg>> {
        self.defining(reg).map(|inst| inst.op)
    }

    /// Visits the operands of a computation, or the arguments of a block's parameter.
    #[inline]
    pub(crate) fn each_source(&self, cfg: &Cfg, reg: VReg, visit: impl FnMut(VReg)) {
        match (self.vregs[reg].def, self.defining(reg).map(|inst| &inst.op)) {
            (Def::Param(block, index), _) if self.is_param(reg) => {
                cfg.arguments(self, block, index).for_each(visit)
            }
            (_, Some(op @ (Op::Unary { .. } | Op::Alu { .. }))) => op.each_use(visit),
            _ => {}
        }
    }

    /// The object and the field, if `reg` is a pointer plus an offset that CO-RE will patch.
    pub(crate) fn as_field_address(&self, reg: VReg) -> Option<(VReg, CoreValue)> {
        match self.operation(reg)? {
            Op::Unary {
                op: Unary::Patched(AluOp::Add, Width::W64, field),
                src,
                ..
            } if field.field_size.is_some() => Some((src, field)),
            _ => None,
        }
    }

    /// Whether an argument or a result of a static call may pass through `addr`.
    pub(crate) fn may_be_a_frame(&self, addr: Addr<VReg>) -> bool {
        (addr.base())
            .is_none_or(|base| !self.is_outermost && self.vregs[base].guess == Guess::Unknown)
    }

    pub(crate) fn constant(&self, reg: VReg) -> Option<Constant> {
        match self.vregs[reg].def {
            Def::Const(constant) => Some(constant),
            _ => None,
        }
    }

    /// Like `constant`, but also once the constant has been given a place.
    pub(crate) fn constant_in(&self, reg: VReg) -> Option<Constant> {
        match self.operation(reg) {
            Some(Op::Const { value, .. }) => Some(value),
            _ => self.constant(reg),
        }
    }

    pub(crate) fn defining(&self, reg: VReg) -> Option<&SsaInst> {
        match self.vregs[reg].def {
            Def::Inst(index) => Some(&self.insts[index as usize]),
            _ => None,
        }
    }

    /// Whether `reg` is a parameter of a block that has not been dropped.
    pub(crate) fn is_param(&self, reg: VReg) -> bool {
        let Def::Param(block, index) = self.vregs[reg].def else {
            return false;
        };
        (self.blocks.get(block)).is_some_and(|block| block.params.get(index as usize) == Some(&reg))
    }

    pub(crate) fn new_constant(&mut self, constant: Constant) -> VReg {
        let (known, pointee) = match constant {
            Constant::Int(_, value) => (Known::constant(value), Pointee::NUMBER),
            Constant::Stack(slot, offset) => (
                Known::aligned(self.tables.slots[slot].align, offset as u64),
                Pointee::STACK,
            ),
            Constant::Data(..) => (Known::NOTHING, Pointee::DATA),
            Constant::Address(_) => (Known::NOTHING, Pointee::NOT_CONTEXT),
            Constant::Core { form, .. } => {
                let known = match form {
                    CoreForm::Wide => Known::NOTHING,
                    CoreForm::TypeId => Known::visible(Range::unsigned(32)),
                    // An offset, a size, a count or a truth.
                    _ => Known::visible(Range::unsigned(31)),
                };
                let exact = Known {
                    exact: true,
                    ..known
                };
                (exact, Pointee::NUMBER)
            }
        };
        self.vregs
            .push(VRegData::new(Def::Const(constant), known, pointee))
    }
}
