//! The function as regalloc2 sees it.

use cranelift_bpf_asm::Reg;
use cranelift_codegen::entity::EntityRef;
use regalloc2 as ra;

use super::{preg, reg_set};
use crate::mir::{BlockId, Cfg, Constraint, ENTRY, Exit, Op, Ssa, VReg};

/// A table with this many entries takes a while to clear.
const MANY_BLOCKS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Call { keeps_r0: bool, spoilt: u8 },
    Branch,
    Return,
}

/// A run of one of `Problem`'s flat lists.
type Span = (u32, u32);

struct BlockSpans {
    insts: ra::InstRange,
    preds: Span,
    successors: Span,
    params: Span,
    args: Span,
}

/// Instruction 0 defines the arguments, and the rest
/// are numbered one above their positions in the schedule.
#[derive(Default)]
pub(super) struct Problem {
    blocks: Vec<BlockSpans>,
    edges: Vec<ra::Block>,
    merged: Vec<ra::VReg>,
    kinds: Vec<Kind>,
    operand_ends: Vec<u32>,
    operands: Vec<ra::Operand>,
    numbers: Vec<u32>,
    vreg_count: u32,
}

fn push_span<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Span {
    let start = list.len() as u32;
    list.extend(items);
    (start, list.len() as u32)
}

fn spanned<T>(list: &[T], (start, end): Span) -> &[T] {
    &list[start as usize..end as usize]
}

impl Problem {
    /// Replaces the function that it held before.
    pub(super) fn describe(&mut self, ssa: &Ssa, cfg: &Cfg) {
        self.blocks.clear();
        self.edges.clear();
        self.merged.clear();
        self.kinds.clear();
        self.operand_ends.clear();
        self.operands.clear();
        self.numbers.clear();
        self.numbers.resize(ssa.vregs.len(), u32::MAX);
        self.vreg_count = 0;
        self.operand_ends.push(0);
        for (&argument, &reg) in ssa.blocks[ENTRY].params.iter().zip(&Reg::ALL[1..]) {
            self.add_operand(argument, Constraint::FixedDef(reg));
        }
        self.end_inst(Kind::Plain);

        for (id, block) in &ssa.blocks {
            let first = if id == ENTRY { 0 } else { self.kinds.len() };
            for inst in ssa.insts_of(id) {
                let skips_constants = inst.op.takes_constants();
                inst.op.map(|reg, constraint| {
                    if !(skips_constants && ssa.constant(reg).is_some()) {
                        self.add_operand(reg, constraint);
                    }
                });
                self.end_inst(if let Op::Call { dst, .. } = inst.op {
                    Kind::Call {
                        keeps_r0: dst.is_some(),
                        spoilt: ssa.tables.spoilt_by(&inst.op).count_ones() as u8,
                    }
                } else {
                    Kind::Plain
                });
            }
            block.exit.map(|reg, constraint| {
                if ssa.constant(reg).is_none() {
                    self.add_operand(reg, constraint);
                }
            });
            self.end_inst(if matches!(block.exit, Exit::Return(_)) {
                Kind::Return
            } else {
                Kind::Branch
            });

            let as_block = |block: &BlockId| ra::Block::new(block.index());
            let spans = BlockSpans {
                insts: ra::InstRange::new(ra::Inst::new(first), ra::Inst::new(self.kinds.len())),
                preds: push_span(&mut self.edges, cfg.preds(id).iter().map(as_block)),
                successors: push_span(
                    &mut self.edges,
                    block.exit.successors().iter().map(as_block),
                ),
                params: self.add_merged(if id == ENTRY { &[] } else { &block.params }),
                args: self.add_merged(&block.args),
            };
            self.blocks.push(spans);
        }
        if self.blocks.len() > MANY_BLOCKS {
            self.number_long_lives_last();
        }
    }

