//! Hands each packet to the program for its protocol.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    macros::{map, xdp},
    maps::{PerCpuArray, ProgramArray},
    programs::XdpContext,
};
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{Ipv4Hdr, Ipv6Hdr},
};
use programs::header;

#[map]
static HANDLERS: ProgramArray = ProgramArray::with_max_entries(4, 0);
#[map]
static HOPS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

fn add_hops(hops: u8) {
    if let Some(sum) = HOPS.get_ptr_mut(0) {
        unsafe { *sum += u64::from(hops) };
    }
}

#[xdp]
pub fn dispatch(ctx: XdpContext) -> u32 {
    let index = match header::<EthHdr>(&ctx, 0).map(EthHdr::ether_type) {
        Ok(Ok(EtherType::Ipv4)) => 0,
        Ok(Ok(EtherType::Ipv6)) => 1,
        Ok(Ok(EtherType::Arp)) => 2,
        _ => return xdp_action::XDP_ABORTED,
    };
    unsafe { HANDLERS.tail_call(&ctx, index) };
    xdp_action::XDP_PASS
}

#[xdp]
pub fn ipv4(ctx: XdpContext) -> u32 {
    add_hops(header::<Ipv4Hdr>(&ctx, EthHdr::LEN).map_or(0, |ip| ip.ttl));
    xdp_action::XDP_DROP
}

#[xdp]
pub fn ipv6(ctx: XdpContext) -> u32 {
    add_hops(header::<Ipv6Hdr>(&ctx, EthHdr::LEN).map_or(0, |ip| ip.hop_limit));
    xdp_action::XDP_TX
}

programs::license!();
