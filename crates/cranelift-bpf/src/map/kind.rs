//! The kernel's types of map.

use std::fmt;
use std::str::FromStr;

use crate::{Error, KernelVersion};

macro_rules! map_types {
    ($($number:literal $variant:ident $name:literal since ($major:literal, $minor:literal):
       $doc:literal;)*) => {
        /// A type of map. As text it has bpftool's name, such as `percpu_array`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum MapType {
            $(#[doc = $doc] $variant = $number,)*
        }

        impl MapType {
            /// Every type, in order of number.
            pub const ALL: &[MapType] = &[$(MapType::$variant),*];

            /// The first release of Linux that has the type.
            pub fn first_kernel(self) -> KernelVersion {
                match self {
                    $(MapType::$variant => KernelVersion::new($major, $minor),)*
                }
            }

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(MapType::$variant => $name,)*
                }
            }
        }
    };
}

map_types! {
    1 Hash "hash" since (3, 19): "A hash table.";
    2 Array "array" since (3, 19): "An array, indexed by a 4-byte key.";
    3 ProgArray "prog_array" since (4, 2): "Programs, for tail calls.";
    4 PerfEventArray "perf_event_array" since (4, 3): "Perf buffers. No entries means one a CPU.";
    5 PercpuHash "percpu_hash" since (4, 6): "A hash table with a value for each CPU.";
    6 PercpuArray "percpu_array" since (4, 6): "An array with a value for each CPU.";
    7 StackTrace "stack_trace" since (4, 6): "Call stacks, by id.";
    8 CgroupArray "cgroup_array" since (4, 8): "Control groups.";
    9 LruHash "lru_hash" since (4, 10): "A hash table that evicts its least recently used key.";
    10 LruPercpuHash "lru_percpu_hash" since (4, 10): "An evicting table with a value for each CPU.";
    11 LpmTrie "lpm_trie" since (4, 11): "A trie that finds the longest matching prefix.";
    12 ArrayOfMaps "array_of_maps" since (4, 12): "An array of maps.";
    13 HashOfMaps "hash_of_maps" since (4, 12): "A hash table of maps.";
    14 Devmap "devmap" since (4, 14): "Network devices to redirect to.";
    15 Sockmap "sockmap" since (4, 14): "An array of sockets.";
    16 Cpumap "cpumap" since (4, 15): "CPUs to redirect to.";
    17 Xskmap "xskmap" since (4, 18): "`AF_XDP` sockets to redirect to.";
    18 Sockhash "sockhash" since (4, 18): "A hash table of sockets.";
    19 CgroupStorage "cgroup_storage" since (4, 19): "A value for each attached control group.";
    20 ReuseportSockarray "reuseport_sockarray" since (4, 19): "Sockets that share a port.";
    21 PercpuCgroupStorage "percpu_cgroup_storage" since (4, 20): "A value for each attached group and CPU.";
    22 Queue "queue" since (4, 20): "Values, first in and first out.";
    23 Stack "stack" since (4, 20): "Values, last in and first out.";
    24 SkStorage "sk_storage" since (5, 2): "A value for each socket.";
    25 DevmapHash "devmap_hash" since (5, 4): "A hash table of network devices.";
    26 StructOps "struct_ops" since (5, 6): "A kernel's table of operations, which is declared as data.";
    27 Ringbuf "ringbuf" since (5, 8): "A ring of records for user space. Its entries are bytes.";
    28 InodeStorage "inode_storage" since (5, 10): "A value for each inode.";
    29 TaskStorage "task_storage" since (5, 11): "A value for each task.";
    30 BloomFilter "bloom_filter" since (5, 16): "A Bloom filter.";
    31 UserRingbuf "user_ringbuf" since (6, 1): "A ring of records from user space.";
    32 CgrpStorage "cgrp_storage" since (6, 2): "A value for each control group.";
    33 Arena "arena" since (6, 9): "Memory shared with user space. Its entries are pages.";
    34 InsnArray "insn_array" since (6, 19): "Places in a program.";
    35 Rhash "rhash" since (7, 2): "A hash table that grows and shrinks.";
}

impl MapType {
    /// The kernel's `BPF_MAP_TYPE_*` number.
    pub fn number(self) -> u32 {
        self as u32
    }

    /// The type with this `BPF_MAP_TYPE_*` number.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number.checked_sub(1)? as usize).copied()
    }

    /// Whether a lookup or a reservation gives plain memory, and not a socket, a device or a map.
    pub(crate) fn holds_bytes(self) -> bool {
        use MapType::*;
        matches!(
            self,
            Hash | Array
                | PercpuHash
                | PercpuArray
                | LruHash
                | LruPercpuHash
                | Rhash
                | LpmTrie
                | CgroupStorage
                | PercpuCgroupStorage
                | SkStorage
                | InodeStorage
                | TaskStorage
                | CgrpStorage
                | Ringbuf
        )
    }

    pub(crate) fn holds_maps(self) -> bool {
        matches!(self, Self::ArrayOfMaps | Self::HashOfMaps)
    }

    /// Whether each value belongs to a kernel object. Such a map must have BTF.
    pub(crate) fn is_local_storage(self) -> bool {
        use MapType::*;
        matches!(self, SkStorage | InodeStorage | TaskStorage | CgrpStorage)
    }

    /// Whether the kernel takes BTF for the key and the value.
    pub(crate) fn takes_types(self) -> bool {
        use MapType::*;
        self.is_local_storage()
            || matches!(self, Hash | Array | PercpuHash | PercpuArray | LruHash)
            || matches!(self, LruPercpuHash | Rhash | LpmTrie | BloomFilter)
            || matches!(self, CgroupStorage | PercpuCgroupStorage)
    }
}

impl fmt::Display for MapType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for MapType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|kind| kind.name() == text);
        (found.copied()).ok_or_else(|| Error::invalid(text, "no type of map has this name"))
    }
}
