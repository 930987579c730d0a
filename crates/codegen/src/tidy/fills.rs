//! Keeps spilled values in registers that have turned out to be free.
//!
//! regalloc2 fills a spilled value afresh for each use. Copies take the place of those fills, and
//! `coalesce` then drops most of them.

use cranelift_bpf_asm::Reg;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::analysis::liveness::{Liveness, step_back};
use crate::collections::Lists;
use crate::mir::{
    Allocated, BlockId, Constraint, EVERY_REGISTER, Inst, Op, Places, REGISTERS, SlotId, Unary,
    bit, first_register,
};

/// How many instructions back an earlier fill or spill is looked for.
const MOST_STEPS: usize = 32;

/// A block, and an index into its instructions. Their count stands for its exit.
type Position = (BlockId, usize);

/// The places that are live after each position, or are written there.
type Occupied = SecondaryMap<BlockId, Vec<Places>>;

pub(crate) fn avoid_fills(code: &mut Allocated, liveness: &mut Liveness) {
    if code.tables.slots.next_key() == code.first_spill {
        return;
    }
    let mut occupied = occupied_places(code, liveness);
    if replace_slots(code, &mut occupied) | forward_fills(code, &mut occupied) {
        super::drop_dead(code, liveness);
        super::coalesce(code, liveness);
    }
}

fn occupied_places(code: &Allocated, liveness: &Liveness) -> Occupied {
    let mut occupied = Occupied::with_capacity(code.blocks.len());
    for (id, block) in &code.blocks {
        let mut live = liveness.at_end(block);
        let mut places = vec![live; block.insts.len() + 1];
        for (places, inst) in places.iter_mut().zip(&block.insts).rev() {
            let (_, spoilt, written) = code.effects(&inst.op);
            *places = live | spoilt | written;
            step_back(code, &mut live, &inst.op);
        }
        occupied[id] = places;
    }
    occupied
}

fn copy(dst: Reg, src: Reg) -> Op<Reg> {
    let op = Unary::Copy;
    Op::Unary { op, dst, src }
}

/// Puts a register in the place of each slot for whose whole life it is free. Tells whether any was.
fn replace_slots(code: &mut Allocated, occupied: &mut Occupied) -> bool {
    let (mut beside, mut slots) = ([0; REGISTERS], 0);
    for &places in occupied.values().flatten() {
        slots |= places & !EVERY_REGISTER;
        for (number, beside) in beside.iter_mut().enumerate() {
            *beside |= if places >> number & 1 == 1 { places } else { 0 };
        }
    }
    let mut chosen = FxHashMap::default();
    for number in (REGISTERS..Places::BITS as usize).filter(|it| slots >> it & 1 == 1) {
        let slot = 1 << number;
        let Some(free) = beside.iter().position(|it| it & slot == 0) else {
            continue;
        };
        for places in (occupied.values_mut().flatten()).filter(|it| **it & slot != 0) {
            *places |= bit(Reg::ALL[free]);
            beside[free] |= *places;
        }
        let slot = SlotId::new(code.first_spill.index() + number - REGISTERS);
        chosen.insert(slot, Reg::ALL[free]);
    }
    for inst in (code.blocks.values_mut()).flat_map(|block| &mut block.insts) {
        inst.op = match inst.op {
            Op::Spill { slot, src } if let Some(&reg) = chosen.get(&slot) => copy(reg, src),
            Op::Fill { dst, slot } if let Some(&reg) = chosen.get(&slot) => copy(dst, reg),
            op => op,
        };
    }
    !chosen.is_empty()
}

