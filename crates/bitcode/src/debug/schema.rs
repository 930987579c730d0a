//! What the records of debug metadata mean: their codes, and the places of their fields.

use std::borrow::Cow;

use super::table::Node;
use crate::error::Outcome;

pub(super) mod code {
    pub(crate) const VALUE: u32 = 2;
    pub(crate) const TUPLE: u32 = 3;
    pub(crate) const NAME: u32 = 4;
    pub(crate) const DISTINCT_TUPLE: u32 = 5;
    pub(crate) const KIND: u32 = 6;
    pub(crate) const LOCATION: u32 = 7;
    pub(crate) const NAMED_NODE: u32 = 10;
    pub(crate) const SUBRANGE: u32 = 13;
    pub(crate) const ENUMERATOR: u32 = 14;
    pub(crate) const BASIC_TYPE: u32 = 15;
    pub(crate) const FILE: u32 = 16;
    pub(crate) const DERIVED_TYPE: u32 = 17;
    pub(crate) const COMPOSITE_TYPE: u32 = 18;
    pub(crate) const SUBROUTINE_TYPE: u32 = 19;
    pub(crate) const SUBPROGRAM: u32 = 21;
    pub(crate) const BLOCK: u32 = 22;
    pub(crate) const BLOCK_FILE: u32 = 23;
    pub(crate) const GLOBAL_VARIABLE: u32 = 27;
    pub(crate) const LOCAL_VARIABLE: u32 = 28;
    pub(crate) const STRINGS: u32 = 35;
    pub(crate) const GLOBAL_ATTACHMENT: u32 = 36;
    pub(crate) const GLOBAL_EXPRESSION: u32 = 37;
    pub(crate) const INDEX_OFFSET: u32 = 38;
    pub(crate) const INDEX: u32 = 39;
}

/// The kinds of attachment.
pub(super) mod attachment {
    pub(crate) const DEBUG: u64 = 0;
    pub(crate) const CORE_TYPE: u64 = 27;
}

/// DWARF's tags.
pub(super) mod tag {
    pub(crate) const ARRAY: u64 = 0x01;
    pub(crate) const CLASS: u64 = 0x02;
    pub(crate) const ENUM: u64 = 0x04;
    pub(crate) const MEMBER: u64 = 0x0d;
    pub(crate) const POINTER: u64 = 0x0f;
    pub(crate) const REFERENCE: u64 = 0x10;
    pub(crate) const STRUCT: u64 = 0x13;
    pub(crate) const SUBROUTINE: u64 = 0x15;
    pub(crate) const TYPEDEF: u64 = 0x16;
    pub(crate) const UNION: u64 = 0x17;
    pub(crate) const BASE: u64 = 0x24;
    pub(crate) const CONST: u64 = 0x26;
    pub(crate) const VOLATILE: u64 = 0x35;
    pub(crate) const RESTRICT: u64 = 0x37;
    pub(crate) const RVALUE_REFERENCE: u64 = 0x42;
    pub(crate) const ATOMIC: u64 = 0x47;
}

/// DWARF's encodings of base types.
pub(super) mod encoding {
    pub(crate) const BOOLEAN: u64 = 2;
    pub(crate) const COMPLEX: u64 = 3;
    pub(crate) const FLOAT: u64 = 4;
    pub(crate) const SIGNED: u64 = 5;
    pub(crate) const SIGNED_CHAR: u64 = 6;
}

pub(super) mod flag {
    pub(crate) const FORWARD: u64 = 1 << 2;
    pub(crate) const STATIC_MEMBER: u64 = 1 << 12;
    pub(crate) const BITFIELD: u64 = 1 << 19;
}

