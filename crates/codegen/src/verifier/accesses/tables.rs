//! Finds the loads of addresses from constant data. No loader relocates those, so the code must hold them.

use cranelift_codegen::ir::{GlobalValueData, InstructionData, Value};

use super::cursors::displaced;
use super::plan::{Entry, Lookup, Plan};
use crate::Name;
use crate::analysis::accesses::{Accesses, Reach, Source};
use crate::clif::name_of;
use crate::unit::Symbol;

/// Each takes three slots.
pub(super) const MOST_ENTRIES: usize = 256;

pub(super) fn find(accesses: &Accesses) -> Plan {
    let (mut plan, has_tables) = (Plan::default(), has_tables(accesses));
    for reach in accesses.reaches.iter().take_while(|_| has_tables) {
        if let Some(entries) = entries(accesses, reach) {
            let pointer = displaced(accesses, reach.pointer, &mut plan);
            plan.lookups.push(Lookup {
                load: reach.inst,
                pointer,
                entries,
            });
        }
    }
    plan
}

pub(super) fn has_tables(accesses: &Accesses) -> bool {
    accesses.func.global_values.values().any(|it| {
        matches!(it, GlobalValueData::Symbol { name, .. } if name_of(accesses.func, name)
            .is_some_and(|it| !accesses.environment.addresses_in(&it).is_empty()))
    })
}

/// The constant data from which `reach` loads a word as it lies.
fn table_of(accesses: &Accesses, reach: &Reach) -> Option<Name> {
    let dfg = &accesses.func.dfg;
    let is_plain = matches!(dfg.insts[reach.inst], InstructionData::Load { flags, .. }
        if dfg.mem_flags[flags].explicit_endianness().is_none());
    if !(is_plain
        && reach.extent.fixed() == Some(8)
        && accesses.ty(dfg.first_result(reach.inst)).is_int()
        && accesses.is_in_constants(reach.pointer))
    {
        return None;
    }
    data_of(accesses, reach.pointer)
}

pub(super) fn data_of(accesses: &Accesses, pointer: Value) -> Option<Name> {
    match accesses.source(pointer)? {
        Source::Symbol(name) => name_of(accesses.func, name),
        _ => None,
    }
}

/// All that a load may give, if some entry is an address.
pub(super) fn entries(accesses: &Accesses, reach: &Reach) -> Option<Vec<(i64, Entry)>> {
    let (name, offset) = (table_of(accesses, reach)?, i64::from(reach.offset));
    let table = accesses.environment.symbol(&name).ok()?;
    let Symbol::Constant {
        relocated: relocated @ [_, ..],
        ..
    } = table
    else {
        return None;
    };
    let entry = |place: i64| {
        let at = place.checked_add(offset)?;
        let address = || accesses.environment.address_in(&name, at.try_into().ok()?);
        let number = table
            .read(at, 8, accesses.is_big_endian())
            .map(Entry::Number);
        Some((
            place,
            number.or_else(|| address().map(|it| Entry::Address(it.0, it.1)))?,
        ))
    };
    let places = accesses.places(reach.pointer, accesses.site(reach.inst));
    let entries = few(places.iter().map(entry)).or_else(|| {
        // It may leave the table, as far as we know, so the load must stay.
        let addresses = few(relocated.iter().map(|it| Some(it.start as i64 - offset)))?.into_iter();
        let loaded = [Some((0, Entry::Loaded))].into_iter();
        few(loaded.chain(addresses.filter(|&it| places.contain(it)).map(entry)))
    })?;
    let has_address = entries.iter().any(|it| matches!(it.1, Entry::Address(..)));
    has_address.then_some(entries)
}

fn few<T>(entries: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    let entries: Option<Vec<_>> = entries.take(MOST_ENTRIES + 1).collect();
    entries.filter(|it| it.len() <= MOST_ENTRIES)
}
