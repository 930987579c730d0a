#include "vmlinux.h"
#include <bpf/bpf_helpers.h>

struct call { const char *path; int flags; };
struct event { u32 pid; int result; int flags; char comm[16]; char path[256]; };

struct { __uint(type, BPF_MAP_TYPE_HASH); __type(key, u32); __type(value, struct call); __uint(max_entries, 10240); } calls SEC(".maps");
struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 1 << 20); } events SEC(".maps");

static __always_inline int enter(const char *path, int flags)
{
	struct call call = {};
	call.path = path;
	call.flags = flags;
	u32 thread = bpf_get_current_pid_tgid();
	bpf_map_update_elem(&calls, &thread, &call, 0);
	return 0;
}

static __always_inline int leave(struct syscall_trace_exit *context)
{
	u64 ids = bpf_get_current_pid_tgid();
	u32 thread = ids;
	struct call *call = bpf_map_lookup_elem(&calls, &thread);
	if (!call)
		return 0;
	struct event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
	if (event) {
		event->pid = ids >> 32;
		event->result = context->ret;
		event->flags = call->flags;
		bpf_probe_read_user_str(event->path, sizeof(event->path), call->path);
		bpf_get_current_comm(event->comm, sizeof(event->comm));
		bpf_ringbuf_submit(event, 0);
	}
	bpf_map_delete_elem(&calls, &thread);
	return 0;
}

SEC("tracepoint/syscalls/sys_enter_open")
int enter_open(struct syscall_trace_enter *context) { return enter((void *)context->args[0], context->args[1]); }
SEC("tracepoint/syscalls/sys_enter_openat")
int enter_openat(struct syscall_trace_enter *context) { return enter((void *)context->args[1], context->args[2]); }
SEC("tracepoint/syscalls/sys_exit_open")
int exit_open(struct syscall_trace_exit *context) { return leave(context); }
SEC("tracepoint/syscalls/sys_exit_openat")
int exit_openat(struct syscall_trace_exit *context) { return leave(context); }

char LICENSE[] SEC("license") = "GPL";
