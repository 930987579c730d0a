//! LLVM's bitstream container: nested blocks of records, compressed by abbreviations.
//!
//! A block can be put aside and read later, and nothing is allocated by a count that the rest of
//! the input could not hold. The crate `llvm-bitcode` offers neither.

use crate::error::{Cause, Outcome, malformed};

const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const UNABBREVIATED: u64 = 3;

/// The block that defines abbreviations for other blocks, and its record that says for which.
pub(crate) const BLOCK_INFO: u32 = 0;
const SET_BLOCK: u32 = 1;

/// A literal takes no bits, so a long abbreviation would make a short file slow.
const MOST_OPERANDS: u64 = 128;

const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

/// Bits, from the least significant of the first byte.
#[derive(Clone)]
pub(crate) struct Bits<'a> {
    bytes: &'a [u8],
    position: u64,
}

impl<'a> Bits<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    fn left(&self) -> u64 {
        (8 * self.bytes.len() as u64).saturating_sub(self.position)
    }

    /// A number of at most 32 bits.
    #[inline]
    fn fixed(&mut self, width: u8) -> Outcome<u64> {
        if self.left() < width.into() {
            return Err(Cause::Truncated);
        }
        let rest = self
            .bytes
            .get((self.position / 8) as usize..)
            .unwrap_or_default();
        let word = match rest.first_chunk() {
            Some(&word) => u64::from_le_bytes(word),
            None => (rest.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let value = word >> (self.position % 8) & ((1 << width) - 1);
        self.position += u64::from(width);
        Ok(value)
    }

    /// A number in chunks of 2 to 32 bits, whose top bits say whether another follows.
    #[inline]
    pub(crate) fn variable(&mut self, width: u8) -> Outcome<u64> {
        let more = 1 << (width - 1);
        let (mut value, mut shift) = (0, 0);
        while shift < 64 {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Ok(value);
            }
            shift += width - 1;
        }
        Err(malformed("a number of over 64 bits"))
    }

    /// The length of a list whose items take a bit or more.
    fn count(&mut self) -> Outcome<u64> {
        let count = self.variable(6)?;
        (count <= self.left())
            .then_some(count)
            .ok_or(Cause::Truncated)
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    fn aligned_bytes(&mut self, len: u64) -> Outcome<&'a [u8]> {
        self.align();
        let rest = self.bytes.get((self.position / 8) as usize..);
        let bytes = rest.and_then(|rest| rest.get(..usize::try_from(len).ok()?));
        let bytes = bytes.ok_or(Cause::Truncated)?;
        self.position += 8 * len;
        self.align();
        Ok(bytes)
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u8),
    Variable(u8),
    Char6,
    /// The next operand describes its elements.
    Array,
    Blob,
}

type Abbreviation = Box<[Operand]>;

/// The abbreviations that every block of a kind starts with.
#[derive(Default)]
pub(crate) struct Abbreviations(Vec<Vec<Abbreviation>>);

impl Abbreviations {
    /// More kinds of block than LLVM has.
    const KINDS: u64 = 256;

    /// Reads a `BLOCK_INFO` block.
    pub(crate) fn read(block: Block) -> Outcome<Self> {
        let none = Self::default();
        let (mut cursor, mut record) = (block.open(&none), Record::default());
        let (mut shared, mut kind) = (Self::default(), None::<usize>);
        loop {
            let entry = cursor.next(&mut record)?;
            if let Some(kind) = kind {
                shared.0.resize_with(shared.0.len().max(kind + 1), Vec::new);
                shared.0[kind].append(&mut cursor.own);
            }
            match entry {
                None => return Ok(shared),
                Some(Entry::Record) if record.code == SET_BLOCK => {
                    let id = record.field(0)?;
                    kind = (id < Self::KINDS).then_some(id as usize);
                }
                Some(_) => {}
            }
        }
    }
}

/// A block that has not been read.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub(crate) id: u32,
    bytes: &'a [u8],
    /// The bits in the number that starts each entry.
    width: u8,
}

impl<'a> Block<'a> {
    /// The blocks that follow a file's magic number.
    pub(crate) fn outermost(bytes: &'a [u8]) -> Outcome<Vec<Self>> {
        let (mut bits, mut blocks) = (Bits::new(bytes), Vec::new());
        // Archives and wrappers pad a file with less than a block's header.
        while bits.left() >= 64 {
            match bits.fixed(2)? {
                ENTER_BLOCK => blocks.push(Self::skip(&mut bits)?),
                END_BLOCK => break,
                _ => return Err(malformed("a record outside any block")),
            }
        }
        Ok(blocks)
    }

    fn skip(bits: &mut Bits<'a>) -> Outcome<Self> {
        let (id, width) = (bits.variable(8)?, bits.variable(4)?);
        let (Ok(id), 2..=32) = (id.try_into(), width) else {
            return Err(malformed("a block's header"));
        };
        bits.align();
        let words = bits.fixed(32)?;
        Ok(Self {
            id,
            bytes: bits.aligned_bytes(4 * words)?,
            width: width as u8,
        })
    }

    pub(crate) fn open<'s>(self, shared: &'s Abbreviations) -> Cursor<'a, 's> {
        Cursor {
            bits: Bits::new(self.bytes),
            width: self.width,
            shared: shared.0.get(self.id as usize).map_or(&[], Vec::as_slice),
            own: Vec::new(),
        }
    }

    /// Calls `visit` with each record that is directly in the block.
    pub(crate) fn for_each_record(
        self,
        shared: &Abbreviations,
        mut visit: impl FnMut(&Record<'a>) -> Outcome<()>,
    ) -> Outcome<()> {
        let (mut cursor, mut record) = (self.open(shared), Record::default());
        while let Some(entry) = cursor.next(&mut record)? {
            if let Entry::Record = entry {
                visit(&record)?;
            }
        }
        Ok(())
    }
}

