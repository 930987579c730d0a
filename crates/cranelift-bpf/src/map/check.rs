//! Which maps the kernel can create.

use std::ops::RangeInclusive;

use cranelift_bpf_btf::{Btf, TypeId};

use super::MapType::*;
use super::{MapDefinition, MapType};
use crate::{Target, limits};

/// The numbers that a size may have.
enum Allowed {
    Range(RangeInclusive<u32>),
    Either(u32, u32),
}

use Allowed::{Either, Range};

const NONE: Allowed = Range(0..=0);
const FOUR: Allowed = Range(4..=4);
const ANY: Allowed = Range(0..=u32::MAX);
const SOME: Allowed = Range(1..=u32::MAX);
const PER_CPU: Allowed = Range(1..=limits::PER_CPU_BYTES);
/// A hash table's element is one allocation, of at most 4 MiB.
const ELEMENT: Allowed = Range(1..=4 << 20);
const PAGE_BYTES: u32 = 4096;
const ZERO_SEED: u32 = 1 << 6;

/// The key size, the value size and the number of entries.
fn allowed(map_type: MapType) -> [Allowed; 3] {
    match map_type {
        Hash | LruHash => [ELEMENT, ELEMENT, SOME],
        PercpuHash | LruPercpuHash => [ELEMENT, PER_CPU, SOME],
        Rhash => [Range(1..=0xffff), ELEMENT, Range(1..=1 << 31)],
        Array => [FOUR, Range(1..=i32::MAX as u32), SOME],
        PercpuArray => [FOUR, PER_CPU, SOME],
        ProgArray | CgroupArray | ArrayOfMaps | Xskmap => [FOUR, FOUR, SOME],
        PerfEventArray => [FOUR, FOUR, ANY],
        StackTrace => [FOUR, Range(8..=u32::MAX), SOME],
        LpmTrie => [Range(5..=260), ELEMENT, SOME],
        HashOfMaps => [ELEMENT, FOUR, SOME],
        Devmap | DevmapHash | Cpumap | Sockmap | ReuseportSockarray => [FOUR, Either(4, 8), SOME],
        Sockhash => [Range(1..=512), Either(4, 8), SOME],
        CgroupStorage => [Either(8, 16), SOME, NONE],
        PercpuCgroupStorage => [Either(8, 16), PER_CPU, NONE],
        Queue | Stack | BloomFilter => [NONE, SOME, SOME],
        SkStorage | InodeStorage | TaskStorage | CgrpStorage => [FOUR, SOME, NONE],
        Ringbuf | UserRingbuf | Arena => [NONE, NONE, SOME],
        InsnArray => [FOUR, Range(16..=16), SOME],
        StructOps => [ANY, ANY, ANY],
    }
}

/// Says why the kernel would refuse `map`, if it would.
pub(crate) fn check(map: &MapDefinition, types: &Btf, target: Target) -> Result<(), String> {
    let (kind, first) = (map.map_type, map.map_type.first_kernel());
    if let Some(kernel) = target.kernel().filter(|&kernel| kernel < first) {
        return Err(format!(
            "a map of type {kind} needs Linux {first}, and the target is {kernel}"
        ));
    }
    check_sizes(map)
        .and_then(|()| check_options(map).map_err(String::from))
        .map_err(|fault| format!("a map of type {kind} {fault}"))?;
    check_type("key", map.key_type, map.key_size, types)?;
    check_type("value", map.value_type, map.value_size, types)?;
    match &map.inner {
        Some(inner) if inner.inner.is_some() => Err("its inner map cannot hold maps".into()),
        Some(inner) if inner.pinned => Err("its inner map cannot be pinned".into()),
        Some(inner) if inner.map_type == ProgArray => {
            Err("its inner map cannot be a program array".into())
        }
        Some(inner) => check(inner, types, target).map_err(|why| format!("its inner map: {why}")),
        None => Ok(()),
    }
}

