//! The attributes of functions, calls and their parameters.

use rustc_hash::FxHashMap;

use super::{TypeId, Types};
use crate::bitstream::{Abbreviations, Block};
use crate::error::{Outcome, malformed};

/// The attributes that have no value, by their numbers in bitcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attribute {
    AlwaysInline = 2,
    Naked = 7,
    NoInline = 14,
    NoReturn = 17,
    SignExtend = 24,
    ZeroExtend = 34,
    Cold = 36,
    OptimiseNone = 37,
}

const ALIGNMENT: u64 = 1;
const BY_VALUE: u64 = 3;
const ELEMENT_TYPE: u64 = 77;

/// The attributes of one function, result or parameter.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attributes {
    flags: u64,
    /// In bytes, or 0.
    pub(crate) alignment: u64,
    /// The type that a pointer stands for, of which the callee gets a copy.
    pub(crate) by_value: Option<TypeId>,
    /// What a pointer points to, where an intrinsic must know.
    pub(crate) element_type: Option<TypeId>,
}

impl Attributes {
    pub(crate) fn has(self, attribute: Attribute) -> bool {
        self.flags >> attribute as u8 & 1 != 0
    }
}

/// The attributes of a function or call, each with its place.
pub(crate) struct AttributeList(Vec<(u32, Attributes)>);

impl AttributeList {
    pub(super) const EMPTY: &Self = &Self(Vec::new());

    fn at(&self, place: u32) -> Attributes {
        let found = self.0.iter().find(|(own, _)| *own == place);
        found.map_or_else(Attributes::default, |&(_, attributes)| attributes)
    }

    pub(crate) fn function(&self) -> Attributes {
        self.at(u32::MAX)
    }

    pub(crate) fn result(&self) -> Attributes {
        self.at(0)
    }

    pub(crate) fn param(&self, index: usize) -> Attributes {
        self.at(index as u32 + 1)
    }
}

pub(super) fn read(
    groups: Block,
    lists: Block,
    types: &Types,
    shared: &Abbreviations,
) -> Outcome<Vec<AttributeList>> {
    let mut by_id = FxHashMap::default();
    groups.for_each_record(shared, |record| {
        let attributes = read_group(record.fields_from(2), types);
        let attributes = attributes.ok_or_else(|| malformed("a group of attributes"))?;
        by_id.insert(record.field(0)?, (record.field(1)? as u32, attributes));
        Ok(())
    })?;
    let mut all = Vec::new();
    lists.for_each_record(shared, |record| {
        let groups = record.fields.iter().filter_map(|id| by_id.get(id).copied());
        all.push(AttributeList(groups.collect()));
        Ok(())
    })?;
    Ok(all)
}

fn read_group(fields: &[u64], types: &Types) -> Option<Attributes> {
    let (mut fields, mut attributes) = (fields.iter().copied(), Attributes::default());
    while let Some(form) = fields.next() {
        match form {
            0 | 5 => attributes.flags |= 1u64.unbounded_shl(fields.next()?.try_into().ok()?),
            1 | 6 => match (fields.next()?, fields.next()?) {
                (ALIGNMENT, bytes) => attributes.alignment = bytes,
                (BY_VALUE, ty) => attributes.by_value = Some(types.id(ty).ok()?),
                (ELEMENT_TYPE, ty) => attributes.element_type = Some(types.id(ty).ok()?),
                _ => {}
            },
            // One string, or a key and a value.
            3 | 4 => {
                for _ in 2..form {
                    fields.find(|&byte| byte == 0)?;
                }
            }
            // One range of integers, or several.
            7 | 8 => {
                fields.next()?;
                let count = if form == 7 { 1 } else { fields.next()? };
                let bits = fields.next()?;
                for _ in 0..count {
                    skip_range(&mut fields, bits)?;
                }
            }
            _ => return None,
        }
    }
    Some(attributes)
}

/// Passes the two bounds of a range of integers.
pub(super) fn skip_range(fields: &mut impl Iterator<Item = u64>, bits: u64) -> Option<()> {
    let words = match bits {
        ..=64 => 2,
        _ => fields
            .next()
            .map(|lengths| (lengths & 0xffff_ffff) + (lengths >> 32))?,
    };
    (0..words).try_for_each(|_| fields.next().map(drop))
}
