//! Filling an object's maps, and telling what is in them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use guest::aya_map_data;
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, PerfBufferBuilder, RingBufferBuilder};

use crate::{Lines, hex};

/// By name. Sections of data are left out, since each linker lays them out in its own way.
pub struct Maps(BTreeMap<String, MapHandle>);

/// Takes the records that a map has ready.
type Reader<'a> = Box<dyn Fn() -> libbpf_rs::Result<()> + 'a>;

impl Maps {
    pub fn of(ebpf: &Ebpf) -> Result<Self> {
        let mut maps = BTreeMap::new();
        for (name, map) in ebpf.maps().filter(|(name, _)| !name.starts_with('.')) {
            let id = aya_map_data(map).info()?.id();
            maps.insert(name.to_owned(), MapHandle::from_map_id(id)?);
        }
        Ok(Self(maps))
    }

    fn get(&self, name: &str) -> Result<&MapHandle> {
        self.0.get(name).with_context(|| format!("no map {name}"))
    }

    pub fn set(&self, map: &str, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.get(map)?.update(key, value, MapFlags::ANY)?)
    }

    /// Makes a program or another map an entry.
    pub fn link(&self, map: &str, key: &[u8], target: &str, ebpf: &Ebpf) -> Result<()> {
        let descriptor = match ebpf.program(target) {
            Some(program) => program.fd()?.as_fd(),
            None => self.get(target)?.as_fd(),
        };
        self.set(map, key, &descriptor.as_raw_fd().to_ne_bytes())
    }

    pub fn readers<'a>(&'a self, lines: &'a Lines) -> Result<Vec<Reader<'a>>> {
        let mut readers: Vec<Reader> = Vec::new();
        for (name, map) in &self.0 {
            let note = move |record: &[u8]| lines.push(format!("{name} gives {}", hex(record)));
            match map.map_type() {
                MapType::RingBuf if name != "AYA_LOGS" => {
                    let mut builder = RingBufferBuilder::new();
                    builder.add(map, move |record| {
                        note(record);
                        0
                    })?;
                    let ring = builder.build()?;
                    readers.push(Box::new(move || ring.consume()));
                }
                MapType::PerfEventArray => {
                    let builder = PerfBufferBuilder::new(map);
                    let buffer = builder.sample_cb(move |_, record| note(record)).build()?;
                    readers.push(Box::new(move || buffer.consume()));
                }
                _ => {}
            }
        }
        Ok(readers)
    }

    pub fn describe(&self, out: &mut String) -> Result<()> {
        for (name, map) in &self.0 {
            let info = map.info()?.info;
            writeln!(
                out,
                "{name} is {:?}: key {}, value {}, entries {}, flags {}",
                map.map_type(),
                info.key_size,
                info.value_size,
                info.max_entries,
                info.map_flags
            )?;
            for entry in entries(map)? {
                writeln!(out, "  {entry}")?;
            }
        }
        Ok(())
    }
}

/// None for the maps that hold the kernel's own ids and addresses.
fn entries(map: &MapHandle) -> Result<Vec<String>> {
    use MapType::*;
    let mut entries = Vec::new();
    match map.map_type() {
        Queue | Stack => {
            while let Some(value) = map.lookup_and_delete(&[])? {
                entries.push(hex(&value));
            }
        }
        kind @ (Array | PercpuArray | Hash | PercpuHash | LruHash | LruPercpuHash | LpmTrie) => {
            for key in map.keys() {
                let value = match kind.is_percpu() {
                    true => map
                        .lookup_percpu(&key, MapFlags::ANY)?
                        .map(|all| all.concat()),
                    false => map.lookup(&key, MapFlags::ANY)?,
                };
                let value = value.context("a key with no value")?;
                if !matches!(kind, Array | PercpuArray) || value.iter().any(|&byte| byte != 0) {
                    entries.push(format!("{} = {}", hex(&key), hex(&value)));
                }
            }
            entries.sort();
        }
        _ => {}
    }
    Ok(entries)
}
