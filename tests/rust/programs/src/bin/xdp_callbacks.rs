//! Sums a packet in a loop that the kernel runs, and by its checksum helper.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    cty::c_void,
    helpers::generated::{bpf_csum_diff, bpf_loop, bpf_xdp_load_bytes},
    macros::{map, xdp},
    maps::Array,
    programs::XdpContext,
};
use core::{mem::MaybeUninit, ptr::null_mut};

struct State<'a> {
    ctx: &'a XdpContext,
    sum: u64,
}

#[map]
static TOTALS: Array<u64> = Array::with_max_entries(2, 0);

extern "C" fn add_byte(index: u32, state: *mut State) -> i64 {
    let state = unsafe { &mut *state };
    let mut byte = MaybeUninit::<u8>::uninit();
    if unsafe { bpf_xdp_load_bytes(state.ctx.ctx, index, byte.as_mut_ptr().cast(), 1) } != 0 {
        return 1;
    }
    state.sum += u64::from(unsafe { byte.assume_init() });
    0
}

#[xdp]
pub fn sum(ctx: XdpContext) -> u32 {
    let mut state = State { ctx: &ctx, sum: 0 };
    unsafe { bpf_loop(1500, add_byte as *mut c_void, (&raw mut state).cast(), 0) };
    if let Some(total) = TOTALS.get_ptr_mut(0) {
        unsafe { *total += state.sum };
    }
    if ctx.data() + 32 <= ctx.data_end() {
        let sum = unsafe { bpf_csum_diff(null_mut(), 0, ctx.data() as *mut u32, 32, 0) };
        let _ = TOTALS.set(1, sum as u64 % 0xffff, 0);
    }
    xdp_action::XDP_PASS
}

programs::license!();
