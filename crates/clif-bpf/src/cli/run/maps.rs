//! Printing what a run left in maps and data.

use std::io::Write;

use anyhow::Result;
use cranelift_bpf::{CompiledModule, Endianness, Map, MapType};
use serde_json::{Value, json};

use super::Engine;
use super::value::Format;

/// One key's value, or a record of a map that has no keys.
pub struct Entry {
    pub key: Vec<u8>,
    /// Which CPU's value it is, where there are several.
    pub cpu: Option<usize>,
    pub value: Vec<u8>,
}

impl Entry {
    /// Whether it says anything about `map`: an array's zero entries do not.
    pub fn is_used(&self, map: &Map) -> bool {
        !is_array(map) || map.contents.is_some() || self.value.iter().any(|&byte| byte != 0)
    }
}

/// The mutable data, and the maps that can be listed.
pub struct Contents<'a>(Vec<Item<'a>>);

enum Item<'a> {
    Variable(String, Format<'a>, Vec<u8>),
    Map(Box<Map>, [Format<'a>; 2], Vec<Entry>),
}

impl<'a> Contents<'a> {
    pub fn read(
        module: &'a CompiledModule,
        engine: &mut dyn Engine,
        endianness: Endianness,
    ) -> Result<Self> {
        let mut items = Vec::new();
        for map in module.maps().into_iter().filter(|map| !map.frozen) {
            let Some(mut entries) = engine.entries(&map)? else {
                continue;
            };
            if let (Some(_), [entry]) = (&map.contents, &entries[..]) {
                items.extend(map.variables.into_iter().map(|(name, range)| {
                    let [_, format] = Format::of(module, &name, endianness);
                    Item::Variable(name, format, entry.value[range].to_vec())
                }));
                continue;
            }
            let formats = Format::of(module, &map.name, endianness);
            entries.retain(|entry| entry.is_used(&map));
            entries.sort_by_cached_key(|entry| (formats[0].number(&entry.key), entry.key.clone()));
            items.push(Item::Map(map.into(), formats, entries));
        }
        Ok(Self(items))
    }

    pub fn print(&self, out: &mut impl Write) -> std::io::Result<()> {
        for item in &self.0 {
            let (map, [keys, values], entries) = match item {
                Item::Map(map, formats, entries) => (map, formats, entries),
                Item::Variable(name, format, bytes) => {
                    writeln!(out, "data {name}: {}", format.show(bytes))?;
                    continue;
                }
            };
            let note = match (entries.is_empty(), is_array(map)) {
                (false, _) => "",
                (true, true) => " all zero",
                (true, false) => " empty",
            };
            writeln!(out, "map {}:{note}", map.name)?;
            for Entry { key, cpu, value } in entries {
                let key = match key.is_empty() {
                    true => String::new(),
                    false => format!("{}: ", keys.show(key)),
                };
                let cpu = cpu.map_or(String::new(), |cpu| format!(" on CPU {cpu}"));
                writeln!(out, "  {key}{}{cpu}", values.show(value))?;
            }
        }
        Ok(())
    }

    pub fn add_to_json(&self, document: &mut Value) {
        for section in ["data", "maps", "records"] {
            document[section] = json!({});
        }
        for item in &self.0 {
            match item {
                Item::Variable(name, format, bytes) => document["data"][name] = format.json(bytes),
                Item::Map(map, [_, values], entries) if shape(map) == Some(Shape::Ring) => {
                    let records = entries.iter().map(|entry| values.json(&entry.value));
                    document["records"][&map.name] = records.collect();
                }
                Item::Map(map, [keys, values], entries) => {
                    let entries = entries.iter().map(|Entry { key, cpu, value }| {
                        let fields = [
                            ("key", (!key.is_empty()).then(|| keys.json(key))),
                            ("cpu", cpu.map(Value::from)),
                            ("value", Some(values.json(value))),
                        ];
                        Value::from_iter(fields.into_iter().filter_map(|it| Some((it.0, it.1?))))
                    });
                    document["maps"][&map.name] = entries.collect();
                }
            }
        }
    }
}

pub fn is_array(map: &Map) -> bool {
    matches!(
        map.definition.map_type,
        MapType::Array | MapType::PercpuArray
    )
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
        MapType::Array | MapType::Hash | MapType::LruHash | MapType::LpmTrie | MapType::Rhash => {
            Some(Shape::Keyed)
        }
        MapType::PercpuArray | MapType::PercpuHash | MapType::LruPercpuHash => Some(Shape::PerCpu),
        MapType::Queue | MapType::Stack => Some(Shape::Queue),
        MapType::Ringbuf => Some(Shape::Ring),
        // Its variables are read as those of a data section are.
        MapType::Arena if map.contents.is_some() => Some(Shape::Keyed),
        _ => None,
    }
}
