//! Reports each file that is opened, and with what result.

use cranelift_bpf::Result;
use cranelift_bpf::build::Shape::{S32, Text, U32, U64};
use cranelift_bpf::prelude::*;

/// Writes a `struct event` to the ring buffer `events` for each call of `open` or `openat`.
pub fn tool(module: &mut BpfModule) -> Result<()> {
    let call = module.record("call", &[("path", U64), ("flags", S32)])?;
    let numbers = [("pid", U32), ("result", S32), ("flags", S32)];
    let texts = [("comm", Text(16)), ("path", Text(256))];
    let event = module.record("event", &[&numbers[..], &texts].concat())?;
    let calls = module.map("calls", MapType::Hash, U32, call, 10_240)?;
    let events = module.ring_buffer("events", 1 << 20)?;

    for (name, first) in [("open", 0), ("openat", 1)] {
        let section = format!("tracepoint/syscalls/sys_enter_{name}");
        module.program(&format!("enter_{name}"), &section, |b| {
            let (call, path, flags) = (b.temporary(call), b.argument(first), b.argument(first + 1));
            b.set(call, "path", path);
            b.set(call, "flags", flags);
            let thread = b.tid();
            b.update(calls, thread, call);
        })?;
        let section = format!("tracepoint/syscalls/sys_exit_{name}");
        module.program(&format!("exit_{name}"), &section, |b| {
            let (thread, ids) = (b.temporary(U32), b.helper(Helper::GetCurrentPidTgid, ()));
            b.set(thread, "", ids);
            let call = b.lookup(calls, thread);
            b.exit_unless(call, 0);
            b.emit(events, event, |b, event| {
                let (pid, result) = (b.ins().ushr_imm_u(ids, 32), b.result());
                let (flags, path) = (b.get(call, "flags"), b.get(call, "path"));
                b.set(event, "pid", pid);
                b.set(event, "result", result);
                b.set(event, "flags", flags);
                let buffer = b.field(event, "path");
                b.copy_user_text(buffer, path);
                let comm = b.field(event, "comm");
                b.copy_comm(comm);
            });
            b.delete(calls, thread);
        })?;
    }
    Ok(())
}
