//! Reports the files that are opened, with the result.

#![no_std]
#![no_main]

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_pid_tgid, bpf_probe_read_user_str_bytes},
    macros::{map, tracepoint},
    maps::{HashMap, RingBuf},
    programs::TracePointContext,
};
use programs::is_subject;

#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    path: usize,
    flags: u64,
}

#[repr(C)]
struct Event {
    command: [u8; 16],
    flags: u32,
    error: i32,
    uid: u32,
    len: u32,
    path: [u8; 64],
}

#[map]
static CALLS: HashMap<u64, Call> = HashMap::with_max_entries(64, 0);
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

#[tracepoint]
pub fn enter(ctx: TracePointContext) -> u32 {
    try_enter(&ctx).map_or(1, |()| 0)
}

fn try_enter(ctx: &TracePointContext) -> Result<(), i32> {
    if is_subject() {
        let call = unsafe {
            Call {
                path: ctx.read_at(24)?,
                flags: ctx.read_at(32)?,
            }
        };
        CALLS.insert(bpf_get_current_pid_tgid(), call, 0)?;
    }
    Ok(())
}

#[tracepoint(category = "syscalls", name = "sys_exit_openat")]
pub fn exit(ctx: TracePointContext) -> u32 {
    try_exit(&ctx).map_or(1, |()| 0)
}

fn try_exit(ctx: &TracePointContext) -> Result<(), i32> {
    let thread = bpf_get_current_pid_tgid();
    let call = *unsafe { CALLS.get(thread) }.ok_or(0)?;
    CALLS.remove(thread)?;
    let result: i64 = unsafe { ctx.read_at(16)? };
    let command = ctx.command()?;
    let mut entry = EVENTS.reserve::<Event>(0).ok_or(0)?;
    let event = entry.write(Event {
        command,
        flags: call.flags as u32,
        error: result.min(0) as i32,
        uid: ctx.uid(),
        len: 0,
        path: [0; 64],
    });
    match unsafe { bpf_probe_read_user_str_bytes(call.path as *const u8, &mut event.path) } {
        Ok(path) => {
            event.len = path.len() as u32;
            entry.submit(0);
        }
        Err(_) => entry.discard(0),
    }
    Ok(())
}

programs::license!();
