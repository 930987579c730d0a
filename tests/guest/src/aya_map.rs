//! For binaries that use aya within a guest.

use aya::maps::{Map, MapData};

/// What all maps have. aya gives it only through each kind's own variant.
pub fn aya_map_data(map: &Map) -> &MapData {
    macro_rules! any_of {
        ($($kind:ident)*) => {
            match map {
                $(Map::$kind(data))|* => data,
            }
        };
    }
    any_of!(
        Array ArrayOfMaps BloomFilter CgroupArray CgroupStorage CgrpStorage CpuMap DevMap DevMapHash
        HashMap HashOfMaps InodeStorage LpmTrie LruHashMap PerCpuArray PerCpuCgroupStorage
        PerCpuHashMap PerCpuLruHashMap PerfEventArray ProgramArray Queue ReusePortSockArray RingBuf
        SockHash SockMap SkStorage Stack StackTraceMap Unsupported XskMap)
}
