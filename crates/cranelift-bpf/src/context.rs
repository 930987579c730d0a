//! What a program's section says about its context.

use std::ops::Range;

use cranelift_bpf_codegen::facts::{Context, PacketFields};

/// In `__sk_buff`: `mark` and `queue_mapping`, `priority`, `tc_index` and `cb`, `tc_classid`, and `tstamp`.
const WRITABLE_IN_SKB: &[Range<i64>] = &[8..16, 32..36, 44..68, 72..76, 152..160];

#[derive(Clone, Copy)]
pub(crate) enum PacketContext {
    Xdp,
    SocketBuffer,
}

pub(crate) fn packet_context(section: &str) -> Option<PacketContext> {
    match context_of(section) {
        Context {
            writable: Some(WRITABLE_IN_SKB),
            ..
        } => Some(PacketContext::SocketBuffer),
        Context {
            packet: Some(PacketFields { size: 4, .. }),
            ..
        } => Some(PacketContext::Xdp),
        _ => None,
    }
}

pub(crate) fn context_of(section: &str) -> Context {
    let fields = |start, end, size| Some(PacketFields { start, end, size });
    let mut words = section.trim_start_matches('?').split(['/', '.']);
    let (packet, writable) = match (words.next().unwrap_or_default(), words.next()) {
        (first, _) if first.starts_with("xdp") => (fields(0, 4, 4), Some(&[][..])),
        ("socket", _) => (None, Some(WRITABLE_IN_SKB)),
        (
            "tc" | "tcx" | "classifier" | "action" | "netkit" | "sk_skb" | "cgroup_skb"
            | "flow_dissector",
            _,
        )
        | ("cgroup", Some("skb")) => (fields(76, 80, 4), Some(WRITABLE_IN_SKB)),
        (first, _) if first.starts_with("lwt_") => (fields(76, 80, 4), Some(WRITABLE_IN_SKB)),
        ("sk_msg" | "sk_reuseport", _) => (fields(0, 8, 8), Some(&[][..])),
        (
            "kprobe" | "kretprobe" | "ksyscall" | "kretsyscall" | "tracepoint" | "tp"
            | "raw_tracepoint" | "raw_tp" | "tp_btf" | "fentry" | "fexit" | "fmod_ret" | "lsm"
            | "perf_event" | "sk_lookup",
            _,
        ) => (None, Some(&[][..])),
        _ => (None, None),
    };
    Context { packet, writable }
}
