//! Maps with keys: arrays, hashes, tries, and those that hold programs or maps.

use std::collections::BTreeMap;

use super::{Map, MapId, MapKind, check_size, index_key};
use crate::memory::{Kind, put_number, to_number};
use crate::{MapError, ProgramId};

/// An array's entries are made when they are first used, so a large one costs nothing.
#[derive(Default)]
pub(super) struct Table {
    entries: BTreeMap<Vec<u8>, Entry>,
    /// The keys of an LRU map, by the time of their last use.
    by_age: BTreeMap<u64, Vec<u8>>,
    clock: u64,
    /// As in Linux, a deleted value stays readable until another entry takes it over.
    spare_values: Vec<u64>,
}

struct Entry {
    value: Value,
    last_use: u64,
}

pub(crate) enum Value {
    /// The address for each CPU that has used the entry. A shared value is CPU 0's.
    Bytes(Vec<(u32, u64)>),
    Program(ProgramId),
    Map(MapId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Update {
    Any,
    OnlyNew,
    OnlyExisting,
}

impl Map<'_> {
    /// Removes `key`.
    pub fn delete(&mut self, key: &[u8]) -> Result<(), MapError> {
        let kind = self.kind();
        self.require(kind.holds_bytes() || kind.holds_maps() || kind == MapKind::ProgArray)?;
        if kind.is_array() {
            return Err(MapError::Invalid("an array's entries cannot be deleted"));
        }
        self.remove(&self.stored_key(key)?)
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), MapError> {
        let table = &mut self.state.table;
        let entry = table.entries.remove(key).ok_or(MapError::NotFound)?;
        self.memory.release(key.len());
        table.by_age.remove(&entry.last_use);
        if let Value::Bytes(values) = entry.value {
            table
                .spare_values
                .extend(values.iter().map(|&(_, address)| address));
        }
        Ok(())
    }

    pub(crate) fn update(
        &mut self,
        key: &[u8],
        value: &[u8],
        update: Update,
    ) -> Result<(), MapError> {
        self.require(self.kind().holds_bytes())?;
        check_size("value", value, self.spec().value_size)?;
        self.entry(key, update)?;
        let address = self
            .address(&self.stored_key(key)?)
            .ok_or(MapError::NotFound)?;
        let bytes = &mut self.memory.region_mut(address).bytes;
        bytes.copy_from_slice(value);
        if let Some(lock) = self.state.spec.spin_lock {
            bytes[lock as usize..][..4].fill(0);
        }
        Ok(())
    }

    /// When a stored key was last used, if ever.
    pub(crate) fn last_use(&self, key: &[u8]) -> Option<u64> {
        Some(self.state.table.entries.get(key)?.last_use)
    }

    /// Drops an array's entry that holds only zeros, and was not used again after `last_use`.
    pub(crate) fn forget_if_untouched(&mut self, key: &[u8], last_use: Option<u64>) {
        let is_zero = |value: Vec<u8>| value.iter().all(|&byte| byte == 0);
        if self.last_use(key) == last_use && self.value_bytes(key).is_some_and(is_zero) {
            self.remove(key).ok();
        }
    }

    /// The address of the bytes that a program's lookup of `key` finds.
    pub(crate) fn lookup(&mut self, key: &[u8]) -> Option<u64> {
        let key = self.find(key)?;
        self.entry(&key, Update::Any).ok()?;
        self.address(&key)
    }

    pub(crate) fn value(&self, key: &[u8]) -> Option<&Value> {
        self.state.table.entries.get(key).map(|entry| &entry.value)
    }

    /// The address of a byte of global data.
    pub(crate) fn first_value(mut self, offset: i32) -> Option<u64> {
        let offset = u32::try_from(offset).ok()?;
        if self.kind() != MapKind::Array || offset >= self.spec().value_size {
            return None;
        }
        Some(self.lookup(&[0; 4])? + u64::from(offset))
    }

    pub(super) fn keys(&self) -> Box<dyn Iterator<Item = Vec<u8>> + '_> {
        if self.kind().is_array() {
            Box::new((0..self.spec().max_entries).map(|index| index_key(index, self.memory)))
        } else {
            Box::new(self.stored_keys())
        }
    }

    pub(crate) fn stored_keys(&self) -> impl Iterator<Item = Vec<u8>> {
        self.state.table.entries.keys().cloned()
    }

