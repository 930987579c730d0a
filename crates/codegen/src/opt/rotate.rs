//! Moves the load of a counter that lives in memory from the top of its loop to the edges into it.
//!
//! ```text
//! for (s->i = 0; s->i < 16; s->i++) sum += s->words[s->i];
//! ```
//!
//! There each load follows a store, whose value the next round forwards. The verifier then sees a
//! counter. A turn that stores nothing keeps its load, and so still sees what another processor writes.

use std::cell::LazyCell;

use cranelift_codegen::ir::{Inst, Type, Value};
use rustc_hash::FxHashSet;

use super::body::Body;
use super::effect::Effect;
use super::roles::{as_update, compared_values};
use crate::clif::{instructions, unextended};
use crate::mir::BlockId;

const MOST_EDGES: usize = 8;

/// How far into a header a load is looked for.
const MOST_INSTRUCTIONS: usize = 16;

struct Load {
    header: BlockId,
    inst: Inst,
    ty: Type,
    base: Value,
    offset: i32,
}

/// The function has been swept, and its slots surveyed. Tells whether any load moved.
pub(super) fn rotate_counters(body: &mut Body) -> bool {
    if body.graph.cfg.cycles.is_empty() {
        return false;
    }
    let compared = LazyCell::new(|| compared_values(body));
    let steps = instructions(body.func).filter_map(|it| step_of(body, it));
    let tested = steps.filter(|step| step.iter().any(|it| compared.contains_key(it)));
    let stepped = FxHashSet::from_iter(tested.map(|[loaded, _]| loaded));
    let found = (body.headers().take_while(|_| !stepped.is_empty()))
        .filter_map(|it| counter_load(body, it, &stepped));
    let found = Vec::from_iter(found);
    found.iter().for_each(|it| rotate(body, it));
    !found.is_empty()
}

/// What was loaded and what is put back, if `store` changes a number by a constant.
fn step_of(body: &Body, store: Inst) -> Option<[Value; 2]> {
    let Effect::Store(stored) = body.effect(store) else {
        return None;
    };
    let [loaded, by] = as_update(body, stored)?;
    body.int(by)
        .map(|_| [loaded, unextended(body.func, stored.value)])
}

/// A loop with another counter loads as it is, and may rely on the verifier's not following this one.
fn counter_load(body: &Body, header: BlockId, stepped: &FxHashSet<Value>) -> Option<Load> {
    let insts = body.func.layout.block_insts(body.graph.blocks[header]);
    let first = (insts.take(MOST_INSTRUCTIONS)).filter(|&it| !body.only_computes(it));
    let mut loads = first.map_while(|inst| match body.effect(inst) {
        Effect::Load(access) => Some((inst, access)),
        _ => None,
    });
    let (inst, access) = loads.find(|it| stepped.contains(&it.1.value))?;
    let ((base, distance), preds) = (body.displaced(access.pointer), body.graph.cfg.preds(header));
    let is_invariant = body.is_placeless(base) || body.graph.id(body.home(base)?) < header;
    let place = body.place_of(access);
    let is_movable = is_invariant
        && body.is_within_object(place)
        && place.slot().is_none_or(|it| body.slots.escapes(it))
        && preds.len() <= MOST_EDGES
        && preds.is_sorted_by(|a, b| a < b);
    (is_movable && body.counters(header).next().is_none()).then_some(Load {
        header,
        inst,
        ty: access.ty,
        base,
        offset: access.offset.checked_add(distance.try_into().ok()?)?,
    })
}

fn rotate(body: &mut Body, load: &Load) {
    let slot = body.make_slot(load.ty);
    for pred in body.graph.cfg.preds(load.header).to_vec() {
        let jump = body.open_edge(pred, load.header);
        let base = match body.is_placeless(load.base) {
            true => body.remake(load.base, jump),
            false => load.base,
        };
        let value = body.make_load(load.ty, base, load.offset, jump);
        body.store_in(slot, value, jump);
    }
    body.redirect(load.inst, slot);
}
