//! The helpers that run code.

use super::{Args, E2BIG, EINVAL, bad_argument};
use crate::execute::Stop;
use crate::maps::{Value, index_key};
use crate::memory::{CODE, Kind, number_bytes};
use crate::{Cause, Machine, MapKind, ProgramId};

const MAX_LOOPS: u32 = 1 << 23;
const MAX_TAIL_CALLS: u32 = 33;

impl Machine {
    /// The program that `bpf_tail_call` goes to, unless it falls through.
    pub(crate) fn tail_call_target(
        &mut self,
        [_, map, index, ..]: Args,
    ) -> Result<Option<ProgramId>, Cause> {
        let id = self.map_argument(map, |kind| kind == MapKind::ProgArray)?;
        let key = index_key(index as u32, &self.memory);
        let may_call = self.run.tail_calls < MAX_TAIL_CALLS;
        Ok(match self.map(id).value(&key) {
            Some(&Value::Program(program)) if may_call => {
                self.run.tail_calls += 1;
                Some(program)
            }
            _ => None,
        })
    }

    pub(super) fn bpf_loop(
        &mut self,
        program: ProgramId,
        [count, callback, context, flags, _]: Args,
    ) -> Result<u64, Stop> {
        let (count, slot) = (count as u32, self.callback_argument(program, callback)?);
        if flags != 0 {
            return Ok(EINVAL);
        } else if count > MAX_LOOPS {
            return Ok(E2BIG);
        }
        for index in 0..count.into() {
            if self.call(program, slot, &[index, context])? != 0 {
                return Ok(index + 1);
            }
        }
        Ok(count.into())
    }

    pub(super) fn for_each_map_elem(
        &mut self,
        program: ProgramId,
        [map, callback, context, flags, _]: Args,
    ) -> Result<u64, Stop> {
        let id = self.map_argument(map, |kind| kind.is_array() || kind.is_hash())?;
        let slot = self.callback_argument(program, callback)?;
        if flags != 0 {
            return Ok(EINVAL);
        }
        let (mut visited, charged) = (0, self.memory.charged);
        let spec = self.maps[id.0].spec;
        // An array's keys are made one by one, and a visit alone does not make an entry last.
        let (indices, stored) = match spec.kind.is_array() {
            true => (spec.max_entries, Vec::new()),
            false => (0, self.map(id).stored_keys().collect()),
        };
        let endianness = self.memory.endianness();
        let indices = (0..indices).map(|index| number_bytes(index.into(), 4, endianness));
        for key in indices.chain(stored) {
            let is_new = self.map(id).last_use(&key).is_none();
            // An earlier call may have deleted the entry.
            let Some(value) = self.map(id).lookup(&key) else {
                continue;
            };
            let last_use = self.map(id).last_use(&key);
            let key = self.memory.add(Kind::MapKey, key, false);
            let result = self.call(program, slot, &[map, key, value, context]);
            let key = self.memory.remove(key);
            if is_new {
                self.map(id).forget_if_untouched(&key, last_use);
            }
            visited += 1;
            if result? != 0 {
                break;
            }
            self.check_memory(charged)?;
        }
        Ok(visited)
    }

    fn callback_argument(&self, program: ProgramId, address: u64) -> Result<usize, Cause> {
        usize::try_from(address.wrapping_sub(CODE))
            .ok()
            .filter(|&slot| matches!(self.programs[program.0].code.get(slot), Some(Some(_))))
            .ok_or(bad_argument("a function", address))
    }
}
