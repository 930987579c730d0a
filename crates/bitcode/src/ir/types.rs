//! The table of types, laid out as for BPF.

use std::ops::Index;

use crate::bitstream::{Abbreviations, Block, Record};
use crate::error::{Outcome, malformed};

/// Lets code that walks a type recurse.
const DEEPEST: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TypeId(u32);

/// Two ids may have the same type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Void,
    /// With its width in bits.
    Int(u32),
    /// An IEEE 754 binary format, with its width in bits.
    Float(u32),
    Pointer {
        address_space: u32,
    },
    Array {
        element: TypeId,
        len: u64,
    },
    Vector {
        element: TypeId,
        len: u64,
    },
    /// Each field's offset in bytes, and its type.
    Struct(Box<[(u64, TypeId)]>),
    Function {
        result: TypeId,
        params: Box<[TypeId]>,
        is_variadic: bool,
    },
    Label,
    Metadata,
    /// One that no value in a BPF program has, with its name.
    Other(&'static str),
}

struct Entry {
    ty: Type,
    size: u64,
    alignment: u64,
    depth: u32,
}

#[derive(Default)]
pub(crate) struct Types {
    /// `Types::BUILT_IN` of them, and then the file's.
    entries: Vec<Entry>,
}

impl Index<TypeId> for Types {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.entry(id).ty
    }
}

impl Types {
    pub(crate) const BOOL: TypeId = TypeId(0);
    pub(crate) const POINTER: TypeId = TypeId(1);
    pub(crate) const VOID: TypeId = TypeId(2);
    const BUILT_IN: u64 = 3;

    pub(super) fn new() -> Self {
        let entry = |ty, size: u64| Entry {
            ty,
            size,
            alignment: size.max(1),
            depth: 0,
        };
        let pointer = Type::Pointer { address_space: 0 };
        Self {
            entries: vec![
                entry(Type::Int(1), 1),
                entry(pointer, 8),
                entry(Type::Void, 0),
            ],
        }
    }

    fn entry(&self, id: TypeId) -> &Entry {
        &self.entries[id.0 as usize]
    }

    /// The bytes from one element of an array to the next. It is at most `i64::MAX`.
    pub(crate) fn size(&self, id: TypeId) -> u64 {
        self.entry(id).size
    }

    pub(crate) fn alignment(&self, id: TypeId) -> u64 {
        self.entry(id).alignment
    }

    /// The offset and type of a struct's field, or of an element, which may be out of bounds.
    pub(crate) fn part(&self, id: TypeId, index: i64) -> Outcome<(i64, TypeId)> {
        match self[id] {
            Type::Array { element, .. } | Type::Vector { element, .. } => {
                Some((index.wrapping_mul(self.size(element) as i64), element))
            }
            Type::Struct(ref fields) => fields
                .get(index as usize)
                .map(|&(offset, ty)| (offset as i64, ty)),
            _ => None,
        }
        .ok_or_else(|| malformed("an index into a type that has no such part"))
    }

    /// The type that the file gives this number.
    pub(super) fn id(&self, number: u64) -> Outcome<TypeId> {
        match number.saturating_add(Self::BUILT_IN) {
            index if index < self.entries.len() as u64 => Ok(TypeId(index as u32)),
            _ => Err(malformed("an undefined type")),
        }
    }

    pub(super) fn find(&self, wanted: impl Fn(&Type) -> bool) -> Outcome<TypeId> {
        let index = self.entries.iter().position(|entry| wanted(&entry.ty));
        index
            .map(|index| TypeId(index as u32))
            .ok_or_else(|| malformed("a missing type"))
    }

    pub(super) fn pointer(&self, address_space: u64) -> Outcome<TypeId> {
        self.find(
            |ty| matches!(*ty, Type::Pointer { address_space: own } if address_space == own.into()),
        )
    }

    pub(super) fn read(&mut self, block: Block, shared: &Abbreviations) -> Outcome<()> {
        block.for_each_record(shared, |record| {
            let entry = match record.code {
                // The number of types, and the name of the next struct.
                1 | 19 => return Ok(()),
                18 | 20 => self.structure(record)?,
                _ => self.lay_out(self.parse(record)?),
            };
            if entry.depth > DEEPEST || i64::try_from(entry.size).is_err() {
                return Err(malformed("a type that is too large or too deep"));
            }
            self.entries.push(entry);
            Ok(())
        })
    }

    fn parse(&self, record: &Record) -> Outcome<Type> {
        let sequence = || Ok::<_, crate::Cause>((record.field(0)?, self.id(record.field(1)?)?));
        Ok(match record.code {
            2 => Type::Void,
            3 => Type::Float(32),
            4 => Type::Float(64),
            5 => Type::Label,
            6 => Type::Other("an opaque struct"),
            7 => match record.field(0)? {
                bits @ 1..=0x80_0000 => Type::Int(bits as u32),
                _ => return Err(malformed("an integer's width")),
            },
            // LLVM 15 and 16 may still say what a pointer points to.
            8 => Type::Pointer {
                address_space: record.field_or_zero(1) as u32,
            },
            25 => Type::Pointer {
                address_space: record.field(0)? as u32,
            },
            10 => Type::Float(16),
            11 => sequence().map(|(len, element)| Type::Array { element, len })?,
            12 => sequence().map(|(len, element)| Type::Vector { element, len })?,
            14 => Type::Float(128),
            16 => Type::Metadata,
            21 => Type::Function {
                is_variadic: record.field(0)? != 0,
                result: self.id(record.field(1)?)?,
                params: (record.fields_from(2).iter())
                    .map(|&ty| self.id(ty))
                    .collect::<Outcome<_>>()?,
            },
            22 => Type::Other("a token"),
            23 => Type::Other("`bfloat`"),
            _ => Type::Other("a type of another target"),
        })
    }

    fn lay_out(&self, ty: Type) -> Entry {
        let (size, alignment, depth) = match ty {
            Type::Int(bits) | Type::Float(bits) => {
                let bytes = u64::from(bits.div_ceil(8));
                let alignment = bytes.next_power_of_two().min(16);
                (bytes.next_multiple_of(alignment), alignment, 0)
            }
            Type::Pointer { .. } => (8, 8, 0),
            Type::Array { element, len } => {
                let element = self.entry(element);
                (
                    element.size.saturating_mul(len),
                    element.alignment,
                    element.depth + 1,
                )
            }
            Type::Vector { element, len } => {
                let bits = match self[element] {
                    Type::Int(bits) | Type::Float(bits) => bits.into(),
                    _ => 64,
                };
                let size = len.saturating_mul(bits).div_ceil(8).next_power_of_two();
                (size, size, self.entry(element).depth + 1)
            }
            _ => (0, 1, 0),
        };
        Entry {
            ty,
            size,
            alignment,
            depth,
        }
    }

    fn structure(&self, record: &Record) -> Outcome<Entry> {
        let is_packed = record.field(0)? != 0;
        let round = |size: u64, to| size.checked_next_multiple_of(to).unwrap_or(u64::MAX);
        let (mut size, mut alignment, mut depth, mut fields) = (0, 1, 0, Vec::new());
        for &number in record.fields_from(1) {
            let id = self.id(number)?;
            let field = self.entry(id);
            let own_alignment = if is_packed { 1 } else { field.alignment };
            let offset = round(size, own_alignment);
            fields.push((offset, id));
            size = offset.saturating_add(field.size);
            alignment = alignment.max(own_alignment);
            depth = depth.max(field.depth + 1);
        }
        Ok(Entry {
            ty: Type::Struct(fields.into()),
            size: round(size, alignment),
            alignment,
            depth,
        })
    }
}
