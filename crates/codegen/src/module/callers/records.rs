//! Finds the functions that keep a cursor, an index or a count in a caller's record.
//!
//! The verifier follows a number only through a whole word of the stack. Once the function is
//! inlined, the field becomes a variable, or its load meets the caller's check.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use rustc_hash::FxHashSet;

use super::Callers;
use super::trust::trusted_fields;
use super::values::{Params, among, record_with, records_of, those_of};
use crate::analysis::accesses::{Accesses, Extent, Pointer, Reach, Source};
use crate::clif::{operands_of, unextended};

/// The parameters with whose fields a function does each of these, itself or in a callee.
#[derive(Clone, Copy, Default)]
pub(super) struct Fields {
    /// It puts a word back moved, or makes an access through one if another allows, as a reader does with its cursor.
    pub cursors: Params,
    /// It puts a narrow number back moved, after a check of it.
    pub counts: Params,
    /// It takes a narrow number as an index, a size or a loop's limit, and gives that no bound.
    pub trusted: Params,
    /// It writes a narrow number.
    pub written: Params,
    /// Not it, but a caller trusts a field.
    pub trusted_above: Params,
}

pub(super) fn fields(callers: &Callers) -> Vec<Fields> {
    let (members, bottom_up) = (callers.module.members, callers.module.bottom_up);
    let mut all = vec![Fields::default(); members.len()];
    for &index in bottom_up {
        let accesses = callers.accesses(index);
        let (mut own, mut trusted) = (stored_fields(accesses), trusted_fields(accesses));
        own.cursors |= slices(accesses);
        for (callee, args) in members[index].local_calls() {
            let handed_on = |params| records_of(accesses, among(args, params));
            own.cursors |= handed_on(all[callee].cursors);
            own.counts |= handed_on(all[callee].counts);
            own.written |= handed_on(all[callee].written);
            trusted.extend(among(args, all[callee].trusted));
        }
        own.trusted = records_of(accesses, trusted.iter().copied());
        all[index] = own;
        let record = |pointer| record_at(accesses, pointer);
        let records = FxHashSet::from_iter(trusted.into_iter().filter_map(record));
        for (callee, args) in members[index].local_calls() {
            let is_trusted = |arg| record(arg).is_some_and(|it| records.contains(&it));
            all[callee].trusted_above |= those_of(args, is_trusted);
        }
    }
    for &index in bottom_up.iter().rev() {
        let own = all[index].trusted | all[index].trusted_above;
        for (callee, args) in members[index].local_calls() {
            let is_trusted = |arg| own & records_of(callers.accesses(index), [arg]) != 0;
            all[callee].trusted_above |= those_of(args, is_trusted);
        }
    }
    all
}

/// A number that has a slot to itself is none, since it is given a whole word.
fn record_at<'a>(accesses: &Accesses<'a>, pointer: Value) -> Option<Source<'a>> {
    accesses.source(pointer).filter(|&it| match it {
        Source::Slot(slot) => accesses.func.sized_stack_slots[slot].size > 4,
        _ => true,
    })
}

fn stored_fields(accesses: &Accesses) -> Fields {
    let (func, mut found) = (accesses.func, Fields::default());
    for (store, [stored, to]) in stores(accesses) {
        let (record, is_word) = (records_of(accesses, [to]), store.extent == Extent::Fixed(8));
        found.written |= if is_word { 0 } else { record };
        let terms = operands_of(func, unextended(func, stored), Opcode::Iadd);
        for term in terms.into_iter().flatten().filter(|_| record != 0) {
            let field = unextended(func, accesses.address(term).root);
            let record = record & record_with(accesses, field);
            if is_word {
                found.cursors |= record;
            } else if accesses.is_limited_before(field, accesses.site(store.inst)) {
                found.counts |= record;
            }
        }
    }
    found
}

/// The records that give both a pointer for an access, and a word that may be its length.
fn slices(accesses: &Accesses) -> Params {
    let (dfg, root) = (&accesses.func.dfg, |pointer| accesses.address(pointer).root);
    let pointers = FxHashSet::from_iter(accesses.reaches.iter().map(|it| root(it.pointer)));
    let comparisons =
        (accesses.instructions()).filter(|&it| dfg.insts[it].opcode() == Opcode::Icmp);
    let lengths = (comparisons.flat_map(|it| dfg.inst_args(it)))
        .filter(|&&it| accesses.ty(it) == I64 && !pointers.contains(&it));
    let add = |all, &value: &Value| all | record_with(accesses, value);
    pointers.iter().fold(0, add) & lengths.fold(0, add)
}

/// The objects in which a function may store a pointer into the packet or into other bytes.
pub(super) fn with_cursors<'a>(accesses: &Accesses<'a>) -> FxHashSet<Source<'a>> {
    let is_cursor = |word| match accesses.origin(word).object() {
        Some(object) => matches!(object, Pointer::Packet(_) | Pointer::Bytes { .. }),
        None => accesses.is_from_parameter(word),
    };
    let cursors = stores(accesses).filter(|it| is_cursor(it.1[0]));
    cursors.filter_map(|it| accesses.source(it.1[1])).collect()
}

/// Each store, with its value and its address.
fn stores<'a>(accesses: &'a Accesses) -> impl Iterator<Item = (&'a Reach, [Value; 2])> {
    (accesses.reaches.iter()).filter_map(|it| match accesses.func.dfg.insts[it.inst] {
        InstructionData::Store { args, .. } => Some((it, args)),
        _ => None,
    })
}
