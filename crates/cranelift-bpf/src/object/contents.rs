//! The bytes of each section, and the relocations that ELF gives them.

use std::ops::Range;

use cranelift_module::Linkage;
use object::elf::{R_BPF_64_32, R_BPF_64_64, RelocationType};

use super::{Item, Section};
use crate::asm::{Endianness, Inst, Reg, SLOT_BYTES, WideImm, encode};
use crate::symbols::Data;
use crate::{CompiledModule, Relocation, RelocationKind, RelocationTarget, Result, map};

/// An address in data. `object` has no name for it.
const R_BPF_64_ABS64: RelocationType = RelocationType(2);

/// The bytes of a slot that hold its immediate.
const IMMEDIATE: Range<usize> = 4..8;

/// Its addend is in the section's bytes.
pub(super) struct Reference {
    pub offset: usize,
    pub kind: RelocationType,
    /// None for the start of `.text`.
    pub target: Option<Item>,
}

impl CompiledModule {
    pub(crate) fn append_contents(&self, section: &Section, out: &mut Vec<u8>) {
        let start = out.len();
        for symbol in self.layout.symbols_in(section) {
            let offset = start + symbol.offset;
            out.resize(offset, 0);
            match symbol.item {
                Item::Code(index) => self.append_code(index, out),
                Item::Data(id) => {
                    if let Data::Variable(variable) = &self.symbols.data[id] {
                        out.extend(&variable.bytes);
                        for pointer in &variable.pointers {
                            let addend = self.word_bytes(pointer.addend as u64);
                            out[offset + pointer.offset..][..8].copy_from_slice(&addend);
                        }
                    }
                }
                Item::Import(_) => {}
            }
        }
        out.resize(start + section.size, 0);
    }

    fn append_code(&self, index: usize, out: &mut Vec<u8>) {
        let (function, start) = (&self.functions[index], out.len());
        out.extend(encode(&function.insts, self.endianness));
        for relocation in &function.relocations {
            if let Some(offset) = self.offset_in_text(relocation) {
                let imm = WideImm::Value(offset as u64);
                let load = encode(&[Inst::LoadImm64 { dst: Reg::R0, imm }], self.endianness);
                let place = start + relocation.slot as usize * SLOT_BYTES;
                out[place..][IMMEDIATE].copy_from_slice(&load[IMMEDIATE]);
            }
        }
    }

    /// libbpf takes the address of a static function only as an offset from its section's symbol.
    fn offset_in_text(&self, relocation: &Relocation) -> Option<usize> {
        let (RelocationKind::Address, &RelocationTarget::Function(callee)) =
            (relocation.kind, &relocation.target)
        else {
            return None;
        };
        let symbol = &self.layout.symbols[self.layout.find(Item::Code(callee))?];
        (symbol.linkage == Linkage::Local).then_some(symbol.offset)
    }

    pub(crate) fn word_bytes(&self, word: u64) -> [u8; 8] {
        match self.endianness {
            Endianness::Little => word.to_le_bytes(),
            Endianness::Big => word.to_be_bytes(),
        }
    }

    pub(super) fn references(&self, section: &Section) -> Result<Vec<Reference>> {
        let mut references = Vec::new();
        for symbol in self.layout.symbols_in(section) {
            let address = |offset: usize, target| Reference {
                offset: symbol.offset + offset,
                kind: R_BPF_64_ABS64,
                target: Some(self.item(target)),
            };
            match symbol.item {
                Item::Code(index) => self.code_references(index, symbol.offset, &mut references)?,
                Item::Data(id) => match &self.symbols.data[id] {
                    Data::Variable(variable) => {
                        references.extend(
                            variable
                                .pointers
                                .iter()
                                .map(|p| address(p.offset, p.target)),
                        );
                    }
                    Data::Map(map) if !map.entries.is_empty() => {
                        let start = map::entries_offset(&self.types, map.ty).unwrap_or_default();
                        references.extend(
                            map.entries
                                .iter()
                                .map(|(&index, &entry)| address(start + 8 * index as usize, entry)),
                        );
                    }
                    _ => {}
                },
                Item::Import(_) => {}
            }
        }
        Ok(references)
    }

    fn code_references(&self, index: usize, start: usize, out: &mut Vec<Reference>) -> Result<()> {
        let function = &self.functions[index];
        for relocation in &function.relocations {
            let kind = match relocation.kind {
                RelocationKind::Core => continue,
                RelocationKind::Call => R_BPF_64_32,
                _ => R_BPF_64_64,
            };
            let target = self.target_of(relocation)?;
            out.push(Reference {
                offset: start + relocation.slot as usize * SLOT_BYTES,
                kind,
                target: self.offset_in_text(relocation).is_none().then_some(target),
            });
        }
        Ok(())
    }
}
