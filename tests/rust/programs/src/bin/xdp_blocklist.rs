//! Drops packets by their source, and logs each verdict.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    macros::{map, xdp},
    maps::HashMap,
    programs::XdpContext,
};
use aya_log_ebpf::info;
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{IpProto, Ipv4Hdr},
    tcp::TcpHdr,
    udp::UdpHdr,
};
use programs::{Short, ptr_at};

#[map]
static BLOCKED: HashMap<u32, u32> = HashMap::with_max_entries(1024, 0);

#[xdp]
pub fn filter(ctx: XdpContext) -> u32 {
    try_filter(ctx).unwrap_or(xdp_action::XDP_ABORTED)
}

fn try_filter(ctx: XdpContext) -> Result<u32, Short> {
    let eth: *mut EthHdr = ptr_at(&ctx, 0)?;
    if !matches!(unsafe { (*eth).ether_type() }, Ok(EtherType::Ipv4)) {
        return Ok(xdp_action::XDP_PASS);
    }
    let ip: *mut Ipv4Hdr = ptr_at(&ctx, EthHdr::LEN)?;
    let source = u32::from_be_bytes(unsafe { (*ip).src_addr });
    let port = match unsafe { (*ip).proto() } {
        Ok(IpProto::Tcp) => {
            let tcp: *mut TcpHdr = ptr_at(&ctx, EthHdr::LEN + Ipv4Hdr::LEN)?;
            u16::from_be_bytes(unsafe { (*tcp).source })
        }
        Ok(IpProto::Udp) => {
            let udp: *mut UdpHdr = ptr_at(&ctx, EthHdr::LEN + Ipv4Hdr::LEN)?;
            unsafe { (*udp).src_port() }
        }
        _ => 0,
    };
    let action = match unsafe { BLOCKED.get(source) } {
        Some(_) => xdp_action::XDP_DROP,
        None => xdp_action::XDP_PASS,
    };
    info!(&ctx, "from {:i}:{}, action {}", source, port, action);
    Ok(action)
}

programs::license!();
