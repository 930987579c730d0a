//! Printing what a run left in maps and data.

use anyhow::Result;
use cranelift_bpf::{CompiledModule, Endianness, Map, MapType};

use super::output::print;
use super::run::Engine;

/// One key's value, or a record of a map that has no keys.
pub struct Entry {
    pub key: Vec<u8>,
    /// Which CPU's value it is, where there are several.
    pub cpu: Option<usize>,
    pub value: Vec<u8>,
}

pub fn print_all(
    module: &CompiledModule,
    engine: &mut dyn Engine,
    endianness: Endianness,
) -> Result<()> {
    let show = |bytes: &[u8]| show(bytes, endianness);
    for map in module.maps().iter().filter(|map| !map.frozen) {
        let Some(mut entries) = engine.entries(map)? else {
            continue;
        };
        if let (Some(_), [entry]) = (&map.contents, &entries[..]) {
            for (name, range) in &map.variables {
                print(format_args!(
                    "data {name}: {}",
                    show(&entry.value[range.clone()])
                ))?;
            }
            continue;
        }
        let is_array = matches!(
            map.definition.map_type,
            MapType::Array | MapType::PercpuArray
        );
        if is_array {
            entries.retain(|entry| entry.value.iter().any(|&byte| byte != 0));
        }
        entries.sort_by_cached_key(|entry| (number(&entry.key, endianness), entry.key.clone()));
        let note = match (entries.is_empty(), is_array) {
            (false, _) => "",
            (true, true) => " all zero",
            (true, false) => " empty",
        };
        print(format_args!("map {}:{note}", map.name))?;
        for Entry { key, cpu, value } in entries {
            let key = if key.is_empty() {
                String::new()
            } else {
                format!("{}: ", show(&key))
            };
            let cpu = cpu.map_or(String::new(), |cpu| format!(" on CPU {cpu}"));
            print(format_args!("  {key}{}{cpu}", show(&value)))?;
        }
    }
    Ok(())
}

/// How a map's contents can be read.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Keyed,
    PerCpu,
    Queue,
    Ring,
}

pub fn shape(map: &Map) -> Option<Shape> {
    match map.definition.map_type {
        MapType::Array | MapType::Hash | MapType::LruHash | MapType::LpmTrie => Some(Shape::Keyed),
        MapType::PercpuArray | MapType::PercpuHash | MapType::LruPercpuHash => Some(Shape::PerCpu),
        MapType::Queue | MapType::Stack => Some(Shape::Queue),
        MapType::Ringbuf => Some(Shape::Ring),
        _ => None,
    }
}

fn number(bytes: &[u8], endianness: Endianness) -> Option<u64> {
    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
    [1, 2, 4, 8]
        .contains(&bytes.len())
        .then(|| match endianness {
            Endianness::Little => bytes.iter().rev().fold(0, append),
            Endianness::Big => bytes.iter().fold(0, append),
        })
}

fn show(bytes: &[u8], endianness: Endianness) -> String {
    match number(bytes, endianness) {
        Some(number) => number.to_string(),
        None => format!(
            "[{}]",
            Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(" ")
        ),
    }
}
