//! A module's arena in the interpreter, with the kernel's functions for its pages.

use cranelift_bpf_interpreter::{Cause, Memory};
use cranelift_module::DataId;

use super::Instance;
use crate::object::Item;
use crate::{DataKind, Error, Result};

type KernelFunction = fn(&mut Memory, [u64; 5]) -> Result<u64, Cause>;

const FUNCTIONS: [(&str, KernelFunction); 2] = [
    ("bpf_arena_alloc_pages", allocate_pages),
    ("bpf_arena_free_pages", free_pages),
];

fn allocate_pages(memory: &mut Memory, args: [u64; 5]) -> Result<u64, Cause> {
    let [_map, address, count, _node, flags] = args;
    let (mut arena, address) = (memory.arena()?, Some(address).filter(|&it| it != 0));
    let pages = (flags == 0).then(|| arena.allocate_pages(address, (count as u32).into()));
    Ok(pages.flatten().unwrap_or(0))
}

fn free_pages(memory: &mut Memory, [_map, address, count, ..]: [u64; 5]) -> Result<u64, Cause> {
    if address != 0 {
        memory.arena()?.free_pages(address, (count as u32).into());
    }
    Ok(0)
}

impl Instance<'_> {
    pub(super) fn create_arena(&mut self) -> Result<()> {
        let symbols = &self.module.symbols;
        let Some((id, map)) = symbols.arenas().next() else {
            return Ok(());
        };
        (self.machine.memory_mut())
            .create_arena(map.extra, map.max_entries, map.flags)
            .map_err(|error| Error::invalid(symbols.data_name(id), error))
    }

    /// Gives the address at which the host finds the variables.
    pub(super) fn place_in_arena(&mut self, section: &str, contents: Vec<u8>) -> Result<u64> {
        let arena = self.machine.memory_mut().arena();
        let mut arena = arena.map_err(|cause| Error::invalid(section, cause))?;
        let buffer = arena.place_variables(contents);
        let buffer = buffer.ok_or_else(|| Error::invalid(section, "the arena is too small"))?;
        self.arena_bias = arena.start().wrapping_sub(buffer);
        Ok(buffer)
    }

    pub(super) fn define_arena_functions(&mut self) -> Result<()> {
        for (name, function) in FUNCTIONS {
            let id = self.module.symbols.declarations.get_name(name);
            if id.is_some_and(|id| matches!(self.module.item(id), Item::Import(_))) {
                self.define_extern(name, function)?;
            }
        }
        Ok(())
    }

    /// The address that programs have for a variable.
    pub(super) fn address_in_code(&self, id: DataId) -> Option<u64> {
        let &(address, _) = self.variables.get(&id)?;
        Some(match self.module.symbols.is_of_kind(id, DataKind::Arena) {
            true => address.wrapping_add(self.arena_bias),
            false => address,
        })
    }
}
