//! The description of a map.

use crate::MapError;
use crate::memory::MAX_REGION_BYTES;

/// The kinds of map, named as in Linux's `enum bpf_map_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "Linux documents each under the same name")]
pub enum MapKind {
    Hash,
    Array,
    ProgArray,
    PerfEventArray,
    PercpuHash,
    PercpuArray,
    LruHash,
    LruPercpuHash,
    LpmTrie,
    ArrayOfMaps,
    HashOfMaps,
    Devmap,
    Cpumap,
    Xskmap,
    Queue,
    Stack,
    DevmapHash,
    Ringbuf,
    BloomFilter,
    /// Any other kind, by number. Unless a constant of this type names it, using such a map is a
    /// fault.
    Other(u32),
}

impl MapKind {
    /// Call stacks, by the ids that `bpf_get_stackid` gives.
    pub const STACK_TRACE: Self = Self::Other(7);
    /// Cgroups. A value is the low 32 bits of a cgroup's id, where Linux takes a descriptor.
    pub const CGROUP_ARRAY: Self = Self::Other(8);
    /// A value for each cgroup, for `bpf_get_local_storage`. A key is a cgroup's id, then zeros.
    pub const CGROUP_STORAGE: Self = Self::Other(19);
    /// The same for each CPU.
    pub const PERCPU_CGROUP_STORAGE: Self = Self::Other(21);
    /// A value for each socket. A key is the 8 bytes of its address.
    pub const SK_STORAGE: Self = Self::Other(24);
    /// A value for each inode. A key is the 8 bytes of its address.
    pub const INODE_STORAGE: Self = Self::Other(28);
    /// A value for each task. A key is the 8 bytes of its address.
    pub const TASK_STORAGE: Self = Self::Other(29);
    /// A value for each cgroup. A key is the 8 bytes of its address.
    pub const CGRP_STORAGE: Self = Self::Other(32);

    /// A hash table that grows and shrinks.
    pub const RHASH: Self = Self::Other(35);

    /// The kind with this number in Linux.
    pub fn from_number(number: u32) -> Self {
        match number {
            1 => Self::Hash,
            2 => Self::Array,
            3 => Self::ProgArray,
            4 => Self::PerfEventArray,
            5 => Self::PercpuHash,
            6 => Self::PercpuArray,
            9 => Self::LruHash,
            10 => Self::LruPercpuHash,
            11 => Self::LpmTrie,
            12 => Self::ArrayOfMaps,
            13 => Self::HashOfMaps,
            14 => Self::Devmap,
            16 => Self::Cpumap,
            17 => Self::Xskmap,
            22 => Self::Queue,
            23 => Self::Stack,
            25 => Self::DevmapHash,
            27 => Self::Ringbuf,
            30 => Self::BloomFilter,
            _ => Self::Other(number),
        }
    }

    /// Every index has a value from the start.
    pub(crate) fn is_array(self) -> bool {
        matches!(self, Self::Array | Self::PercpuArray)
    }

    /// Keys are numbers below `max_entries`.
    pub(crate) fn is_indexed(self) -> bool {
        self.is_array()
            || matches!(
                self,
                Self::ProgArray
                    | Self::ArrayOfMaps
                    | Self::Devmap
                    | Self::Cpumap
                    | Self::Xskmap
                    | Self::CGROUP_ARRAY
            )
    }

    pub(crate) fn is_hash(self) -> bool {
        self.is_lru() || matches!(self, Self::Hash | Self::PercpuHash | Self::RHASH)
    }

    pub(crate) fn is_lru(self) -> bool {
        matches!(self, Self::LruHash | Self::LruPercpuHash)
    }

    pub(crate) fn is_per_cpu(self) -> bool {
        matches!(
            self,
            Self::PercpuHash
                | Self::PercpuArray
                | Self::LruPercpuHash
                | Self::PERCPU_CGROUP_STORAGE
        )
    }

    pub(crate) fn is_redirect(self) -> bool {
        matches!(
            self,
            Self::Devmap | Self::DevmapHash | Self::Cpumap | Self::Xskmap
        )
    }

    /// Keys lead to bytes, not to programs or maps.
    pub(crate) fn holds_bytes(self) -> bool {
        self.is_table()
            || self.is_redirect()
            || self.is_storage()
            || matches!(self, Self::STACK_TRACE | Self::CGROUP_ARRAY)
    }

