//! Logs a path of any length from a buffer for each processor.

#![no_std]
#![no_main]

use aya_ebpf::{
    helpers::bpf_probe_read_user_str_bytes,
    macros::{map, tracepoint},
    maps::PerCpuArray,
    programs::TracePointContext,
};
use aya_log_ebpf::info;
use programs::is_subject;

#[repr(C)]
struct Buffer {
    bytes: [u8; 1024],
}

#[map]
static BUFFER: PerCpuArray<Buffer> = PerCpuArray::with_max_entries(1, 0);

#[tracepoint]
pub fn opened(ctx: TracePointContext) -> u32 {
    try_opened(ctx).unwrap_or_else(|error| error as u32)
}

fn try_opened(ctx: TracePointContext) -> Result<u32, i32> {
    if !is_subject() {
        return Ok(0);
    }
    let buffer = unsafe { &mut *BUFFER.get_ptr_mut(0).ok_or(0)? };
    let path = unsafe {
        let bytes = bpf_probe_read_user_str_bytes(ctx.read_at(24)?, &mut buffer.bytes)?;
        core::str::from_utf8_unchecked(bytes)
    };
    if !path.starts_with("/proc/") {
        info!(&ctx, "opens {}", path);
    }
    Ok(0)
}

programs::license!();
