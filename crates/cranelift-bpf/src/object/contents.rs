//! The bytes of each section, and the relocations that ELF gives them.

use cranelift_module::Linkage;
use object::elf::{R_BPF_64_32, R_BPF_64_64, RelocationType};

use super::{Item, Layout, Section, SectionKind};
use crate::asm::{CallTarget, Endianness, Inst, SLOT_BYTES, WideImm, encode};
use crate::flatten::{addend, loading};
use crate::symbols::Data;
use crate::{CompiledFunction, CompiledModule, Relocation, RelocationKind, Result, map};

/// An address in data. `object` has no name for it.
const R_BPF_64_ABS64: RelocationType = RelocationType(2);

/// Its addend is in the section's bytes.
pub(super) struct Reference {
    pub offset: usize,
    pub kind: RelocationType,
    pub target: Base,
}

/// The ELF symbol that a reference counts from.
#[derive(Clone, Copy)]
pub(super) enum Base {
    Symbol(Item),
    /// The start of the layout's section at this index.
    Section(usize),
    /// The jump table at this index among the object's.
    JumpTable(usize),
}

impl CompiledModule {
    pub(crate) fn append_contents(&self, section: &Section, out: &mut Vec<u8>) {
        self.append_section(&self.layout, section, out);
    }

    pub(super) fn append_section(&self, layout: &Layout, section: &Section, out: &mut Vec<u8>) {
        let start = out.len();
        for symbol in layout.symbols_in(section) {
            let offset = start + symbol.offset;
            out.resize(offset, 0);
            match symbol.item {
                Item::Code(index) => self.append_code(layout, index, out),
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

    fn append_code(&self, layout: &Layout, index: usize, out: &mut Vec<u8>) {
        let (function, start) = (&self.functions[index], out.len());
        out.extend(encode(&function.insts, self.target.endianness()));
        for (relocation, inst) in relocated(function) {
            let target = self.item_for(&relocation.target);
            if let Some((_, inst)) = target.and_then(|target| from_section(layout, target, inst)) {
                let bytes = encode(&[inst], self.target.endianness());
                let place = start + relocation.slot as usize * SLOT_BYTES;
                out[place..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
    }

    pub(crate) fn word_bytes(&self, word: u64) -> [u8; 8] {
        match self.target.endianness() {
            Endianness::Little => word.to_le_bytes(),
            Endianness::Big => word.to_be_bytes(),
        }
    }

    pub(super) fn references(&self, layout: &Layout, section: &Section) -> Result<Vec<Reference>> {
        let mut references = Vec::new();
        for symbol in layout.symbols_in(section) {
            let address = |offset: usize, target| Reference {
                offset: symbol.offset + offset,
                kind: R_BPF_64_ABS64,
                target: Base::Symbol(self.item(target)),
            };
            match symbol.item {
                Item::Code(index) => {
                    self.code_references(layout, index, symbol.offset, &mut references)?;
                }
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

    fn code_references(
        &self,
        layout: &Layout,
        index: usize,
        start: usize,
        out: &mut Vec<Reference>,
    ) -> Result<()> {
        for (relocation, inst) in relocated(&self.functions[index]) {
            let kind = match relocation.kind {
                RelocationKind::Core => continue,
                RelocationKind::Call => R_BPF_64_32,
                _ => R_BPF_64_64,
            };
            let target = self.target_of(relocation)?;
            out.push(Reference {
                offset: start + relocation.slot as usize * SLOT_BYTES,
                kind,
                target: from_section(layout, target, inst)
                    .map_or(Base::Symbol(target), |(section, _)| Base::Section(section)),
            });
        }
        Ok(())
    }
}

/// Each relocation of a function, with its instruction.
fn relocated(function: &CompiledFunction) -> impl Iterator<Item = (&Relocation, Inst)> {
    let mut relocations = function.relocations.iter().peekable();
    let mut next_slot = 0;
    function.insts.iter().filter_map(move |&inst| {
        let slot = next_slot;
        next_slot += inst.slots();
        Some((relocations.next_if(|r| r.slot as usize == slot)?, inst))
    })
}

/// If `inst` must count from the start of its target's section: that section, and the instruction
/// with the target's offset in it.
///
/// Loaders expect what clang writes. It never names a static function in a relocation, and never
/// gives a variable's symbol an addend: cilium/ebpf refuses the first, and drops the addend.
fn from_section(layout: &Layout, target: Item, inst: Inst) -> Option<(usize, Inst)> {
    let symbol = layout.symbol(target)?;
    let section = symbol.section?;
    let is_needed = match layout.sections[section].kind {
        SectionKind::Code => symbol.linkage == Linkage::Local,
        // A linker may choose another object's weak data.
        kind => kind.is_in_elf() && symbol.linkage != Linkage::Preemptible && addend(inst) != 0,
    };
    let inst = match inst {
        Inst::Call(_) => Inst::Call(CallTarget::Local((symbol.offset / SLOT_BYTES) as i32 - 1)),
        _ => {
            let offset = (symbol.offset as u64).wrapping_add_signed(addend(inst));
            loading(inst, WideImm::Value(offset))
        }
    };
    is_needed.then_some((section, inst))
}
