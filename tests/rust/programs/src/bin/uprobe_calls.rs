//! Follows the calls of one of the driver's functions.

#![no_std]
#![no_main]

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_probe_read_user, bpf_probe_read_user_buf, bpf_strncmp},
    macros::{map, uprobe, uretprobe},
    maps::{Array, HashMap, StackTrace},
    programs::{ProbeContext, RetProbeContext, tracing::StackIdContext},
};
use aya_log_ebpf::info;

#[map]
static STARTED: HashMap<u32, [u8; 8]> = HashMap::with_max_entries(16, 0);
#[map]
static RESULTS: HashMap<[u8; 8], u64> = HashMap::with_max_entries(16, 0);
#[map]
static STACKS: StackTrace = StackTrace::with_max_entries(64, 0);
#[map]
static TRACED: Array<u32> = Array::with_max_entries(1, 0);

#[uprobe]
pub fn called(ctx: ProbeContext) -> u32 {
    try_called(&ctx).map_or(1, |()| 0)
}

fn try_called(ctx: &ProbeContext) -> Option<()> {
    let (text, len): (*const u8, usize) = (ctx.arg(0)?, ctx.arg(1)?);
    let mut start = [0; 8];
    unsafe { bpf_probe_read_user_buf(text, start.get_mut(..len.min(7))?).ok()? };
    if bpf_strncmp(&start, c"secret").is_eq() {
        return None;
    }
    let last = unsafe { bpf_probe_read_user(text.add(len.checked_sub(1)?)).ok()? };
    info!(ctx, "{} bytes, ending in {:x}", len, last);
    if ctx
        .get_stackid(&STACKS, aya_ebpf::bindings::BPF_F_USER_STACK.into())
        .is_ok()
    {
        unsafe { *TRACED.get_ptr_mut(0)? += 1 };
    }
    STARTED.insert(ctx.pid(), start, 0).ok()
}

#[uretprobe]
pub fn returned(ctx: RetProbeContext) -> u32 {
    if let Some(start) = unsafe { STARTED.get(ctx.pid()) } {
        let _ = RESULTS.insert(start, ctx.ret::<u64>(), 0);
        let _ = STARTED.remove(ctx.pid());
    }
    0
}

programs::license!();
