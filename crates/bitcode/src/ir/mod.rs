//! A module of LLVM IR, read from bitcode as far as it is needed.
//!
//! Every id in what is read is in range. Operands may still have the wrong types, and constants
//! may refer to each other in a cycle.

mod address;
mod attributes;
mod body;
mod constants;
mod file;
mod globals;
mod instructions;
mod op;
mod types;
mod unchanging;

use std::sync::OnceLock;

use cranelift_bpf::Endianness;

pub(crate) use self::attributes::{Attribute, AttributeList};
pub(crate) use self::body::{Body, Inst, Location};
pub(crate) use self::constants::{Assembly, Value, ValueKind};
pub(crate) use self::file::is_bitcode;
pub(crate) use self::globals::{Global, GlobalKind, Linkage};
pub(crate) use self::op::*;
pub(crate) use self::types::{Type, TypeId, Types};
use crate::bitstream::{Abbreviations, Block};

/// The ids of blocks.
mod block {
    pub(super) const MODULE: u32 = 8;
    pub(super) const ATTRIBUTE_LISTS: u32 = 9;
    pub(super) const ATTRIBUTE_GROUPS: u32 = 10;
    pub(super) const CONSTANTS: u32 = 11;
    pub(super) const FUNCTION: u32 = 12;
    pub(super) const IDENTIFICATION: u32 = 13;
    pub(super) const METADATA: u32 = 15;
    pub(super) const ATTACHMENTS: u32 = 16;
    pub(super) const TYPES: u32 = 17;
    pub(super) const STRINGS: u32 = 23;
}

/// A value's number. The module's globals come first, then its constants, and then the
/// parameters, constants and results of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(pub(crate) u32);

/// An index into [`Module::globals`], which is also the number of that global's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GlobalId(pub(crate) u32);

/// An index into [`Body::blocks`]. The entry is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BlockId(pub(crate) u32);

pub(crate) struct Module<'a> {
    pub(crate) endianness: Endianness,
    pub(crate) types: Types,
    pub(crate) globals: Vec<Global<'a>>,
    /// The addresses of the globals, and then the constants.
    pub(crate) values: Vec<Value>,
    /// The assembly outside any function.
    pub(crate) assembly: String,
    pub(crate) metadata: Option<Block<'a>>,
    pub(crate) abbreviations: Abbreviations,
    attribute_lists: Vec<AttributeList>,
    /// For each global, whether the file does nothing with it but load from it.
    is_only_loaded: OnceLock<Vec<bool>>,
}

impl<'a> Module<'a> {
    pub(crate) fn global(&self, id: GlobalId) -> &Global<'a> {
        &self.globals[id.0 as usize]
    }

    pub(crate) fn global_ids(&self) -> impl Iterator<Item = GlobalId> + use<> {
        (0..self.globals.len() as u32).map(GlobalId)
    }

    /// A value that belongs to no function.
    pub(crate) fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0 as usize]
    }

    /// The attributes of a function or a call. List 0 is empty.
    pub(crate) fn attributes(&self, list: u32) -> &AttributeList {
        let found = (list as usize).checked_sub(1);
        found
            .and_then(|index| self.attribute_lists.get(index))
            .unwrap_or(AttributeList::EMPTY)
    }
}
