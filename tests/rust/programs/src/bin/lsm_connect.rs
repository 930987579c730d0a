//! Refuses connections to some ports.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{lsm, map},
    maps::HashMap,
    programs::LsmContext,
};
use aya_log_ebpf::warn;

const AF_INET: u16 = 2;

#[repr(C)]
struct SocketAddress {
    family: u16,
    port: u16,
    address: u32,
}

#[map]
static CLOSED: HashMap<u16, u8> = HashMap::with_max_entries(16, 0);

#[lsm(hook = "socket_connect")]
pub fn connect(ctx: LsmContext) -> i32 {
    try_connect(&ctx).unwrap_or_else(|error| error)
}

fn try_connect(ctx: &LsmContext) -> Result<i32, i32> {
    let to = unsafe { &*ctx.arg::<*const SocketAddress>(1) };
    if to.family != AF_INET {
        return Ok(0);
    }
    let port = u16::from_be(to.port);
    if CLOSED.get_ptr(port).is_some() {
        warn!(ctx, "refused {:i}:{}", u32::from_be(to.address), port);
        return Err(-1);
    }
    Ok(0)
}

programs::license!();
