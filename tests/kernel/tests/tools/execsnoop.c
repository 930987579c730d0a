#include "vmlinux.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define MOST_ARGUMENTS 20

struct event { u32 pid, parent, count; char path[128]; char arguments[MOST_ARGUMENTS][128]; };

struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 1 << 20); } events SEC(".maps");

SEC("tracepoint/syscalls/sys_enter_execve")
int enter_execve(struct syscall_trace_enter *context)
{
	struct event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
	if (!event)
		return 0;
	event->pid = bpf_get_current_pid_tgid() >> 32;
	struct task_struct *task = (void *)bpf_get_current_task();
	event->parent = BPF_CORE_READ(task, real_parent, tgid);
	bpf_probe_read_user_str(event->path, sizeof(event->path), (void *)context->args[0]);

	const char **list = (void *)context->args[1];
	event->count = 0;
#pragma nounroll
	for (int index = 0; index < MOST_ARGUMENTS; index++) {
		const char *argument;
		bpf_probe_read_user(&argument, sizeof(argument), &list[index]);
		if (!argument)
			break;
		bpf_probe_read_user_str(event->arguments[index], sizeof(event->arguments[0]), argument);
		event->count = index + 1;
	}
	bpf_ringbuf_submit(event, 0);
	return 0;
}

char LICENSE[] SEC("license") = "GPL";
