//! What a program's result means for a packet.

use std::fmt;

use crate::test::PacketKind;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Verdict(PacketKind, u32);

impl Verdict {
    /// A socket filter's result is a length, and all that keep something are one verdict.
    pub fn new(kind: PacketKind, result: u32) -> Self {
        match kind {
            PacketKind::Socket => Self(kind, result.min(1)),
            _ => Self(kind, result),
        }
    }

    /// Whether the packet goes no further. Linux drops it for an XDP verdict that it does not know.
    pub fn drops(self) -> bool {
        match self {
            Self(PacketKind::Xdp, result) => !(2..=4).contains(&result),
            // Shot, stolen, queued and trapped.
            Self(PacketKind::Tc, result) => matches!(result, 2 | 4 | 5 | 8),
            Self(PacketKind::Socket, result) => result == 0,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match (self.0, self.1 as i32) {
            (PacketKind::Xdp, 0) => "XDP_ABORTED",
            (PacketKind::Xdp, 1) => "XDP_DROP",
            (PacketKind::Xdp, 2) => "XDP_PASS",
            (PacketKind::Xdp, 3) => "XDP_TX",
            (PacketKind::Xdp, 4) => "XDP_REDIRECT",
            (PacketKind::Tc, -1) => "TC_ACT_UNSPEC",
            (PacketKind::Tc, 0) => "TC_ACT_OK",
            (PacketKind::Tc, 2) => "TC_ACT_SHOT",
            (PacketKind::Tc, 7) => "TC_ACT_REDIRECT",
            (PacketKind::Socket, 0) => "dropped",
            (PacketKind::Socket, _) => "kept",
            (_, other) => return write!(f, "verdict {other}"),
        })
    }
}
