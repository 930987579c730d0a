//! Integers, floats and enums.

use cranelift_bpf::btf::{Enum, Enumerator, Int, IntEncoding, Type};

use super::schema::{code, encoding, field, flag, tag};
use super::table::Node;
use super::types::{Converter, DEEPEST, byte_size};
use crate::bitstream::signed;
use crate::error::{Outcome, malformed};

pub(super) fn base_type(converter: &mut Converter, node: &Node) -> Outcome<Type> {
    let (name, size) = (converter.name(node)?, byte_size(node)?);
    let encoding = match (node.number(field::BASIC_ENCODING), size) {
        (encoding::FLOAT, 2 | 4 | 8 | 16) => return Ok(Type::Float { name, size }),
        // Rust's `()` and `!` have no size, and the kernel takes no array of such an integer.
        (encoding::FLOAT | encoding::COMPLEX, _) | (_, 0 | 3 | 5..=7 | 9..=15 | 17..) => {
            return converter.opaque(node);
        }
        (encoding::BOOLEAN, _) => IntEncoding::Bool,
        _ if has_sign(node) => IntEncoding::Signed,
        _ => IntEncoding::Unsigned,
    };
    Ok(Type::Int(Int::new(name, size, encoding)))
}

fn has_sign(node: &Node) -> bool {
    let encoding = node.number(field::BASIC_ENCODING);
    node.tag() == tag::BASE && matches!(encoding, encoding::SIGNED | encoding::SIGNED_CHAR)
}

/// A type without its typedefs and qualifiers.
pub(super) fn underlying(mut ty: Option<Node>) -> Outcome<Option<Node>> {
    for _ in 0..DEEPEST {
        match ty.as_ref().map(|node| (node.tag(), node)) {
            Some((
                tag::TYPEDEF | tag::CONST | tag::VOLATILE | tag::RESTRICT | tag::ATOMIC,
                node,
            )) => ty = node.child(field::BASE)?,
            _ => return Ok(ty),
        }
    }
    Err(malformed(
        "a type that contains itself, or nests too deeply",
    ))
}

pub(super) fn enumeration<'r>(converter: &mut Converter<'_, 'r>, node: &Node<'r>) -> Outcome<Type> {
    let size = match byte_size(node)? {
        size @ (1 | 2 | 4 | 8) => size,
        0 if node.has_flag(flag::FORWARD) => 4,
        _ => return converter.opaque(node),
    };
    let is_signed = underlying(node.child(field::BASE)?)?.is_some_and(|base| has_sign(&base));
    let mut values = Vec::new();
    for item in converter.list(node, field::COMPOSITE_ELEMENTS)? {
        let item = item.filter(|item| item.code() == code::ENUMERATOR);
        let item = item.ok_or_else(|| malformed("metadata of the wrong kind"))?;
        // The fields are flags, the width, the name, and then the value's words from the lowest.
        let (is_unsigned, width) = (item.number(0) & 2 != 0, item.number(1));
        let value = extended(signed(item.number(3)), width, !is_unsigned);
        values.push(Enumerator {
            name: converter.name(&item)?,
            value: extended(value, 8 * u64::from(size), is_signed),
        });
    }
    Ok(Type::Enum(Enum {
        name: converter.name(node)?,
        size,
        is_signed,
        values,
    }))
}

fn extended(value: i64, width: u64, is_signed: bool) -> i64 {
    let spare = 64 - width.clamp(1, 64);
    match is_signed {
        true => value << spare >> spare,
        false => ((value as u64) << spare >> spare) as i64,
    }
}
