//! A program's own loads and stores.

use cranelift_bpf_asm::Size;

use crate::memory::{CONTEXT, Kind, MAX_OBJECT_BYTES, split};
use crate::{Cause, Machine};

impl Machine {
    #[inline]
    pub(crate) fn load_from(&mut self, address: u64, size: Size) -> Result<u64, Cause> {
        if let Some(mut arena) = self.memory.arena_at(address) {
            return Ok(arena.load(address, size));
        }
        self.check_stack_alignment(address, size)?;
        match (&self.run.context, context_offset(address)) {
            (Some(context), Some(offset)) => context.load(offset, size, &self.memory),
            _ => self.load_memory(address, size),
        }
    }

    /// Linux gives 0 for a load through a null pointer that came from a kernel object. Registers
    /// have no types here, so once a run has loaded such a pointer, any null is taken for it.
    #[inline]
    fn load_memory(&mut self, address: u64, size: Size) -> Result<u64, Cause> {
        match self.memory.kind(address) {
            Kind::Kernel => {
                let value = self.memory.load(address, size)?;
                self.run.has_kernel_null |= value == 0 && size == Size::DW;
                Ok(value)
            }
            Kind::User => Err(Cause::UserMemory(address)),
            _ if address < MAX_OBJECT_BYTES && self.run.has_kernel_null => Ok(0),
            _ => self.memory.load(address, size),
        }
    }

    #[inline]
    pub(crate) fn store_to(&mut self, address: u64, size: Size, value: u64) -> Result<(), Cause> {
        if self.memory.arena_at(address).is_some() {
            return self.store_shared(address, size, value);
        }
        self.check_stack_alignment(address, size)?;
        match (&mut self.run.context, context_offset(address)) {
            (Some(context), Some(offset)) => context.store(offset, size, value),
            _ => self.memory.store(address, size, value),
        }
    }

    /// A load from memory that takes atomics, which the context does not.
    pub(crate) fn load_shared(&mut self, address: u64, size: Size) -> Result<u64, Cause> {
        match self.memory.arena_at(address) {
            Some(mut arena) => Ok(arena.load(address, size)),
            None => self.memory.load(address, size),
        }
    }

    pub(crate) fn store_shared(&mut self, at: u64, size: Size, value: u64) -> Result<(), Cause> {
        let charged = self.memory.charged;
        match self.memory.arena_at(at) {
            Some(mut arena) => arena.store(at, size, value),
            None => self.memory.store(at, size, value)?,
        }
        self.check_memory(charged)
    }

    #[inline]
    fn check_stack_alignment(&self, address: u64, size: Size) -> Result<(), Cause> {
        if self.settings.check_alignment && self.memory.kind(address) == Kind::Stack {
            check_alignment(address, size)?;
        }
        Ok(())
    }
}

#[inline]
fn context_offset(address: u64) -> Option<i64> {
    let (region, offset) = split(address);
    (region == split(CONTEXT).0).then_some(offset)
}

pub(crate) fn check_alignment(address: u64, size: Size) -> Result<(), Cause> {
    let len = size.bytes().into();
    if address.is_multiple_of(len) {
        Ok(())
    } else {
        Err(Cause::Misaligned { address, len })
    }
}
