//! A program's own loads and stores.

use cranelift_bpf_asm::Size;

use crate::memory::{CONTEXT, Kind, MAX_OBJECT_BYTES, split};
use crate::{Cause, Machine};

impl Machine {
    #[inline]
    pub(crate) fn load_from(&mut self, address: u64, size: Size) -> Result<u64, Cause> {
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
        self.check_stack_alignment(address, size)?;
        match (&mut self.run.context, context_offset(address)) {
            (Some(context), Some(offset)) => context.store(offset, size, value),
            _ => self.memory.store(address, size, value),
        }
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
