//! Reports each new directory through a perf buffer.

#![no_std]
#![no_main]

use aya_ebpf::{
    helpers::{bpf_probe_read_kernel, bpf_probe_read_kernel_str_bytes},
    macros::{kprobe, kretprobe, map},
    maps::{PerCpuArray, PerfEventArray, PerfEventByteArray},
    programs::{ProbeContext, RetProbeContext},
};
use programs::is_subject;

#[repr(C)]
struct Filename {
    name: *const u8,
}

#[map]
static SCRATCH: PerCpuArray<[u8; 256]> = PerCpuArray::with_max_entries(1, 0);
#[map]
static NAMES: PerfEventByteArray = PerfEventByteArray::new(0);
#[map]
static RESULTS: PerfEventArray<i32> = PerfEventArray::new(0);

#[kprobe]
pub fn called(ctx: ProbeContext) -> u32 {
    u32::from(is_subject() && report(&ctx).is_err())
}

fn report(ctx: &ProbeContext) -> Result<(), i32> {
    let filename: *const Filename = ctx.arg(1).ok_or(1)?;
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(0).ok_or(1)? };
    let name = unsafe { bpf_probe_read_kernel(&raw const (*filename).name)? };
    NAMES.output(
        ctx,
        unsafe { bpf_probe_read_kernel_str_bytes(name, scratch)? },
        0,
    );
    Ok(())
}

#[kretprobe]
pub fn returned(ctx: RetProbeContext) -> u32 {
    if is_subject() {
        RESULTS.output(&ctx, ctx.ret::<i32>(), 0);
    }
    0
}

programs::license!();
