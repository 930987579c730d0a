//! The built-in helpers, by their numbers in Linux.
//!
//! What Linux's verifier would refuse is a fault. What fails in Linux at run time gives the same
//! negative `errno`.

mod callbacks;
mod checksum;
mod dynptr;
mod fib;
mod format;
mod maps;
mod packet;
mod records;
mod redirect;
mod skb;
mod stacks;
mod storage;
mod task;
mod tracing;

use crate::context::ContextKind::{Skb, Xdp};
use crate::execute::Stop;
use crate::host::Callee;
use crate::memory::Space;
use crate::random::Random;
use crate::{Cause, Machine, MapKind, ProgramId};

/// It replaces the frame, so the instruction loop handles it.
pub(crate) const TAIL_CALL: i32 = 12;

type Args = [u64; 5];
type Returned = Result<u64, Cause>;

const ENOENT: u64 = -2i64 as u64;
const E2BIG: u64 = -7i64 as u64;
const EAGAIN: u64 = -11i64 as u64;
const ENOMEM: u64 = -12i64 as u64;
const EACCES: u64 = -13i64 as u64;
const EFAULT: u64 = -14i64 as u64;
const EEXIST: u64 = -17i64 as u64;
const EINVAL: u64 = -22i64 as u64;
const ENOSPC: u64 = -28i64 as u64;
const EOPNOTSUPP: u64 = -95i64 as u64;

impl Machine {
    pub(crate) fn call_helper(
        &mut self,
        program: ProgramId,
        number: i32,
        args: Args,
    ) -> Result<u64, Stop> {
        let result = match self.call_host(Callee::Helper(number), args)? {
            Some(result) => result,
            None => self.built_in(program, number, args)?,
        };
        Ok(match &mut self.result_filter {
            Some(filter) => filter(number, result),
            None => result,
        })
    }

    fn built_in(&mut self, program: ProgramId, number: i32, args: Args) -> Result<u64, Stop> {
        Ok(match number {
            1 => self.map_lookup_elem(args)?,
            2 => self.map_update_elem(args)?,
            3 => self.map_delete_elem(args)?,
            4 => self.probe_read(Space::Any, args)?,
            // ktime_get_ns, and its boot, coarse and tai forms
            5 | 125 | 160 | 208 => self.environment.time_ns,
            6 => self.trace_printk(args)?,
            7 => self.get_prandom_u32(),
            8 => self.environment.cpu.into(),
            9 => self.store_bytes(Skb, args)?,
            10 => self.l3_csum_replace(args)?,
            11 => self.l4_csum_replace(args)?,
            13 => self.clone_redirect(args)?,
            14 => self.environment.pid_tgid,
            15 => self.environment.uid_gid,
            16 => self.get_current_comm(args)?,
            18 => self.skb_vlan_push(args)?,
            19 => self.skb_vlan_pop(args)?,
            23 => self.redirect(args)?,
            25 => self.perf_event_output(args)?,
            26 => self.load_bytes(Skb, args)?,
            27 => self.get_stackid(args)?,
            28 => self.csum_diff(args)?,
            // get_current_task, and its _btf form
            35 | 158 => self.current_task(),
            37 => self.current_task_under_cgroup(args)?,
            38 => self.skb_change_tail(args)?,
            39 => self.skb_pull_data(args)?,
            // get_numa_node_id
            42 => 0,
            43 => self.skb_change_head(args)?,
            44 => self.xdp_adjust_head(args)?,
            45 => self.probe_read_str(Space::Any, args)?,
            46 => self.environment.socket_cookie,
            50 => self.skb_adjust_room(args)?,
            51 => self.redirect_map(args)?,
            54 => self.xdp_adjust_meta(args)?,
            65 => self.xdp_adjust_tail(args)?,
            67 => self.get_stack(args)?,
            68 => self.skb_load_bytes_relative(args)?,
            69 => self.fib_lookup(args)?,
            80 => self.environment.cgroup_id,
            81 => self.get_local_storage(args)?,
            87 => self.map_push_elem(args)?,
            88 => self.map_pop_elem(args)?,
            89 => self.map_peek_elem(args)?,
            93 => self.spin_lock(args)?,
            94 => self.spin_unlock(args)?,
            107 => self.storage_get(MapKind::SK_STORAGE, args)?,
            108 => self.storage_delete(MapKind::SK_STORAGE, args)?,
            // probe_read_user and copy_from_user
            112 | 148 => self.probe_read(Space::User, args)?,
            113 => self.probe_read(Space::Kernel, args)?,
            114 => self.probe_read_str(Space::User, args)?,
            115 => self.probe_read_str(Space::Kernel, args)?,
            120 => self.get_ns_current_pid_tgid(args)?,
            122 => self.environment.netns_cookie,
            123 => self.get_current_ancestor_cgroup_id(args),
            130 => self.ringbuf_output(args)?,
            131 => self.ringbuf_reserve(args)?,
            132 => self.ringbuf_finish(args, true)?,
            133 => self.ringbuf_finish(args, false)?,
            134 => self.ringbuf_query(args)?,
            141 => self.get_task_stack(args)?,
            145 => self.storage_get(MapKind::INODE_STORAGE, args)?,
            146 => self.storage_delete(MapKind::INODE_STORAGE, args)?,
            152 => self.redirect_neigh(args)?,
            155 => self.redirect_peer(args)?,
            156 => self.storage_get(MapKind::TASK_STORAGE, args)?,
            157 => self.storage_delete(MapKind::TASK_STORAGE, args)?,
            164 => self.for_each_map_elem(program, args)?,
            165 => self.snprintf(args)?,
            173 => self.environment.func_ip,
            174 => self.environment.attach_cookie,
            177 => self.trace_vprintk(args)?,
            181 => self.bpf_loop(program, args)?,
            182 => self.strncmp(args)?,
            183 => self.get_func_arg(args)?,
            184 => self.get_func_ret(args)?,
            185 => self.environment.func_arg_count.into(),
            // xdp_get_buff_len
            188 => self.packet_data(Xdp, args[0])?.len() as u64,
            189 => self.load_bytes(Xdp, args)?,
            190 => self.store_bytes(Xdp, args)?,
            195 => self.map_lookup_percpu_elem(args)?,
            197 => self.dynptr_from_mem(args)?,
            198 => self.ringbuf_reserve_dynptr(args)?,
            199 => self.ringbuf_finish_dynptr(args, true)?,
            200 => self.ringbuf_finish_dynptr(args, false)?,
            201 => self.dynptr_read(args)?,
            202 => self.dynptr_write(args)?,
            203 => self.dynptr_data(args)?,
            210 => self.storage_get(MapKind::CGRP_STORAGE, args)?,
            211 => self.storage_delete(MapKind::CGRP_STORAGE, args)?,
            _ => return Err(Cause::UnknownHelper(number).into()),
        })
    }

    fn get_prandom_u32(&mut self) -> u64 {
        let mut random = Random(self.environment.random_seed);
        let number = random.next() >> 32;
        self.environment.random_seed = random.0;
        number
    }
}

/// The verifier reads all of a size's register, so garbage in its upper half is not ignored.
fn length(argument: u64) -> usize {
    usize::try_from(argument).unwrap_or(usize::MAX)
}

fn bad_argument(expected: &'static str, found: u64) -> Cause {
    Cause::BadArgument { expected, found }
}
