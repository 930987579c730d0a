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
    /// Any other kind, by number. Such a map can be created, and using it is a fault.
    Other(u32),
}

impl MapKind {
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
                Self::ProgArray | Self::ArrayOfMaps | Self::Devmap | Self::Cpumap | Self::Xskmap
            )
    }

    pub(crate) fn is_hash(self) -> bool {
        self.is_lru() || matches!(self, Self::Hash | Self::PercpuHash)
    }

    pub(crate) fn is_lru(self) -> bool {
        matches!(self, Self::LruHash | Self::LruPercpuHash)
    }

    pub(crate) fn is_per_cpu(self) -> bool {
        matches!(
            self,
            Self::PercpuHash | Self::PercpuArray | Self::LruPercpuHash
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
        self.is_array() || self.is_hash() || self.is_redirect() || self == Self::LpmTrie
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
    /// Linux's `BPF_F_*` flags. Only [`MapSpec::READ_ONLY`] has an effect.
    pub flags: u32,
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
        }
    }

    /// The same map with these flags.
    #[must_use]
    pub fn with_flags(self, flags: u32) -> Self {
        Self { flags, ..self }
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
            // A loader gives a perf event array one entry for each CPU.
            MapKind::Other(_) | MapKind::PerfEventArray => return Ok(()),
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
