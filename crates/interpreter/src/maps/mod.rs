//! Maps, as the host sees them. Programs reach the same operations through the helpers.

mod keyed;
mod records;
mod sequence;
mod spec;

use std::collections::VecDeque;

pub(crate) use keyed::{Update, Value};
pub use spec::{MapKind, MapSpec};

use crate::memory::{Kind, number_bytes};
use crate::{Machine, MapError, Memory, ProgramId};

/// A map of a [`Machine`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MapId(pub(crate) usize);

impl MapId {
    /// The number by which code names the map, as an index or as a descriptor.
    pub fn index(self) -> usize {
        self.0
    }
}

pub(crate) struct MapState {
    pub spec: MapSpec,
    /// What a program holds as the pointer to the map.
    pub address: u64,
    table: keyed::Table,
    sequence: VecDeque<Vec<u8>>,
    records: records::Records,
}

impl Machine {
    /// Creates a map. Maps are numbered from 0 in order of creation.
    pub fn create_map(&mut self, spec: MapSpec) -> Result<MapId, MapError> {
        spec.check()?;
        let id = MapId(self.maps.len());
        self.maps.push(MapState {
            spec,
            address: self.memory.add(Kind::Map(id), Vec::new(), false),
            table: Default::default(),
            sequence: Default::default(),
            records: Default::default(),
        });
        Ok(id)
    }

    /// The map `id`, to read or change.
    ///
    /// # Panics
    ///
    /// If `id` is from another machine, which has more maps.
    pub fn map(&mut self, id: MapId) -> Map<'_> {
        Map::new(
            id,
            &mut self.maps,
            &mut self.memory,
            self.environment.cpu,
            self.programs.len(),
        )
    }
}

/// Access to one map. Keys and values are bytes in the machine's byte order.
///
/// A per-CPU map shows the values of the [current CPU](crate::Environment::cpu).
pub struct Map<'a> {
    state: &'a mut MapState,
    memory: &'a mut Memory,
    cpu: u32,
    maps: usize,
    programs: usize,
}

impl<'a> Map<'a> {
    pub(crate) fn new(
        id: MapId,
        maps: &'a mut [MapState],
        memory: &'a mut Memory,
        cpu: u32,
        programs: usize,
    ) -> Self {
        Self {
            maps: maps.len(),
            state: &mut maps[id.0],
            memory,
            cpu,
            programs,
        }
    }

    /// The description that the map was created from.
    pub fn spec(&self) -> MapSpec {
        self.state.spec
    }

    /// The value for `key`. In a trie, that of the longest prefix that matches.
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.require(self.kind().holds_bytes()).ok()?;
        check_size("key", key, self.spec().stored_key_size()).ok()?;
        self.value_bytes(&self.find(key)?)
    }

    /// The address of the value for `key`, as a program's lookup gives it.
    pub fn value_address(&mut self, key: &[u8]) -> Option<u64> {
        self.require(self.kind().holds_bytes()).ok()?;
        check_size("key", key, self.spec().stored_key_size()).ok()?;
        self.lookup(key)
    }

    /// Gives `key` this value.
    pub fn set(&mut self, key: &[u8], value: &[u8]) -> Result<(), MapError> {
        self.update(key, value, Update::Any)
    }

    /// Every key and value: an array's by index, a queue's or stack's from the oldest and with
    /// empty keys, and any other's in the order of the keys' bytes.
    pub fn entries(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        if self.kind().is_sequence() {
            return self
                .state
                .sequence
                .iter()
                .map(|value| (Vec::new(), value.clone()))
                .collect();
        }
        self.keys()
            .filter_map(|key| self.value_bytes(&key).map(|value| (key, value)))
            .collect()
    }

    /// The same as [`entries`](Self::entries), less those of an array that were never set or
    /// looked up. Its cost does not depend on the array's length.
    pub fn used_entries(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        if !self.kind().is_array() {
            return self.entries();
        }
        let mut keys: Vec<_> = self.stored_keys().collect();
        keys.sort_by_key(|key| self.leading_number(key));
        (keys.into_iter())
            .filter_map(|key| self.value_bytes(&key).map(|value| (key, value)))
            .collect()
    }

    /// Puts a program in a program array, for tail calls.
    pub fn set_program(&mut self, index: u32, program: ProgramId) -> Result<(), MapError> {
        self.require(self.kind() == MapKind::ProgArray)?;
        if program.0 >= self.programs {
            return Err(MapError::Invalid("the program belongs to another machine"));
        }
        let key = index_key(index, self.memory);
        self.entry(&key, Update::Any)
            .map(|value| *value = Value::Program(program))
    }

    /// Puts a map in a map of maps.
    pub fn set_map(&mut self, key: &[u8], map: MapId) -> Result<(), MapError> {
        self.require(self.kind().holds_maps())?;
        if map.0 >= self.maps {
            return Err(MapError::Invalid("the map belongs to another machine"));
        }
        self.entry(key, Update::Any)
            .map(|value| *value = Value::Map(map))
    }

    /// The same map as another CPU sees it.
    pub(crate) fn on_cpu(self, cpu: u32) -> Self {
        Self { cpu, ..self }
    }

    fn kind(&self) -> MapKind {
        self.state.spec.kind
    }

    fn require(&self, is_right_kind: bool) -> Result<(), MapError> {
        if is_right_kind {
            Ok(())
        } else {
            Err(MapError::WrongKind(self.kind()))
        }
    }
}

pub(crate) fn index_key(index: u32, memory: &Memory) -> Vec<u8> {
    number_bytes(index.into(), 4, memory.endianness())
}

fn check_size(what: &'static str, bytes: &[u8], expected: u32) -> Result<(), MapError> {
    match bytes.len() {
        found if found == expected as usize => Ok(()),
        found => Err(MapError::WrongSize {
            what,
            expected,
            found,
        }),
    }
}
