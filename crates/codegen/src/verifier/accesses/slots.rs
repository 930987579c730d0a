//! What the verifier follows in a stack slot only at offsets that are constants on its path.

use cranelift_codegen::ir::{InstructionData, StackSlot, Value};
use rustc_hash::FxHashMap;

use super::Reviewer;
use super::plan::Base;
use crate::analysis::accesses::{Address, Extent, Reach, Span};
use crate::clif::definition;

#[derive(Clone, Copy, Default)]
pub(super) struct Contents {
    holds_pointers: bool,
    /// The words that are loaded from at a fixed offset, as bits.
    loaded_words: u64,
}

impl Reviewer<'_> {
    pub(super) fn slot_of(&self, pointer: Value) -> Option<StackSlot> {
        match definition(self.accesses.func, self.accesses.address(pointer).root)? {
            InstructionData::StackAddr { stack_slot, .. } => Some(stack_slot),
            _ => None,
        }
    }

    fn contents(&self, slot: StackSlot) -> Contents {
        let accesses = self.accesses;
        let all = self.contents.get_or_init(|| {
            let mut all = FxHashMap::<_, Contents>::default();
            for reach in accesses.reaches.iter().filter(|it| !it.is_argument) {
                let Some(slot) = self.slot_of(reach.pointer) else {
                    continue;
                };
                let contents = all.entry(slot).or_default();
                if let InstructionData::Store { args, .. } = accesses.func.dfg.insts[reach.inst] {
                    contents.holds_pointers |= accesses.origin(args[0]).object().is_some();
                } else if let Some(offset) = accesses.origin(reach.pointer).offset() {
                    contents.loaded_words |= word_at(i64::from(offset) + i64::from(reach.offset));
                }
            }
            all
        });
        all.get(&slot).copied().unwrap_or_default()
    }

    /// Restates an access to an array of pointers, so that the verifier follows it once for each element.
    pub(super) fn element_with_pointer(&self, reach: &Reach, address: &Address) -> Option<Base> {
        let accesses = self.accesses;
        let is_element = reach.extent == Extent::Fixed(8) && !address.terms.is_empty();
        let slot = is_element.then(|| self.slot_of(reach.pointer))??;
        let start = i64::from(accesses.origin(address.root).offset()?)
            + address.offset
            + i64::from(reach.offset);
        let (site, size) = (
            accesses.site(reach.inst),
            accesses.func.sized_stack_slots[slot].size,
        );
        let terms = (self.contents(slot).holds_pointers)
            .then(|| accesses.bounds_of_terms(address, site))?;
        let wanted = Span {
            min: 0,
            max: i64::from(size) - 8,
        }
        .plus(-start);
        if terms.exact || terms.actual.bits.max() % 8 != 0 || start % 8 != 0 {
            return None;
        }
        Some(Base {
            limit: Some(accesses.terms_within(address, &terms, wanted, site)?),
            is_exact: true,
            ..Base::restated(reach, address)
        })
    }

    /// The verifier finds a pointer in the stack only at an offset that is a constant on its path.
    /// And after a write at another offset to the end of a word, 6.1 may refuse a load of its start.
    pub(super) fn needs_exact_place(&self, reach: &Reach) -> bool {
        let accesses = self.accesses;
        let Some(slot) = self
            .slot_of(reach.pointer)
            .filter(|_| accesses.is_indexed(reach))
        else {
            return false;
        };
        let offset = accesses.bounds(reach.pointer, accesses.site(reach.inst), true);
        let first = Span::of(&offset.seen).plus(reach.offset.into()).min;
        let contents = self.contents(slot);
        let is_loaded = contents.loaded_words & word_at(first) != 0;
        !offset.exact && (contents.holds_pointers || (reach.writes && first % 8 != 0 && is_loaded))
    }
}

fn word_at(offset: i64) -> u64 {
    1 << (offset / 8).clamp(0, 63)
}
