//! Reports each program that is started, with its arguments.

use cranelift_bpf::Result;
use cranelift_bpf::build::Shape::{Text, U32, U64};
use cranelift_bpf::prelude::*;

const MOST_ARGUMENTS: u32 = 20;

/// Writes a `struct event` to the ring buffer `events` for each call of `execve`.
pub fn tool(module: &mut BpfModule) -> Result<()> {
    let arguments = module.array(Text(128), MOST_ARGUMENTS);
    let numbers = [("pid", U32), ("parent", U32), ("count", U32)];
    let texts = [("path", Text(128)), ("arguments", arguments)];
    let event = module.record("event", &[&numbers[..], &texts].concat())?;
    let events = module.ring_buffer("events", 1 << 20)?;

    module.program(
        "enter_execve",
        "tracepoint/syscalls/sys_enter_execve",
        |b| {
            b.emit(events, event, |b, event| {
                let pid = b.pid();
                b.set(event, "pid", pid);
                let task = b.task();
                let parent = b.read(task, "task_struct", "real_parent->tgid");
                b.set(event, "parent", parent);
                let (buffer, path) = (b.field(event, "path"), b.argument(0));
                b.copy_user_text(buffer, path);

                b.set(event, "count", 0);
                let (buffers, list) = (b.field(event, "arguments"), b.argument(1));
                b.repeat(MOST_ARGUMENTS, |b, index| {
                    let offset = b.ins().imul_imm_u(index, 8);
                    let address = b.ins().iadd(list, offset);
                    let argument = b.load_user(U64, address);
                    b.break_unless(argument);
                    let buffer = b.element(buffers, index);
                    b.copy_user_text(buffer, argument);
                    let count = b.ins().iadd_imm_u(index, 1);
                    b.set(event, "count", count);
                });
            });
        },
    )?;
    Ok(())
}
