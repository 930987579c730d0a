//! What programs return, by the kernel's names.

/// XDP: drop the packet, and fire the `xdp_exception` tracepoint.
pub const XDP_ABORTED: i32 = 0;
/// XDP: drop the packet.
pub const XDP_DROP: i32 = 1;
/// XDP: hand the packet to the network stack.
pub const XDP_PASS: i32 = 2;
/// XDP: send the packet back the way it came.
pub const XDP_TX: i32 = 3;
/// XDP: send the packet where a redirect helper has said.
pub const XDP_REDIRECT: i32 = 4;
/// tc: go on with the next program or action. It is also `TCX_NEXT`.
pub const TC_ACT_UNSPEC: i32 = -1;
/// tc: accept the packet.
pub const TC_ACT_OK: i32 = 0;
/// tc: classify the packet again.
pub const TC_ACT_RECLASSIFY: i32 = 1;
/// tc: drop the packet.
pub const TC_ACT_SHOT: i32 = 2;
/// tc: go on with the next action.
pub const TC_ACT_PIPE: i32 = 3;
/// tc: drop the packet, and report it as sent.
pub const TC_ACT_STOLEN: i32 = 4;
/// tc: send the packet where a redirect helper has said.
pub const TC_ACT_REDIRECT: i32 = 7;
/// Socket and cgroup programs: refuse.
pub const SK_DROP: i32 = 0;
/// Socket and cgroup programs: allow.
pub const SK_PASS: i32 = 1;
