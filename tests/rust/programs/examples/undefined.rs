//! Does not link.

#![no_std]
#![no_main]

use aya_ebpf::{macros::xdp, programs::XdpContext};

programs::license!();

unsafe extern "C" {
    fn oracle(question: u32) -> u32;
}

#[inline(never)]
fn ask(ctx: &XdpContext) -> u32 {
    let question = ctx.rx_queue_index();
    unsafe { oracle(question) }
}

#[xdp]
pub fn decide(ctx: XdpContext) -> u32 {
    ask(&ctx) & 3
}
