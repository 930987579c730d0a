//! The world that the helpers describe.

use std::ops::Range;

use crate::Route;

/// What the helpers tell a program about the world. All is zero or empty at first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Environment {
    /// What every clock reads. It does not advance by itself.
    pub time_ns: u64,
    /// The current CPU, which chooses the value of a per-CPU map.
    pub cpu: u32,
    /// The result of `bpf_get_current_pid_tgid`.
    pub pid_tgid: u64,
    /// The result of `bpf_get_current_uid_gid`.
    pub uid_gid: u64,
    /// The result of `bpf_get_current_cgroup_id`.
    pub cgroup_id: u64,
    /// The name that `bpf_get_current_comm` gives.
    pub comm: String,
    /// The state of `bpf_get_prandom_u32`, which each call advances.
    pub random_seed: u64,
    /// The address that `bpf_get_current_task` and its `_btf` form give: see
    /// [`Memory::allocate_kernel`](crate::Memory::allocate_kernel). While it is zero, they give a
    /// task whose every field is zero.
    pub task: u64,
    /// The result of `bpf_get_attach_cookie`.
    pub attach_cookie: u64,
    /// The result of `bpf_get_func_ip`.
    pub func_ip: u64,
    /// How many arguments the traced function has. They are the first words of the context, and
    /// the next word, if there is one, is its result.
    pub func_arg_count: u32,
    /// The return addresses in the kernel, innermost first.
    pub kernel_stack: Vec<u64>,
    /// The return addresses in user space, innermost first.
    pub user_stack: Vec<u64>,
    /// The result of `bpf_get_socket_cookie`.
    pub socket_cookie: u64,
    /// The result of `bpf_get_netns_cookie`.
    pub netns_cookie: u64,
    /// The ids of the cgroups above [`cgroup_id`](Self::cgroup_id), from the root down.
    pub cgroup_ancestors: Vec<u64>,
    /// The device and the inode of the current task's PID namespace.
    pub pid_namespace: (u64, u64),
    /// The task's ids in that namespace, if they differ from [`pid_tgid`](Self::pid_tgid).
    pub namespace_pid_tgid: Option<u64>,
    /// The table that `bpf_fib_lookup` searches.
    pub routes: Vec<Route>,
    /// The kernel's functions, for `%ps`, `%pS` and `%pB`.
    pub symbols: Vec<(Range<u64>, String)>,
}
