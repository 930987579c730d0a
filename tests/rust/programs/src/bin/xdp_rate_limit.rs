//! Lets each flow send a number of bytes that the loader chooses.

#![no_std]
#![no_main]

use aya_ebpf::{
    Global,
    bindings::xdp_action,
    macros::{map, xdp},
    maps::{LruHashMap, LruPerCpuHashMap},
    programs::XdpContext,
};
use network_types::{
    eth::{EthHdr, EtherType},
    ip::Ipv4Hdr,
};
use programs::{Short, header};

#[repr(C)]
#[derive(Clone, Copy)]
struct Flow {
    source: [u8; 4],
    destination: [u8; 4],
    port: u16,
    protocol: u16,
}

#[repr(C)]
struct Bucket {
    left: u32,
    packets: u32,
    mean: u64,
}

#[unsafe(no_mangle)]
static BURST: Global<u32> = Global::new(1500);
#[unsafe(no_mangle)]
static EXEMPT_PORT: u16 = 22;
static mut REFUSALS: u64 = 0;

#[map]
static BUCKETS: LruHashMap<Flow, Bucket> = LruHashMap::with_max_entries(512, 0);
#[map]
static LAST_REFUSAL: LruPerCpuHashMap<[u8; 4], u64> = LruPerCpuHashMap::with_max_entries(512, 0);

#[xdp]
pub fn limit(ctx: XdpContext) -> u32 {
    match is_allowed(&ctx) {
        Ok(true) => xdp_action::XDP_PASS,
        Ok(false) => xdp_action::XDP_DROP,
        Err(Short) => xdp_action::XDP_ABORTED,
    }
}

fn is_allowed(ctx: &XdpContext) -> Result<bool, Short> {
    if header::<EthHdr>(ctx, 0)?.ether_type != EtherType::Ipv4.into() {
        return Ok(true);
    }
    let ip: &Ipv4Hdr = header(ctx, EthHdr::LEN)?;
    let [_, port] = *header::<[[u8; 2]; 2]>(ctx, EthHdr::LEN + usize::from(ip.ihl()))?;
    let flow = Flow {
        source: ip.src_addr,
        destination: ip.dst_addr,
        port: u16::from_be_bytes(port),
        protocol: ip.proto.into(),
    };
    if flow.port == unsafe { core::ptr::read_volatile(&EXEMPT_PORT) } {
        return Ok(true);
    }
    let len = u32::from(ip.tot_len());
    let Some(bucket) = BUCKETS.get_ptr_mut(flow) else {
        let fresh = Bucket {
            left: BURST.load().saturating_sub(len),
            packets: 1,
            mean: len.into(),
        };
        return Ok(BUCKETS.insert(flow, fresh, 0).is_ok());
    };
    let bucket = unsafe { &mut *bucket };
    let total = bucket.mean * u64::from(bucket.packets) + u64::from(len);
    bucket.packets += 1;
    bucket.mean = total.checked_div(bucket.packets.into()).unwrap_or(0);
    if let Some(left) = bucket.left.checked_sub(len) {
        bucket.left = left;
        return Ok(true);
    }
    unsafe { REFUSALS += 1 };
    let _ = LAST_REFUSAL.insert(flow.source, unsafe { REFUSALS }, 0);
    Ok(false)
}

programs::license!();