fn check_sizes(map: &MapDefinition) -> Result<(), String> {
    let sizes = [
        ("key_size", map.key_size),
        ("value_size", map.value_size),
        ("max_entries", map.max_entries),
    ];
    for ((field, size), allowed) in sizes.into_iter().zip(allowed(map.map_type)) {
        let expected = match allowed {
            Range(range) if range.contains(&size) => continue,
            Either(one, other) if size == one || size == other => continue,
            Either(one, other) => format!("{one} or {other}"),
            Range(range) => match range.into_inner() {
                (least, most) if least == most => least.to_string(),
                (least, u32::MAX) => format!("at least {least}"),
                (least, most) => format!("{least} to {most}"),
            },
        };
        return Err(format!("needs a {field} of {expected}, not {size}"));
    }
    Ok(())
}

fn check_options(map: &MapDefinition) -> Result<(), &'static str> {
    let kind = map.map_type;
    let has = |flags: u32| map.flags & flags == flags;
    let needs_lazy = matches!(kind, LpmTrie | Rhash) || kind.is_local_storage();
    let may_be_lazy = needs_lazy || matches!(kind, Hash | PercpuHash | HashOfMaps);
    let holds_maps = kind.holds_maps();
    let fills_pages = map.max_entries.is_power_of_two() && map.max_entries >= PAGE_BYTES;
    let arena_bytes = u64::from(map.max_entries) * u64::from(PAGE_BYTES);
    Err(match kind {
        StructOps => "is declared as data in the section `.struct_ops`",
        Ringbuf | UserRingbuf if !fills_pages => {
            "needs a max_entries that is a power of two, and at least 4096"
        }
        StackTrace if !map.value_size.is_multiple_of(8) => {
            "needs a value_size that is a multiple of 8"
        }
        Arena if !has(MapDefinition::MMAPABLE) => "needs the flag BPF_F_MMAPABLE (1024)",
        Arena if !map.extra.is_multiple_of(PAGE_BYTES.into()) => {
            "needs a map_extra that is the address of a page"
        }
        Arena if u64::from(map.extra as u32) + arena_bytes > 1 << 32 => {
            "cannot be larger than 4 GiB, or cross a multiple of that"
        }
        Rhash if map.extra > map.max_entries.min(0xffff).into() => {
            "takes a map_extra of at most 65535, and at most its max_entries"
        }
        Rhash if has(ZERO_SEED) => "cannot have the flag BPF_F_ZERO_SEED",
        BloomFilter if map.extra > 15 => "takes at most 15 hash functions",
        _ if map.extra != 0 && !matches!(kind, BloomFilter | Arena | Rhash) => "takes no map_extra",
        _ if needs_lazy && !has(MapDefinition::NO_PREALLOC) => {
            "needs the flag BPF_F_NO_PREALLOC (1)"
        }
        _ if !may_be_lazy && has(MapDefinition::NO_PREALLOC) => {
            "cannot have the flag BPF_F_NO_PREALLOC"
        }
        _ if has(MapDefinition::MMAPABLE) && !matches!(kind, Array | Arena) => {
            "cannot have the flag BPF_F_MMAPABLE"
        }
        _ if has(MapDefinition::RDONLY_PROG | MapDefinition::WRONLY_PROG) => {
            "cannot be both read-only and write-only"
        }
        _ if holds_maps && map.inner.is_none() => "needs an inner definition",
        _ if !holds_maps && map.inner.is_some() => "cannot hold maps",
        _ => return Ok(()),
    })
}

fn check_type(part: &str, ty: Option<TypeId>, size: u32, types: &Btf) -> Result<(), String> {
    match ty.map(|ty| types.size_of(ty)) {
        Some(Err(error)) => Err(format!("its {part} type: {error}")),
        Some(Ok(actual)) if actual != size => Err(format!(
            "its {part} type has {actual} bytes, and its {part}_size is {size}"
        )),
        _ => Ok(()),
    }
}
