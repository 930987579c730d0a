//! Keeps a counter or an index in a value too, if it lives in a slot that a call gets or that is indexed.
//!
//! A verifier forgets what such a slot holds, even if the helper only reads it, as it does a key.
//! So the loads go to a private copy, which `promote` makes a variable.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, StackSlot, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::address::{Object, Place};
use super::body::{Atom, Body};
use super::effect::{Access, Effect};
use super::roles::{as_update, becomes_index, compared_values, offsets};
use crate::clif::{instructions, unextended};
use crate::value::low_mask;

/// Each write to a slot is compared with all its shadows.
const MOST_PER_SLOT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Field {
    slot: StackSlot,
    offset: i32,
    ty: Type,
}

#[derive(Default)]
struct Role {
    counts: bool,
    is_compared: bool,
    is_bounded: bool,
    /// A load that is not itself checked becomes an offset or a size.
    is_index: bool,
    /// It is no element of an array, and its own sum is stored in it or no call gets its slot.
    is_own: bool,
    /// It is narrow, and a load of it becomes an offset or a size, checked or not.
    is_narrow_index: bool,
}

type Elements = FxHashMap<StackSlot, SmallVec<[Place; MOST_PER_SLOT]>>;

type Shadows = FxHashMap<StackSlot, SmallVec<[(Field, StackSlot); 1]>>;

/// The function has been swept, and its slots surveyed. Tells whether any shadow was made.
pub(super) fn shadow_fields(body: &mut Body) -> bool {
    // A cleanup reads the slots as a callee that traps has left them.
    if body.has_scopes {
        return false;
    }
    let mut shadows = Shadows::default();
    for field in wanted_fields(body) {
        let of_slot = shadows.entry(field.slot).or_default();
        if of_slot.len() < MOST_PER_SLOT {
            of_slot.push((field, body.make_slot(field.ty)));
        }
    }
    if shadows.is_empty() {
        return false;
    }
    for inst in Vec::from_iter(instructions(body.func)) {
        follow(body, &shadows, inst);
    }
    true
}

fn field_of(body: &Body, access: Access) -> Option<Field> {
    let (slot, start) = body.slots.slot_of(access.pointer)?;
    let (offset, ty) = (start?.checked_add(access.offset)?, access.ty);
    Some(Field { slot, offset, ty })
}

fn wanted_fields(body: &Body) -> Vec<Field> {
    let is_lent = |slot| !body.slots.is_private(slot) && !body.slots.escapes(slot);
    let accesses = (body.slots.mentions.iter().filter(|it| is_lent(it.0))).filter_map(|(_, it)| {
        let (access, is_load) = match body.effect(it.inst) {
            Effect::Load(access) => (access, true),
            Effect::Store(access) => (access, false),
            _ => return None,
        };
        let field = field_of(body, access).filter(|it| it.ty.bits() <= 64)?;
        Some((it, field, access, is_load))
    });
    if !accesses.clone().any(|(.., is_load)| is_load) {
        return Vec::new();
    }
    let (compared, mut roles) = (compared_values(body), FxHashMap::<Field, Role>::default());
    let (offsets, elements, mut wanted) = (offsets(body), stored_elements(body), Vec::new());
    for (mention, field, access, is_load) in accesses {
        let (role, value) = (roles.entry(field).or_default(), access.value);
        let was_wanted = role.is_wanted();
        let comparison = compared.get(&unextended(body.func, value));
        let is_checked = comparison == Some(&true);
        role.is_compared |= comparison.is_some();
        role.is_bounded |= is_checked;
        if is_load {
            role.is_index |= !is_checked && becomes_index(body, mention.inst);
            role.is_narrow_index |= field.ty.bits() < 64 && offsets.contains(value);
        } else {
            let update = as_update(body, access);
            let is_step = update.is_some_and(|[_, by]| body.int(by).is_some());
            role.is_own |= (body.slots.is_indexed(field.slot) || update.is_some())
                && !is_element(body, &elements, field);
            let is_narrow = body.greatest(value) < low_mask(field.ty.bits().min(32) - 1);
            role.is_bounded |= is_narrow && body.int(value).is_none();
            role.counts |= match body.slots.is_indexed(field.slot) && field.ty.bits() < 64 {
                // Such as the length of an array. A store to the other half of its word makes the verifier forget it.
                true => body.int(value).is_some() || is_step,
                false => body.graph.cfg.cycle_around(mention.block).is_some() && is_step,
            };
        }
        wanted.extend((role.is_wanted() && !was_wanted).then_some(field));
    }
    wanted
}

