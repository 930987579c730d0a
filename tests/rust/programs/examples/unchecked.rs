//! Earns a warning, unless guards are on.

#![no_std]
#![no_main]

use aya_ebpf::{macros::xdp, programs::XdpContext};

programs::license!();

#[xdp]
pub fn peek(ctx: XdpContext) -> u32 {
    let start = ctx.data() as *const u8;
    u32::from(unsafe { *start.add(20) } & 3)
}
