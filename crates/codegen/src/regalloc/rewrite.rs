//! Applies regalloc2's answer.

use cranelift_bpf_asm::Reg;
use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::SourceLoc;
use regalloc2 as ra;

use crate::analysis::lifetimes::cover_cycles;
use crate::analysis::provenance::Identities;
use crate::mir::{
    Allocated, Block, BlockId, Cfg, Constant, Constraint, ENTRY, Identity, Inst, Op, Slot,
    SlotEvent, SlotId, SlotKind, Ssa, Unary, VReg,
};

pub(super) fn rewrite(mut ssa: Ssa, cfg: &Cfg, output: &ra::Output) -> Allocated {
    let arguments = ssa.blocks[ENTRY].params.len() as u8;
    let mut allocated = Allocated {
        blocks: PrimaryMap::with_capacity(ssa.blocks.len() + 1),
        has_cycles: !cfg.cycles.is_empty(),
        is_irreducible: cfg.is_irreducible,
        ..Allocated::new(std::mem::take(&mut ssa.tables), arguments)
    };
    for _ in 0..output.num_spillslots {
        (allocated.tables.slots).push(Slot::new(SlotKind::Spill, 8, 8));
    }
    Rewriter {
        ssa: &ssa,
        output,
        edits: &output.edits,
        allocated,
        identities: Identities::default(),
        insts: Vec::new(),
    }
    .rewrite(cfg)
}

struct Rewriter<'a> {
    ssa: &'a Ssa,
    output: &'a ra::Output,
    edits: &'a [(ra::ProgPoint, ra::Edit)],
    allocated: Allocated,
    identities: Identities,
    insts: Vec<Inst>,
}

impl Rewriter<'_> {
    fn rewrite(mut self, cfg: &Cfg) -> Allocated {
        let ssa = self.ssa;
        for (id, block) in &ssa.blocks {
            let insts = ssa.insts_of(id);
            self.insts.reserve(insts.len() * 3 / 2);
            for (position, inst) in (ssa.first_position(id)..).zip(insts) {
                self.apply_edits(id, position, inst.location);
                let mut allocations = self.allocations(position);
                let op = inst.op.map(|reg, constraint| {
                    self.register(reg, constraint, &mut allocations, inst.location)
                });
                if !matches!(op, Op::Discard(_)) {
                    self.insts.push(Inst {
                        op,
                        location: inst.location,
                        identity: self.identities.of(inst, ssa, &self.allocated.tables),
                    });
                }
            }
            let position = ssa.exit_position(id);
            self.apply_edits(id, position, block.location);
            let mut allocations = self.allocations(position);
            let exit = block.exit.map(|reg, constraint| {
                self.register(reg, constraint, &mut allocations, block.location)
            });
            self.allocated.blocks.push(Block {
                insts: std::mem::take(&mut self.insts),
                exit,
                location: block.location,
                place: id.as_u32(),
                loop_depth: block.rank.loop_depth(),
            });
        }
        let cycles = cfg.cycle_spans(ssa);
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
        constraint: Constraint,
        allocations: &mut std::ops::RangeFrom<usize>,
        location: SourceLoc,
    ) -> Reg {
        if let (Some(value), Constraint::FixedUse(dst)) = (self.ssa.constant(reg), constraint) {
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
    fn apply_edits(&mut self, block: BlockId, position: u32, location: SourceLoc) {
        let point = ra::ProgPoint::before(ra::Inst::new(position as usize + 1));
        while let Some((_, ra::Edit::Move { from, to })) =
            self.edits.first().filter(|(at, _)| *at <= point)
        {
            self.edits = &self.edits[1..];
            let mut slot = |place: &ra::Allocation| {
                let slot = SlotId::new(self.allocated.first_spill.index() + place.index());
                let tables = &mut self.allocated.tables;
                tables.slots[slot].touch(position);
                tables.slot_events.push(SlotEvent {
                    block,
                    position,
                    slot,
                    is_discard: false,
                });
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
