//! Maps in a guest.

use anyhow::{Result, ensure};

use crate::protocol::Request;
use crate::syscall::{Call, Command};
use crate::{Descriptor, Guest};

/// The shape of a map.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MapSpec {
    /// Its `BPF_MAP_TYPE_*`.
    pub kind: u32,
    /// The bytes in a key.
    pub key_size: u32,
    /// The bytes in a value.
    pub value_size: u32,
    /// How many entries it can hold.
    pub max_entries: u32,
    /// Its `BPF_F_*` flags.
    pub flags: u32,
    /// To create a map of maps: the descriptor of a map like those that it will hold.
    pub inner: Option<i32>,
    /// To create a map with types.
    pub btf: Option<MapBtf>,
}

/// The types of a map's keys and values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MapBtf {
    /// The descriptor of the BTF.
    pub fd: i32,
    /// The key's type id.
    pub key_type: u32,
    /// The value's type id.
    pub value_type: u32,
}

/// A map in a guest. The guest has one CPU, so a per-CPU value is one value.
#[derive(Debug)]
pub struct Map<'g> {
    name: String,
    descriptor: Descriptor<'g>,
    spec: MapSpec,
}

impl Guest {
    /// Creates a map.
    pub fn create_map(&self, spec: &MapSpec) -> Result<Map<'_>> {
        let btf = spec.btf.unwrap_or_default();
        let mut call = Call::new(self, Command::MapCreate);
        call.numbers(&[spec.kind, spec.key_size, spec.value_size, spec.max_entries]);
        call.numbers(&[spec.flags, spec.inner.unwrap_or(0) as u32]);
        call.numbers(&[0; 6]); // The NUMA node, the name and the interface.
        call.numbers(&[btf.fd as u32, btf.key_type, btf.value_type]);
        Ok(Map {
            name: String::new(),
            descriptor: call.send()?.descriptor()?,
            spec: spec.clone(),
        })
    }
}

impl<'g> Map<'g> {
    pub(crate) fn open(name: String, descriptor: Descriptor<'g>) -> Result<Self> {
        let [kind, _id, key_size, value_size, max_entries, flags] = descriptor.info()?;
        let spec = MapSpec {
            kind,
            key_size,
            value_size,
            max_entries,
            flags,
            ..MapSpec::default()
        };
        Ok(Map {
            name,
            descriptor,
            spec,
        })
    }

    /// Its name in its object.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its descriptor in the guest.
    pub fn fd(&self) -> i32 {
        self.descriptor.fd()
    }

    /// Its shape.
    pub fn spec(&self) -> &MapSpec {
        &self.spec
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut call = self.with_key(Command::MapLookup, key)?;
        let value = call.output(self.spec.value_size as usize);
        let answer = call.send()?.found()?;
        Ok(answer.map(|answer| answer.block[value].to_vec()))
    }

    /// Sets the value of `key`.
    pub fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let size = self.spec.value_size as usize;
        ensure!(value.len() == size, "a value has {size} bytes");
        let mut call = self.with_key(Command::MapUpdate, key)?;
        call.input(value);
        call.send()?.succeeded().map(drop)
    }

    /// Removes `key`.
    pub fn delete(&self, key: &[u8]) -> Result<()> {
        let call = self.with_key(Command::MapDelete, key)?;
        call.send()?.succeeded().map(drop)
    }

    /// Every key with its value, sorted.
    pub fn entries(&self) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut entries = Vec::new();
        let mut key = Vec::new();
        loop {
            let mut call = self.descriptor.call(Command::MapNextKey);
            call.input(&key);
            let next = call.output(self.spec.key_size as usize);
            let Some(answer) = call.send()?.found()? else {
                entries.sort();
                return Ok(entries);
            };
            key = answer.block[next].to_vec();
            entries.extend(self.get(&key)?.map(|value| (key.clone(), value)));
        }
    }

    /// Forbids further writes from user space.
    pub fn freeze(&self) -> Result<()> {
        let call = self.descriptor.call(Command::MapFreeze);
        call.send()?.succeeded().map(drop)
    }

    /// Maps an arena, as a program that uses it needs, and copies `bytes` to its start.
    pub fn fill_arena(&self, bytes: &[u8]) -> Result<()> {
        let (fd, pages) = (self.fd(), self.spec.max_entries);
        (self.descriptor.guest).request(Request::FillArena { fd, pages, bytes })
    }

    /// Takes the records out of a ring buffer.
    pub fn records(&self) -> Result<Vec<Vec<u8>>> {
        let [_kind, map_id] = self.descriptor.info()?;
        self.descriptor.guest.request(Request::Records { map_id })
    }

    fn with_key(&self, command: Command, key: &[u8]) -> Result<Call<'g>> {
        let size = self.spec.key_size as usize;
        ensure!(key.len() == size, "a key has {size} bytes");
        let mut call = self.descriptor.call(command);
        call.input(key);
        Ok(call)
    }
}
