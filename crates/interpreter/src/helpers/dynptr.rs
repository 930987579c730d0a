//! The helpers for dynamic pointers.
//!
//! The 16 bytes of one hold an address, a length and a tag. The tag stands in for the verifier,
//! which knows whether the bytes are a dynamic pointer at all.

use cranelift_bpf_asm::Size;

use super::{Args, E2BIG, EINVAL, Returned, bad_argument, length};
use crate::memory::Kind;
use crate::{Cause, Machine};

const MAX_BYTES: u64 = (1 << 24) - 1;
const LOCAL: u64 = 0xd1f0_10ca;
const RECORD: u64 = 0xd1f0_2ec0;

impl Machine {
    pub(super) fn dynptr_from_mem(&mut self, [data, len, flags, dynptr, _]: Args) -> Returned {
        self.memory.slice_mut(data, length(len))?;
        if !matches!(self.memory.kind(data), Kind::MapValue | Kind::Buffer) {
            return Err(bad_argument("a map value or global data", data));
        }
        let made = match flags {
            _ if len > MAX_BYTES => Err(E2BIG),
            0 => Ok(data),
            _ => Err(EINVAL),
        };
        self.make_dynptr(dynptr, LOCAL, made, len)
    }

    pub(super) fn ringbuf_reserve_dynptr(
        &mut self,
        [map, len, flags, dynptr, _]: Args,
    ) -> Returned {
        self.ring_argument(map)?;
        let len = u64::from(len as u32);
        let made = match flags {
            0 if len > MAX_BYTES => Err(E2BIG),
            _ => match self.ringbuf_reserve([map, len, flags, 0, 0])? {
                0 => Err(EINVAL),
                record => Ok(record),
            },
        };
        self.make_dynptr(dynptr, RECORD, made, len)
    }

    pub(super) fn ringbuf_finish_dynptr(&mut self, [dynptr, ..]: Args, submit: bool) -> Returned {
        if self.memory.load(dynptr.wrapping_add(12), Size::W)? != RECORD {
            return Err(bad_argument("a dynamic pointer to a record", dynptr));
        }
        self.memory.store(dynptr + 12, Size::W, 0)?;
        match self.memory.load(dynptr, Size::DW)? {
            0 => Ok(self.garbage.next()),
            record => self.ringbuf_finish([record, 0, 0, 0, 0], submit),
        }
    }

    pub(super) fn dynptr_read(&mut self, [to, len, dynptr, offset, flags]: Args) -> Returned {
        self.memory.slice_mut(to, length(len))?;
        match self.dynptr_part(dynptr, offset, len)? {
            _ if flags != 0 => Ok(EINVAL),
            Ok(from) => self.copy(from, to, len),
            Err(error) => Ok(error),
        }
    }

    pub(super) fn dynptr_write(&mut self, [dynptr, offset, from, len, flags]: Args) -> Returned {
        self.memory.input(from, length(len))?;
        match self.dynptr_part(dynptr, offset, len)? {
            Err(error) => Ok(error),
            Ok(_) if flags != 0 => Ok(EINVAL),
            Ok(to) => self.copy(from, to, len),
        }
    }

    pub(super) fn dynptr_data(&mut self, [dynptr, offset, len, ..]: Args) -> Returned {
        Ok(self.dynptr_part(dynptr, offset, len)?.unwrap_or(0))
    }

    /// Points `dynptr` at the address in `made`, or at nothing if that is an `errno`.
    fn make_dynptr(&mut self, dynptr: u64, tag: u64, made: Result<u64, u64>, len: u64) -> Returned {
        if self.memory.kind(dynptr) != Kind::Stack {
            return Err(bad_argument(
                "room on the stack for a dynamic pointer",
                dynptr,
            ));
        }
        self.memory.store(dynptr, Size::DW, made.unwrap_or(0))?;
        self.memory.store(dynptr + 8, Size::W, len)?;
        self.memory.store(dynptr + 12, Size::W, tag)?;
        Ok(made.err().unwrap_or(0))
    }

    /// The address of `len` bytes at `offset`, or an `errno`.
    fn dynptr_part(&self, dynptr: u64, offset: u64, len: u64) -> Result<Result<u64, u64>, Cause> {
        let data = self.memory.load(dynptr, Size::DW)?;
        let size = self.memory.load(dynptr + 8, Size::W)?;
        if !matches!(self.memory.load(dynptr + 12, Size::W)?, LOCAL | RECORD) {
            return Err(bad_argument("a dynamic pointer", dynptr));
        }
        let offset = u64::from(offset as u32);
        Ok(match data {
            0 => Err(EINVAL),
            _ if offset.saturating_add(len) > size => Err(E2BIG),
            _ => Ok(data.wrapping_add(offset)),
        })
    }

    fn copy(&mut self, from: u64, to: u64, len: u64) -> Returned {
        let bytes = self.memory.input(from, length(len))?.to_vec();
        self.memory.write(to, &bytes).map(|()| 0)
    }
}
