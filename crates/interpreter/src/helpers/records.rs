//! The helpers that send records to the host.

use super::{Args, E2BIG, EAGAIN, EFAULT, EINVAL, Returned, bad_argument, length};
use crate::memory::{CONTEXT, PACKET};
use crate::{Cause, Machine, MapId, MapKind};

const BPF_F_CURRENT_CPU: u32 = u32::MAX;
const WAKEUP_FLAGS: u64 = 3;

impl Machine {
    pub(super) fn ringbuf_output(&mut self, [map, data, len, flags, _]: Args) -> Returned {
        let id = self.ring_argument(map)?;
        let bytes = self.memory.input(data, length(len))?.to_vec();
        if flags & !WAKEUP_FLAGS != 0 {
            return Ok(EINVAL);
        }
        let Some(record) = self.map(id).reserve_record(len) else {
            return Ok(EAGAIN);
        };
        self.memory.region_mut(record).bytes = bytes;
        self.map(id).finish_record(record, true);
        Ok(0)
    }

    pub(super) fn ringbuf_reserve(&mut self, [map, len, flags, ..]: Args) -> Returned {
        let id = self.ring_argument(map)?;
        let charged = self.memory.charged;
        if flags == 0
            && let Some(record) = self.map(id).reserve_record(len)
        {
            self.run.reserved.push((record, id));
            self.check_memory(charged)?;
            self.garbage.fill(&mut self.memory.region_mut(record).bytes);
            return Ok(record);
        }
        Ok(0)
    }

    pub(super) fn ringbuf_finish(&mut self, [record, ..]: Args, submit: bool) -> Returned {
        let position = self
            .run
            .reserved
            .iter()
            .rposition(|&(address, _)| address == record);
        let position = position.ok_or(bad_argument("a reserved record", record))?;
        let (_, id) = self.run.reserved.remove(position);
        self.map(id).finish_record(record, submit);
        Ok(self.garbage.next())
    }

    pub(super) fn ringbuf_query(&mut self, [map, question, ..]: Args) -> Returned {
        let id = self.ring_argument(map)?;
        Ok(self.map(id).query_ring(question))
    }

    /// The upper half of the flags asks for that many bytes of the packet after the data.
    pub(super) fn perf_event_output(&mut self, [context, map, flags, data, len]: Args) -> Returned {
        let id = self.map_argument(map, |kind| kind == MapKind::PerfEventArray)?;
        let mut bytes = self.memory.input(data, length(len))?.to_vec();
        match (&self.run.context, flags >> 32) {
            (_, 0) => {}
            (Some(packet), wanted @ ..=0xf_ffff) if context == CONTEXT => {
                match self.memory.region(PACKET).bytes[packet.data..].get(..wanted as usize) {
                    Some(start) => bytes.extend(start),
                    None => return Ok(EFAULT),
                }
            }
            _ => return Ok(EINVAL),
        }
        let cpu = match flags as u32 {
            BPF_F_CURRENT_CPU => self.environment.cpu,
            cpu => cpu,
        };
        let mut map = self.map(id);
        // With no size given there is an entry for every CPU.
        if (1..=cpu).contains(&map.spec().max_entries) {
            return Ok(E2BIG);
        }
        map.add_event(bytes);
        Ok(0)
    }

    pub(super) fn ring_argument(&self, address: u64) -> Result<MapId, Cause> {
        self.map_argument(address, |kind| kind == MapKind::Ringbuf)
    }
}
