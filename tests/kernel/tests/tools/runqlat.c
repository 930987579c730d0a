#include "vmlinux.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#define SLOTS 26

u64 slots[SLOTS];

struct { __uint(type, BPF_MAP_TYPE_HASH); __type(key, u32); __type(value, u64); __uint(max_entries, 10240); } since SEC(".maps");

struct task_struct___old { long state; } __attribute__((preserve_access_index));

static __always_inline int start_waiting(struct task_struct *task)
{
	u32 pid = task->pid;
	if (pid) {
		u64 now = bpf_ktime_get_ns();
		bpf_map_update_elem(&since, &pid, &now, 0);
	}
	return 0;
}

static __always_inline long state_of(struct task_struct *task)
{
	if (bpf_core_field_exists(task->__state))
		return task->__state;
	return BPF_CORE_READ((struct task_struct___old *)task, state);
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(sched_wakeup, struct task_struct *task) { return start_waiting(task); }
SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(sched_wakeup_new, struct task_struct *task) { return start_waiting(task); }

SEC("tp_btf/sched_switch")
int BPF_PROG(sched_switch, bool preempt, struct task_struct *previous, struct task_struct *next)
{
	if (!state_of(previous))
		start_waiting(previous);
	u32 pid = next->pid;
	u64 *start = bpf_map_lookup_elem(&since, &pid);
	if (!start)
		return 0;
	u64 log = 63 - __builtin_clzll((bpf_ktime_get_ns() - *start) / 1000 | 1);
	__sync_fetch_and_add(&slots[log < SLOTS ? log : SLOTS - 1], 1);
	bpf_map_delete_elem(&since, &pid);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
