//! Logs a value of each kind, at each level.

#![no_std]
#![no_main]

use aya_ebpf::{bindings::xdp_action, macros::xdp, programs::XdpContext};
use aya_log_ebpf::{debug, error, info, trace, warn};
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{Ipv4Hdr, Ipv6Hdr},
};
use programs::{Short, header};

#[xdp]
pub fn describe(ctx: XdpContext) -> u32 {
    if try_describe(&ctx).is_err() {
        error!(&ctx, "a short packet");
    }
    xdp_action::XDP_PASS
}

fn try_describe(ctx: &XdpContext) -> Result<(), Short> {
    let eth: &EthHdr = header(ctx, 0)?;
    match eth.ether_type() {
        Ok(EtherType::Ipv4) => {
            let ip: &Ipv4Hdr = header(ctx, EthHdr::LEN)?;
            let scope = if ip.src_addr().is_private() {
                "private"
            } else {
                "public"
            };
            info!(
                ctx,
                "{} {:i} to {:i}, {} over",
                scope,
                ip.src_addr(),
                ip.dst_addr,
                i32::from(ip.tot_len()) - 50
            );
        }
        Ok(EtherType::Ipv6) => {
            let ip: &Ipv6Hdr = header(ctx, EthHdr::LEN)?;
            debug!(ctx, target: "six", "{:i}, flow {:X}", ip.src_addr(), ip.flow_label());
            trace!(ctx, "the loader turns this off");
        }
        _ => warn!(
            ctx,
            "{:mac} sends {:x}, {:x}, {}",
            eth.src_addr,
            u16::from_be(eth.ether_type),
            &eth.dst_addr[..3],
            1.5f32
        ),
    }
    Ok(())
}

programs::license!();
