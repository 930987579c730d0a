//! Maps without keys: queues, stacks and Bloom filters.

use super::{Map, MapKind, check_size};
use crate::MapError;

impl Map<'_> {
    /// Adds a value to a queue, a stack or a Bloom filter.
    pub fn push(&mut self, value: &[u8]) -> Result<(), MapError> {
        self.push_or_evict(value, false)
    }

    pub(crate) fn push_or_evict(&mut self, value: &[u8], may_evict: bool) -> Result<(), MapError> {
        let spec = self.spec();
        self.require(spec.kind.is_sequence())?;
        check_size("value", value, spec.value_size)?;
        if spec.kind == MapKind::BloomFilter {
            // The filter is exact and never full. It is kept sorted.
            if let Err(position) = self.search(value) {
                self.memory.charge(value.len());
                self.state.sequence.insert(position, value.to_vec());
            }
            return Ok(());
        }
        let values = &mut self.state.sequence;
        if values.len() >= spec.max_entries as usize {
            if !may_evict {
                return Err(MapError::Full);
            }
            values.pop_front();
        } else {
            self.memory.charge(value.len());
        }
        values.push_back(value.to_vec());
        Ok(())
    }

    /// The next value of a queue or stack.
    pub(crate) fn next_value(&mut self, remove: bool) -> Result<Vec<u8>, MapError> {
        let values = &mut self.state.sequence;
        let value = match (self.state.spec.kind, remove) {
            (MapKind::Queue, true) => values.pop_front(),
            (MapKind::Queue, false) => values.front().cloned(),
            (MapKind::Stack, true) => values.pop_back(),
            (MapKind::Stack, false) => values.back().cloned(),
            (kind, _) => return Err(MapError::WrongKind(kind)),
        };
        let value = value.ok_or(MapError::NotFound)?;
        if remove {
            self.memory.release(value.len());
        }
        Ok(value)
    }

    /// Where a Bloom filter has `value`, or would put it.
    pub(crate) fn search(&self, value: &[u8]) -> Result<usize, usize> {
        self.state
            .sequence
            .binary_search_by(|other| other.as_slice().cmp(value))
    }
}
