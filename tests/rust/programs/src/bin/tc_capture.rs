//! Sends the start of each packet to user space.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::TC_ACT_PIPE,
    macros::{classifier, map},
    maps::{CgroupArray, PerfEventArray, RingBuf},
    programs::TcContext,
};

#[repr(C)]
struct Summary {
    len: u32,
    protocol: u32,
    control: u32,
}

#[map]
static SUMMARIES: PerfEventArray<Summary> = PerfEventArray::new(0);
#[map]
static STARTS: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
static TRUSTED: CgroupArray = CgroupArray::with_max_entries(1, 0);

#[classifier]
pub fn capture(mut ctx: TcContext) -> i32 {
    if ctx.skb_under_cgroup(&TRUSTED, 0) == Ok(true) || ctx.pull_data(ctx.len()).is_err() {
        return TC_ACT_PIPE;
    }
    ctx.cb_mut()[1] = ctx.len().rotate_right(3).swap_bytes();
    let summary = Summary {
        len: ctx.len(),
        protocol: ctx.skb.protocol(),
        control: ctx.cb()[1],
    };
    SUMMARIES.output(&ctx, summary, 0);
    if let Some(mut entry) = STARTS.reserve::<[u8; 36]>(0) {
        match ctx.load(0) {
            Ok(start) => {
                entry.write(start);
                entry.submit(0);
            }
            Err(_) => entry.discard(0),
        }
    }
    TC_ACT_PIPE
}

programs::license!();
