//! Writes the ELF file, in one pass.
//!
//! Sections are numbered as: none, the layout's, the symbols, the strings, and then the rest.

use std::collections::BTreeSet;

use cranelift_bpf_btf::{Btf, Code};
use cranelift_module::Linkage;
use object::elf;
use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, Rel, SectionHeader, Sym};

use super::contents::{Base, Reference};
use super::layout::Symbol;
use super::{Item, Layout, Section, SectionKind};
use crate::asm::{Endianness, SLOT_BYTES};
use crate::{CompiledModule, Error, Result};

impl CompiledModule {
    /// The ELF object, with `.BTF` and `.BTF.ext`, for libbpf, aya, cilium/ebpf or bpftool.
    ///
    /// If the module has a program, a `Local` function that nothing reaches is left out.
    pub fn emit(&self) -> Result<Vec<u8>> {
        match self.pruned()? {
            Some((layout, types)) => self.write_elf(&layout, &types),
            None => self.write_elf(&self.layout, &self.types),
        }
    }

    fn write_elf(&self, layout: &Layout, types: &Btf) -> Result<Vec<u8>> {
        let mut references = (layout.sections.iter())
            .map(|section| self.references(layout, section))
            .collect::<Result<Vec<_>>>()?;
        let tables = self.lay_out_jump_tables(layout, &mut references);
        let code = self.code_info(layout);
        let btf = (!types.is_empty())
            .then(|| types.write_with_ext(self.target.endianness(), &code))
            .transpose()
            .map_err(|error| Error::invalid(".BTF", error))?;
        let btf_bytes = btf.as_ref().map_or(0, |btf| btf.btf.len() + btf.ext.len());
        let mut file = File::new(
            self.target.endianness(),
            likely_size(layout, &references) + btf_bytes,
        );

        let mut section_numbers = vec![None; layout.sections.len()];
        for (section, number) in layout.sections.iter().zip(&mut section_numbers) {
            if section.kind.is_in_elf() {
                *number = Some(file.add(&section.name, header_of(section), |out| {
                    if section.kind != SectionKind::Zeroed {
                        self.append_section(layout, section, out);
                    }
                }));
            }
        }
        let table_section = (!tables.bytes.is_empty()).then(|| {
            let header = plain_header(elf::SectionFlags(0), 8);
            file.add(".jumptables", header, |out| out.extend(&tables.bytes))
        });
        let bases = base_sections(&references);
        let mut leading =
            Vec::from_iter(bases.iter().map(|&it| section_entry(section_numbers[it])));
        leading.extend(tables.symbols.iter().map(|(name, offset, size)| Sym {
            st_name: file.string(name),
            st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_OBJECT),
            st_value: *offset as u64,
            st_size: *size as u64,
            ..section_entry(table_section)
        }));
        let (symbol_table, symbol_numbers) =
            file.add_symbols(&layout.symbols, &section_numbers, &leading);
        let number_of = |base| match base {
            Base::Section(index) => 1 + bases.partition_point(|&other| other < index) as u32,
            Base::JumpTable(index) => (1 + bases.len() + index) as u32,
            Base::Symbol(item) => {
                symbol_numbers[layout.find(item).expect("what is referred to is kept")]
            }
        };
        let string_table = file.add(".strtab", file.encoder.strtab_section_header(), |_| {});

        for ((section, number), references) in
            (layout.sections.iter().zip(section_numbers)).zip(references)
        {
            let Some(number) = number.filter(|_| !references.is_empty()) else {
                continue;
            };
            let encoder = file.encoder;
            let header = SectionHeader {
                sh_link: symbol_table,
                sh_info: number,
                ..encoder.relocation_section_header(false)
            };
            file.add(&[".rel", &section.name].concat(), header, |out| {
                for reference in references {
                    let relocation = Rel {
                        r_offset: reference.offset as u64,
                        r_sym: number_of(reference.target),
                        r_type: reference.kind,
                        r_addend: 0,
                    };
                    encoder.relocation(out, false, &relocation);
                }
            });
        }

