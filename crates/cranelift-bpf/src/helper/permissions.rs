//! Which programs may call which helpers. `tests/kernel/tests/helper_facts` asks the guests' kernels,
//! and prints these lists where they differ.

use super::Helper;

/// The numbers of the helpers that some supported kernel lets every type of program call.
const COMMON: &str = "1-3 5-8 12 14-17 22 35 37 42 55 80 87-89 93-94 105-106 109 112-115 117-118 120 123 \
    125 130-134 141 148-149 153-154 156-158 164-165 169-172 175-177 180-182 191 194-195 \
    197-203 208-211";

/// The others that each type may call, by the first words of its sections. It leaves out the types
/// for which that depends on the hook.
const ALLOWED: &[(&[&str], &str)] = &[
    (
        &["tc", "tcx", "classifier", "action"],
        "9-11 13 18-21 23-26 28-34 38-41 43 46-48 50 66 68-69 79 83-86 95-100 107-108 110 122 \
    124 135-140 151-152 155 160 163 178 192 196 204-207",
    ),
    (
        &["xdp", "xdp.frags"],
        "23 25 28 44 51 54 65 69 84-86 99-100 110 136-140 160 163 178 188-190 196 204-207",
    ),
    (
        &[
            "kprobe",
            "kretprobe",
            "ksyscall",
            "kretsyscall",
            "uprobe",
            "uretprobe",
            "usdt",
        ],
        "4 25 27 36 45 67 173-174",
    ),
    (&["socket"], "25-26 46-47 68 122 136-140 160 178 196"),
    (&["tracepoint", "tp"], "4 25 27 36 45 67 173-174"),
    (&["perf_event"], "4 25 27 36 45 56 67 119 173-174"),
    (
        &["cgroup_skb"],
        "25-26 46-47 68 79 81 83-86 95-99 107-108 122 128-129 136-140 160 178 196",
    ),
    (&["lwt_in"], "24-26 28 33-34 39 73 136-140 160 178 196"),
    (&["lwt_out"], "24-26 28 33-34 39 136-140 160 178 196"),
    (
        &["lwt_xmit"],
        "9-11 13 20-21 23-26 28-30 33-34 38-41 43 73 135-140 160 178 196",
    ),
    (
        &["sockops"],
        "25 46 49 53 57 59 70 81 96 107-108 122 136-140 142-144 160 178 196",
    ),
    (
        &["sk_skb"],
        "9 25-26 38-39 43 46-47 50 52 72 84-86 99 136-140 160 178 196",
    ),
    (&["cgroup/dev"], "25 81"),
    (
        &["sk_msg"],
        "25 60-63 71 90-91 107-108 122 136-140 160 178 196",
    ),
    (&["raw_tp", "raw_tracepoint"], "4 25 27 36 45 67 173-174"),
    (&["flow_dissector"], "26 136-140 160 178 196"),
];

/// Those that every such kernel keeps for programs under the GPL.
const GPL_ONLY: &str = "4 6 22 25 35-36 45 55-56 67 69 100 110 112-115 119 158 163 165 169-173 175-177 191 \
    204-207";

fn lists(numbers: &str, helper: Helper) -> bool {
    numbers.split(' ').any(|run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&helper.number()))
    })
}

impl Helper {
    /// Whether no program in `section` may call it. The guests' kernels are built without
    /// `bpf_override_return`, so they do not show who may call that.
    pub(crate) fn is_denied_in(self, section: &str) -> bool {
        let is_of = |kind: &&str| {
            section
                .strip_prefix(kind)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let own = ALLOWED.iter().find(|row| row.0.iter().any(is_of));
        own.is_some_and(|row| !lists(row.1, self) && !lists(COMMON, self))
            && self != Helper::OverrideReturn
    }

    pub(crate) fn is_gpl_only(self) -> bool {
        lists(GPL_ONLY, self)
    }
}
