//! The section `.jumptables`, from which libbpf makes a map for each table.

use object::elf::R_BPF_64_64;

use super::contents::{Base, Reference};
use super::{Item, Layout};
use crate::CompiledModule;
use crate::asm::SLOT_BYTES;
use crate::jump_tables::name;

#[derive(Default)]
pub(super) struct JumpTables {
    /// Each entry is a byte offset from the start of its function's section.
    pub bytes: Vec<u8>,
    /// The name, the offset and the size of each table.
    pub symbols: Vec<(String, usize, usize)>,
}

impl CompiledModule {
    /// Adds the references to the tables to those of each section.
    pub(super) fn lay_out_jump_tables(
        &self,
        layout: &Layout,
        references: &mut [Vec<Reference>],
    ) -> JumpTables {
        let mut tables = JumpTables::default();
        for (section, references) in layout.sections.iter().zip(references) {
            let others = references.len();
            for symbol in layout.symbols_in(section) {
                let Item::Code(index) = symbol.item else {
                    continue;
                };
                let offset_of = |slot: u32| symbol.offset + slot as usize * SLOT_BYTES;
                for (number, table) in self.functions[index].jump_tables.iter().enumerate() {
                    references.push(Reference {
                        offset: offset_of(table.slot),
                        kind: R_BPF_64_64,
                        target: Base::JumpTable(tables.symbols.len()),
                    });
                    let start = tables.bytes.len();
                    let entries = table.targets.iter().map(|&slot| offset_of(slot) as u64);
                    tables
                        .bytes
                        .extend(entries.flat_map(|entry| self.word_bytes(entry)));
                    tables
                        .symbols
                        .push((name(index, number), start, tables.bytes.len() - start));
                }
            }
            if references.len() > others {
                references.sort_by_key(|reference| reference.offset);
            }
        }
        tables
    }
}
