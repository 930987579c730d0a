//! Drops the stores to slots that nothing reads.

use std::ops::Range;

use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, StackSlot, Type, Value};

use super::address::Object;
use super::body::Body;
use super::bulk::Pattern;
use super::effect::{Bulk, Effect, Source};
use crate::collections::fixed_point;
use crate::mir::BlockId;

/// Only this many bytes of slots are followed, which keeps the pass linear.
const MOST_BYTES: usize = 1024;

/// A set of those bytes.
#[derive(Clone, Copy, PartialEq)]
struct Bytes([u128; MOST_BYTES / 128]);

impl Bytes {
    const NONE: Self = Self([0; MOST_BYTES / 128]);

    fn words(range: &Range<usize>) -> impl Iterator<Item = (usize, u128)> {
        let below = |end: usize, word: usize| match end.saturating_sub(128 * word) {
            bits @ 0..128 => (1 << bits) - 1,
            _ => u128::MAX,
        };
        (range.start / 128..range.end.div_ceil(128))
            .map(move |word| (word, below(range.end, word) & !below(range.start, word)))
    }

    fn insert(&mut self, range: &Range<usize>) {
        Self::words(range).for_each(|(word, bits)| self.0[word] |= bits);
    }

    fn remove(&mut self, range: &Range<usize>) {
        Self::words(range).for_each(|(word, bits)| self.0[word] &= !bits);
    }

    fn meets(&self, range: &Range<usize>) -> bool {
        Self::words(range).any(|(word, bits)| self.0[word] & bits != 0)
    }

    fn add(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(word, more)| *word |= more);
    }
}

/// What an instruction does to the bytes that are followed.
enum Step {
    /// The instruction is given if it does nothing else.
    Write(Range<usize>, Option<Inst>),
    Read(Range<usize>),
    ReadEscaped,
}

struct Frame {
    starts: SecondaryMap<StackSlot, Option<usize>>,
    escaped: Bytes,
}

/// The function has been swept, and its slots surveyed. Tells whether any store was dropped.
pub(super) fn drop_dead_stores(body: &mut Body) -> bool {
    let Some(frame) = Frame::new(body) else {
        return false;
    };
    // The steps of each block, from its end backwards.
    let (mut steps, mut ends) = (Vec::new(), vec![0]);
    for &block in body.graph.blocks.values() {
        for inst in body.func.layout.block_insts(block).rev() {
            frame.describe(body, inst, &mut steps);
        }
        ends.push(steps.len());
    }
    let mut at_end = vec![Bytes::NONE; body.graph.blocks.len()];
    let mut dead = Vec::new();
    let walk =
        |block: BlockId, mut live: Bytes, visit: &mut dyn FnMut(Inst, &Range<usize>, &Bytes)| {
            for step in &steps[ends[block.index()]..ends[block.index() + 1]] {
                match step {
                    Step::Write(range, inst) => {
                        inst.iter().for_each(|&inst| visit(inst, range, &live));
                        live.remove(range);
                    }
                    Step::Read(range) => live.insert(range),
                    Step::ReadEscaped => live.add(&frame.escaped),
                }
            }
            live
        };
    let cfg = &body.graph.cfg;
    let order: Vec<BlockId> = body.graph.blocks.keys().rev().collect();
    fixed_point(
        &order,
        |block| cfg.preds(block),
        |block| {
            let live = walk(block, at_end[block.index()], &mut |_, _, _| {});
            cfg.preds(block).iter().fold(false, |is_changed, pred| {
                let before = at_end[pred.index()];
                at_end[pred.index()].add(&live);
                is_changed || at_end[pred.index()] != before
            })
        },
    );
    for &block in &order {
        walk(block, at_end[block.index()], &mut |inst, range, live| {
            let words = || {
                range
                    .clone()
                    .step_by(8)
                    .map(|start| live.meets(&(start..range.end.min(start + 8))))
            };
            if words().any(|is_live| !is_live) {
                dead.push((inst, words().collect::<Vec<bool>>()));
            }
        });
    }
    for (inst, is_live) in &dead {
        match body.effect(*inst) {
            _ if !is_live.contains(&true) => body.func.layout.remove_inst(*inst),
            Effect::Bulk(bulk) => trim(body, *inst, bulk, is_live),
            _ => {}
        }
    }
    !dead.is_empty()
}