/// A code and its numbers, with those of an array among them.
#[derive(Clone, Default)]
pub(crate) struct Record<'a> {
    pub(crate) code: u32,
    pub(crate) fields: Vec<u64>,
    pub(crate) blob: &'a [u8],
}

impl Record<'_> {
    pub(crate) fn field(&self, index: usize) -> Outcome<u64> {
        let field = self.fields.get(index).copied();
        field.ok_or_else(|| malformed("a record with too few fields"))
    }

    /// A field that older releases, or records in their short form, leave out.
    pub(crate) fn field_or_zero(&self, index: usize) -> u64 {
        self.fields.get(index).copied().unwrap_or(0)
    }

    pub(crate) fn fields_from(&self, index: usize) -> &[u64] {
        self.fields.get(index..).unwrap_or_default()
    }
}

/// The text whose bytes are `fields`.
pub(crate) fn text(fields: &[u64]) -> String {
    let bytes: Vec<_> = fields.iter().map(|&field| field as u8).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Undoes the encoding that keeps a number's sign in its lowest bit.
pub(crate) fn signed(field: u64) -> i64 {
    match field {
        1 => i64::MIN,
        _ if field & 1 == 0 => (field >> 1) as i64,
        _ => -((field >> 1) as i64),
    }
}

pub(crate) enum Entry<'a> {
    Block(Block<'a>),
    /// The record that `Cursor::next` was given has been filled.
    Record,
}

/// A place within a block.
pub(crate) struct Cursor<'a, 's> {
    bits: Bits<'a>,
    width: u8,
    shared: &'s [Abbreviation],
    own: Vec<Abbreviation>,
}

impl<'a> Cursor<'a, '_> {
    /// The next record or inner block, or `None` at the block's end.
    pub(crate) fn next(&mut self, record: &mut Record<'a>) -> Outcome<Option<Entry<'a>>> {
        record.fields.clear();
        record.blob = &[];
        let code = loop {
            match self.bits.fixed(self.width)? {
                END_BLOCK => return Ok(None),
                ENTER_BLOCK => return Ok(Some(Entry::Block(Block::skip(&mut self.bits)?))),
                DEFINE_ABBREVIATION => self.define()?,
                UNABBREVIATED => {
                    let code = self.bits.variable(6)?;
                    for _ in 0..self.bits.count()? {
                        record.fields.push(self.bits.variable(6)?);
                    }
                    break code;
                }
                id => break self.abbreviated(id as usize - 4, record)?,
            }
        };
        record.code = code.try_into().unwrap_or(u32::MAX);
        Ok(Some(Entry::Record))
    }

    /// In bits from the block's start.
    pub(crate) fn position(&self) -> u64 {
        self.bits.position
    }

    /// Goes to an entry that uses only abbreviations which this cursor has passed.
    pub(crate) fn seek(&mut self, position: u64) {
        self.bits.position = position;
    }

    fn define(&mut self) -> Outcome<()> {
        let count = self.bits.variable(5)?;
        if count > MOST_OPERANDS {
            return Err(malformed("an abbreviation that is too long"));
        }
        let bits = &mut self.bits;
        let operand = |_| {
            if bits.fixed(1)? == 1 {
                return Ok(Operand::Literal(bits.variable(8)?));
            }
            Ok(match bits.fixed(3)? {
                kind @ (1 | 2) => match (kind, bits.variable(5)?) {
                    (_, 0) => Operand::Literal(0),
                    (1, width @ ..=32) => Operand::Fixed(width as u8),
                    (_, width @ 2..=32) => Operand::Variable(width as u8),
                    _ => return Err(malformed("an abbreviation's width")),
                },
                3 => Operand::Array,
                4 => Operand::Char6,
                5 => Operand::Blob,
                _ => return Err(malformed("an abbreviation's encoding")),
            })
        };
        self.own
            .push((0..count).map(operand).collect::<Outcome<_>>()?);
        Ok(())
    }

    /// Reads the record's fields, and gives its code.
    fn abbreviated(&mut self, index: usize, record: &mut Record<'a>) -> Outcome<u64> {
        let abbreviation = match index.checked_sub(self.shared.len()) {
            Some(own) => self.own.get(own),
            None => self.shared.get(index),
        };
        let Some([code, operands @ ..]) = abbreviation.map(|operands| &operands[..]) else {
            return Err(malformed("an undefined abbreviation"));
        };
        let (bits, mut operands) = (&mut self.bits, operands);
        let code = scalar(bits, *code)?;
        loop {
            match *operands {
                [] => break,
                [Operand::Array, Operand::Literal(_)] => return Err(malformed("a constant array")),
                [Operand::Array, element] => {
                    for _ in 0..bits.count()? {
                        record.fields.push(scalar(bits, element)?);
                    }
                    break;
                }
                [Operand::Blob] => {
                    let len = bits.variable(6)?;
                    record.blob = bits.aligned_bytes(len)?;
                    break;
                }
                [operand, ref rest @ ..] => {
                    record.fields.push(scalar(bits, operand)?);
                    operands = rest;
                }
            }
        }
        Ok(code)
    }
}

#[inline]
fn scalar(bits: &mut Bits, operand: Operand) -> Outcome<u64> {
    match operand {
        Operand::Literal(value) => Ok(value),
        Operand::Fixed(width) => bits.fixed(width),
        Operand::Variable(width) => bits.variable(width),
        Operand::Char6 => Ok(CHAR6[bits.fixed(6)? as usize].into()),
        Operand::Array | Operand::Blob => Err(malformed("an array that does not end its record")),
    }
}
