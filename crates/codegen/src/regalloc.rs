//! Register allocation, by regalloc2.
//!
//! r0 to r5 are lost in a call, and the kernel itself saves r6 to r9. Every move and spill
//! is 64 bits wide, since any value may be a pointer to the verifier.

use std::cell::RefCell;

use cranelift_bpf_asm::Reg;
use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::SourceLoc;
use regalloc2 as ra;

use crate::mir::{
    Allocated, Block, BlockId, Constant, ENTRY, Exit, Identity, Inst, Op, Role, Slot, SlotId,
    SlotKind, Ssa, Unary, VReg,
};
use crate::ssa::cfg::Cfg;
use crate::ssa::lifetimes::{cover_cycles, cycle_spans};
use crate::ssa::schedule::{Schedule, takes_constants};

thread_local! {
    /// The allocator's buffers, kept from one function to the next.
    static BUFFERS: RefCell<ra::Ctx> = RefCell::default();
}

const fn preg(reg: Reg) -> ra::PReg {
    ra::PReg::new(reg.number() as usize, ra::RegClass::Int)
}

fn reg_set(regs: &[Reg]) -> ra::PRegSet {
    regs.iter().map(|&reg| preg(reg)).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Plain,
    Call { keeps_r0: bool },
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

/// The function as regalloc2 sees it. Instruction 0 defines the arguments, and the rest
/// are numbered one above their positions in the schedule.
#[derive(Default)]
struct Problem {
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
    fn new(ssa: &Ssa, cfg: &Cfg, schedule: &Schedule) -> Self {
        let size = ssa.insts.len() + ssa.blocks.len() + 1;
        let mut problem = Self {
            blocks: Vec::with_capacity(ssa.blocks.len()),
            edges: Vec::with_capacity(4 * ssa.blocks.len()),
            kinds: Vec::with_capacity(size),
            operand_ends: Vec::with_capacity(size + 1),
            operands: Vec::with_capacity(2 * size),
            numbers: vec![u32::MAX; ssa.vregs.len()],
            ..Self::default()
        };
        problem.operand_ends.push(0);
        for (&argument, &reg) in ssa.blocks[ENTRY].params.iter().zip(&Reg::ALL[1..]) {
            problem.add_operand(argument, Role::FixedDef(reg));
        }
        problem.end_inst(Kind::Plain);

        for (id, block) in &ssa.blocks {
            let first = if id == ENTRY { 0 } else { problem.kinds.len() };
            for inst in schedule.insts(ssa, id) {
                let skips_constants = takes_constants(&inst.op);
                inst.op.map(|reg, role| {
                    if !(skips_constants && ssa.constant(reg).is_some()) {
                        problem.add_operand(reg, role);
                    }
                });
                problem.end_inst(if let Op::Call { dst, .. } = inst.op {
                    Kind::Call {
                        keeps_r0: dst.is_some(),
                    }
                } else {
                    Kind::Plain
                });
            }
            block.exit.map(|reg, role| {
                if ssa.constant(reg).is_none() {
                    problem.add_operand(reg, role);
                }
            });
            problem.end_inst(if matches!(block.exit, Exit::Return(_)) {
                Kind::Return
            } else {
                Kind::Branch
            });

            let as_block = |block: &BlockId| ra::Block::new(block.index());
            let spans = BlockSpans {
                insts: ra::InstRange::new(ra::Inst::new(first), ra::Inst::new(problem.kinds.len())),
                preds: push_span(&mut problem.edges, cfg.preds(id).iter().map(as_block)),
                successors: push_span(
                    &mut problem.edges,
                    block.exit.successors().iter().map(as_block),
                ),
                params: problem.add_merged(if id == ENTRY { &[] } else { &block.params }),
                args: problem.add_merged(&block.args),
            };
            problem.blocks.push(spans);
        }
        problem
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

    fn add_operand(&mut self, reg: VReg, role: Role) {
        let vreg = self.vreg(reg);
        self.operands.push(match role {
            Role::Use | Role::TiedUse => ra::Operand::reg_use(vreg),
            Role::FixedUse(reg) => ra::Operand::reg_fixed_use(vreg, preg(reg)),
            Role::Def => ra::Operand::reg_def(vreg),
            Role::TiedDef => ra::Operand::reg_reuse_def(vreg, 0),
            Role::FixedDef(reg) => ra::Operand::reg_fixed_def(vreg, preg(reg)),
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
            Kind::Call { keeps_r0 } => reg_set(&Reg::ALL[usize::from(keeps_r0)..6]),
            _ => ra::PRegSet::empty(),
        }
    }

    fn spillslot_size(&self, _: ra::RegClass) -> usize {
        1
    }
}

/// The most virtual registers that regalloc2 can number.
pub(crate) const MOST_VREGS: usize = ra::VReg::MAX;

/// An `Err` is a fault of the backend.
pub(crate) fn allocate(
    mut ssa: Ssa,
    cfg: &Cfg,
    schedule: &Schedule,
    check: bool,
) -> Result<Allocated, String> {
    let problem = Problem::new(&ssa, cfg, schedule);
    let only_integers = |regs| [reg_set(regs), ra::PRegSet::empty(), ra::PRegSet::empty()];
    let machine = ra::MachineEnv {
        preferred_regs_by_class: only_integers(&Reg::ALL[..6]),
        non_preferred_regs_by_class: only_integers(&Reg::ALL[6..10]),
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    };
    let options = ra::RegallocOptions {
        validate_ssa: check,
        ..ra::RegallocOptions::default()
    };
    BUFFERS.with_borrow_mut(|buffers| {
        let output = ra::run_with_ctx(&problem, &machine, &options, buffers)
            .map_err(|error| format!("register allocation failed: {error}"))?;
        if check {
            let mut checker = ra::checker::Checker::new(&problem, &machine);
            checker.prepare(output);
            checker
                .run()
                .map_err(|errors| format!("regalloc2's checker found {errors:?}"))?;
        }
        let mut tables = std::mem::take(&mut ssa.tables);
        let first_spill = tables.slots.next_key();
        for _ in 0..output.num_spillslots {
            tables.slots.push(Slot {
                kind: SlotKind::Spill,
                size: 8,
                align: 8,
                live: None,
            });
        }
        let allocated = Allocated {
            blocks: PrimaryMap::with_capacity(ssa.blocks.len() + 1),
            tables,
            first_spill,
        };
        Ok(Rewriter {
            ssa: &ssa,
            output,
            edits: &output.edits,
            allocated,
            insts: Vec::new(),
        }
        .rewrite(cfg, schedule))
    })
}

/// Applies regalloc2's answer.
struct Rewriter<'a> {
    ssa: &'a Ssa,
    output: &'a ra::Output,
    edits: &'a [(ra::ProgPoint, ra::Edit)],
    allocated: Allocated,
    insts: Vec<Inst>,
}

impl Rewriter<'_> {
    fn rewrite(mut self, cfg: &Cfg, schedule: &Schedule) -> Allocated {
        let ssa = self.ssa;
        for (id, block) in &ssa.blocks {
            let insts = schedule.insts(ssa, id);
            self.insts.reserve(insts.len() * 3 / 2);
            for (position, inst) in (schedule.first_position(id)..).zip(insts) {
                self.apply_edits(position, inst.location);
                let mut allocations = self.allocations(position);
                let op = inst
                    .op
                    .map(|reg, role| self.register(reg, role, &mut allocations, inst.location));
                if !matches!(op, Op::Discard(_)) {
                    self.insts.push(Inst {
                        op,
                        location: inst.location,
                        identity: Identity::of(inst, ssa, &self.allocated.tables),
                    });
                }
            }
            let position = schedule.exit_position(id);
            self.apply_edits(position, block.location);
            let mut allocations = self.allocations(position);
            let exit = block
                .exit
                .map(|reg, role| self.register(reg, role, &mut allocations, block.location));
            self.allocated.blocks.push(Block {
                insts: std::mem::take(&mut self.insts),
                exit,
                location: block.location,
                place: id.as_u32(),
            });
        }
        let cycles = cycle_spans(cfg, schedule);
        for slot in self
            .allocated
            .tables
            .slots
            .values_mut()
            .filter(|slot| slot.kind == SlotKind::Spill)
        {
            slot.live = slot.live.map(|live| cover_cycles(live, &cycles));
        }
        self.allocated
    }

    fn allocations(&self, position: u32) -> std::ops::RangeFrom<usize> {
        self.output.inst_alloc_offsets[position as usize + 1] as usize..
    }

    fn register(
        &mut self,
        reg: VReg,
        role: Role,
        allocations: &mut std::ops::RangeFrom<usize>,
        location: SourceLoc,
    ) -> Reg {
        if let (Some(value), Role::FixedUse(dst)) = (self.ssa.constant(reg), role) {
            self.push(Op::Const { dst, value }, location);
            return dst;
        }
        allocations
            .next()
            .and_then(|index| real(self.output.allocs[index]))
            .expect("every operand asks for a register")
    }

    fn push(&mut self, op: Op<Reg>, location: SourceLoc) {
        let identity = if let Op::Const {
            value: Constant::Core { .. },
            ..
        } = op
        {
            Identity::Unique
        } else {
            Identity::Anonymous
        };
        self.insts.push(Inst {
            op,
            location,
            identity,
        });
    }

    /// Adds the moves that come before the instruction at `position`.
    fn apply_edits(&mut self, position: u32, location: SourceLoc) {
        let point = ra::ProgPoint::before(ra::Inst::new(position as usize + 1));
        while let Some((_, ra::Edit::Move { from, to })) =
            self.edits.first().filter(|(at, _)| *at <= point)
        {
            self.edits = &self.edits[1..];
            let mut slot = |place: &ra::Allocation| {
                let slot = SlotId::new(self.allocated.first_spill.index() + place.index());
                self.allocated.tables.slots[slot].touch(position);
                slot
            };
            let op = match (real(*from), real(*to)) {
                (Some(src), Some(dst)) => Op::Unary {
                    op: Unary::Copy,
                    dst,
                    src,
                },
                (Some(src), None) => Op::Spill {
                    slot: slot(to),
                    src,
                },
                (None, Some(dst)) => Op::Fill {
                    dst,
                    slot: slot(from),
                },
                (None, None) => unreachable!("regalloc2 moves between slots through a register"),
            };
            self.push(op, location);
        }
    }
}

fn real(allocation: ra::Allocation) -> Option<Reg> {
    allocation.as_reg().map(|reg| Reg::ALL[reg.hw_enc()])
}
