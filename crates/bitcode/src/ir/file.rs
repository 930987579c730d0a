//! The outer blocks of a file: who wrote it, its names, and its module.

use cranelift_bpf::Endianness;

use super::{
    Global, GlobalId, GlobalKind, Module, Types, Value, ValueKind, attributes, block, constants,
    globals,
};
use crate::bitstream::{Abbreviations, BLOCK_INFO, Block, Entry, Record, text};
use crate::error::{Cause, Outcome, malformed, unsupported};

const MAGIC: &[u8] = b"BC\xc0\xde";
const WRAPPER_MAGIC: &[u8] = b"\xde\xc0\x17\x0b";
const RELEASES: std::ops::RangeInclusive<u32> = 15..=22;

const VERSION: u32 = 1;
const TRIPLE: u32 = 2;
const ASSEMBLY: u32 = 4;
const SECTION_NAME: u32 = 5;
const INDIRECT_FUNCTION: u32 = 18;

pub(crate) fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.starts_with(WRAPPER_MAGIC)
}

impl<'a> Module<'a> {
    /// Reads all but the metadata and the bodies of functions.
    pub(crate) fn read(bytes: &'a [u8]) -> Outcome<Self> {
        let blocks = Block::outermost(stream(bytes)?)?;
        let all = |id| blocks.iter().copied().filter(move |block| block.id == id);
        check_producer(all(block::IDENTIFICATION).next().ok_or(Cause::Truncated)?)?;
        let mut strings = &[][..];
        let table = all(block::STRINGS).next().ok_or(Cause::Truncated)?;
        table.for_each_record(&Abbreviations::default(), |record| {
            strings = record.blob;
            Ok(())
        })?;
        match all(block::MODULE).collect::<Vec<_>>()[..] {
            [module] => Self::read_module(module, strings),
            [] => Err(Cause::Truncated),
            _ => Err(unsupported("a file with several modules")),
        }
    }

    fn read_module(outer: Block<'a>, strings: &'a [u8]) -> Outcome<Self> {
        let mut module = Self {
            endianness: Endianness::Little,
            types: Types::new(),
            globals: Vec::new(),
            values: Vec::new(),
            assembly: String::new(),
            metadata: None,
            abbreviations: Abbreviations::default(),
            attribute_lists: Vec::new(),
            is_only_loaded: Default::default(),
        };
        let none = Abbreviations::default();
        let (mut cursor, mut record) = (outer.open(&none), Record::default());
        let (mut sections, mut later) = (Vec::new(), Vec::new());
        while let Some(entry) = cursor.next(&mut record)? {
            match entry {
                Entry::Block(inner) => match inner.id {
                    BLOCK_INFO => module.abbreviations = Abbreviations::read(inner)?,
                    block::TYPES => module.types.read(inner, &module.abbreviations)?,
                    _ => later.push(inner),
                },
                Entry::Record => match record.code {
                    VERSION if record.field(0)? != 2 => {
                        return Err(malformed("the module's version"));
                    }
                    TRIPLE => module.endianness = endianness(&text(&record.fields))?,
                    ASSEMBLY => module.assembly = text(&record.fields),
                    SECTION_NAME => sections.push(text(&record.fields).into()),
                    INDIRECT_FUNCTION => return Err(unsupported("an `ifunc`")),
                    code if globals::RECORDS.contains(&code) => {
                        module.add(Global::read(&record, &module.types, strings, &sections)?)?
                    }
                    _ => {}
                },
            }
        }
        module.read_inner_blocks(&later)?;
        module.check_references()?;
        Ok(module)
    }

    fn add(&mut self, global: Global<'a>) -> Outcome<()> {
        self.values.push(Value {
            ty: self.types.pointer(global.address_space.into())?,
            kind: ValueKind::Global(GlobalId(self.globals.len() as u32)),
        });
        self.globals.push(global);
        Ok(())
    }

    fn read_inner_blocks(&mut self, blocks: &[Block<'a>]) -> Outcome<()> {
        let all = |id| blocks.iter().copied().filter(move |block| block.id == id);
        let (types, shared) = (&self.types, &self.abbreviations);
        if let Some((groups, lists)) = all(block::ATTRIBUTE_GROUPS)
            .zip(all(block::ATTRIBUTE_LISTS))
            .next()
        {
            self.attribute_lists = attributes::read(groups, lists, types, shared)?;
        }
        for block in all(block::CONSTANTS) {
            constants::read(block, types, shared, &mut self.values)?;
        }
        self.metadata = all(block::METADATA).next();
        let mut bodies = all(block::FUNCTION);
        for global in &mut self.globals {
            if let GlobalKind::Function {
                is_defined: true,
                body,
                ..
            } = &mut global.kind
            {
                *body = bodies.next();
            }
        }
        Ok(())
    }

    fn check_references(&self) -> Outcome<()> {
        let count = self.values.len();
        let is_whole = self.values.iter().all(|value| value.refers_below(count))
            && self.globals.iter().all(|global| match global.kind {
                GlobalKind::Variable {
                    value: Some(id), ..
                }
                | GlobalKind::Alias(id) => (id.0 as usize) < count,
                _ => true,
            });
        is_whole
            .then_some(())
            .ok_or_else(|| malformed("an undefined constant"))
    }
}

/// What follows the magic number.
fn stream(bytes: &[u8]) -> Outcome<&[u8]> {
    let mut bytes = bytes;
    if bytes.starts_with(WRAPPER_MAGIC) {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
        let inner = || bytes.get(word(8)?..)?.get(..word(12)?);
        bytes = inner().ok_or(Cause::Truncated)?;
    }
    bytes.strip_prefix(MAGIC).ok_or(Cause::NotBitcode(""))
}

/// A later release may give an old record a new meaning, so it is refused even if it would parse.
fn check_producer(identification: Block) -> Outcome<()> {
    let (mut producer, mut epoch) = (String::new(), 0);
    identification.for_each_record(&Abbreviations::default(), |record| {
        match record.code {
            1 => producer = text(&record.fields),
            2 => epoch = record.field(0)?,
            _ => {}
        }
        Ok(())
    })?;
    // Other producers, such as Zig, do not say which release they follow.
    let release =
        (producer.strip_prefix("LLVM")).and_then(|version| version.split('.').next()?.parse().ok());
    match epoch == 0 && release.is_none_or(|release| RELEASES.contains(&release)) {
        true => Ok(()),
        false => Err(Cause::Release(producer.replacen("LLVM", "LLVM ", 1).into())),
    }
}

fn endianness(triple: &str) -> Outcome<Endianness> {
    match triple.split('-').next() {
        Some("" | "bpf" | "bpfel") => Ok(Endianness::Little),
        Some("bpfeb") => Ok(Endianness::Big),
        _ => Err(unsupported(format_args!(
            "bitcode for `{triple}`, and not for `bpfel` or `bpfeb`,"
        ))),
    }
}