    /// regalloc2 takes the registers in order, and for each clears a table that has grown to the
    /// most blocks that any so far has spanned.
    fn number_long_lives_last(&mut self) {
        let mut spans = vec![(usize::MAX, 0); self.vreg_count as usize];
        for (index, block) in self.blocks.iter().enumerate() {
            let ends = [block.insts.first(), block.insts.last().next()];
            let [start, end] = ends.map(|inst| self.operand_ends[inst.index()]);
            let operands = spanned(&self.operands, (start, end)).iter();
            let merged = spanned(&self.merged, (block.params.0, block.args.1)).iter();
            for vreg in operands
                .map(|operand| operand.vreg())
                .chain(merged.copied())
            {
                spans[vreg.vreg()] = (spans[vreg.vreg()].0.min(index), index);
            }
        }
        let mut order: Vec<usize> = (0..spans.len()).collect();
        order.sort_by_key(|&old| ((spans[old].1 - spans[old].0) / MANY_BLOCKS).checked_ilog2());
        let mut renamed = vec![ra::VReg::invalid(); order.len()];
        for (new, old) in order.into_iter().enumerate() {
            renamed[old] = ra::VReg::new(new, ra::RegClass::Int);
        }
        (self.merged.iter_mut()).for_each(|vreg| *vreg = renamed[vreg.vreg()]);
        for operand in &mut self.operands {
            let vreg = renamed[operand.vreg().vreg()];
            *operand = ra::Operand::new(vreg, operand.constraint(), operand.kind(), operand.pos());
        }
    }

    /// Numbers the registers densely, since most of those made in lowering are gone.
    fn vreg(&mut self, reg: VReg) -> ra::VReg {
        let number = &mut self.numbers[reg.index()];
        if *number == u32::MAX {
            *number = self.vreg_count;
            self.vreg_count += 1;
        }
        ra::VReg::new(*number as usize, ra::RegClass::Int)
    }

    fn add_merged(&mut self, regs: &[VReg]) -> Span {
        let start = self.merged.len() as u32;
        for &reg in regs {
            let vreg = self.vreg(reg);
            self.merged.push(vreg);
        }
        (start, self.merged.len() as u32)
    }

    fn add_operand(&mut self, reg: VReg, constraint: Constraint) {
        let vreg = self.vreg(reg);
        self.operands.push(match constraint {
            Constraint::Use | Constraint::TiedUse => ra::Operand::reg_use(vreg),
            Constraint::FixedUse(reg) => ra::Operand::reg_fixed_use(vreg, preg(reg)),
            Constraint::Def => ra::Operand::reg_def(vreg),
            Constraint::TiedDef => ra::Operand::reg_reuse_def(vreg, 0),
            Constraint::FixedDef(reg) => ra::Operand::reg_fixed_def(vreg, preg(reg)),
        });
    }

    fn end_inst(&mut self, kind: Kind) {
        self.kinds.push(kind);
        self.operand_ends.push(self.operands.len() as u32);
    }
}

impl ra::Function for Problem {
    fn num_insts(&self) -> usize {
        self.kinds.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn num_vregs(&self) -> usize {
        self.vreg_count as usize
    }

    fn entry_block(&self) -> ra::Block {
        ra::Block::new(0)
    }

    fn block_insns(&self, block: ra::Block) -> ra::InstRange {
        self.blocks[block.index()].insts
    }

    fn block_succs(&self, block: ra::Block) -> &[ra::Block] {
        spanned(&self.edges, self.blocks[block.index()].successors)
    }

    fn block_preds(&self, block: ra::Block) -> &[ra::Block] {
        spanned(&self.edges, self.blocks[block.index()].preds)
    }

    fn block_params(&self, block: ra::Block) -> &[ra::VReg] {
        spanned(&self.merged, self.blocks[block.index()].params)
    }

    fn branch_blockparams(&self, block: ra::Block, _: ra::Inst, _: usize) -> &[ra::VReg] {
        spanned(&self.merged, self.blocks[block.index()].args)
    }

    fn is_ret(&self, inst: ra::Inst) -> bool {
        self.kinds[inst.index()] == Kind::Return
    }

    fn is_branch(&self, inst: ra::Inst) -> bool {
        self.kinds[inst.index()] == Kind::Branch
    }

    fn inst_operands(&self, inst: ra::Inst) -> &[ra::Operand] {
        spanned(
            &self.operands,
            (
                self.operand_ends[inst.index()],
                self.operand_ends[inst.index() + 1],
            ),
        )
    }

    fn inst_clobbers(&self, inst: ra::Inst) -> ra::PRegSet {
        match self.kinds[inst.index()] {
            Kind::Call { keeps_r0, spoilt } => {
                reg_set(&Reg::ALL[usize::from(keeps_r0)..spoilt.into()])
            }
            _ => ra::PRegSet::empty(),
        }
    }

    fn spillslot_size(&self, _: ra::RegClass) -> usize {
        1
    }
}
