//! The helpers for values that belong to a task, a socket, an inode or a cgroup.

use super::maps::errno;
use super::{Args, EINVAL, Returned, bad_argument};
use crate::memory::number_bytes;
use crate::{Machine, MapId, MapKind};

const CREATE: u64 = 1;

impl Machine {
    pub(super) fn storage_get(
        &mut self,
        kind: MapKind,
        [map, owner, initial, flags, _]: Args,
    ) -> Returned {
        let id = self.map_argument(map, |found| found == kind)?;
        let initial = (initial != 0)
            .then(|| self.value_argument(id, initial))
            .transpose()?;
        Ok(match (owner, flags) {
            (1.., 0) => {
                let key = self.storage_key(id, owner);
                self.map(id).lookup(&key).unwrap_or(0)
            }
            (1.., CREATE) => self.find_or_create(id, owner, initial),
            _ => 0,
        })
    }

    pub(super) fn storage_delete(&mut self, kind: MapKind, [map, owner, ..]: Args) -> Returned {
        let id = self.map_argument(map, |found| found == kind)?;
        if owner == 0 {
            return Ok(EINVAL);
        }
        let key = self.storage_key(id, owner);
        errno(self.map(id).delete(&key))
    }

    pub(super) fn get_local_storage(&mut self, [map, flags, ..]: Args) -> Returned {
        let id = self.map_argument(map, MapKind::is_cgroup_storage)?;
        if flags != 0 {
            return Err(bad_argument("flags of zero", flags));
        }
        Ok(self.find_or_create(id, self.environment.cgroup_id, None))
    }

    fn find_or_create(&mut self, id: MapId, owner: u64, initial: Option<Vec<u8>>) -> u64 {
        let key = self.storage_key(id, owner);
        let mut map = self.map(id);
        let value = map.lookup(&key).or_else(|| {
            let initial = initial.unwrap_or_else(|| vec![0; map.spec().value_size as usize]);
            map.set(&key, &initial).ok()?;
            map.lookup(&key)
        });
        value.unwrap_or(0)
    }

    fn storage_key(&self, id: MapId, owner: u64) -> Vec<u8> {
        let len = self.maps[id.0].spec.stored_key_size() as usize;
        number_bytes(owner, len, self.memory.endianness())
    }
}
