//! What the verifier follows in a stack slot only at offsets that are constants on its path.

use super::Reviewer;
use super::plan::Base;
use crate::analysis::accesses::{Address, Extent, Reach, Span, word_at};

impl Reviewer<'_> {
    /// Restates an access to an array of pointers, so that the verifier follows it once for each element.
    pub(super) fn element_with_pointer(&self, reach: &Reach, address: &Address) -> Option<Base> {
        let accesses = self.accesses;
        let is_element = reach.extent == Extent::Fixed(8) && !address.terms.is_empty();
        let slot = is_element.then(|| accesses.slot_of(reach.pointer))??;
        let start = i64::from(accesses.origin(address.root).offset()?)
            + address.offset
            + i64::from(reach.offset);
        let (site, size) = (
            accesses.site(reach.inst),
            accesses.func.sized_stack_slots[slot].size,
        );
        let terms = (accesses.contents(slot)?.holds_pointers)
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
        let slot = accesses
            .slot_of(reach.pointer)
            .filter(|_| accesses.is_indexed(reach));
        let Some(contents) = slot.and_then(|it| accesses.contents(it)) else {
            return false;
        };
        let offset = accesses.bounds(reach.pointer, accesses.site(reach.inst), true);
        let first = Span::of(&offset.seen).plus(reach.offset.into()).min;
        let is_loaded = contents.loaded_words & word_at(first) != 0;
        !offset.exact && (contents.holds_pointers || (reach.writes && first % 8 != 0 && is_loaded))
    }
}
