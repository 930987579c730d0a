//! Maps.

mod check;
mod describe;
mod kind;
mod parse;

use std::ops::Range;

use cranelift_bpf_btf::TypeId;

pub(crate) use check::check;
pub(crate) use describe::{complete_types, describe};
pub use kind::MapType;
pub(crate) use parse::{entries_offset, parse};

/// What the kernel needs to know to create a map.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MapDefinition {
    /// The type of map.
    pub map_type: MapType,
    /// The bytes in a key.
    pub key_size: u32,
    /// The bytes in a value.
    pub value_size: u32,
    /// How many entries it can hold.
    pub max_entries: u32,
    /// The kernel's `BPF_F_*` flags.
    pub flags: u32,
    /// The key's type, among the module's.
    pub key_type: Option<TypeId>,
    /// The value's type, among the module's. A value with a spin lock or a timer needs one.
    pub value_type: Option<TypeId>,
    /// Whether the loader pins it by its name, and reuses a map that is already pinned there.
    pub pinned: bool,
    /// The NUMA node, with `BPF_F_NUMA_NODE`.
    pub numa_node: u32,
    /// A Bloom filter's number of hash functions, an arena's address, or the entries that a
    /// resizable hash table has room for at first.
    pub extra: u64,
    /// What a map of maps holds.
    pub inner: Option<Box<MapDefinition>>,
}

impl MapDefinition {
    /// `BPF_F_NO_PREALLOC`: entries are allocated on use. Tries and local storage need it.
    pub const NO_PREALLOC: u32 = 1;
    /// `BPF_F_RDONLY_PROG`: programs cannot write to the map.
    pub const RDONLY_PROG: u32 = 1 << 7;
    /// `BPF_F_WRONLY_PROG`: programs cannot read the map.
    pub const WRONLY_PROG: u32 = 1 << 8;
    /// `BPF_F_MMAPABLE`: user space can map the values into its memory. Arenas need it.
    pub const MMAPABLE: u32 = 1 << 10;
    /// `BPF_F_INNER_MAP`: arrays of different lengths can share a map of maps.
    pub const INNER_MAP: u32 = 1 << 12;

    /// A map with no flags and no types.
    pub fn new(map_type: MapType, key_size: u32, value_size: u32, max_entries: u32) -> Self {
        Self {
            map_type,
            key_size,
            value_size,
            max_entries,
            flags: 0,
            key_type: None,
            value_type: None,
            pinned: false,
            numa_node: 0,
            extra: 0,
            inner: None,
        }
    }

    /// The same map with more flags.
    #[must_use]
    pub fn with_flags(mut self, flags: u32) -> Self {
        self.flags |= flags;
        self
    }

    /// The same map with a type for its key.
    #[must_use]
    pub fn with_key_type(mut self, ty: TypeId) -> Self {
        self.key_type = Some(ty);
        self
    }

    /// The same map with a type for its value.
    #[must_use]
    pub fn with_value_type(mut self, ty: TypeId) -> Self {
        self.value_type = Some(ty);
        self
    }

    /// The same map of maps, holding maps like `inner`.
    #[must_use]
    pub fn with_inner(mut self, inner: MapDefinition) -> Self {
        self.inner = Some(Box::new(inner));
        self
    }

    /// The same map, pinned by its name.
    #[must_use]
    pub fn pinned_by_name(mut self) -> Self {
        self.pinned = true;
        self
    }

    /// Whether `map` can be in a map of maps that has this inner definition.
    pub(crate) fn admits(&self, map: &Self) -> bool {
        let shape = |map: &Self| (map.map_type, map.key_size, map.value_size, map.flags);
        let has_fixed_length = matches!(self.map_type, MapType::Array | MapType::PercpuArray)
            && self.flags & Self::INNER_MAP == 0;
        shape(self) == shape(map) && (!has_fixed_length || self.max_entries == map.max_entries)
    }
}

/// A map that the caller of [`CompiledModule::link`](crate::CompiledModule::link) must create.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Map {
    /// The name of the map, or of the data section that it holds.
    pub name: String,
    /// What to create. It has a key and a value type only where the kernel takes them.
    pub definition: MapDefinition,
    /// The programs or maps to put into it, by index and name.
    pub entries: Vec<(u32, String)>,
    /// For a data section, the value to store at key 0, for every CPU if the map is per-CPU. For
    /// `.kconfig` it is zeros, to be filled in. For an arena, what to copy to the start of its memory.
    pub contents: Option<Vec<u8>>,
    /// Whether to freeze the map once it is filled, so that the verifier trusts its contents.
    pub frozen: bool,
    /// For a data section, where each variable is in the value.
    pub variables: Vec<(String, Range<usize>)>,
}
