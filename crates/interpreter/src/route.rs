//! The routes that `bpf_fib_lookup` searches.

use std::net::IpAddr;

/// An entry of the routing table, with what is known of its interface and its next hop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The network's address.
    pub destination: IpAddr,
    /// How many of its leading bits must match.
    pub prefix_len: u8,
    /// What becomes of a packet.
    pub kind: RouteKind,
    /// The interface that a packet leaves by.
    pub ifindex: u32,
    /// The next hop, unless that is the destination itself.
    pub gateway: Option<IpAddr>,
    /// The address that `BPF_FIB_LOOKUP_SRC` gives.
    pub source: Option<IpAddr>,
    /// Of two routes with one prefix, that with the lower metric is taken.
    pub metric: u32,
    /// The most bytes in an IP packet.
    pub mtu: u16,
    /// The interface's hardware address.
    pub source_mac: [u8; 6],
    /// The next hop's hardware address. Without it a lookup gives `BPF_FIB_LKUP_RET_NO_NEIGH`.
    pub next_hop_mac: Option<[u8; 6]>,
}

/// The types of route, as `ip route` names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "ip-route(8) documents each under the same name"
)]
pub enum RouteKind {
    Unicast,
    Local,
    Blackhole,
    Unreachable,
    Prohibit,
}

impl Route {
    /// A unicast route with an MTU of 1,500, no gateway and no known neighbour.
    pub fn new(destination: IpAddr, prefix_len: u8, ifindex: u32) -> Self {
        Self {
            destination,
            prefix_len,
            kind: RouteKind::Unicast,
            ifindex,
            gateway: None,
            source: None,
            metric: 0,
            mtu: 1500,
            source_mac: [0; 6],
            next_hop_mac: None,
        }
    }

    pub(crate) fn holds(&self, address: IpAddr) -> bool {
        let (difference, bits) = match (self.destination, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => ((a.to_bits() ^ b.to_bits()).into(), 32u32),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits(), 128),
            _ => return false,
        };
        u128::unbounded_shr(difference, bits.saturating_sub(self.prefix_len.into())) == 0
    }
}