        if let Some(license) = &self.license {
            let header = plain_header(elf::SHF_ALLOC | elf::SHF_WRITE, 1);
            file.add("license", header, |out| {
                out.extend(license.bytes().chain([0]))
            });
        }
        if let Some(btf) = btf {
            let header = plain_header(elf::SectionFlags(0), 4);
            file.add(".BTF", header.clone(), |out| out.extend(btf.btf));
            if !code.is_empty() {
                file.add(".BTF.ext", header, |out| out.extend(btf.ext));
            }
        }
        file.finish(string_table)
    }

    fn code_info<'a>(&'a self, layout: &'a Layout) -> Vec<Code<'a>> {
        (layout.sections.iter())
            .filter(|section| section.kind == SectionKind::Code)
            .map(|section| {
                let mut code = Code {
                    section: &section.name,
                    ..Code::default()
                };
                for symbol in layout.symbols_in(section) {
                    if let Item::Code(index) = symbol.item {
                        let start = (symbol.offset / SLOT_BYTES) as u32;
                        self.add_info(&mut code, index, start, symbol.ty);
                    }
                }
                code
            })
            .collect()
    }
}

/// Room for all but BTF, so that the file seldom has to move as it grows.
fn likely_size(layout: &Layout, references: &[Vec<Reference>]) -> usize {
    /// The file's header, and the sections that every object has.
    const FIXED: usize = 640;
    /// Two headers with their names.
    const FOR_A_SECTION: usize = 192;
    const FOR_A_SYMBOL: usize = 64;
    const FOR_A_REFERENCE: usize = 16;
    let sections = layout
        .sections
        .iter()
        .zip(references)
        .map(|(section, references)| {
            let has_bytes = section.kind.is_in_elf() && section.kind != SectionKind::Zeroed;
            FOR_A_SECTION
                + usize::from(has_bytes) * section.size
                + FOR_A_REFERENCE * references.len()
        });
    FIXED + FOR_A_SYMBOL * layout.symbols.len() + sections.sum::<usize>()
}

/// The sections that need a symbol of their own, in order. Theirs come first in the table.
fn base_sections(references: &[Vec<Reference>]) -> Vec<usize> {
    let bases: BTreeSet<usize> = (references.iter().flatten())
        .filter_map(|reference| match reference.target {
            Base::Section(index) => Some(index),
            Base::Symbol(_) | Base::JumpTable(_) => None,
        })
        .collect();
    bases.into_iter().collect()
}

fn plain_header(sh_flags: elf::SectionFlags, sh_addralign: u64) -> SectionHeader {
    SectionHeader {
        sh_type: elf::SHT_PROGBITS,
        sh_flags,
        sh_addralign,
        ..SectionHeader::default()
    }
}

fn header_of(section: &Section) -> SectionHeader {
    let flags = match section.kind {
        SectionKind::Code => elf::SHF_ALLOC | elf::SHF_EXECINSTR,
        SectionKind::ReadOnly => elf::SHF_ALLOC,
        _ => elf::SHF_ALLOC | elf::SHF_WRITE,
    };
    let mut header = plain_header(flags, section.alignment as u64);
    if section.kind == SectionKind::Zeroed {
        (header.sh_type, header.sh_size) = (elf::SHT_NOBITS, section.size as u64);
    }
    header
}

struct File {
    encoder: Encoder<object::Endianness>,
    bytes: Vec<u8>,
    /// The names of both sections and symbols.
    strings: Vec<u8>,
    /// Of each section after the null one.
    headers: Vec<SectionHeader>,
}

impl File {
    fn new(endianness: Endianness, capacity: usize) -> Self {
        let endianness = match endianness {
            Endianness::Little => object::Endianness::Little,
            Endianness::Big => object::Endianness::Big,
        };
        let encoder = Encoder::new(endianness, true, elf::EM_BPF);
        let mut file = Self {
            encoder,
            bytes: Vec::with_capacity(capacity),
            strings: Vec::with_capacity(256),
            headers: Vec::with_capacity(16),
        };
        file.bytes.resize(encoder.file_header_size() as usize, 0);
        file.strings.push(0);
        file
    }

    fn string(&mut self, text: &str) -> u32 {
        let offset = self.strings.len() as u32;
        self.strings.extend_from_slice(text.as_bytes());
        self.strings.push(0);
        offset
    }

    fn align(&mut self, alignment: u64) -> u64 {
        let offset = (self.bytes.len() as u64).next_multiple_of(alignment);
        self.bytes.resize(offset as usize, 0);
        offset
    }

