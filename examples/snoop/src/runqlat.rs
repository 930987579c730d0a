//! Measures how long tasks wait for a CPU.

use cranelift_bpf::Result;
use cranelift_bpf::build::Body;
use cranelift_bpf::build::Shape::{U32, U64};
use cranelift_bpf::prelude::*;

/// Slot `n` counts the waits of 2^n microseconds up to twice that. The last takes the longer ones too.
pub const SLOTS: u32 = 26;

/// Counts the waits in the global array `slots`.
pub fn tool(module: &mut BpfModule) -> Result<()> {
    let slots = module.array(U64, SLOTS);
    let slots = module.global("slots", DataKind::Mutable, slots)?;
    let since = module.map("since", MapType::Hash, U32, U64, 10_240)?;

    let start_waiting = |b: &mut Body, task: Value| {
        let pid = b.read(task, "task_struct", "pid");
        let pid = b.ins().ireduce(I32, pid);
        b.if_(pid, |b| {
            let now = b.now();
            b.update(since, pid, now);
        });
    };
    for name in ["sched_wakeup", "sched_wakeup_new"] {
        module.program(name, &format!("tp_btf/{name}"), |b| {
            let task = b.argument(0);
            start_waiting(b, task);
        })?;
    }
    module.program("sched_switch", "tp_btf/sched_switch", |b| {
        let (previous, next) = (b.argument(1), b.argument(2));
        // A task that is still running was preempted, and waits again.
        let state = b.read(previous, "task_struct", "__state|state");
        b.if_else(state, |_| (), |b| start_waiting(b, previous));

        let (key, pid) = (b.temporary(U32), b.read(next, "task_struct", "pid"));
        b.set(key, "", pid);
        let start = b.lookup(since, key);
        b.exit_unless(start, 0);
        let (now, then) = (b.now(), b.get(start, ""));
        let waited = b.ins().isub(now, then);
        let micros = b.ins().udiv_imm_u(waited, 1000);
        let micros = b.ins().bor_imm_u(micros, 1);
        let zeros = b.ins().clz(micros);
        let (log, last) = (b.ins().bxor_imm_u(zeros, 63), b.value(SLOTS - 1));
        let (slots, index) = (b.global(slots), b.ins().umin(log, last));
        let slot = b.element(slots, index);
        b.add(slot, "", 1);
        b.delete(since, key);
    })?;
    Ok(())
}
