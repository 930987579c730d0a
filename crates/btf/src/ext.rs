//! What BTF says about instructions: `.BTF.ext`, and its counterpart in `BPF_PROG_LOAD`.

use cranelift_bpf_asm::Endianness;

use crate::error::{Error, Result};
use crate::output::{Strings, Words};
use crate::write::Writer;
use crate::{Btf, CoreRelocation, Type, TypeId};

const HEADER_SIZE: u32 = 32;
const SLOT_SIZE: u32 = 8;
const COLUMN_BITS: u32 = 10;

/// What is known about the instructions of one ELF section, or of one linked program.
///
/// Slots count from its start, and each list is in order of slot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Code<'a> {
    /// The section's name.
    pub section: &'a str,
    /// Where each function starts.
    pub funcs: Vec<FuncInfo>,
    /// Source lines. If there are any, the kernel wants one at the start of each function.
    pub lines: Vec<LineInfo<'a>>,
    /// The instructions that the loader patches.
    pub relocations: Vec<CoreInfo<'a>>,
}

/// The start of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FuncInfo {
    /// Its first instruction.
    pub slot: u32,
    /// Its [`Type::Func`].
    pub func: TypeId,
}

/// The start of the instructions that come from one place in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineInfo<'a> {
    /// The first instruction.
    pub slot: u32,
    /// The file's name.
    pub file: &'a str,
    /// The line itself, which the verifier's log shows.
    pub text: &'a str,
    /// The line's number, from 1. One of 2^22 or more does not fit, and is written as 0.
    pub line: u32,
    /// The column, from 1. One of 1,024 or more does not fit, and is written as 0.
    pub column: u32,
}

/// An instruction that holds a CO-RE value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreInfo<'a> {
    /// The instruction.
    pub slot: u32,
    /// The value.
    pub relocation: &'a CoreRelocation,
}

/// The contents of an object's two BTF sections.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectSections {
    /// `.BTF`.
    pub btf: Vec<u8>,
    /// `.BTF.ext`, whose strings are in `.BTF`.
    pub ext: Vec<u8>,
}

/// What `bpf(2)` takes for one program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadInfo {
    /// The input of `BPF_BTF_LOAD`.
    pub btf: Vec<u8>,
    /// Records of 8 bytes: `struct bpf_func_info`.
    pub func_info: Vec<u8>,
    /// Records of 16 bytes: `struct bpf_line_info`.
    pub line_info: Vec<u8>,
}

impl Btf {
    /// The `.BTF` and `.BTF.ext` sections of an object with this code.
    pub fn write_with_ext(&self, endianness: Endianness, code: &[Code]) -> Result<ObjectSections> {
        code.iter().try_for_each(|code| code.check(self))?;
        let mut writer = Writer::new(self, endianness)?;
        let strings = &mut writer.strings;
        let tables = [
            table(endianness, strings, code, |code| &code.funcs),
            table(endianness, strings, code, |code| &code.lines),
            table(endianness, strings, code, |code| &code.relocations),
        ];
        let mut ext = Words::with_preamble(endianness);
        ext.put([HEADER_SIZE]);
        let mut offset = 0;
        for table in &tables {
            ext.put([offset, table.size()]);
            offset += table.size();
        }
        for table in &tables {
            ext.bytes.extend_from_slice(&table.bytes);
        }
        Ok(ObjectSections {
            btf: writer.finish()?,
            ext: ext.bytes,
        })
    }

    /// The BTF and the records for one linked program. Its relocations are left out.
    pub fn write_for_load(&self, endianness: Endianness, code: &Code) -> Result<LoadInfo> {
        code.check(self)?;
        let mut writer = Writer::new(self, endianness)?;
        let (mut funcs, mut lines) = (Words::new(endianness), Words::new(endianness));
        put_records(&mut funcs, &mut writer.strings, &code.funcs, 1);
        put_records(&mut lines, &mut writer.strings, &code.lines, 1);
        Ok(LoadInfo {
            btf: writer.finish()?,
            func_info: funcs.bytes,
            line_info: lines.bytes,
        })
    }
}

impl Code<'_> {
    fn check(&self, btf: &Btf) -> Result<()> {
        self.check_slots(&self.funcs)?;
        self.check_slots(&self.lines)?;
        self.check_slots(&self.relocations)?;
        for info in &self.funcs {
            if !matches!(btf.get(info.func)?, Type::Func { .. }) {
                return Err(btf.bad_type(info.func, "is not a function"));
            }
        }
        for info in &self.relocations {
            btf.get(info.relocation.root())?;
        }
        Ok(())
    }

    fn check_slots<'a>(&self, records: &[impl Record<'a>]) -> Result<()> {
        let mut least = 0;
        for slot in records.iter().map(Record::slot) {
            let cause = match slot {
                _ if slot < least => "the records are not in rising order of slot",
                _ if slot > u32::MAX / SLOT_SIZE => "the section is too large",
                _ => {
                    least = slot + 1;
                    continue;
                }
            };
            let section = self.section.into();
            return Err(Error::BadCode {
                section,
                slot,
                cause,
            });
        }
        Ok(())
    }
}

trait Record<'a> {
    const SIZE: u32;
    fn slot(&self) -> u32;
    /// Writes what follows the instruction's offset.
    fn put_body(&self, words: &mut Words, strings: &mut Strings<'a>);
}

impl Record<'_> for FuncInfo {
    const SIZE: u32 = 8;

    fn slot(&self) -> u32 {
        self.slot
    }

    fn put_body(&self, words: &mut Words, _: &mut Strings) {
        words.put([self.func.get()]);
    }
}

impl<'a> Record<'a> for LineInfo<'a> {
    const SIZE: u32 = 16;

    fn slot(&self) -> u32 {
        self.slot
    }

    fn put_body(&self, words: &mut Words, strings: &mut Strings<'a>) {
        let fit = |number: u32, bits: u32| if number >> bits == 0 { number } else { 0 };
        let place = fit(self.line, 32 - COLUMN_BITS) << COLUMN_BITS | fit(self.column, COLUMN_BITS);
        words.put([strings.offset(self.file), strings.offset(self.text), place]);
    }
}

impl<'a> Record<'a> for CoreInfo<'a> {
    const SIZE: u32 = 16;

    fn slot(&self) -> u32 {
        self.slot
    }

    fn put_body(&self, words: &mut Words, strings: &mut Strings<'a>) {
        let relocation = self.relocation;
        let access = strings.offset(relocation.access());
        words.put([relocation.root().get(), access, relocation.kind().number()]);
    }
}

/// An object counts instructions in bytes and the kernel in slots: `scale` is 8 or 1.
fn put_records<'a>(
    words: &mut Words,
    strings: &mut Strings<'a>,
    records: &[impl Record<'a>],
    scale: u32,
) {
    for record in records {
        words.put([record.slot() * scale]);
        record.put_body(words, strings);
    }
}

/// One of the three tables. Loaders refuse a section or a table that is present and has no records.
fn table<'a, R: Record<'a> + 'a>(
    endianness: Endianness,
    strings: &mut Strings<'a>,
    code: &'a [Code<'a>],
    records_of: impl Fn(&'a Code<'a>) -> &'a Vec<R>,
) -> Words {
    let mut words = Words::new(endianness);
    for code in code.iter().filter(|code| !records_of(code).is_empty()) {
        if words.bytes.is_empty() {
            words.put([R::SIZE]);
        }
        let records = records_of(code);
        words.put([strings.offset(code.section), records.len() as u32]);
        put_records(&mut words, strings, records, SLOT_SIZE);
    }
    words
}
