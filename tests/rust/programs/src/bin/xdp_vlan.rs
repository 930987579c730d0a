//! Takes the tag off a tagged packet, and tags the others.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action, helpers::bpf_xdp_adjust_head, macros::xdp, programs::XdpContext,
};
use network_types::{
    eth::{EthHdr, EtherType},
    vlan::VlanHdr,
};
use programs::{Short, header, ptr_at};

#[xdp]
pub fn toggle(ctx: XdpContext) -> u32 {
    try_toggle(&ctx).map_or(xdp_action::XDP_ABORTED, |()| xdp_action::XDP_TX)
}

fn move_head(ctx: &XdpContext, delta: i32) -> Result<(), Short> {
    match unsafe { bpf_xdp_adjust_head(ctx.ctx, delta) } {
        0 => Ok(()),
        _ => Err(Short),
    }
}

fn try_toggle(ctx: &XdpContext) -> Result<(), Short> {
    let mut eth = *header::<EthHdr>(ctx, 0)?;
    if let Ok(EtherType::Ieee8021q) = eth.ether_type() {
        eth.ether_type = header::<VlanHdr>(ctx, EthHdr::LEN)?.ether_type;
        move_head(ctx, VlanHdr::LEN as i32)?;
    } else {
        move_head(ctx, -(VlanHdr::LEN as i32))?;
        let tag = VlanHdr {
            tci: 100u16.to_be_bytes(),
            ether_type: eth.ether_type,
        };
        unsafe { ptr_at::<VlanHdr>(ctx, EthHdr::LEN)?.write(tag) };
        eth.ether_type = EtherType::Ieee8021q.into();
    }
    unsafe { ptr_at::<EthHdr>(ctx, 0)?.write(eth) };
    Ok(())
}

programs::license!();