    /// Adds a section, and gives its number.
    fn add(
        &mut self,
        name: &str,
        mut header: SectionHeader,
        fill: impl FnOnce(&mut Vec<u8>),
    ) -> u32 {
        header.sh_name = self.string(name);
        header.sh_offset = self.align(header.sh_addralign);
        fill(&mut self.bytes);
        header.sh_size += self.bytes.len() as u64 - header.sh_offset;
        self.headers.push(header);
        self.headers.len() as u32
    }

    /// Gives the table's number, and each symbol's. The strings must be the next section.
    /// `leading` are local symbols that come before the layout's.
    fn add_symbols(
        &mut self,
        symbols: &[Symbol],
        sections: &[Option<u32>],
        leading: &[Sym],
    ) -> (u32, Vec<u32>) {
        let is_local = |symbol: &Symbol| symbol.linkage == Linkage::Local;
        let encoder = self.encoder;
        let mut table = Vec::with_capacity((symbols.len() + 1) * encoder.sym_size() as usize);
        encoder.null_symbol(&mut table);
        for entry in leading {
            encoder.symbol(&mut table, entry);
        }
        let first = 1 + leading.len() as u32;
        let mut numbers = vec![0; symbols.len()];
        let locals = (0..symbols.len()).filter(|&index| is_local(&symbols[index]));
        let others = (0..symbols.len()).filter(|&index| !is_local(&symbols[index]));
        for (index, number) in locals.clone().chain(others).zip(first..) {
            let symbol = &symbols[index];
            let section = symbol.section.and_then(|section| sections[section]);
            encoder.symbol(
                &mut table,
                &entry_of(symbol, self.string(&symbol.name), section),
            );
            numbers[index] = number;
        }
        let strings = self.headers.len() as u32 + 2;
        let header = encoder.symtab_section_header(strings, first + locals.count() as u32);
        (
            self.add(".symtab", header, |out| out.extend(table)),
            numbers,
        )
    }

    fn finish(mut self, string_table: u32) -> Result<Vec<u8>> {
        let header = &mut self.headers[string_table as usize - 1];
        (header.sh_offset, header.sh_size) = (self.bytes.len() as u64, self.strings.len() as u64);
        self.bytes.extend(&self.strings);

        let layout = FileHeaderLayout {
            e_phoff: 0,
            segment_num: 0,
            e_shoff: self.align(8),
            section_num: self.headers.len() as u32 + 1,
            shstrtab_index: string_table,
        };
        self.encoder.null_section_header(&mut self.bytes, &layout);
        for header in &self.headers {
            self.encoder.section_header(&mut self.bytes, header);
        }
        let header = FileHeader {
            e_type: elf::ET_REL,
            e_machine: elf::EM_BPF,
            ..FileHeader::default()
        };
        let mut start = Vec::new();
        (self.encoder.file_header(&mut start, &header, &layout))
            .map_err(|error| Error::invalid("ELF header", error))?;
        self.bytes[..start.len()].copy_from_slice(&start);
        Ok(self.bytes)
    }
}

fn section_entry(section: Option<u32>) -> Sym {
    Sym {
        section,
        st_name: 0,
        st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_SECTION),
        st_other: elf::SymbolOther(0),
        st_shndx: elf::SHN_UNDEF,
        st_value: 0,
        st_size: 0,
    }
}

fn entry_of(symbol: &Symbol, st_name: u32, section: Option<u32>) -> Sym {
    let binding = match symbol.linkage {
        Linkage::Local => elf::STB_LOCAL,
        Linkage::Preemptible => elf::STB_WEAK,
        _ if symbol.is_weak => elf::STB_WEAK,
        _ => elf::STB_GLOBAL,
    };
    let visibility = match symbol.linkage {
        Linkage::Hidden => elf::STV_HIDDEN,
        _ => elf::STV_DEFAULT,
    };
    let (kind, offset, size) = match symbol.item {
        _ if symbol.is_extern => (elf::STT_NOTYPE, 0, 0),
        Item::Code(_) => (elf::STT_FUNC, symbol.offset, symbol.size),
        _ => (elf::STT_OBJECT, symbol.offset, symbol.size),
    };
    Sym {
        section,
        st_name,
        st_info: elf::SymbolInfo::new(binding, kind),
        st_other: elf::SymbolOther(0).with_visibility(visibility),
        st_shndx: elf::SHN_UNDEF,
        st_value: offset as u64,
        st_size: size as u64,
    }
}
