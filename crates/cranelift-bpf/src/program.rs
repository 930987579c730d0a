//! Which sections the loaders know, and what each says about a program's result.

/// How the kernel reads the result of one kind of program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Verdicts {
    /// The result that refuses the packet or the operation, if the section tells.
    pub failure: Option<i64>,
    /// Whether the verifier requires the result to lie in a range.
    pub is_checked: bool,
}

const XDP_ABORTED: i64 = 0;
const TC_ACT_SHOT: i64 = 2;
const BPF_DROP: i64 = 2;
const SK_DROP: i64 = 0;
const NF_DROP: i64 = 0;
const CGROUP_DENY: i64 = 0;
const EPERM: i64 = 1;
const EINVAL: i64 = 22;
/// For programs that only observe.
const NO_VERDICT: i64 = 0;

const CHECKED: bool = true;
const FREE: bool = false;

/// By the first words of the section's name. The first match counts.
const KINDS: &[(&str, i64, bool)] = &[
    ("xdp", XDP_ABORTED, FREE),
    ("tc", TC_ACT_SHOT, FREE),
    ("tcx", TC_ACT_SHOT, FREE),
    ("classifier", TC_ACT_SHOT, FREE),
    ("action", TC_ACT_SHOT, FREE),
    ("netkit", TC_ACT_SHOT, FREE),
    ("socket", 0, FREE),
    ("lwt", BPF_DROP, FREE),
    ("flow_dissector", BPF_DROP, FREE),
    ("netfilter", NF_DROP, CHECKED),
    // A parser's zero asks for more data.
    ("sk_skb/stream_parser", -EINVAL, FREE),
    ("sk_skb", SK_DROP, FREE),
    ("sk_msg", SK_DROP, FREE),
    ("sk_reuseport", SK_DROP, FREE),
    ("sk_lookup", SK_DROP, CHECKED),
    ("sockops", CGROUP_DENY, CHECKED),
    // These cannot refuse, and the verifier takes only 1.
    ("cgroup/recvmsg", 1, CHECKED),
    ("cgroup/getpeername", 1, CHECKED),
    ("cgroup/getsockname", 1, CHECKED),
    ("cgroup", CGROUP_DENY, CHECKED),
    ("lsm_cgroup", CGROUP_DENY, CHECKED),
    ("lsm", -EPERM, CHECKED),
    ("fmod_ret", -EPERM, FREE),
    ("syscall", -EPERM, FREE),
    ("fentry", NO_VERDICT, CHECKED),
    ("fexit", NO_VERDICT, CHECKED),
    ("fsession", NO_VERDICT, CHECKED),
    ("iter", NO_VERDICT, CHECKED),
    ("kprobe.session", NO_VERDICT, CHECKED),
    ("uprobe.session", NO_VERDICT, CHECKED),
    ("kprobe", NO_VERDICT, FREE),
    ("kretprobe", NO_VERDICT, FREE),
    ("ksyscall", NO_VERDICT, FREE),
    ("kretsyscall", NO_VERDICT, FREE),
    ("uprobe", NO_VERDICT, FREE),
    ("uretprobe", NO_VERDICT, FREE),
    ("usdt", NO_VERDICT, FREE),
    ("tracepoint", NO_VERDICT, FREE),
    ("tp", NO_VERDICT, FREE),
    ("raw_tracepoint", NO_VERDICT, FREE),
    ("raw_tp", NO_VERDICT, FREE),
    ("perf_event", NO_VERDICT, FREE),
    ("lirc_mode2", NO_VERDICT, FREE),
    ("struct_ops", NO_VERDICT, CHECKED),
];

/// The security hooks that answer a question, where an error number is out of range.
const BOOLEAN_HOOKS: [&str; 3] = [
    "xfrm_state_pol_flow_match",
    "audit_rule_known",
    "inode_xattr_skipcap",
];

impl Verdicts {
    pub fn of_section(section: &str) -> Self {
        // libbpf does not load a program whose section begins with `?` unless it is asked to.
        let section = section.strip_prefix('?').unwrap_or(section);
        let kind = KINDS.iter().find(|(start, ..)| {
            // Most differ in their first letter, which is quicker to compare.
            section.bytes().next() == start.bytes().next()
                && (section.strip_prefix(start))
                    .is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
        });
        let is_boolean = matches!(
            section.split_once('/'),
            Some(("lsm" | "lsm.s", hook)) if BOOLEAN_HOOKS.contains(&hook)
        );
        Self {
            failure: kind.map(|&(_, failure, _)| if is_boolean { 0 } else { failure }),
            is_checked: kind.is_none_or(|&(.., is_checked)| is_checked),
        }
    }
}

/// Whether all of r0 becomes the result of a kernel function, which may return a `long`.
pub(crate) fn replaces_a_result(section: &str) -> bool {
    section.trim_start_matches('?').starts_with("fmod_ret")
}

/// Whether the kernel's C code calls the program, so that its result is as its signature says.
pub(crate) fn is_hook(section: &str) -> bool {
    section.trim_start_matches('?').starts_with("struct_ops")
}

/// What may follow `cgroup/`. Each may also be the start of a longer name.
const CGROUP_HOOKS: [&str; 14] = [
    "skb",
    "sock",
    "post_bind",
    "bind",
    "connect",
    "sendmsg",
    "recvmsg",
    "getpeername",
    "getsockname",
    "sysctl",
    "getsockopt",
    "setsockopt",
    "dev",
    "sock_create",
];

/// The name that is nearest to a section which no loader knows.
pub(crate) fn correction(section: &str) -> Option<String> {
    let nearest = |word: &str, known: &mut dyn Iterator<Item = &'static str>| {
        known.min_by_key(|it| strsim::damerau_levenshtein(word, it))
    };
    let section = section.trim_start_matches('?');
    let (kind, rest) = section.split_at(section.find('/').unwrap_or(section.len()));
    match rest.strip_prefix('/') {
        Some(hook) if kind == "cgroup" && !CGROUP_HOOKS.iter().any(|it| hook.starts_with(it)) => {
            let name = hook.trim_end_matches(['4', '6']);
            Some(format!(
                "cgroup/{}{}",
                nearest(name, &mut CGROUP_HOOKS.into_iter())?,
                &hook[name.len()..]
            ))
        }
        _ if kind == "freplace" || Verdicts::of_section(section).failure.is_some() => None,
        _ => {
            let others = [
                "freplace",
                "tp_btf",
                "cgroup_skb",
                "lwt_in",
                "lwt_out",
                "lwt_xmit",
            ];
            let mut kinds = KINDS
                .iter()
                .map(|row| row.0)
                .filter(|it| !it.contains('/') && *it != "lwt")
                .chain(others);
            Some(format!(
                "{}{rest}",
                nearest(&kind.to_lowercase(), &mut kinds)?
            ))
        }
    }
}
