//! Spreads packets over devices, processors and sockets.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    macros::{map, xdp},
    maps::{CpuMap, DevMap, DevMapHash, XskMap},
    programs::XdpContext,
};
use network_types::{
    eth::EthHdr,
    ip::{IpProto, Ipv4Hdr},
};
use programs::header;

#[map]
static DEVICES: DevMap = DevMap::with_max_entries(4, 0);
#[map]
static BY_HOST: DevMapHash = DevMapHash::with_max_entries(4, 0);
#[map]
static PROCESSORS: CpuMap = CpuMap::with_max_entries(1, 0);
#[map]
static SOCKETS: XskMap = XskMap::with_max_entries(4, 0);

#[xdp(frags)]
pub fn spread(ctx: XdpContext) -> u32 {
    let Ok(ip) = header::<Ipv4Hdr>(&ctx, EthHdr::LEN) else {
        return xdp_action::XDP_ABORTED;
    };
    let host = u32::from(ip.src_addr[3]);
    let outcome = match ip.proto() {
        Ok(IpProto::Udp) if DEVICES.get(host % 3).is_some_and(|it| it.if_index == 1) => {
            DEVICES.redirect(host % 3, 0)
        }
        Ok(IpProto::Udp) => SOCKETS.redirect(ctx.rx_queue_index(), xdp_action::XDP_DROP.into()),
        Ok(IpProto::Tcp) => BY_HOST.redirect(host, xdp_action::XDP_TX.into()),
        _ => PROCESSORS.redirect(0, xdp_action::XDP_PASS.into()),
    };
    outcome.unwrap_or_else(|fallback| fallback)
}

#[xdp(map = "cpumap")]
pub fn on_processor(_: XdpContext) -> u32 {
    xdp_action::XDP_PASS
}

programs::license!();