impl Role {
    fn is_wanted(&self) -> bool {
        (self.counts && self.is_compared)
            || (self.is_bounded && self.is_index)
            || (self.is_own && self.is_narrow_index)
    }
}

/// The first few places in each slot to which a store goes by an index.
fn stored_elements(body: &Body) -> Elements {
    let mut found = Elements::default();
    for inst in instructions(body.func) {
        if let Effect::Store(access) = body.effect(inst)
            && let Some((slot, None)) = body.slots.slot_of(access.pointer)
        {
            let places = found.entry(slot).or_default();
            places.extend((places.len() < MOST_PER_SLOT).then(|| body.place_of(access)));
        }
    }
    found
}

fn is_element(body: &Body, elements: &Elements, field: Field) -> bool {
    let mut places = elements.get(&field.slot).into_iter().flatten();
    places.any(|&it| body.may_overlap(it, field.place()))
}

/// Keeps the shadows equal to their fields past `inst`, and makes it load from one if it can.
fn follow(body: &mut Body, shadows: &Shadows, inst: Inst) {
    let within = |body: &Body, pointer| {
        let of_slot = (body.slots.slot_of(pointer)).and_then(|(slot, _)| shadows.get(&slot));
        of_slot.into_iter().flatten().copied()
    };
    match body.effect(inst) {
        Effect::Load(access) => {
            let loaded = field_of(body, access);
            if let Some((_, shadow)) = within(body, access.pointer).find(|it| Some(it.0) == loaded)
            {
                body.redirect(inst, shadow);
            }
        }
        Effect::Store(access) => {
            let stored = field_of(body, access);
            let place = body.place_of(access);
            for (field, shadow) in within(body, access.pointer) {
                if stored == Some(field) {
                    let copy = body.func.dfg.clone_inst(inst);
                    body.func.layout.insert_inst(copy, inst);
                    body.redirect(copy, shadow);
                } else if body.may_overlap(place, field.place()) {
                    refresh(body, inst, field, shadow);
                }
            }
        }
        Effect::Bulk(bulk) => {
            within(body, bulk.to).for_each(|(field, shadow)| refresh(body, inst, field, shadow))
        }
        Effect::Call(call) => {
            for index in (0..body.func.dfg.inst_args(inst).len()).filter(|&it| !call.only_reads(it))
            {
                let pointer = body.func.dfg.inst_args(inst)[index];
                // A helper's buffer lies at its pointer and beyond.
                let buffer = call
                    .has_size(index)
                    .then(|| body.place(pointer, 0, u32::MAX));
                for (field, shadow) in within(body, pointer) {
                    if buffer.is_none_or(|it| body.may_overlap(it, field.place())) {
                        refresh(body, inst, field, shadow);
                    }
                }
            }
        }
        Effect::Discard(_) | Effect::None => {}
    }
}

impl Field {
    fn place(self) -> Place {
        Place {
            base: Atom::Slot(self.slot, 0),
            offset: self.offset.into(),
            size: self.ty.bytes(),
            object: Object::Slot(self.slot),
        }
    }
}

/// Copies the field again, after `writer`.
fn refresh(body: &mut Body, writer: Inst, field: Field, shadow: StackSlot) {
    if let Some(next) = body.func.layout.next_inst(writer) {
        let address = body.before(next).ins().stack_addr(I64, field.slot, 0);
        let value = body.make_load(field.ty, address, field.offset, next);
        body.store_in(shadow, value, next);
    }
}
