//! Warns of the addresses that are still read from data. In a kernel each is only its addend.

use std::ops::Range;

use cranelift_codegen::ir::{Inst, Value};

use super::Reviewer;
use super::tables::{MOST_ENTRIES, data_of, entries, has_tables};
use crate::WarningKind;
use crate::analysis::accesses::{Accesses, Reach};
use crate::unit::Callee;

impl Reviewer<'_> {
    /// Warns of the first way in which an address may still be read from data.
    pub(super) fn find_unrelocated_addresses(&mut self) {
        let accesses = self.accesses;
        if !has_tables(accesses) {
            return;
        }
        let read = (accesses.reaches.iter())
            .find(|it| reads_an_address(accesses, it) && entries(accesses, it).is_none());
        let (inst, action) = match read {
            Some(reach) => (reach.inst, "reads an address from data"),
            None if let Some(inst) = hiding_place(accesses) => {
                (inst, "passes on a pointer to data that holds an address")
            }
            None => return,
        };
        self.warn(
            WarningKind::AddressInData,
            inst,
            format!("this {action}, which no loader relocates"),
            "make the data constant and load from it where it is named, or keep an index in the place of the address",
        );
    }
}

/// The bytes that hold addresses, in the data that `pointer` leads into.
fn addresses_behind<'a>(accesses: &Accesses<'a>, pointer: Value) -> &'a [Range<usize>] {
    data_of(accesses, pointer).map_or(&[], |it| accesses.environment.addresses_in(&it))
}

/// Whether a word that it loads or copies may be an address.
fn reads_an_address(accesses: &Accesses, reach: &Reach) -> bool {
    let addresses = addresses_behind(accesses, reach.pointer);
    let size = reach
        .extent
        .fixed()
        .filter(|&it| it >= 8 && !(reach.writes || addresses.is_empty()));
    size.is_some_and(|size| {
        let places = accesses.places(reach.pointer, accesses.site(reach.inst));
        addresses.iter().take(MOST_ENTRIES).any(|it| {
            let mut words = (0..i64::from(size) - 7).step_by(8).take(MOST_ENTRIES);
            words.any(|word| places.contain(it.start as i64 - i64::from(reach.offset) - word))
        })
    })
}

/// A call or a choice, after which it is not known that a pointer leads into such data.
fn hiding_place(accesses: &Accesses) -> Option<Inst> {
    let (dfg, layout) = (&accesses.func.dfg, &accesses.func.layout);
    let is_table = |pointer| !addresses_behind(accesses, pointer).is_empty();
    let hides =
        |&merged: &Value| accesses.choices(merged).any(|it| is_table(it.0)) && !is_table(merged);
    let passes = |call| {
        matches!(accesses.callee(call), Some(Callee::Local(_)))
            && dfg.inst_args(call).iter().any(|&it| is_table(it))
    };
    let mut blocks = accesses.graph.blocks.values();
    (accesses.instructions())
        .find(|&it| passes(it) || dfg.inst_results(it).iter().any(hides))
        .or_else(|| layout.first_inst(*blocks.find(|&&it| dfg.block_params(it).iter().any(hides))?))
}
