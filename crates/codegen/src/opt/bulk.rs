//! Turns the copies and fills of private slots into loads and stores of their pieces.

use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{Inst, InstBuilder, StackSlot, Type, Value};
use rustc_hash::FxHashMap;

use super::body::Body;
use super::effect::{Bulk, Effect, Source};
use super::promote::{Cuts, edges_of_accesses, is_cut};
use super::slots::Mention;
use crate::collections::Lists;

/// A copy in more pieces than this would leave them all in registers, and so is left alone.
const MOST_COPIED_PIECES: usize = 16;

/// The pieces of a fill that nothing reads cost nothing.
const MOST_FILLED_PIECES: usize = 64;

/// Nothing is saved by holding more than this in registers, between a copy in and a copy out.
const MOST_BUFFERED_PIECES: u32 = 4;

/// The type and the offset of one access.
type Piece = (Type, i32);

/// Tells whether there were any.
pub(super) fn expand_bulk_operations(body: &mut Body, mentions: &Lists<Mention>) -> bool {
    let mut all_cuts = FxHashMap::default();
    let mut is_changed = false;
    for slot in body.func.sized_stack_slots.keys() {
        let as_bulk = |mention: &Mention| match body.effect(mention.inst) {
            Effect::Bulk(bulk) if body.func.layout.inst_block(mention.inst).is_some() => {
                Some((mention.inst, bulk))
            }
            _ => None,
        };
        let plans = mentions
            .of(slot)
            .iter()
            .filter_map(as_bulk)
            .map(|(inst, bulk)| {
                let mut cuts = Cuts::new();
                for (slot, start) in sides(bulk).filter_map(|side| body.slots.slot_of(side)) {
                    let theirs = all_cuts
                        .entry(slot)
                        .or_insert_with(|| edges_of_accesses(body, mentions.of(slot)));
                    let start = start.unwrap_or(0);
                    let within = theirs.range(start..start.saturating_add_unsigned(bulk.size));
                    cuts.extend(within.take(MOST_FILLED_PIECES).map(|cut| cut - start));
                }
                Some((inst, bulk, pieces_of(body, slot, bulk, &cuts)?))
            });
        let plans = plans
            .collect::<Option<Vec<_>>>()
            .filter(|plans| !is_buffer(body, slot, plans));
        for (inst, bulk, pieces) in plans.unwrap_or_default() {
            expand(body, inst, bulk, &pieces);
            is_changed = true;
        }
    }
    is_changed
}

/// Whether the slot is copied both in and out, and would be so in more pieces than whole words take.
fn is_buffer(body: &Body, slot: StackSlot, plans: &[(Inst, Bulk, Vec<Piece>)]) -> bool {
    let copies = || {
        plans
            .iter()
            .filter(|(_, bulk, _)| matches!(bulk.from, Source::Memory(_)))
    };
    let is_inwards = |bulk: &Bulk| {
        body.slots
            .slot_of(bulk.to)
            .is_some_and(|(it, _)| it == slot)
    };
    let has = |inwards| copies().any(|(_, bulk, _)| is_inwards(bulk) == inwards);
    let is_fine = |bulk: &Bulk, pieces: &[Piece]| {
        pieces.len() as u32 > (bulk.size / 8 + 2).min(MOST_BUFFERED_PIECES)
    };
    has(true) && has(false) && copies().any(|(_, bulk, pieces)| is_fine(bulk, pieces))
}

fn sides(bulk: Bulk) -> impl Iterator<Item = Value> {
    let from = match bulk.from {
        Source::Memory(from) => Some(from),
        Source::Byte(_) => None,
    };
    [bulk.to].into_iter().chain(from)
}

/// The pieces of a copy or a fill, unless it is better left whole.
fn pieces_of(body: &Body, slot: StackSlot, bulk: Bulk, cuts: &Cuts) -> Option<Vec<Piece>> {
    let is_own = |&side: &Value| body.slots.slot_of(side).is_some_and(|(it, _)| it == slot);
    let start = body.slots.slot_of(sides(bulk).find(is_own)?)?.1?;
    let other = sides(bulk).find(|side| !is_own(side));
    let (most, is_free) = match (bulk.from, other) {
        (Source::Byte(_), _) => (MOST_FILLED_PIECES, true),
        (_, Some(other)) => {
            let is_free = body.slots.slot_of(other).is_some() || body.takes_any_width(other);
            (MOST_COPIED_PIECES, is_free)
        }
        // The two may overlap.
        (_, None) => return None,
    };
    let mut pieces = Vec::new();
    let mut offset = 0;
    while offset < bulk.size {
        // An unknown pointer may be the context, and gets the accesses that it would have had.
        let is_allowed = |size: u32| match is_free {
            true => !is_cut(cuts, offset as i32, size),
            false => size <= bulk.align,
        };
        let fits = |&size: &u32| {
            size <= bulk.size - offset
                && (start as u32 + offset).is_multiple_of(size)
                && is_allowed(size)
        };
        let size = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
        pieces.push((Type::int_with_byte_size(size as u16)?, offset as i32));
        offset += size;
        if pieces.len() > most
            || (!is_free && size < bulk.align.min(8) && size * 2 <= bulk.size - offset + size)
        {
            return None;
        }
    }
    Some(pieces)
}

fn expand(body: &mut Body, inst: Inst, bulk: Bulk, pieces: &[Piece]) {
    let mut pattern = Pattern::default();
    for &(ty, offset) in pieces {
        let value = match bulk.from {
            Source::Memory(from) => body.make_load(ty, from, offset, inst),
            Source::Byte(byte) => pattern.piece(body, ty, byte, inst),
        };
        body.make_store(value, bulk.to, offset, inst);
    }
    body.func.layout.remove_inst(inst);
}

/// The word of which all the pieces of one fill are parts.
#[derive(Default)]
pub(super) struct Pattern(Option<Value>);

impl Pattern {
    /// A `ty` in which every byte is the lowest of `byte`.
    pub fn piece(&mut self, body: &mut Body, ty: Type, mut byte: Value, before: Inst) -> Value {
        const EACH_BYTE: u64 = u64::MAX / 0xff;
        if let Some(byte) = body.int(byte) {
            return body.make_int(ty, (byte & 0xff) * EACH_BYTE, before);
        }
        let word = *self.0.get_or_insert_with(|| {
            if body.ty(byte) != I8 {
                byte = body.before(before).ins().ireduce(I8, byte);
            }
            let factor = body.make_int(I64, EACH_BYTE, before);
            let mut cursor = body.before(before);
            let wide = cursor.ins().uextend(I64, byte);
            cursor.ins().imul(wide, factor)
        });
        match ty {
            I64 => word,
            _ => body.before(before).ins().ireduce(ty, word),
        }
    }
}
