//! Writes a map's definition as the struct that loaders read from `.maps`.
//!
//! A number is the length of an array behind a pointer, and a type is what a pointer points to.

use cranelift_bpf_btf::{Btf, Composite, Enum, Enumerator, Member, Type, TypeId};

use super::{MapDefinition, MapType};
use crate::object::plain_type;

const MEMBER_BYTES: u32 = 8;
pub(super) const PIN_BY_NAME: u64 = 1;

/// Adds the types that the kernel insists on: it takes a key's and a value's only together.
pub(crate) fn complete_types(map: &mut MapDefinition, types: &mut Btf) {
    if let Some(inner) = &mut map.inner {
        complete_types(inner, types);
    }
    let has_types = map.key_type.or(map.value_type).is_some();
    if !(map.map_type.is_local_storage() || has_types && map.map_type.takes_types()) {
        return;
    }
    if map.key_type.is_none() && map.key_size != 0 {
        map.key_type = Some(default_key(map, types));
    }
    if map.value_type.is_none() {
        map.value_type = Some(plain_type(types, map.value_size));
    }
}

fn default_key(map: &MapDefinition, types: &mut Btf) -> TypeId {
    // The kernel checks the shape of these keys.
    let members = match (map.map_type, map.key_size) {
        (MapType::LpmTrie, size) => {
            let byte = types.unsigned(1);
            vec![
                Member::new("prefixlen", types.unsigned(4), 0),
                Member::new("data", types.array(byte, size - 4), 4),
            ]
        }
        (MapType::CgroupStorage | MapType::PercpuCgroupStorage, 16) => vec![
            Member::new("cgroup_inode_id", types.unsigned(8), 0),
            Member::new("attach_type", types.unsigned(4), 8),
        ],
        (_, size) => return plain_type(types, size),
    };
    anonymous_struct(types, map.key_size, members)
}

pub(crate) fn describe(map: &MapDefinition, has_entries: bool, types: &mut Btf) -> TypeId {
    let mut fields = vec![("type", number(types, map.map_type.number().into()))];
    for (name, ty, size_name, size) in [
        ("key", map.key_type, "key_size", map.key_size),
        ("value", map.value_type, "value_size", map.value_size),
    ] {
        match ty {
            Some(ty) => fields.push((name, types.pointer(ty))),
            None if size != 0 => fields.push((size_name, number(types, size.into()))),
            None => {}
        }
    }
    for (name, value) in [
        ("max_entries", map.max_entries.into()),
        ("map_flags", map.flags.into()),
        ("numa_node", map.numa_node.into()),
        ("pinning", if map.pinned { PIN_BY_NAME } else { 0 }),
        ("map_extra", map.extra),
    ] {
        if value != 0 {
            fields.push((name, number(types, value)));
        }
    }
    let size = MEMBER_BYTES * fields.len() as u32;
    let entry = match &map.inner {
        Some(inner) => Some(describe(inner, false, types)),
        None if has_entries => {
            let (result, params) = (types.signed(4), Vec::new());
            Some(types.add(Type::Prototype { result, params }))
        }
        None => None,
    };
    if let Some(entry) = entry {
        let pointer = types.pointer(entry);
        fields.push(("values", types.array(pointer, 0)));
    }
    let members = (fields.into_iter().zip(0..))
        .map(|((name, ty), index)| Member::new(name, ty, MEMBER_BYTES * index))
        .collect();
    anonymous_struct(types, size, members)
}

fn anonymous_struct(types: &mut Btf, size: u32, members: Vec<Member>) -> TypeId {
    types.add(Type::Struct(Composite {
        name: String::new(),
        size,
        members,
    }))
}

fn number(types: &mut Btf, value: u64) -> TypeId {
    let Ok(len) = u32::try_from(value) else {
        return types.add(Type::Enum(Enum {
            name: String::new(),
            size: 8,
            is_signed: false,
            values: vec![Enumerator {
                name: format!("map_extra_{value:x}"),
                value: value as i64,
            }],
        }));
    };
    // The kernel refuses an array of 4 GiB or more, so long ones are of bytes.
    let element = if len < 1 << 30 {
        types.signed(4)
    } else {
        types.unsigned(1)
    };
    let array = types.array(element, len);
    types.pointer(array)
}
