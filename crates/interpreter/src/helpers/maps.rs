//! The helpers that read and change maps, and their spin locks.

use super::{Args, E2BIG, EEXIST, EINVAL, ENOENT, ENOSPC, Returned, bad_argument};
use crate::maps::{Update, Value};
use crate::memory::Kind;
use crate::{Cause, Machine, MapError, MapId, MapKind};

const BPF_NOEXIST: u64 = 1;
const BPF_EXIST: u64 = 2;
const BPF_F_LOCK: u64 = 4;

impl Machine {
    pub(super) fn map_lookup_elem(&mut self, [map, key, ..]: Args) -> Returned {
        let id = self.map_argument(map, |kind| {
            kind.is_table() || kind.holds_maps() || kind.is_redirect() && kind != MapKind::Cpumap
        })?;
        let key = self.key_argument(id, key)?;
        let mut map = self.map(id);
        Ok(match map.value(&key) {
            Some(&Value::Map(inner)) => self.maps[inner.0].address,
            _ => map.lookup(&key).unwrap_or(0),
        })
    }

    pub(super) fn map_lookup_percpu_elem(&mut self, [map, key, cpu, ..]: Args) -> Returned {
        let id = self.map_argument(map, |kind| kind.is_table() && kind.is_per_cpu())?;
        let key = self.key_argument(id, key)?;
        if cpu as u32 >= self.settings.cpus && cpu as u32 > self.environment.cpu {
            return Ok(0);
        }
        Ok(self.map(id).on_cpu(cpu as u32).lookup(&key).unwrap_or(0))
    }

    pub(super) fn map_update_elem(&mut self, [map, key, value, flags, _]: Args) -> Returned {
        let id = self.writable_map_argument(map)?;
        let (key, value) = (self.key_argument(id, key)?, self.value_argument(id, value)?);
        let update = match flags & !BPF_F_LOCK {
            0 => Update::Any,
            BPF_NOEXIST => Update::OnlyNew,
            BPF_EXIST => Update::OnlyExisting,
            _ => return Ok(EINVAL),
        };
        let mut map = self.map(id);
        let spec = map.spec();
        let takes_lock =
            spec.spin_lock.is_some() && matches!(spec.kind, MapKind::Hash | MapKind::Array);
        // An array looks at the index and at `BPF_NOEXIST` first.
        let fails_earlier =
            || spec.kind.is_array() && (update == Update::OnlyNew || !map.is_in_range(&key));
        if flags & BPF_F_LOCK != 0 && !takes_lock && !fails_earlier() {
            return Ok(EINVAL);
        }
        match map.update(&key, &value, update) {
            Err(MapError::Full) if spec.kind == MapKind::LpmTrie => Ok(ENOSPC),
            result => errno(result),
        }
    }

    pub(super) fn map_delete_elem(&mut self, [map, key, ..]: Args) -> Returned {
        self.map_argument(map, MapKind::is_table)?;
        let id = self.writable_map_argument(map)?;
        let key = self.key_argument(id, key)?;
        errno(self.map(id).delete(&key))
    }

    pub(super) fn map_push_elem(&mut self, [map, value, flags, ..]: Args) -> Returned {
        let id = self.writable_map_argument(map)?;
        let value = self.value_argument(id, value)?;
        match flags {
            BPF_EXIST if self.maps[id.0].spec.kind == MapKind::BloomFilter => Ok(EINVAL),
            0 | BPF_EXIST => errno(self.map(id).push_or_evict(&value, flags == BPF_EXIST)),
            _ => Ok(EINVAL),
        }
    }

    pub(super) fn map_pop_elem(&mut self, [map, value, ..]: Args) -> Returned {
        let id = self.writable_map_argument(map)?;
        self.copy_next_value(id, value, true)
    }

    pub(super) fn map_peek_elem(&mut self, [map, value, ..]: Args) -> Returned {
        let id = self.map_argument(map, MapKind::is_sequence)?;
        if self.maps[id.0].spec.kind != MapKind::BloomFilter {
            return self.copy_next_value(id, value, false);
        }
        let value = self.value_argument(id, value)?;
        Ok(self.map(id).search(&value).map_or(ENOENT, |_| 0))
    }

    fn copy_next_value(&mut self, id: MapId, address: u64, remove: bool) -> Returned {
        self.memory
            .slice_mut(address, self.maps[id.0].spec.value_size as usize)?
            .fill(0);
        match self.map(id).next_value(remove) {
            Ok(value) => self.memory.write(address, &value).map(|()| 0),
            Err(error) => errno(Err(error)),
        }
    }

    pub(super) fn spin_lock(&mut self, [lock, ..]: Args) -> Returned {
        self.memory.slice_mut(lock, 4)?;
        if self.memory.kind(lock) != Kind::MapValue {
            return Err(bad_argument("a lock in a map value", lock));
        }
        match self.run.lock.replace(lock) {
            Some(_) => Err(bad_argument("that no other lock is held", lock)),
            None => Ok(self.garbage.next()),
        }
    }

    pub(super) fn spin_unlock(&mut self, [lock, ..]: Args) -> Returned {
        match self.run.lock.take_if(|held| *held == lock) {
            Some(_) => Ok(self.garbage.next()),
            None => Err(bad_argument("the lock that is held", lock)),
        }
    }

    pub(super) fn map_argument(
        &self,
        address: u64,
        accepts: impl Fn(MapKind) -> bool,
    ) -> Result<MapId, Cause> {
        let id = self.memory.map_at(address)?;
        let kind = self.maps[id.0].spec.kind;
        if accepts(kind) {
            Ok(id)
        } else {
            Err(Cause::WrongMap(kind))
        }
    }

    fn writable_map_argument(&self, address: u64) -> Result<MapId, Cause> {
        let id = self.map_argument(address, |kind| kind.is_table() || kind.is_sequence())?;
        if self.maps[id.0].spec.is_writable() {
            Ok(id)
        } else {
            Err(Cause::ReadOnly { region: "a map" })
        }
    }

    fn key_argument(&self, id: MapId, address: u64) -> Result<Vec<u8>, Cause> {
        Ok(self
            .memory
            .input(address, self.maps[id.0].spec.key_size as usize)?
            .to_vec())
    }

    pub(super) fn value_argument(&self, id: MapId, address: u64) -> Result<Vec<u8>, Cause> {
        Ok(self
            .memory
            .input(address, self.maps[id.0].spec.value_size as usize)?
            .to_vec())
    }
}

pub(super) fn errno(result: Result<(), MapError>) -> Returned {
    match result {
        Ok(()) => Ok(0),
        Err(MapError::NotFound) => Ok(ENOENT),
        Err(MapError::Exists) => Ok(EEXIST),
        Err(MapError::Full) => Ok(E2BIG),
        Err(MapError::Invalid(_) | MapError::WrongSize { .. }) => Ok(EINVAL),
        Err(MapError::WrongKind(kind)) => Err(Cause::WrongMap(kind)),
    }
}
