//! Reads a map's definition from the struct that describes it in `.maps`.

use std::error::Error;

use cranelift_bpf_btf::{Btf, Member, Type, TypeId};

use super::describe::PIN_BY_NAME;
use super::{MapDefinition, MapType};
use crate::object::variable_type;

type Parsed<T> = Result<T, Box<dyn Error>>;

/// `ty` is the struct, or a `Var` of it.
pub(crate) fn parse(types: &Btf, ty: TypeId) -> Parsed<MapDefinition> {
    parse_struct(types, ty, false)
}

/// Where the initial entries begin, if the struct has room for them.
pub(crate) fn entries_offset(types: &Btf, ty: TypeId) -> Option<usize> {
    let values = members(types, ty).ok()?.iter().find(|m| m.name == "values");
    Some(values?.bit_offset as usize / 8)
}

fn members(types: &Btf, ty: TypeId) -> Parsed<&[Member]> {
    match types.underlying(variable_type(types, ty)?)?.1 {
        Type::Struct(composite) => Ok(&composite.members),
        _ => Err("its type is not a struct".into()),
    }
}

fn parse_struct(types: &Btf, ty: TypeId, is_inner: bool) -> Parsed<MapDefinition> {
    let mut map = MapDefinition::new(MapType::Hash, 0, 0, 0);
    let mut map_type = 0;
    for member in members(types, ty)? {
        let malformed = || format!("its member `{}` has the wrong type", member.name);
        let pointee = |ty| -> Parsed<TypeId> {
            match types.underlying(ty)?.1 {
                &Type::Pointer(to) => Ok(to),
                _ => Err(malformed().into()),
            }
        };
        let number = || -> Parsed<u32> {
            match types.underlying(pointee(member.ty)?)?.1 {
                &Type::Array { len, .. } => Ok(len),
                _ => Err(malformed().into()),
            }
        };
        match (member.name.as_str(), types.underlying(member.ty)?.1) {
            ("type", _) => map_type = number()?,
            ("key_size", _) => map.key_size = number()?,
            ("value_size", _) => map.value_size = number()?,
            ("max_entries", _) => map.max_entries = number()?,
            ("map_flags", _) => map.flags = number()?,
            ("numa_node", _) => map.numa_node = number()?,
            ("pinning", _) => map.pinned = u64::from(number()?) == PIN_BY_NAME,
            ("map_extra", Type::Enum(wide)) => {
                map.extra = wide.values.first().ok_or_else(malformed)?.value as u64;
            }
            ("map_extra", _) => map.extra = number()?.into(),
            ("key", _) => {
                let ty = pointee(member.ty)?;
                (map.key_type, map.key_size) = (Some(ty), types.size_of(ty)?);
            }
            ("value", _) => {
                let ty = pointee(member.ty)?;
                (map.value_type, map.value_size) = (Some(ty), types.size_of(ty)?);
            }
            ("values", _) if is_inner => return Err("its inner map cannot hold maps".into()),
            ("values", &Type::Array { element, .. }) => {
                let entry = pointee(element)?;
                if !matches!(types.underlying(entry)?.1, Type::Prototype { .. }) {
                    map.inner = Some(Box::new(parse_struct(types, entry, true)?));
                }
                map.value_size = 4;
            }
            ("values", _) => return Err(malformed().into()),
            (other, _) => return Err(format!("`{other}` is no property of a map").into()),
        }
    }
    map.map_type = MapType::from_number(map_type)
        .ok_or_else(|| format!("no type of map has the number {map_type}"))?;
    Ok(map)
}
