//! Notes who runs when a clock fires.

#![no_std]
#![no_main]

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns},
    macros::{map, perf_event},
    maps::HashMap,
    programs::PerfEventContext,
};
use programs::is_subject;

#[map]
static SEEN: HashMap<[u8; 16], [u32; 3]> = HashMap::with_max_entries(16, 0);

#[perf_event]
pub fn sample(ctx: PerfEventContext) -> u32 {
    if let Ok(command) = ctx.command()
        && is_subject()
    {
        let (processor, now) = unsafe { (bpf_get_smp_processor_id(), bpf_ktime_get_ns()) };
        let _ = SEEN.insert(
            command,
            [
                processor,
                (now != 0).into(),
                (ctx.pid() != ctx.tgid()).into(),
            ],
            0,
        );
    }
    0
}

programs::license!();
