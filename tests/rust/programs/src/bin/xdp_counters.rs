//! Counts packets and bytes by protocol and by size.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    macros::{map, xdp},
    maps::{Array, PerCpuArray, PerCpuHashMap},
    programs::XdpContext,
};
use network_types::eth::EthHdr;
use programs::header;

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Totals {
    packets: u64,
    bytes: u64,
}

#[map]
static BY_TYPE: PerCpuHashMap<u16, Totals> = PerCpuHashMap::with_max_entries(16, 0);
#[map]
static BY_SIZE: PerCpuArray<u32> = PerCpuArray::with_max_entries(16, 0);
#[map(name = "LARGEST")]
static MAXIMUM: Array<u64> = Array::pinned(1, 0);

#[xdp]
pub fn count(ctx: XdpContext) -> u32 {
    tally(&ctx).map_or(xdp_action::XDP_ABORTED, |()| xdp_action::XDP_PASS)
}

fn tally(ctx: &XdpContext) -> Option<()> {
    let len = (ctx.data_end() - ctx.data()) as u64;
    let kind = u16::from_be(header::<EthHdr>(ctx, 0).ok()?.ether_type);
    if BY_TYPE.get_ptr(kind).is_none() {
        BY_TYPE.insert(kind, Totals::default(), 0).ok()?;
    }
    let totals = unsafe { &mut *BY_TYPE.get_ptr_mut(kind)? };
    totals.packets += 1;
    totals.bytes += len;
    unsafe { *BY_SIZE.get_ptr_mut(len.checked_ilog2()?)? += 1 };
    let largest = unsafe { &mut *MAXIMUM.get_ptr_mut(0)? };
    *largest = len.max(*largest);
    Some(())
}

programs::license!();