/// The places of fields, by the kind of record.
pub(super) mod field {
    /// Of types, variables and subprograms.
    pub(crate) const NAME: usize = 2;
    /// Of derived and composite types.
    pub(crate) const BASE: usize = 6;
    pub(crate) const BASIC_ENCODING: usize = 5;
    pub(crate) const COMPOSITE_ELEMENTS: usize = 11;
    pub(crate) const COMPOSITE_IDENTIFIER: usize = 15;
    pub(crate) const SUBRANGE_COUNT: usize = 1;
    pub(crate) const SUBROUTINE_TYPES: usize = 2;
    pub(crate) const SUBPROGRAM_FILE: usize = 4;
    pub(crate) const SUBPROGRAM_TYPE: usize = 6;
    pub(crate) const SUBPROGRAM_UNIT: usize = 12;
    pub(crate) const SUBPROGRAM_RETAINED: usize = 15;
    pub(crate) const BLOCK_FILE: usize = 2;
    pub(crate) const UNIT_LANGUAGE: usize = 1;
    pub(crate) const UNIT_FILE: usize = 2;
    pub(crate) const FILE_NAME: usize = 1;
    pub(crate) const FILE_DIRECTORY: usize = 2;
    pub(crate) const FILE_SOURCE: usize = 5;
    pub(crate) const EXPRESSION_VARIABLE: usize = 1;
    pub(crate) const GLOBAL_TYPE: usize = 6;
    pub(crate) const LOCAL_SCOPE: usize = 1;
    pub(crate) const LOCAL_ARGUMENT: usize = 6;
}

impl<'r> Node<'r> {
    /// A type's tag, or 0 for another node.
    pub(super) fn tag(&self) -> u64 {
        match self.code() {
            code::BASIC_TYPE | code::DERIVED_TYPE | code::COMPOSITE_TYPE => self.number(1),
            code::SUBROUTINE_TYPE => tag::SUBROUTINE,
            _ => 0,
        }
    }

    pub(super) fn is_record(&self) -> bool {
        matches!(self.tag(), tag::STRUCT | tag::CLASS | tag::UNION)
    }

    pub(super) fn is_pointer(&self) -> bool {
        matches!(
            self.tag(),
            tag::POINTER | tag::REFERENCE | tag::RVALUE_REFERENCE
        )
    }

    pub(super) fn has_flag(&self, flag: u64) -> bool {
        self.number(10) & flag != 0
    }

    pub(super) fn size_in_bits(&self) -> Outcome<u64> {
        match self.code() {
            code::BASIC_TYPE => self.measure(3),
            code::DERIVED_TYPE | code::COMPOSITE_TYPE => self.measure(7),
            _ => Ok(0),
        }
    }

    pub(super) fn offset_in_bits(&self) -> Outcome<u64> {
        self.measure(9)
    }

    /// Since LLVM 21 a size or an offset is a node, and a bit of the first field says so.
    fn measure(&self, field: usize) -> Outcome<u64> {
        let bit = match self.code() {
            code::COMPOSITE_TYPE => 4,
            _ => 2,
        };
        match self.number(0) & bit {
            0 => Ok(self.number(field)),
            _ => Ok(self.constant(field)?.unwrap_or(0)),
        }
    }

    /// The kind of each annotation, such as `btf_decl_tag`, and its value.
    pub(super) fn annotations(&self) -> Outcome<Vec<(&'r [u8], Cow<'r, str>)>> {
        let field = match self.code() {
            code::LOCAL_VARIABLE => 9,
            code::GLOBAL_VARIABLE => 12,
            code::DERIVED_TYPE => 13,
            code::SUBPROGRAM => 18,
            code::COMPOSITE_TYPE => 21,
            _ => return Ok(Vec::new()),
        };
        // The value of an annotation that is not for BTF may be a number.
        let read = |pair: Self| Ok((pair.bytes(0)?, pair.text(1).unwrap_or_default()));
        self.list(field)?.into_iter().flatten().map(read).collect()
    }

    /// Whether a compile unit is of Rust.
    pub(super) fn is_rust(&self) -> bool {
        self.number(field::UNIT_LANGUAGE) == 0x1c
    }
}