    /// Programs look up, update and delete by key.
    pub(crate) fn is_table(self) -> bool {
        self.is_array() || self.is_hash() || self == Self::LpmTrie
    }

    /// Values belong to objects of the kernel, and there is no most.
    pub(crate) fn is_storage(self) -> bool {
        self.is_cgroup_storage() || self.is_object_storage()
    }

    pub(crate) fn is_cgroup_storage(self) -> bool {
        matches!(self, Self::CGROUP_STORAGE | Self::PERCPU_CGROUP_STORAGE)
    }

    fn is_object_storage(self) -> bool {
        matches!(
            self,
            Self::SK_STORAGE | Self::INODE_STORAGE | Self::TASK_STORAGE | Self::CGRP_STORAGE
        )
    }

    pub(crate) fn holds_maps(self) -> bool {
        matches!(self, Self::ArrayOfMaps | Self::HashOfMaps)
    }

    /// There are values and no keys.
    pub(crate) fn is_sequence(self) -> bool {
        matches!(self, Self::Queue | Self::Stack | Self::BloomFilter)
    }
}

/// What `BPF_MAP_CREATE` is told about a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MapSpec {
    /// The kind.
    pub kind: MapKind,
    /// The bytes in a key.
    pub key_size: u32,
    /// The bytes in a value.
    pub value_size: u32,
    /// The most entries, or the bytes in a ring buffer.
    pub max_entries: u32,
    /// Linux's `BPF_F_*` flags. Only [`MapSpec::READ_ONLY`] and `BPF_F_STACK_BUILD_ID` have an
    /// effect.
    pub flags: u32,
    /// Where a value has its `struct bpf_spin_lock`, which `BPF_F_LOCK` needs.
    pub spin_lock: Option<u32>,
}

impl MapSpec {
    /// `BPF_F_RDONLY_PROG`: programs may not change the map.
    pub const READ_ONLY: u32 = 1 << 7;

    /// A map without flags.
    pub fn new(kind: MapKind, key_size: u32, value_size: u32, max_entries: u32) -> Self {
        Self {
            kind,
            key_size,
            value_size,
            max_entries,
            flags: 0,
            spin_lock: None,
        }
    }

    /// The same map with these flags.
    #[must_use]
    pub fn with_flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }

    /// The same map with a spin lock at `offset` in each value.
    #[must_use]
    pub fn with_spin_lock(self, offset: u32) -> Self {
        Self {
            spin_lock: Some(offset),
            ..self
        }
    }

    /// Linux's key for an object is a descriptor. Here it is the object's address.
    pub(crate) fn stored_key_size(&self) -> u32 {
        match self.kind {
            kind if kind.is_object_storage() => 8,
            MapKind::STACK_TRACE | MapKind::CGROUP_ARRAY => 4,
            _ => self.key_size,
        }
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.flags & Self::READ_ONLY == 0
    }

    pub(crate) fn check(&self) -> Result<(), MapError> {
        let Self {
            kind,
            key_size,
            value_size,
            max_entries,
            ..
        } = *self;
        let has_values = kind.holds_bytes() || kind.is_sequence();
        Err(MapError::Invalid(match kind {
            _ if self
                .spin_lock
                .is_some_and(|at| at.saturating_add(4) > value_size) =>
            {
                "the spin lock must be within the value"
            }
            // A loader gives a perf event array one entry for each CPU.
            MapKind::Other(_) | MapKind::PerfEventArray if !kind.is_hash() => return Ok(()),
            MapKind::Ringbuf if !max_entries.is_power_of_two() => {
                "a ring buffer's size must be a power of two"
            }
            MapKind::LpmTrie if !(5..=260).contains(&key_size) => {
                "a trie's key must have 5 to 260 bytes"
            }
            _ if max_entries == 0 => "the map must have room for an entry",
            _ if kind.is_indexed() && key_size != 4 => "an array's key must have 4 bytes",
            _ if kind.holds_bytes() && key_size == 0 => "the key must not be empty",
            _ if has_values && value_size == 0 => "the value must not be empty",
            _ if value_size as usize > MAX_REGION_BYTES => "the value must be smaller than 2 GiB",
            _ => return Ok(()),
        }))
    }
}