    /// The stored key of the entry that answers `key`.
    pub(super) fn find(&self, key: &[u8]) -> Option<Vec<u8>> {
        let is_present = |key: &Vec<u8>| self.state.table.entries.contains_key(key);
        match self.kind() {
            kind if kind.is_array() => self.is_in_range(key).then(|| key.to_vec()),
            MapKind::LpmTrie if self.leading_number(key) > longest_prefix(key) => None,
            MapKind::LpmTrie => (0..=self.leading_number(key))
                .rev()
                .map(|bits| self.prefix(key, bits))
                .find(is_present),
            _ => Some(key.to_vec()).filter(is_present),
        }
    }

    /// The bytes for a stored key. What this CPU has not used yet is zero.
    pub(super) fn value_bytes(&self, key: &[u8]) -> Option<Vec<u8>> {
        let values = match self.value(key) {
            Some(Value::Bytes(values)) => values.as_slice(),
            Some(_) => return None,
            None => &[],
        };
        Some(match values.iter().find(|&&(cpu, _)| cpu == self.owner()) {
            Some(&(_, address)) => self.memory.region(address).bytes.clone(),
            None => vec![0; self.spec().value_size as usize],
        })
    }

    /// The value for `key`, made if `update` and the room allow. Counts as a use.
    pub(super) fn entry(&mut self, key: &[u8], update: Update) -> Result<&mut Value, MapError> {
        let (kind, key) = (self.kind(), self.stored_key(key)?);
        if kind.is_indexed() && !self.is_in_range(&key) {
            return Err(MapError::Full);
        }
        let table = &self.state.table;
        match (kind.is_array() || table.entries.contains_key(&key), update) {
            (true, Update::OnlyNew) => return Err(MapError::Exists),
            (false, Update::OnlyExisting) => return Err(MapError::NotFound),
            (false, _)
                if !kind.is_storage()
                    && table.entries.len() >= self.spec().max_entries as usize =>
            {
                let oldest = table.by_age.values().next().ok_or(MapError::Full)?.clone();
                self.delete(&oldest)?;
            }
            _ => {}
        }
        let table = &mut self.state.table;
        table.clock += 1;
        if kind.is_lru() {
            table.by_age.insert(table.clock, key.clone());
        }
        let entry = table.entries.entry(key).or_insert_with_key(|key| {
            self.memory.charge(key.len());
            Entry {
                value: Value::Bytes(Vec::new()),
                last_use: 0,
            }
        });
        table
            .by_age
            .remove(&std::mem::replace(&mut entry.last_use, table.clock));
        Ok(&mut entry.value)
    }

    /// The address of this CPU's bytes for a stored key.
    fn address(&mut self, key: &[u8]) -> Option<u64> {
        let (spec, owner) = (self.spec(), self.owner());
        let table = &mut self.state.table;
        let Value::Bytes(values) = &mut table.entries.get_mut(key)?.value else {
            return None;
        };
        if let Some(&(_, address)) = values.iter().find(|&&(cpu, _)| cpu == owner) {
            return Some(address);
        }
        let address = match table.spare_values.pop() {
            Some(address) => {
                self.memory.region_mut(address).bytes.fill(0);
                address
            }
            None => {
                let len = spec.value_size as usize;
                self.memory.charge(len);
                self.memory
                    .add(Kind::MapValue, vec![0; len], spec.is_writable())
            }
        };
        values.push((owner, address));
        Some(address)
    }

    fn owner(&self) -> u32 {
        if self.kind().is_per_cpu() {
            self.cpu
        } else {
            0
        }
    }

    pub(crate) fn is_in_range(&self, key: &[u8]) -> bool {
        self.leading_number(key) < self.spec().max_entries
    }

    /// An array's index, or the length of a trie's prefix.
    pub(super) fn leading_number(&self, key: &[u8]) -> u32 {
        to_number(&key[..4], self.memory.endianness()) as u32
    }

    fn stored_key(&self, key: &[u8]) -> Result<Vec<u8>, MapError> {
        check_size("key", key, self.spec().stored_key_size())?;
        if self.kind() != MapKind::LpmTrie {
            return Ok(key.to_vec());
        }
        match self.leading_number(key) {
            bits if bits <= longest_prefix(key) => Ok(self.prefix(key, bits)),
            _ => Err(MapError::Invalid("the prefix is longer than the key")),
        }
    }

    /// The trie's key for the first `bits` of `key`, with zeros after them.
    fn prefix(&self, key: &[u8], bits: u32) -> Vec<u8> {
        let mut prefix = key.to_vec();
        put_number(&mut prefix[..4], bits.into(), self.memory.endianness());
        for (position, byte) in (0..).step_by(8).zip(&mut prefix[4..]) {
            *byte &= !u8::MAX.unbounded_shr(bits.saturating_sub(position));
        }
        prefix
    }
}

fn longest_prefix(key: &[u8]) -> u32 {
    8 * (key.len() as u32 - 4)
}
