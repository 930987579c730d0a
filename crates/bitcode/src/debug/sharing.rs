//! Gives one id to a struct that several files describe.

use cranelift_bpf::btf::TypeId;
use rustc_hash::FxHashMap;

use super::schema::{code, field, flag, tag};
use super::table::Node;
use super::types::DEEPEST;
use crate::error::Outcome;

/// The nodes that all comparisons together may visit. After that, C's structs stay apart.
const MOST_COMPARED: usize = 1 << 22;

#[derive(Default)]
pub(super) struct Records<'r> {
    by_node: FxHashMap<Node<'r>, TypeId>,
    /// Rust and C++ give each type a string that is the same in every file.
    by_identifier: FxHashMap<&'r [u8], TypeId>,
    /// The first of C's structs with each name.
    by_name: FxHashMap<&'r [u8], (Node<'r>, TypeId)>,
    compared: usize,
}

impl<'r> Records<'r> {
    /// The id of a struct or union, which is `new` unless another file has the same one.
    pub(super) fn id(&mut self, node: &Node<'r>, new: impl FnOnce() -> TypeId) -> Outcome<TypeId> {
        /// Longer strings are not worth hashing.
        const LONGEST: usize = 256;
        if let Some(&id) = self.by_node.get(node) {
            return Ok(id);
        }
        let (name, identifier) = (
            node.bytes(field::NAME)?,
            node.bytes(field::COMPOSITE_IDENTIFIER)?,
        );
        let id = if (1..LONGEST).contains(&identifier.len()) {
            *self.by_identifier.entry(identifier).or_insert_with(new)
        } else if !(1..LONGEST).contains(&name.len()) {
            new()
        } else if let Some((first, id)) = self.by_name.get(name).cloned() {
            let is_shared = !first.is_in_file_of(node) && self.is_same(&first, node, false, 0)?;
            if is_shared { id } else { new() }
        } else {
            self.by_name.entry(name).or_insert((node.clone(), new())).1
        };
        self.by_node.insert(node.clone(), id);
        Ok(id)
    }

    /// Whether two nodes describe the same. As in C, a struct behind a pointer is known by its name.
    fn is_same(&mut self, a: &Node, b: &Node, is_pointee: bool, depth: u32) -> Outcome<bool> {
        self.compared += 1;
        if self.compared > MOST_COMPARED
            || depth == DEEPEST
            || (a.code(), a.tag()) != (b.code(), b.tag())
        {
            return Ok(false);
        }
        let has_same_name = || Outcome::Ok(a.text(field::NAME)? == b.text(field::NAME)?);
        let has_same = |field| a.number(field) == b.number(field);
        let list = match a.code() {
            code::SUBRANGE => {
                let count = |node: &Node| node.constant(field::SUBRANGE_COUNT);
                return Ok(count(a)? == count(b)?);
            }
            code::SUBROUTINE_TYPE => Some(field::SUBROUTINE_TYPES),
            _ if !has_same_name()? => return Ok(false),
            _ if is_pointee && a.is_record() && a.number(field::NAME) != 0 => return Ok(true),
            code::ENUMERATOR => return Ok(has_same(0) && has_same(1) && has_same(3)),
            _ if a.size_in_bits()? != b.size_in_bits()? => return Ok(false),
            code::BASIC_TYPE => return Ok(has_same(field::BASIC_ENCODING)),
            code::COMPOSITE_TYPE => Some(field::COMPOSITE_ELEMENTS),
            code::DERIVED_TYPE => None,
            _ => return Ok(false),
        };
        let (mut left, mut right) = match list {
            Some(list) => (a.list(list)?, b.list(list)?),
            None => Default::default(),
        };
        if a.tag() != tag::SUBROUTINE {
            let (own, other) = (a.annotations()?, b.annotations()?);
            self.compared += own.len() + other.len();
            if own != other
                || a.offset_in_bits()? != b.offset_in_bits()?
                || a.has_flag(flag::BITFIELD) != b.has_flag(flag::BITFIELD)
            {
                return Ok(false);
            }
            left.push(a.child(field::BASE)?);
            right.push(b.child(field::BASE)?);
        }
        self.compared += left.len() + right.len();
        let is_pointee = a.is_pointer() || (is_pointee && list.is_none());
        for pair in left.iter().zip(&right) {
            match pair {
                (None, None) => {}
                (Some(a), Some(b)) if self.is_same(a, b, is_pointee, depth + 1)? => {}
                _ => return Ok(false),
            }
        }
        Ok(left.len() == right.len())
    }
}
