//! Cuts each private slot into pieces, and makes a variable of each piece.

use std::collections::BTreeSet;

use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{InstBuilder, StackSlot, Type, Value};
use smallvec::SmallVec;

use super::body::Body;
use super::bulk::expand_bulk_operations;
use super::effect::{Access, Effect};
use super::slots::{Mention, Slots};
use super::variables::{Event, Variables};
use crate::collections::Lists;

/// The offsets at which one piece ends and the next starts.
pub(super) type Cuts = BTreeSet<i32>;

/// Tells whether anything was promoted.
pub(super) fn promote(body: &mut Body) -> bool {
    let mut mentions = private_mentions(body);
    let is_expanded = expand_bulk_operations(body, &mentions);
    if is_expanded {
        body.slots = Slots::new(body);
        mentions = private_mentions(body);
    }
    let mut variables = None;
    for slot in body.func.sized_stack_slots.keys() {
        let mentions = mentions.of(slot);
        if let Some(cuts) = cuts_of(body, slot, mentions).filter(|_| !mentions.is_empty()) {
            let variables = variables.get_or_insert_with(|| Variables::new(body));
            promote_slot(body, variables, &cuts, mentions);
        }
    }
    let is_promoted = variables.is_some();
    variables
        .into_iter()
        .for_each(|variables| variables.finish(body));
    is_promoted || is_expanded
}

fn private_mentions(body: &Body) -> Lists<Mention> {
    let mentions = body.slots.mentions.iter().copied();
    let mentions: Vec<_> = mentions
        .filter(|&(slot, _)| body.slots.is_private(slot))
        .collect();
    Lists::new(body.func.sized_stack_slots.len(), &mentions)
}

fn accesses<'a>(
    body: &'a Body,
    mentions: &'a [Mention],
) -> impl Iterator<Item = (i32, Access, bool)> + 'a {
    mentions
        .iter()
        .filter_map(|mention| match body.effect(mention.inst) {
            Effect::Load(access) => Some((mention.offset, access, false)),
            Effect::Store(access) => Some((mention.offset, access, true)),
            _ => None,
        })
}

pub(super) fn edges_of_accesses(body: &Body, mentions: &[Mention]) -> Cuts {
    let mut cuts = Cuts::new();
    for (offset, access, _) in accesses(body, mentions) {
        cuts.extend([offset, offset + access.ty.bytes() as i32]);
    }
    cuts
}

pub(super) fn is_cut(cuts: &Cuts, offset: i32, size: u32) -> bool {
    size > 8
        || cuts
            .range(offset + 1..offset + size as i32)
            .next()
            .is_some()
}

/// Where to cut a slot, if it can be promoted.
fn cuts_of(body: &Body, slot: StackSlot, mentions: &[Mention]) -> Option<Cuts> {
    let size = body.func.sized_stack_slots[slot].size;
    let mut is_scalar = size <= 8;
    for mention in mentions {
        match body.effect(mention.inst) {
            Effect::Load(access) | Effect::Store(access) => is_scalar &= access.ty.bytes() == size,
            Effect::Discard(_) => {}
            _ => return None,
        }
    }
    if is_scalar {
        return Some(Cuts::new());
    }
    let cuts = edges_of_accesses(body, mentions);
    let misaligned: Cuts = accesses(body, mentions)
        .filter(|(offset, access, _)| !(*offset as u32).is_multiple_of(access.ty.bytes()))
        .map(|(offset, ..)| offset)
        .collect();
    let (mut may_cut_a_pointer, mut may_join_one) = (false, false);
    for (offset, access, is_store) in accesses(body, mentions) {
        let size = access.ty.bytes();
        // An access is cut into halves, which fit together only with aligned pieces.
        let span = offset..offset + size as i32;
        if is_cut(&cuts, offset, size) && misaligned.range(span).next().is_some() {
            return None;
        }
        let is_cut_word = |word| is_cut(&cuts, offset + 8 * word as i32, 8);
        if (0..size / 8).any(is_cut_word) {
            may_cut_a_pointer |= is_store && !body.is_number(access.value);
            may_join_one |= !is_store;
        }
    }
    // The verifier would not know a pointer again that was put together from its halves.
    (!(may_cut_a_pointer && may_join_one)).then_some(cuts)
}

