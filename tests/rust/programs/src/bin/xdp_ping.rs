//! Answers echo requests.

#![no_std]
#![no_main]

use aya_ebpf::{bindings::xdp_action, macros::xdp, programs::XdpContext};
use core::mem::swap;
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{IpProto, Ipv4Hdr},
};
use programs::{Short, ptr_at};

#[repr(C)]
struct Echo {
    kind: u8,
    code: u8,
    checksum: [u8; 2],
}

fn fold(mut sum: u32) -> u16 {
    for _ in 0..2 {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

#[xdp]
pub fn answer(ctx: XdpContext) -> u32 {
    try_answer(&ctx).unwrap_or(xdp_action::XDP_PASS)
}

fn try_answer(ctx: &XdpContext) -> Result<u32, Short> {
    let eth = unsafe { &mut *ptr_at::<EthHdr>(ctx, 0)? };
    let ip = unsafe { &mut *ptr_at::<Ipv4Hdr>(ctx, EthHdr::LEN)? };
    let echo = unsafe { &mut *ptr_at::<Echo>(ctx, EthHdr::LEN + Ipv4Hdr::LEN)? };
    if eth.ether_type != EtherType::Ipv4.into()
        || ip.proto != IpProto::Icmp.into()
        || echo.kind != 8
    {
        return Ok(xdp_action::XDP_PASS);
    }
    swap(&mut eth.src_addr, &mut eth.dst_addr);
    swap(&mut ip.src_addr, &mut ip.dst_addr);
    ip.ttl = ip.ttl.saturating_sub(1);
    ip.set_checksum(0);
    let bytes = unsafe { &*(&raw const *ip).cast::<[u8; Ipv4Hdr::LEN]>() };
    let words = bytes
        .chunks_exact(2)
        .map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
    let sum = words.map(u32::from).sum();
    ip.set_checksum(fold(sum));
    echo.kind = 0;
    let old = u32::from(!u16::from_be_bytes(echo.checksum));
    echo.checksum = fold(old + 0xf7ff).to_be_bytes();
    Ok(xdp_action::XDP_TX)
}

programs::license!();
