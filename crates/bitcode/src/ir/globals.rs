//! Functions, variables and aliases.

use std::borrow::Cow;
use std::rc::Rc;

use super::{Type, TypeId, Types, ValueId};
use crate::bitstream::{Block, Record};
use crate::error::{Outcome, malformed};

const VARIABLE: u32 = 7;
const FUNCTION: u32 = 8;
const ALIAS: u32 = 14;
pub(super) const RECORDS: [u32; 3] = [VARIABLE, FUNCTION, ALIAS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linkage {
    External,
    /// Visible only in its file.
    Internal,
    /// The same, and its name means nothing.
    Private,
    /// A definition that another may replace, or a declaration that need not be met.
    Weak,
    /// A definition that is dropped if it is not used, and that any other may stand for.
    Mergeable,
    /// A list for LLVM itself, such as `llvm.used`.
    Appending,
}

pub(crate) struct Global<'a> {
    /// It may be empty.
    pub(crate) name: Cow<'a, str>,
    /// The type of the function, or of what the variable holds.
    pub(crate) ty: TypeId,
    pub(crate) kind: GlobalKind<'a>,
    pub(crate) linkage: Linkage,
    pub(crate) is_hidden: bool,
    pub(crate) section: Option<Rc<str>>,
    pub(crate) address_space: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum GlobalKind<'a> {
    Function {
        /// For [`Module::attributes`](super::Module::attributes).
        attributes: u32,
        is_defined: bool,
        body: Option<Block<'a>>,
    },
    Variable {
        value: Option<ValueId>,
        is_constant: bool,
        is_thread_local: bool,
        alignment: u64,
    },
    Alias(ValueId),
}

impl<'a> Global<'a> {
    pub(crate) fn is_defined(&self) -> bool {
        match self.kind {
            GlobalKind::Function { is_defined, .. } => is_defined,
            GlobalKind::Variable { value, .. } => value.is_some(),
            GlobalKind::Alias(_) => true,
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.linkage, Linkage::Internal | Linkage::Private)
    }

    /// Whether it stands for a CO-RE relocation. Its name means something else in another file.
    pub(crate) fn is_core_value(&self) -> bool {
        matches!(self.kind, GlobalKind::Variable { value: None, .. })
            && self.name.starts_with("llvm.")
            && self.name.contains('$')
    }

    pub(super) fn read(
        record: &Record,
        types: &Types,
        strings: &'a [u8],
        sections: &[Rc<str>],
    ) -> Outcome<Self> {
        let rest = strings.get(record.field(0)? as usize..);
        let len = record.field(1)? as usize;
        let name = rest.and_then(|rest| rest.get(..len));
        let name = name.ok_or_else(|| malformed("a name outside the string table"))?;
        let ty = types.id(record.field(2)?)?;
        let (third, fourth, optional) = (record.field(3)?, record.field(4)?, |index| {
            record.field_or_zero(index)
        });
        let value_id = |number: u64| ValueId(number.try_into().unwrap_or(u32::MAX));
        let (kind, address_space, section, visibility) = match record.code {
            VARIABLE => {
                let kind = GlobalKind::Variable {
                    value: fourth.checked_sub(1).map(value_id),
                    is_constant: third & 1 != 0,
                    is_thread_local: optional(9) != 0,
                    alignment: alignment(optional(6))?.unwrap_or(types.alignment(ty)),
                };
                (kind, third >> 2, optional(7), optional(8))
            }
            FUNCTION if !matches!(types[ty], Type::Function { .. }) => {
                return Err(malformed("a function of another type"));
            }
            FUNCTION => {
                let kind = GlobalKind::Function {
                    attributes: optional(6) as u32,
                    is_defined: fourth == 0,
                    body: None,
                };
                (kind, optional(18), optional(8), optional(9))
            }
            _ => (GlobalKind::Alias(value_id(fourth)), third, 0, optional(6)),
        };
        let section = (section as usize).checked_sub(1).map(|index| {
            sections
                .get(index)
                .cloned()
                .ok_or_else(|| malformed("an undefined section"))
        });
        Ok(Self {
            // A leading 1 asks that the name be used as it is.
            name: String::from_utf8_lossy(name.strip_prefix(b"\x01").unwrap_or(name)),
            ty,
            kind,
            linkage: match len {
                // No other file can refer to it.
                0 => Linkage::Private,
                _ => linkage(record.field(5)?),
            },
            is_hidden: visibility == 1,
            section: section.transpose()?,
            address_space: address_space as u32,
        })
    }
}

fn linkage(number: u64) -> Linkage {
    match number {
        2 => Linkage::Appending,
        3 => Linkage::Internal,
        9 | 13 | 14 => Linkage::Private,
        1 | 7 | 8 | 10 | 16 | 17 => Linkage::Weak,
        4 | 11 | 12 | 18 | 19 => Linkage::Mergeable,
        _ => Linkage::External,
    }
}

/// An alignment in bytes, from one more than its logarithm. Zero leaves it to the type.
pub(super) fn alignment(field: u64) -> Outcome<Option<u64>> {
    match field {
        0 => Ok(None),
        1..=33 => Ok(Some(1 << (field - 1))),
        _ => Err(malformed("an alignment")),
    }
}
