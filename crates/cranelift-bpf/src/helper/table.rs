//! Every helper of Linux. Numbers and types are those of its `uapi/linux/bpf.h`.

use cranelift_bpf_codegen::facts::{Argument, Outcome};

use super::Row;
use crate::KernelVersion;

macro_rules! helpers {
    ($($number:literal $variant:ident $name:literal ($($argument:ident),*) -> $outcome:ident,
       since ($major:literal, $minor:literal);)*) => {
        /// A numbered function that the kernel offers to BPF programs. See `bpf-helpers(7)`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Helper {
            $(
                #[doc = concat!("`bpf_", $name, "`, since Linux ", $major, ".", $minor, ".")]
                $variant = $number,
            )*
        }

        impl Helper {
            /// Every helper, in order of number.
            pub const ALL: &[Helper] = &[$(Helper::$variant),*];
        }

        /// In the order of [`Helper::ALL`].
        pub(super) static ROWS: &[Row] = &[$(Row {
            name: $name,
            arguments: &[$(Argument::$argument),*],
            outcome: Outcome::$outcome,
            first_kernel: KernelVersion::new($major, $minor),
        }),*];
    };
}

helpers! {
    1 MapLookupElem "map_lookup_elem" (Map, Key) -> Value, since (3, 19);
    2 MapUpdateElem "map_update_elem" (Map, Key, Value, I64) -> I64, since (3, 19);
    3 MapDeleteElem "map_delete_elem" (Map, Key) -> I64, since (3, 19);
    4 ProbeRead "probe_read" (Output, Bounded32, I64) -> I64, since (4, 1);
    5 KtimeGetNs "ktime_get_ns" () -> I64, since (4, 1);
    6 TracePrintk "trace_printk" (Input, Size32) -> I64, since (4, 1);
    7 GetPrandomU32 "get_prandom_u32" () -> I32, since (4, 1);
    8 GetSmpProcessorId "get_smp_processor_id" () -> I32, since (4, 1);
    9 SkbStoreBytes "skb_store_bytes" (Context, I32, Input, Size32, I64) -> I64, since (4, 1);
    10 L3CsumReplace "l3_csum_replace" (Context, I32, I64, I64, I64) -> I64, since (4, 1);
    11 L4CsumReplace "l4_csum_replace" (Context, I32, I64, I64, I64) -> I64, since (4, 1);
    12 TailCall "tail_call" (Context, Map, I32) -> I64, since (4, 2);
    13 CloneRedirect "clone_redirect" (Context, I32, I64) -> I64, since (4, 2);
    14 GetCurrentPidTgid "get_current_pid_tgid" () -> I64, since (4, 2);
    15 GetCurrentUidGid "get_current_uid_gid" () -> I64, since (4, 2);
    16 GetCurrentComm "get_current_comm" (Buffer, Size32) -> I64, since (4, 2);
    17 GetCgroupClassid "get_cgroup_classid" (Context) -> I32, since (4, 3);
    18 SkbVlanPush "skb_vlan_push" (Context, I16, I16) -> I64, since (4, 3);
    19 SkbVlanPop "skb_vlan_pop" (Context) -> I64, since (4, 3);
    20 SkbGetTunnelKey "skb_get_tunnel_key" (Context, Buffer, Size32, I64) -> I64, since (4, 3);
    21 SkbSetTunnelKey "skb_set_tunnel_key" (Context, Input, Size32, I64) -> I64, since (4, 3);
    22 PerfEventRead "perf_event_read" (Map, I64) -> I64, since (4, 3);
    23 Redirect "redirect" (I32, I64) -> Verdict, since (4, 4);
    24 GetRouteRealm "get_route_realm" (Context) -> I32, since (4, 4);
    25 PerfEventOutput "perf_event_output" (Context, Map, I64, Input, Bounded64) -> I64, since (4, 4);
    26 SkbLoadBytes "skb_load_bytes" (Context, I32, Output, Size32) -> I64, since (4, 5);
    27 GetStackid "get_stackid" (Context, Map, I64) -> I64, since (4, 6);
    28 CsumDiff "csum_diff" (Input, Bounded32, Input, Bounded32, I32) -> I64, since (4, 6);
    29 SkbGetTunnelOpt "skb_get_tunnel_opt" (Context, Buffer, Size32) -> I64, since (4, 6);
    30 SkbSetTunnelOpt "skb_set_tunnel_opt" (Context, Input, Size32) -> I64, since (4, 6);
    31 SkbChangeProto "skb_change_proto" (Context, I16, I64) -> I64, since (4, 8);
    32 SkbChangeType "skb_change_type" (Context, I32) -> I64, since (4, 8);
    33 SkbUnderCgroup "skb_under_cgroup" (Context, Map, I32) -> I64, since (4, 8);
    34 GetHashRecalc "get_hash_recalc" (Context) -> I32, since (4, 8);
    35 GetCurrentTask "get_current_task" () -> I64, since (4, 8);
    36 ProbeWriteUser "probe_write_user" (I64, Input, Size32) -> I64, since (4, 8);
    37 CurrentTaskUnderCgroup "current_task_under_cgroup" (Map, I32) -> I64, since (4, 9);
    38 SkbChangeTail "skb_change_tail" (Context, I32, I64) -> I64, since (4, 9);
    39 SkbPullData "skb_pull_data" (Context, I32) -> I64, since (4, 9);
    40 CsumUpdate "csum_update" (Context, I32) -> I64, since (4, 9);
    41 SetHashInvalid "set_hash_invalid" (Context) -> Nothing, since (4, 9);
    42 GetNumaNodeId "get_numa_node_id" () -> I64, since (4, 10);
    43 SkbChangeHead "skb_change_head" (Context, I32, I64) -> I64, since (4, 10);
    44 XdpAdjustHead "xdp_adjust_head" (Context, I32) -> I64, since (4, 10);
    45 ProbeReadStr "probe_read_str" (Buffer, Bounded32, I64) -> I64, since (4, 11);
    46 GetSocketCookie "get_socket_cookie" (I64) -> I64, since (4, 12);
    47 GetSocketUid "get_socket_uid" (Context) -> I32, since (4, 12);
    48 SetHash "set_hash" (Context, I32) -> I64, since (4, 13);
    49 Setsockopt "setsockopt" (I64, I32, I32, Input, Size32) -> I64, since (4, 13);
    50 SkbAdjustRoom "skb_adjust_room" (Context, I32, I32, I64) -> I64, since (4, 13);
    51 RedirectMap "redirect_map" (Map, I64, I64) -> Verdict, since (4, 14);
    52 SkRedirectMap "sk_redirect_map" (Context, Map, I32, I64) -> Verdict, since (4, 14);
    53 SockMapUpdate "sock_map_update" (Context, Map, Key, I64) -> I64, since (4, 14);
    54 XdpAdjustMeta "xdp_adjust_meta" (Context, I32) -> I64, since (4, 15);
    55 PerfEventReadValue "perf_event_read_value" (Map, I64, Buffer, Size32) -> I64, since (4, 15);
    56 PerfProgReadValue "perf_prog_read_value" (Context, Buffer, Size32) -> I64, since (4, 15);
    57 Getsockopt "getsockopt" (I64, I32, I32, Buffer, Size32) -> I64, since (4, 15);
    58 OverrideReturn "override_return" (I64, I64) -> I64, since (4, 16);
    59 SockOpsCbFlagsSet "sock_ops_cb_flags_set" (Context, I32) -> I64, since (4, 16);
    60 MsgRedirectMap "msg_redirect_map" (Context, Map, I32, I64) -> Verdict, since (4, 17);
    61 MsgApplyBytes "msg_apply_bytes" (Context, I32) -> I64, since (4, 17);
    62 MsgCorkBytes "msg_cork_bytes" (Context, I32) -> I64, since (4, 17);
    63 MsgPullData "msg_pull_data" (Context, I32, I32, I64) -> I64, since (4, 17);
    64 Bind "bind" (Context, Input, Size32) -> I64, since (4, 17);
    65 XdpAdjustTail "xdp_adjust_tail" (Context, I32) -> I64, since (4, 18);
    66 SkbGetXfrmState "skb_get_xfrm_state" (Context, I32, Buffer, Size32, I64) -> I64, since (4, 18);
    67 GetStack "get_stack" (Context, Buffer, Bounded32, I64) -> I64, since (4, 18);
    68 SkbLoadBytesRelative "skb_load_bytes_relative" (Context, I32, Buffer, Size32, I32) -> I64, since (4, 18);
    69 FibLookup "fib_lookup" (Context, Buffer, Size32, I32) -> I64, since (4, 18);
    70 SockHashUpdate "sock_hash_update" (Context, Map, Key, I64) -> I64, since (4, 18);
    71 MsgRedirectHash "msg_redirect_hash" (Context, Map, Key, I64) -> Verdict, since (4, 18);
    72 SkRedirectHash "sk_redirect_hash" (Context, Map, Key, I64) -> Verdict, since (4, 18);
    73 LwtPushEncap "lwt_push_encap" (Context, I32, Input, Size32) -> I64, since (4, 18);
    74 LwtSeg6StoreBytes "lwt_seg6_store_bytes" (Context, I32, Input, Size32) -> I64, since (4, 18);
    75 LwtSeg6AdjustSrh "lwt_seg6_adjust_srh" (Context, I32, I32) -> I64, since (4, 18);
    76 LwtSeg6Action "lwt_seg6_action" (Context, I32, Input, Size32) -> I64, since (4, 18);
    77 RcRepeat "rc_repeat" (I64) -> I64, since (4, 18);
    78 RcKeydown "rc_keydown" (I64, I32, I64, I32) -> I64, since (4, 18);
    79 SkbCgroupId "skb_cgroup_id" (Context) -> I64, since (4, 18);
    80 GetCurrentCgroupId "get_current_cgroup_id" () -> I64, since (4, 18);
    81 GetLocalStorage "get_local_storage" (Map, Bounded64) -> SureValue, since (4, 19);
    82 SkSelectReuseport "sk_select_reuseport" (Context, Map, Key, I64) -> I64, since (4, 19);
    83 SkbAncestorCgroupId "skb_ancestor_cgroup_id" (Context, I32) -> I64, since (4, 19);
    84 SkLookupTcp "sk_lookup_tcp" (Context, Input, Size32, I64, I64) -> NullableObject, since (4, 20);
    85 SkLookupUdp "sk_lookup_udp" (Context, Input, Size32, I64, I64) -> NullableObject, since (4, 20);
    86 SkRelease "sk_release" (Pointer) -> I64, since (4, 20);
    87 MapPushElem "map_push_elem" (Map, Value, I64) -> I64, since (4, 20);
    88 MapPopElem "map_pop_elem" (Map, ValueOut) -> I64, since (4, 20);
    89 MapPeekElem "map_peek_elem" (Map, Pointer) -> I64, since (4, 20);
    90 MsgPushData "msg_push_data" (Context, I32, I32, I64) -> I64, since (4, 20);
    91 MsgPopData "msg_pop_data" (Context, I32, I32, I64) -> I64, since (5, 0);
    92 RcPointerRel "rc_pointer_rel" (I64, I32, I32) -> I64, since (5, 0);
    93 SpinLock "spin_lock" (Pointer) -> I64, since (5, 1);
    94 SpinUnlock "spin_unlock" (Pointer) -> I64, since (5, 1);
    95 SkFullsock "sk_fullsock" (Pointer) -> NullableObject, since (5, 1);
    96 TcpSock "tcp_sock" (Pointer) -> NullableObject, since (5, 1);
    97 SkbEcnSetCe "skb_ecn_set_ce" (Context) -> I64, since (5, 1);
    98 GetListenerSock "get_listener_sock" (Pointer) -> NullableObject, since (5, 1);
    99 SkcLookupTcp "skc_lookup_tcp" (Context, Input, Size32, I64, I64) -> NullableObject, since (5, 2);
    100 TcpCheckSyncookie "tcp_check_syncookie" (Pointer, Input, Size32, Input, Size32) -> I64, since (5, 2);
    101 SysctlGetName "sysctl_get_name" (I64, Buffer, Size64, I64) -> I64, since (5, 2);
    102 SysctlGetCurrentValue "sysctl_get_current_value" (I64, Buffer, Size64) -> I64, since (5, 2);
    103 SysctlGetNewValue "sysctl_get_new_value" (I64, Buffer, Size64) -> I64, since (5, 2);
    104 SysctlSetNewValue "sysctl_set_new_value" (I64, Input, Size64) -> I64, since (5, 2);
    105 Strtol "strtol" (Input, Size64, I64, Pointer) -> I64, since (5, 2);
    106 Strtoul "strtoul" (Input, Size64, I64, Pointer) -> I64, since (5, 2);
    107 SkStorageGet "sk_storage_get" (Map, I64, I64, I64) -> Value, since (5, 2);
    108 SkStorageDelete "sk_storage_delete" (Map, I64) -> I64, since (5, 2);
    109 SendSignal "send_signal" (I32) -> I64, since (5, 3);
    110 TcpGenSyncookie "tcp_gen_syncookie" (Pointer, Input, Size32, Input, Size32) -> I64, since (5, 4);
    111 SkbOutput "skb_output" (I64, Map, I64, Input, Bounded64) -> I64, since (5, 5);
    112 ProbeReadUser "probe_read_user" (Output, Bounded32, I64) -> I64, since (5, 5);
    113 ProbeReadKernel "probe_read_kernel" (Output, Bounded32, I64) -> I64, since (5, 5);
    114 ProbeReadUserStr "probe_read_user_str" (Buffer, Bounded32, I64) -> I64, since (5, 5);
    115 ProbeReadKernelStr "probe_read_kernel_str" (Buffer, Bounded32, I64) -> I64, since (5, 5);
    116 TcpSendAck "tcp_send_ack" (I64, I32) -> I64, since (5, 6);
    117 SendSignalThread "send_signal_thread" (I32) -> I64, since (5, 6);
    118 Jiffies64 "jiffies64" () -> I64, since (5, 6);
    119 ReadBranchRecords "read_branch_records" (Context, I64, Bounded32, I64) -> I64, since (5, 7);
    120 GetNsCurrentPidTgid "get_ns_current_pid_tgid" (I64, I64, Buffer, Size32) -> I64, since (5, 7);
    121 XdpOutput "xdp_output" (I64, Map, I64, Input, Bounded64) -> I64, since (5, 7);
    122 GetNetnsCookie "get_netns_cookie" (I64) -> I64, since (5, 7);
    123 GetCurrentAncestorCgroupId "get_current_ancestor_cgroup_id" (I32) -> I64, since (5, 7);
    124 SkAssign "sk_assign" (Context, I64, I64) -> I64, since (5, 7);
    125 KtimeGetBootNs "ktime_get_boot_ns" () -> I64, since (5, 8);
    126 SeqPrintf "seq_printf" (I64, Input, Size32, Input, Bounded32) -> I64, since (5, 8);
    127 SeqWrite "seq_write" (I64, Input, Bounded32) -> I64, since (5, 8);
    128 SkCgroupId "sk_cgroup_id" (I64) -> I64, since (5, 8);
    129 SkAncestorCgroupId "sk_ancestor_cgroup_id" (I64, I32) -> I64, since (5, 8);
    130 RingbufOutput "ringbuf_output" (Map, Input, Bounded64, I64) -> I64, since (5, 8);
    131 RingbufReserve "ringbuf_reserve" (Map, Bounded64, I64) -> Bytes, since (5, 8);
    132 RingbufSubmit "ringbuf_submit" (Pointer, I64) -> Nothing, since (5, 8);
    133 RingbufDiscard "ringbuf_discard" (Pointer, I64) -> Nothing, since (5, 8);
    134 RingbufQuery "ringbuf_query" (Map, I64) -> I64, since (5, 8);
    135 CsumLevel "csum_level" (Context, I64) -> I64, since (5, 8);
    136 SkcToTcp6Sock "skc_to_tcp6_sock" (I64) -> NullableObject, since (5, 9);
    137 SkcToTcpSock "skc_to_tcp_sock" (I64) -> NullableObject, since (5, 9);
    138 SkcToTcpTimewaitSock "skc_to_tcp_timewait_sock" (I64) -> NullableObject, since (5, 9);
    139 SkcToTcpRequestSock "skc_to_tcp_request_sock" (I64) -> NullableObject, since (5, 9);
    140 SkcToUdp6Sock "skc_to_udp6_sock" (I64) -> NullableObject, since (5, 9);
    141 GetTaskStack "get_task_stack" (I64, Buffer, Bounded32, I64) -> I64, since (5, 9);
    142 LoadHdrOpt "load_hdr_opt" (Context, Buffer, Size32, I64) -> I64, since (5, 10);
    143 StoreHdrOpt "store_hdr_opt" (Context, Input, Size32, I64) -> I64, since (5, 10);
    144 ReserveHdrOpt "reserve_hdr_opt" (Context, I32, I64) -> I64, since (5, 10);
    145 InodeStorageGet "inode_storage_get" (Map, I64, I64, I64) -> Value, since (5, 10);
    146 InodeStorageDelete "inode_storage_delete" (Map, I64) -> I32, since (5, 10);
    147 DPath "d_path" (I64, Buffer, Bounded32) -> I64, since (5, 10);
    148 CopyFromUser "copy_from_user" (Buffer, Bounded32, I64) -> I64, since (5, 10);
    149 SnprintfBtf "snprintf_btf" (Buffer, Size32, Input, Size32, I64) -> I64, since (5, 10);
    150 SeqPrintfBtf "seq_printf_btf" (I64, I64, Bounded32, I64) -> I64, since (5, 10);
    151 SkbCgroupClassid "skb_cgroup_classid" (Context) -> I64, since (5, 10);
    152 RedirectNeigh "redirect_neigh" (I32, Buffer, Bounded32, I64) -> Verdict, since (5, 10);
    153 PerCpuPtr "per_cpu_ptr" (I64, I32) -> NullableObject, since (5, 10);
    154 ThisCpuPtr "this_cpu_ptr" (I64) -> Object, since (5, 10);
    155 RedirectPeer "redirect_peer" (I32, I64) -> Verdict, since (5, 10);
    156 TaskStorageGet "task_storage_get" (Map, I64, I64, I64) -> Value, since (5, 11);
    157 TaskStorageDelete "task_storage_delete" (Map, I64) -> I64, since (5, 11);
    158 GetCurrentTaskBtf "get_current_task_btf" () -> Object, since (5, 11);
    159 BprmOptsSet "bprm_opts_set" (I64, I64) -> I64, since (5, 11);
    160 KtimeGetCoarseNs "ktime_get_coarse_ns" () -> I64, since (5, 11);
    161 ImaInodeHash "ima_inode_hash" (I64, Buffer, Size32) -> I64, since (5, 11);
    162 SockFromFile "sock_from_file" (I64) -> NullableObject, since (5, 11);
    163 CheckMtu "check_mtu" (Context, I32, Pointer, I32, I64) -> I64, since (5, 12);
    164 ForEachMapElem "for_each_map_elem" (Map, Callback, I64, I64) -> I64, since (5, 13);
    165 Snprintf "snprintf" (Buffer, Bounded32, Pointer, Input, Bounded32) -> I64, since (5, 13);
    166 SysBpf "sys_bpf" (I32, I64, Bounded32) -> I64, since (5, 14);
    167 BtfFindByNameKind "btf_find_by_name_kind" (I64, Bounded32, I32, I32) -> I64, since (5, 14);
    168 SysClose "sys_close" (I32) -> I64, since (5, 14);
    169 TimerInit "timer_init" (Pointer, Map, I64) -> I64, since (5, 15);
    170 TimerSetCallback "timer_set_callback" (Pointer, Deferred) -> I64, since (5, 15);
    171 TimerStart "timer_start" (Pointer, I64, I64) -> I64, since (5, 15);
    172 TimerCancel "timer_cancel" (Pointer) -> I64, since (5, 15);
    173 GetFuncIp "get_func_ip" (Context) -> I64, since (5, 15);
    174 GetAttachCookie "get_attach_cookie" (Context) -> I64, since (5, 15);
    175 TaskPtRegs "task_pt_regs" (I64) -> Object, since (5, 15);
    176 GetBranchSnapshot "get_branch_snapshot" (Buffer, Bounded32, I64) -> I64, since (5, 16);
    177 TraceVprintk "trace_vprintk" (Input, Size32, Input, Bounded32) -> I64, since (5, 16);
    178 SkcToUnixSock "skc_to_unix_sock" (I64) -> NullableObject, since (5, 16);
    179 KallsymsLookupName "kallsyms_lookup_name" (I64, Bounded32, I32, I64) -> I64, since (5, 16);
    180 FindVma "find_vma" (I64, I64, Callback, I64, I64) -> I64, since (5, 17);
    181 Loop "loop" (I32, Callback, I64, I64) -> I64, since (5, 17);
    182 Strncmp "strncmp" (Input, Size32, Pointer) -> I64, since (5, 17);
    183 GetFuncArg "get_func_arg" (I64, I32, I64) -> I64, since (5, 17);
    184 GetFuncRet "get_func_ret" (I64, I64) -> I64, since (5, 17);
    185 GetFuncArgCnt "get_func_arg_cnt" (I64) -> I64, since (5, 17);
    186 GetRetval "get_retval" () -> I32, since (5, 18);
    187 SetRetval "set_retval" (Bounded32) -> I32, since (5, 18);
    188 XdpGetBuffLen "xdp_get_buff_len" (Context) -> I64, since (5, 18);
    189 XdpLoadBytes "xdp_load_bytes" (Context, I32, Buffer, Size32) -> I64, since (5, 18);
    190 XdpStoreBytes "xdp_store_bytes" (Context, I32, Input, Size32) -> I64, since (5, 18);
    191 CopyFromUserTask "copy_from_user_task" (Buffer, Bounded32, I64, I64, I64) -> I64, since (5, 18);
    192 SkbSetTstamp "skb_set_tstamp" (Context, I64, I32) -> I64, since (5, 18);
    193 ImaFileHash "ima_file_hash" (I64, Buffer, Size32) -> I64, since (5, 18);
    194 KptrXchg "kptr_xchg" (Pointer, I64) -> NullableObject, since (5, 19);
    195 MapLookupPercpuElem "map_lookup_percpu_elem" (Map, Key, I32) -> Value, since (5, 19);
    196 SkcToMptcpSock "skc_to_mptcp_sock" (I64) -> NullableObject, since (5, 19);
    197 DynptrFromMem "dynptr_from_mem" (Buffer, Bounded64, I64, Dynptr) -> I64, since (5, 19);
    198 RingbufReserveDynptr "ringbuf_reserve_dynptr" (Map, I32, I64, Dynptr) -> I64, since (5, 19);
    199 RingbufSubmitDynptr "ringbuf_submit_dynptr" (Dynptr, I64) -> Nothing, since (5, 19);
    200 RingbufDiscardDynptr "ringbuf_discard_dynptr" (Dynptr, I64) -> Nothing, since (5, 19);
    201 DynptrRead "dynptr_read" (Buffer, Bounded64, Dynptr, I64, I64) -> I64, since (5, 19);
    202 DynptrWrite "dynptr_write" (Dynptr, I64, Input, Bounded64, I64) -> I64, since (5, 19);
    203 DynptrData "dynptr_data" (Dynptr, I64, Bounded64) -> Bytes, since (5, 19);
    204 TcpRawGenSyncookieIpv4 "tcp_raw_gen_syncookie_ipv4" (I64, I64, Bounded32) -> I64, since (6, 0);
    205 TcpRawGenSyncookieIpv6 "tcp_raw_gen_syncookie_ipv6" (I64, I64, Bounded32) -> I64, since (6, 0);
    206 TcpRawCheckSyncookieIpv4 "tcp_raw_check_syncookie_ipv4" (I64, I64) -> I64, since (6, 0);
    207 TcpRawCheckSyncookieIpv6 "tcp_raw_check_syncookie_ipv6" (I64, I64) -> I64, since (6, 0);
    208 KtimeGetTaiNs "ktime_get_tai_ns" () -> I64, since (6, 1);
    209 UserRingbufDrain "user_ringbuf_drain" (Map, Callback, I64, I64) -> I64, since (6, 1);
    210 CgrpStorageGet "cgrp_storage_get" (Map, I64, I64, I64) -> Value, since (6, 2);
    211 CgrpStorageDelete "cgrp_storage_delete" (Map, I64) -> I64, since (6, 2);
}
