//! Meters and filters the datagrams of a control group.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{cgroup_skb, map},
    maps::{Array, HashMap},
    programs::SkBuffContext,
};
use network_types::{
    ip::{IpProto, Ipv4Hdr},
    udp::UdpHdr,
};

#[map]
static CLOSED: HashMap<u16, u32> = HashMap::with_max_entries(16, 0);
#[map]
static BYTES: Array<u64> = Array::with_max_entries(1, 0);

fn port(ctx: &SkBuffContext) -> Option<u16> {
    let ip: Ipv4Hdr = ctx.load(0).ok()?;
    matches!(ip.proto(), Ok(IpProto::Udp))
        .then(|| ctx.load::<UdpHdr>(ip.ihl().into()))?
        .ok()
        .map(|udp| udp.dst_port())
}

#[cgroup_skb(egress)]
pub fn egress(ctx: SkBuffContext) -> i32 {
    let refusals = port(&ctx).and_then(|port| CLOSED.get_ptr_mut(port));
    refusals
        .inspect(|&count| unsafe { *count += 1 })
        .is_none()
        .into()
}

#[cgroup_skb]
pub fn ingress(ctx: SkBuffContext) -> i32 {
    if let (Some(_), Some(bytes)) = (port(&ctx), BYTES.get_ptr_mut(0)) {
        unsafe { *bytes += u64::from(ctx.len()) };
    }
    1
}

programs::license!();
