//! `clif-bpf disasm`

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use cranelift_bpf::asm::{self, CallTarget, Endianness, Inst, SLOT_BYTES, WideImm};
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
    let mut symbols = HashMap::new();
    for symbol in file.symbols() {
        if let (SymbolKind::Text | SymbolKind::Data, Some(section)) =
            (symbol.kind(), symbol.section_index())
        {
            symbols.insert((section, symbol.address()), symbol.name()?);
        }
    }
    let mut text = String::new();
    for section in file
        .sections()
        .filter(|section| section.kind() == SectionKind::Text && section.size() > 0)
    {
        let name = section.name()?.escape_debug();
        let mut relocations = HashMap::new();
        for (offset, relocation) in section.relocations() {
            if let RelocationTarget::Symbol(index) = relocation.target() {
                relocations.insert(offset, file.symbol_by_index(index)?);
            }
        }

        writeln!(
            text,
            "{}section {name}",
            if text.is_empty() { "" } else { "\n" }
        )?;
        let mut slot = 0;
        let code = section.data()?;
        while let Some(rest @ [_, ..]) = code.get(slot * SLOT_BYTES..) {
            let inst = first_instruction(rest, endianness);
            let offset = (slot * SLOT_BYTES) as u64;
            if let Some(function) = symbols.get(&(section.index(), offset)) {
                writeln!(text, "{}:", function.escape_debug())?;
            }
            match inst {
                Some(inst) => write!(text, "{slot:6}: {inst}")?,
                None => write!(
                    text,
                    "{slot:6}: <unknown> {:02x?}",
                    &rest[..rest.len().min(SLOT_BYTES)]
                )?,
            }
            if let Some(symbol) = relocations.get(&offset) {
                let name = match symbol.section_index() {
                    Some(index) if symbol.kind() == SymbolKind::Section => {
                        match inst
                            .and_then(offset_in_section)
                            .and_then(|at| symbols.get(&(index, at)))
                        {
                            Some(name) => name,
                            None => file.section_by_index(index)?.name()?,
                        }
                    }
                    _ => symbol.name()?,
                };
                write!(text, "  ; {}", name.escape_debug())?;
            }
            writeln!(text)?;
            slot += inst.map_or(1, |inst| inst.slots());
        }
    }
    Ok(text)
}

fn first_instruction(code: &[u8], endianness: Endianness) -> Option<Inst> {
    let decode = |slots: usize| {
        asm::decode(code.get(..slots * SLOT_BYTES)?, endianness)
            .ok()?
            .pop()
    };
    decode(1).or_else(|| decode(2))
}

/// The byte that an instruction refers to, when it is relocated against a section's own symbol.
fn offset_in_section(inst: Inst) -> Option<u64> {
    match inst {
        Inst::Call(CallTarget::Local(slot)) => {
            u64::try_from((i64::from(slot) + 1) * SLOT_BYTES as i64).ok()
        }
        Inst::LoadImm64 {
            imm: WideImm::Value(offset),
            ..
        } => Some(offset),
        _ => None,
    }
}