fn promote_slot(body: &mut Body, variables: &mut Variables, cuts: &Cuts, mentions: &[Mention]) {
    let mut splitter = Splitter {
        cuts,
        pieces: Vec::with_capacity(mentions.len()),
        at: (0, mentions[0]),
    };
    let mut discards = SmallVec::<[(usize, Mention); 4]>::new();
    for (index, &mention) in mentions.iter().enumerate() {
        splitter.at = (index, mention);
        match body.effect(mention.inst) {
            Effect::Load(access) => splitter.load(body, access),
            Effect::Store(access) => splitter.store(body, access),
            _ => discards.push((index, mention)),
        }
    }
    splitter.pieces.sort_by_key(|piece| piece.offset);
    let mut is_gone = true;
    let mut events = Vec::with_capacity(mentions.len());
    for pieces in splitter.pieces.chunk_by(|a, b| a.offset == b.offset) {
        events.clear();
        events.extend(pieces.iter().map(|piece| (piece.index, piece.event)));
        events.extend((discards.iter()).map(|&(index, it)| (index, Event::Forget(it.block))));
        events.sort_by_key(|&(index, _)| index);
        is_gone &= variables.add(body, pieces[0].ty, events.iter().map(|&(_, event)| event));
    }
    if is_gone {
        variables.drop_later(discards.iter().map(|(_, discard)| discard.inst));
    }
}

/// An access of exactly one piece.
struct Piece {
    offset: i32,
    ty: Type,
    /// That of the mention that it came from.
    index: usize,
    event: Event,
}

/// Rewrites a slot's accesses as plain ones of single pieces.
struct Splitter<'a> {
    cuts: &'a Cuts,
    pieces: Vec<Piece>,
    at: (usize, Mention),
}

impl Splitter<'_> {
    fn note(&mut self, distance: i32, ty: Type, event: Event) {
        let (index, mention) = self.at;
        let offset = mention.offset + distance;
        self.pieces.push(Piece {
            offset,
            ty,
            index,
            event,
        });
    }

    /// The type of the halves, and the distances of the less and the more significant one.
    fn halves(&self, body: &Body, distance: i32, ty: Type) -> Option<(Type, [i32; 2])> {
        let half = ty
            .half_width()
            .filter(|_| is_cut(self.cuts, self.at.1.offset + distance, ty.bytes()))?;
        let (first, second) = (distance, distance + half.bytes() as i32);
        Some((
            half,
            if body.is_big_endian() {
                [second, first]
            } else {
                [first, second]
            },
        ))
    }

    fn is_plain(&self, body: &Body, access: Access) -> bool {
        !access.is_swapped
            && body.ty(access.value) == access.ty
            && self.halves(body, 0, access.ty).is_none()
    }

    fn load(&mut self, body: &mut Body, access: Access) {
        let Mention { block, inst, .. } = self.at.1;
        if self.is_plain(body, access) {
            return self.note(0, access.ty, Event::Read(block, inst, access.value));
        }
        let mut value = self.read(body, access, 0, access.ty);
        if access.is_swapped {
            value = body.before(inst).ins().bswap(value);
        }
        value = match body.ty(access.value) {
            ty if ty == access.ty => value,
            ty if access.is_signed => body.before(inst).ins().sextend(ty, value),
            ty => body.before(inst).ins().uextend(ty, value),
        };
        body.replace(access.value, value);
    }

    fn read(&mut self, body: &mut Body, access: Access, distance: i32, ty: Type) -> Value {
        let Mention { block, inst, .. } = self.at.1;
        if let Some((half, distances)) = self.halves(body, distance, ty) {
            let [low, high] = distances.map(|distance| self.read(body, access, distance, half));
            return body.before(inst).ins().iconcat(low, high);
        }
        let value = body.make_load(
            ty,
            access.pointer,
            access.offset.wrapping_add(distance),
            inst,
        );
        let load = body.func.dfg.value_def(value).unwrap_inst();
        self.note(distance, ty, Event::Read(block, load, value));
        value
    }

    fn store(&mut self, body: &mut Body, access: Access) {
        let Mention { block, inst, .. } = self.at.1;
        if self.is_plain(body, access) {
            return self.note(0, access.ty, Event::Write(block, inst, access.value));
        }
        let mut value = access.value;
        if body.ty(value) != access.ty {
            value = body.before(inst).ins().ireduce(access.ty, value);
        }
        if access.is_swapped {
            value = body.before(inst).ins().bswap(value);
        }
        self.write(body, access, 0, value);
        body.func.layout.remove_inst(inst);
    }

    fn write(&mut self, body: &mut Body, access: Access, distance: i32, value: Value) {
        let (Mention { block, inst, .. }, ty) = (self.at.1, body.ty(value));
        let Some((half, [low_at, high_at])) = self.halves(body, distance, ty) else {
            let store = body.make_store(
                value,
                access.pointer,
                access.offset.wrapping_add(distance),
                inst,
            );
            return self.note(distance, ty, Event::Write(block, store, value));
        };
        let (low, high) = if half == I64 {
            body.before(inst).ins().isplit(value)
        } else {
            let count = body.make_int(I8, half.bits().into(), inst);
            let mut cursor = body.before(inst);
            let shifted = cursor.ins().ushr(value, count);
            (
                cursor.ins().ireduce(half, value),
                cursor.ins().ireduce(half, shifted),
            )
        };
        self.write(body, access, low_at, low);
        self.write(body, access, high_at, high);
    }
}
