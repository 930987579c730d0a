//! Rewrites the destination of TCP and UDP, and mends the checksums.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::{BPF_F_PSEUDO_HDR, TC_ACT_OK, TC_ACT_PIPE, TC_ACT_SHOT},
    macros::{classifier, map},
    maps::HashMap,
    programs::TcContext,
};
use core::mem::offset_of;
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{IpProto, Ipv4Hdr},
    tcp::TcpHdr,
    udp::UdpHdr,
};

#[repr(C)]
struct Backend {
    address: u32,
    port: u16,
    mark: u16,
}

#[map]
static BACKENDS: HashMap<u16, Backend> = HashMap::with_max_entries(16, 0);

#[classifier]
pub fn translate(ctx: TcContext) -> i32 {
    try_translate(ctx).unwrap_or(TC_ACT_SHOT)
}

fn try_translate(ctx: TcContext) -> Result<i32, i64> {
    let eth: EthHdr = ctx.load(0)?;
    let Ok(EtherType::Ipv4) = eth.ether_type() else {
        return Ok(TC_ACT_PIPE);
    };
    let ip: Ipv4Hdr = ctx.load(EthHdr::LEN)?;
    let transport = EthHdr::LEN + usize::from(ip.ihl());
    let checksum = transport
        + match ip.proto() {
            Ok(IpProto::Tcp) => offset_of!(TcpHdr, check),
            Ok(IpProto::Udp) => offset_of!(UdpHdr, check),
            _ => return Ok(TC_ACT_PIPE),
        };
    let port: u16 = ctx.load(transport + 2)?;
    let backend = unsafe { BACKENDS.get(u16::from_be(port)) }.ok_or(-2)?;
    let (old, new) = (
        u32::from_ne_bytes(ip.dst_addr).into(),
        backend.address.into(),
    );
    ctx.l4_csum_replace(checksum, old, new, u64::from(BPF_F_PSEUDO_HDR) | 4)?;
    ctx.l4_csum_replace(checksum, port.into(), backend.port.into(), 2)?;
    ctx.l3_csum_replace(EthHdr::LEN + offset_of!(Ipv4Hdr, check), old, new, 4)?;
    ctx.store(
        EthHdr::LEN + offset_of!(Ipv4Hdr, dst_addr),
        &backend.address,
        0,
    )?;
    ctx.store(transport + 2, &backend.port, 0)?;
    ctx.set_mark(backend.mark.into());
    Ok(TC_ACT_OK)
}

programs::license!();
