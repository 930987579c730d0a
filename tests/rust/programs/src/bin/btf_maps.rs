//! Uses the maps that BTF describes.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    btf_maps::{
        Array, ArrayOfMaps, BloomFilter, HashMap, HashOfMaps, LpmTrie, LruHashMap, PerCpuArray,
        PerfEventArray, Queue, RingBuf, lpm_trie::Key,
    },
    macros::{btf_map, xdp},
    programs::XdpContext,
};
use network_types::{eth::EthHdr, ip::Ipv4Hdr};
use programs::header;

#[repr(u8)]
#[derive(Clone, Copy)]
enum Size {
    Small,
    Large,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Host {
    address: [u8; 4],
    len: u16,
    size: Size,
    is_known: bool,
}

#[btf_map]
static HOSTS: HashMap<[u8; 4], Host, 16> = HashMap::new();
#[btf_map]
static RECENT: LruHashMap<u16, u8, 512> = LruHashMap::new();
#[btf_map]
static WEIGHTS: Array<u32, 4> = Array::new();
#[btf_map]
static TABLES: ArrayOfMaps<Array<u32, 4>, 2> = ArrayOfMaps::new();
#[btf_map]
static TENANTS: HashOfMaps<u32, Array<u32, 4>, 2> = HashOfMaps::new();
#[btf_map]
static SUM: PerCpuArray<u64, 1> = PerCpuArray::new();
#[btf_map]
static NETWORKS: LpmTrie<[u8; 4], u8, 4> = LpmTrie::new();
#[btf_map]
static KNOWN: BloomFilter<[u8; 4], 256> = BloomFilter::new();
#[btf_map]
static LENGTHS: Queue<u16, 4> = Queue::new();
#[btf_map]
static EVENTS: RingBuf<Host, 4096> = RingBuf::new();
#[btf_map]
static SAMPLES: PerfEventArray = PerfEventArray::new();

#[xdp]
pub fn record(ctx: XdpContext) -> u32 {
    try_record(&ctx).unwrap_or(xdp_action::XDP_DROP)
}

fn try_record(ctx: &XdpContext) -> Option<u32> {
    let ip: &Ipv4Hdr = header(ctx, EthHdr::LEN).ok()?;
    let (address, len) = (ip.src_addr, ip.tot_len());
    let index = u32::from(address[3] & 3);
    NETWORKS.get(&Key::new(32, address))?;
    let size = if len < 60 { Size::Small } else { Size::Large };
    let host = Host {
        address,
        len,
        size,
        is_known: KNOWN.contains(address).is_ok(),
    };
    KNOWN.insert(address, 0).ok()?;
    HOSTS.insert(address, host, 0).ok()?;
    RECENT.insert(len, ip.ttl, 0).ok()?;
    let weights = [WEIGHTS.get(index), TABLES.get_value(0, &index), unsafe {
        TENANTS.get_value(&index, &index)
    }];
    unsafe {
        *SUM.get_ptr_mut(0)? += weights
            .into_iter()
            .flatten()
            .map(|&it| u64::from(it))
            .sum::<u64>()
    };
    let mut entry = EVENTS.reserve(0)?;
    entry.write(host);
    entry.submit(0);
    SAMPLES.output(ctx, &u32::from(len), 0);
    LENGTHS.push(len, 0).ok().map(|()| xdp_action::XDP_PASS)
}

programs::license!();