/// Carries a value from one fill or spill to the next fill, where one path leads there. Tells whether it did.
fn forward_fills(code: &mut Allocated, occupied: &mut Occupied) -> bool {
    let preds = code.preds(|_| true);
    // Each fill that is to go, with the register that it is to copy.
    let mut carried = FxHashMap::<Position, Reg>::default();
    let mut added: Vec<(Position, Op<Reg>)> = Vec::new();
    for (id, block) in &code.blocks {
        for (index, inst) in block.insts.iter().enumerate() {
            let Op::Fill { slot, .. } = inst.op else {
                continue;
            };
            let way = || positions_before(code, &preds, (id, index)).take(MOST_STEPS);
            let mut accesses = (way().enumerate())
                .filter_map(|(steps, at)| Some((steps, at, holder_of(code, at, slot)?)));
            let Some((steps, start, holder)) = accesses.next() else {
                continue;
            };
            let span = || way().take(steps + 1);
            let taken = span().fold(0, |all, at| all | occupied[at.0][at.1]);
            let reg = match carried.get(&start) {
                Some(&reg) if taken & bit(reg) == 0 => reg,
                Some(_) => continue,
                None => {
                    // It adds a copy, so one of the two must be sure to go.
                    let beside =
                        [start, (id, index)].map(|at| beside_plain_reads(code, occupied, at));
                    let beside = beside.into_iter().flatten().reduce(|a, b| a | b);
                    let Some(reg) = beside.and_then(|it| first_register(!(taken | it))) else {
                        continue;
                    };
                    added.push((start, copy(reg, holder)));
                    reg
                }
            };
            span().for_each(|at| occupied[at.0][at.1] |= bit(reg));
            carried.insert((id, index), reg);
        }
    }
    for (&(block, index), &reg) in &carried {
        let op = &mut code.blocks[block].insts[index].op;
        *op = op.dst().map_or(*op, |dst| copy(dst, reg));
    }
    insert_after(code, added);
    !carried.is_empty()
}

fn insert_after(code: &mut Allocated, mut added: Vec<(Position, Op<Reg>)>) {
    added.sort_by_key(|it| it.0);
    for in_block in added.chunk_by(|a, b| a.0.0 == b.0.0) {
        let insts = &mut code.blocks[in_block[0].0.0].insts;
        let (old, mut done) = (std::mem::take(insts), 0);
        for &((_, index), op) in in_block {
            insts.extend(&old[done..index + 1]);
            insts.push(Inst::anonymous(op, old[index].location));
            done = index + 1;
        }
        insts.extend(&old[done..]);
    }
}

/// The register that is filled from `slot` or spilled to it at a position.
fn holder_of(code: &Allocated, (block, index): Position, slot: SlotId) -> Option<Reg> {
    match code.blocks[block].insts.get(index)?.op {
        Op::Fill { dst: reg, slot: it } | Op::Spill { src: reg, slot: it } if it == slot => {
            Some(reg)
        }
        _ => None,
    }
}

/// Backwards, as far as there is only one way.
fn positions_before(
    code: &Allocated,
    preds: &Lists<BlockId>,
    position: Position,
) -> impl Iterator<Item = Position> {
    let previous = |&(block, index): &Position| match (index, preds.of(block)) {
        (1.., _) => Some((block, index - 1)),
        (0, &[pred]) if pred < block => Some((pred, code.blocks[pred].insts.len())),
        _ => None,
    };
    std::iter::successors(Some(position), previous).skip(1)
}

/// The places that are occupied while a filled value is live, if any other register would do for it.
fn beside_plain_reads(
    code: &Allocated,
    occupied: &Occupied,
    (id, start): Position,
) -> Option<Places> {
    let block = &code.blocks[id];
    let Op::Fill { dst: filled, .. } = block.insts[start].op else {
        return None;
    };
    for index in (start + 1..=block.insts.len()).take(MOST_STEPS) {
        let (mut is_plain, mut is_written) = (true, false);
        let mut note = |reg, constraint: Constraint| {
            is_written |= reg == filled && constraint.is_def();
            is_plain &= reg != filled || constraint == Constraint::Use || constraint.is_def();
        };
        match block.insts.get(index) {
            Some(inst) => _ = inst.op.map(&mut note),
            None => _ = block.exit.map(&mut note),
        }
        if !is_plain {
            return None;
        } else if is_written || occupied[id][index] & bit(filled) == 0 {
            return Some(
                occupied[id][start..index]
                    .iter()
                    .fold(0, |all, it| all | it),
            );
        }
    }
    None
}
