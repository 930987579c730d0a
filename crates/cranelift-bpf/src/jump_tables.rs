//! Jump tables in code that has been joined. The kernel holds each in a map of one program's own.

use crate::asm::WideImm;
use crate::flatten::{Flat, Patch, loading};
use crate::{CompiledModule, Result};

impl CompiledModule {
    /// The name of each jump table that the flat image of `entry` needs, and the slot in that
    /// image for each index.
    ///
    /// For each load of the image, make a map of type 34, `BPF_MAP_TYPE_INSN_ARRAY`, with 4-byte
    /// keys and 16-byte values. Store each slot in the first four bytes of its value, freeze the
    /// map, and give it to [`Bindings::map`](crate::Bindings::map).
    pub fn jump_tables(&self, entry: &str) -> Result<Vec<(String, Vec<u32>)>> {
        let root = self.entry_point(entry)?;
        let mut flat = self.flatten([root], |inst, _| Ok(Patch::Replace(inst)))?;
        let mut tables = Vec::new();
        self.bind_jump_tables(&mut flat, |name, targets| {
            tables.push((name, targets));
            Ok(WideImm::Value(0))
        })?;
        Ok(tables)
    }

    /// Gives each table the address that `bind` makes of its name and its slots.
    pub(crate) fn bind_jump_tables(
        &self,
        flat: &mut Flat,
        mut bind: impl FnMut(String, Vec<u32>) -> Result<WideImm>,
    ) -> Result<()> {
        let mut insts = flat.insts.iter_mut().scan(0, |slot, inst| {
            Some((std::mem::replace(slot, *slot + inst.slots()), inst))
        });
        for &(index, start) in &flat.starts {
            for (number, table) in self.code(index).jump_tables.iter().enumerate() {
                let targets = table.targets.iter().map(|slot| start as u32 + slot);
                let address = bind(name(index, number), targets.collect())?;
                let load = insts.find(|&(slot, _)| slot == start + table.slot as usize);
                let (_, load) = load.expect("an instruction loads each table, in order");
                *load = loading(*load, address);
            }
        }
        Ok(())
    }
}

/// The name of a table of the function at `index`, in the form that LLVM gives it.
pub(crate) fn name(index: usize, number: usize) -> String {
    format!("BPF.JT.{index}.{number}")
}
