//! `clif-bpf disasm`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use cranelift_bpf::asm::{self, Endianness, SLOT_BYTES};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind, SymbolKind,
};

use super::output;

#[derive(Args)]
pub struct Disasm {
    /// A BPF object from any compiler
    file: PathBuf,
}

impl Disasm {
    pub fn run(self) -> Result<()> {
        let read = || disassemble(&std::fs::read(&self.file)?);
        output::to_stdout(
            read()
                .with_context(|| self.file.display().to_string())?
                .as_bytes(),
        )
    }
}

fn disassemble(bytes: &[u8]) -> Result<String> {
    let file = object::File::parse(bytes).context("not an ELF object")?;
    ensure!(
        file.architecture() == Architecture::Bpf,
        "an object for {:?}, not BPF",
        file.architecture()
    );
    let endianness = if file.is_little_endian() {
        Endianness::Little
    } else {
        Endianness::Big
    };
    let mut text = String::new();
    for section in file
        .sections()
        .filter(|section| section.kind() == SectionKind::Text && section.size() > 0)
    {
        let name = section.name()?.escape_debug();
        let mut functions = BTreeMap::new();
        for symbol in file.symbols() {
            if symbol.kind() == SymbolKind::Text && symbol.section_index() == Some(section.index())
            {
                functions.insert(symbol.address(), symbol.name()?);
            }
        }
        let mut relocations = BTreeMap::new();
        for (offset, relocation) in section.relocations() {
            if let RelocationTarget::Symbol(index) = relocation.target() {
                let symbol = file.symbol_by_index(index)?;
                relocations.insert(
                    offset,
                    match symbol.section_index() {
                        Some(index) if symbol.kind() == SymbolKind::Section => {
                            file.section_by_index(index)?.name()?
                        }
                        _ => symbol.name()?,
                    },
                );
            }
        }

        writeln!(
            text,
            "{}section {name}",
            if text.is_empty() { "" } else { "\n" }
        )?;
        let mut slot = 0;
        for inst in asm::decode(section.data()?, endianness)
            .with_context(|| format!("in section {name}"))?
        {
            let offset = (slot * SLOT_BYTES) as u64;
            if let Some(function) = functions.get(&offset) {
                writeln!(text, "{}:", function.escape_debug())?;
            }
            match relocations.get(&offset) {
                Some(symbol) => writeln!(text, "{slot:6}: {inst}  ; {}", symbol.escape_debug())?,
                None => writeln!(text, "{slot:6}: {inst}")?,
            }
            slot += inst.slots();
        }
    }
    Ok(text)
}
