//! Matches both families of address by prefix, behind any VLAN tags.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, xdp_action},
    macros::{map, xdp},
    maps::lpm_trie::{Key, LpmTrie},
    programs::XdpContext,
};
use core::net::IpAddr;
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{Ipv4Hdr, Ipv6Hdr},
    vlan::VlanHdr,
};
use programs::{Short, header};

#[map]
static V4: LpmTrie<[u8; 4], u32> = LpmTrie::with_max_entries(64, BPF_F_NO_PREALLOC);
#[map]
static V6: LpmTrie<[u8; 16], u32> = LpmTrie::with_max_entries(64, BPF_F_NO_PREALLOC);

fn source(ctx: &XdpContext) -> Result<Option<IpAddr>, Short> {
    let mut kind = header::<EthHdr>(ctx, 0)?.ether_type();
    let mut offset = EthHdr::LEN;
    for _ in 0..2 {
        if let Ok(EtherType::Ieee8021q | EtherType::Ieee8021ad) = kind {
            kind = header::<VlanHdr>(ctx, offset)?.ether_type();
            offset += VlanHdr::LEN;
        }
    }
    Ok(match kind {
        Ok(EtherType::Ipv4) => Some(header::<Ipv4Hdr>(ctx, offset)?.src_addr().into()),
        Ok(EtherType::Ipv6) => Some(header::<Ipv6Hdr>(ctx, offset)?.src_addr().into()),
        _ => None,
    })
}

#[xdp]
pub fn route(ctx: XdpContext) -> u32 {
    let action = match source(&ctx) {
        Ok(Some(address)) if address.is_loopback() || address.is_multicast() => None,
        Ok(Some(IpAddr::V4(address))) => V4.get(Key::new(32, address.octets())),
        Ok(Some(IpAddr::V6(address))) => V6.get(Key::new(128, address.octets())),
        Ok(None) => None,
        Err(Short) => return xdp_action::XDP_ABORTED,
    };
    action.copied().unwrap_or(xdp_action::XDP_PASS)
}

programs::license!();
