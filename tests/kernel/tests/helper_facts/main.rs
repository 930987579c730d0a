//! What the library says of helpers, beside what the guests' kernels do.

mod arguments;
mod permissions;

use anyhow::Result;
use cranelift_bpf::Helper;
use cranelift_bpf::asm::{CallTarget, Endianness, Inst, encode};
use guest::{Guest, Log, RawProgram, Refusal};

/// A section of each type whose helpers do not depend on its hook, with its `BPF_PROG_TYPE_*`.
const TYPES: [(&str, u32); 17] = [
    ("tc", 3),
    ("xdp", 6),
    ("kprobe", 2),
    ("socket", 1),
    ("action", 4),
    ("tracepoint", 5),
    ("perf_event", 7),
    ("cgroup_skb", 8),
    ("lwt_in", 10),
    ("lwt_out", 11),
    ("lwt_xmit", 12),
    ("sockops", 13),
    ("sk_skb", 14),
    ("cgroup/dev", 15),
    ("sk_msg", 16),
    ("raw_tp", 17),
    ("flow_dissector", 22),
];

#[derive(PartialEq)]
enum Permission {
    Denied,
    GplOnly,
    Free,
}

/// The verifier looks a helper up, and then at the licence, before it looks at any argument.
fn permission(guest: &Guest, kind: u32, helper: Helper) -> Result<Permission> {
    let code = encode(
        &[Inst::Call(CallTarget::Helper(helper.number())), Inst::Exit],
        Endianness::Little,
    );
    let program = RawProgram {
        kind,
        code: &code,
        license: "MIT",
        log: Log::Path,
        ..RawProgram::default()
    };
    let log = match guest.load_raw(&program) {
        Ok(_) => String::new(),
        Err(error) => error.downcast::<Refusal>()?.log,
    };
    let says = |words: &[&str]| words.iter().any(|it| log.contains(it));
    Ok(match () {
        _ if says(&["unknown func", "invalid func", "cannot use helper"]) => Permission::Denied,
        _ if says(&["GPL-restricted"]) => Permission::GplOnly,
        _ => Permission::Free,
    })
}
