//! Reports the name in each DNS query, and drops those that a filter knows.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    macros::{map, xdp},
    maps::{BloomFilter, RingBuf},
    programs::XdpContext,
};
use network_types::{
    eth::EthHdr,
    ip::{IpProto, Ipv4Hdr},
    udp::UdpHdr,
};
use programs::{Short, header};

const QUESTION: usize = EthHdr::LEN + Ipv4Hdr::LEN + UdpHdr::LEN + 12;

#[repr(C)]
struct Query {
    hash: u32,
    len: u32,
    name: [u8; 32],
}

#[map]
static SEEN: BloomFilter<u32> = BloomFilter::with_max_entries(1024, 0);
#[map]
static QUERIES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[xdp]
pub fn watch(ctx: XdpContext) -> u32 {
    try_watch(&ctx).unwrap_or(xdp_action::XDP_PASS)
}

fn try_watch(ctx: &XdpContext) -> Result<u32, Short> {
    let ip: &Ipv4Hdr = header(ctx, EthHdr::LEN)?;
    let udp: &UdpHdr = header(ctx, EthHdr::LEN + Ipv4Hdr::LEN)?;
    if ip.proto != IpProto::Udp.into() || udp.dst_port() != 53 {
        return Ok(xdp_action::XDP_PASS);
    }
    let mut query = Query {
        hash: 0x811c_9dc5,
        len: 0,
        name: [0; 32],
    };
    for (index, place) in query.name.iter_mut().enumerate() {
        let byte = *header::<u8>(ctx, QUESTION + index)?;
        if byte == 0 {
            break;
        }
        *place = byte | 0x20;
        query.hash = (query.hash ^ u32::from(*place)).wrapping_mul(0x0100_0193);
        query.len += 1;
    }
    let _ = QUERIES.output::<Query>(&query, 0);
    if SEEN.contains(query.hash).is_ok() {
        return Ok(xdp_action::XDP_DROP);
    }
    let _ = SEEN.insert(query.hash, 0);
    Ok(xdp_action::XDP_PASS)
}

programs::license!();
