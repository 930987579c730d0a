//! What an object holds, whichever compiler made it.

use std::ops::Range;

use anyhow::{Context, Result};
use cranelift_bpf::Endianness;
use cranelift_bpf::asm::{CallTarget, Inst, SLOT_BYTES, decode};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

/// An ELF object.
pub struct Elf<'a>(pub object::File<'a>);

/// A program or a variable.
pub struct Symbol<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its section's name.
    pub section: &'a str,
    /// Where it lies in the section.
    pub bytes: Range<usize>,
}

impl<'a> Elf<'a> {
    /// Reads an object.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(object::File::parse(bytes)?))
    }

    /// The sections that hold instructions.
    pub fn code(&self) -> impl Iterator<Item = object::Section<'a, '_>> {
        self.0
            .sections()
            .filter(|section| section.kind() == SectionKind::Text)
    }

    /// How many instruction slots it has.
    pub fn slots(&self) -> u64 {
        self.code().map(|section| section.size()).sum::<u64>() / SLOT_BYTES as u64
    }

    /// Whether a section whose name passes `is_wanted` calls this helper.
    pub fn calls_helper(&self, number: i32, is_wanted: fn(&str) -> bool) -> bool {
        (self.instructions(is_wanted)).any(|inst| inst == Inst::Call(CallTarget::Helper(number)))
    }

    /// Whether it has a `may_goto`.
    pub fn has_loop_budget(&self) -> bool {
        (self.instructions(|_| true)).any(|inst| matches!(inst, Inst::MayGoto { .. }))
    }

    fn instructions(&self, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = Inst> {
        self.code()
            .filter(move |section| section.name().is_ok_and(is_wanted))
            .filter_map(|section| decode(section.data().ok()?, Endianness::Little).ok())
            .flatten()
    }

    fn symbols(&self, kind: SymbolKind) -> impl Iterator<Item = Symbol<'a>> {
        let symbols = self.0.symbols().filter(move |symbol| symbol.kind() == kind);
        symbols.filter_map(|symbol| {
            let section = self.0.section_by_index(symbol.section_index()?).ok()?;
            Some(Symbol {
                name: symbol.name().ok()?,
                section: section.name().ok()?,
                bytes: symbol.address() as usize..(symbol.address() + symbol.size()) as usize,
            })
        })
    }

    /// The entry points, in order of name.
    pub fn programs(&self) -> Vec<Symbol<'a>> {
        sorted(
            self.symbols(SymbolKind::Text)
                .filter(|symbol| symbol.section != ".text"),
        )
    }

    /// The variables that a program can change, in order of name.
    pub fn variables(&self) -> Vec<Symbol<'a>> {
        let is_writable =
            |section: &str| section.starts_with(".data") || section.starts_with(".bss");
        sorted(
            self.symbols(SymbolKind::Data)
                .filter(|symbol| is_writable(symbol.section)),
        )
    }

    /// The frame size of each function, from the sections that `llc -stack-size-section` writes.
    pub fn llc_frames(&self) -> Result<Vec<u64>> {
        let mut frames = Vec::new();
        for section in self
            .0
            .sections()
            .filter(|section| section.name() == Ok(".stack_sizes"))
        {
            let mut rest = section.data()?;
            while let Some((_address, tail)) = rest.split_at_checked(8) {
                // ULEB128 is how postcard writes a number too.
                let size;
                (size, rest) =
                    postcard::take_from_bytes(tail).context("a malformed .stack_sizes")?;
                frames.push(size);
            }
        }
        Ok(frames)
    }
}

fn sorted<'a>(symbols: impl Iterator<Item = Symbol<'a>>) -> Vec<Symbol<'a>> {
    let mut symbols: Vec<_> = symbols.collect();
    symbols.sort_by_key(|symbol| symbol.name);
    symbols
}