/// Leaves of a fill only the words that are read.
fn trim(body: &mut Body, inst: Inst, bulk: Bulk, is_live: &[bool]) {
    let is_aligned = body
        .slots
        .slot_of(bulk.to)
        .and_then(|it| it.1)
        .is_some_and(|it| it % 8 == 0);
    let (Source::Byte(byte), true) = (bulk.from, is_aligned) else {
        return;
    };
    let mut pattern = Pattern::default();
    for (start, _) in (0..)
        .step_by(8)
        .zip(is_live)
        .filter(|&(_, &is_live)| is_live)
    {
        let mut offset = start;
        for size in [8, 4, 2, 1] {
            if offset + size <= bulk.size.min(start + 8) {
                let ty = Type::int_with_byte_size(size as u16).unwrap_or(I64);
                let value = pattern.piece(body, ty, byte, inst);
                body.make_store(value, bulk.to, offset as i32, inst);
                offset += size;
            }
        }
    }
    body.func.layout.remove_inst(inst);
}

impl Frame {
    fn new(body: &Body) -> Option<Self> {
        let mut this = Self {
            starts: SecondaryMap::new(),
            escaped: Bytes::NONE,
        };
        let mut end = 0;
        for &(slot, mention) in &body.slots.mentions {
            let range = end..end + body.func.sized_stack_slots[slot].size as usize;
            let writes = || {
                matches!(
                    body.effect(mention.inst),
                    Effect::Store(_) | Effect::Bulk(_)
                )
            };
            if this.starts[slot].is_none() && range.end <= MOST_BYTES && writes() {
                this.starts[slot] = Some(end);
                if body.slots.escapes(slot) {
                    this.escaped.insert(&range);
                }
                end = range.end;
            }
        }
        (end > 0).then_some(this)
    }

    /// The bytes of the slot that `pointer` leads into, and those of the access if they are known.
    fn locate(
        &self,
        body: &Body,
        pointer: Value,
        by: i32,
        size: u32,
    ) -> Option<(Range<usize>, Option<Range<usize>>)> {
        let (slot, offset) = body.slots.slot_of(pointer)?;
        let start = self.starts[slot]?;
        let whole = start..start + body.func.sized_stack_slots[slot].size as usize;
        let first = offset.and_then(|offset| usize::try_from(offset.checked_add(by)?).ok());
        let part = first.map(|first| start + first..start + first + size as usize);
        Some((whole.clone(), part.filter(|part| part.end <= whole.end)))
    }

    /// Adds what `inst` does, last first.
    fn describe(&self, body: &Body, inst: Inst, steps: &mut Vec<Step>) {
        let read = |pointer, by, size| match self.locate(body, pointer, by, size) {
            Some((whole, part)) => Some(Step::Read(part.unwrap_or(whole))),
            None => {
                (body.place(pointer, 0, 0).object != Object::Outside).then_some(Step::ReadEscaped)
            }
        };
        let write = |pointer, by, size, inst| {
            Some(Step::Write(self.locate(body, pointer, by, size)?.1?, inst))
        };
        // A cleanup may read them.
        steps.extend(body.has_scopes.then_some(Step::ReadEscaped));
        match body.effect(inst) {
            Effect::None => {}
            Effect::Load(access) => {
                steps.extend(read(access.pointer, access.offset, access.ty.bytes()))
            }
            Effect::Store(access) => steps.extend(write(
                access.pointer,
                access.offset,
                access.ty.bytes(),
                Some(inst),
            )),
            Effect::Bulk(bulk) => {
                steps.extend(write(bulk.to, 0, bulk.size, Some(inst)));
                if let Source::Memory(from) = bulk.from {
                    steps.extend(read(from, 0, bulk.size));
                }
            }
            Effect::Discard(pointer) => {
                steps.extend(
                    self.locate(body, pointer, 0, 0)
                        .filter(|it| it.1.is_some())
                        .map(|(whole, _)| Step::Write(whole, None)),
                );
            }
            Effect::Call(call) => {
                let args = body.func.dfg.inst_args(inst);
                for index in (0..args.len()).filter(|&index| call.fills(index)) {
                    let size = args
                        .get(index + 1)
                        .and_then(|&size| u32::try_from(body.int(size)?).ok());
                    steps.extend(size.and_then(|size| write(args[index], 0, size, None)));
                }
                for index in (0..args.len()).filter(|&index| !call.fills(index)) {
                    steps.extend(
                        self.locate(body, args[index], 0, 0)
                            .map(|(whole, _)| Step::Read(whole)),
                    );
                }
                steps.push(Step::ReadEscaped);
            }
        }
    }
}
