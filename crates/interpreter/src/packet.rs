//! A packet, as the host gives it to a run and gets it back.

use std::net::IpAddr;

use crate::MapId;

/// A packet, and what a program learns or decides about it. A run changes it in place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// The bytes, from the Ethernet header on.
    pub data: Vec<u8>,
    /// The bytes between `data_meta` and `data`.
    pub metadata: Vec<u8>,
    /// The interface on which it arrived.
    pub ifindex: u32,
    /// `rx_queue_index` for XDP, and `queue_mapping` for a socket buffer.
    pub queue: u32,
    /// A socket buffer's mark.
    pub mark: u32,
    /// A socket buffer's priority.
    pub priority: u32,
    /// A socket buffer's VLAN tag that is kept beside [`data`](Self::data), not in it. Linux
    /// moves a received packet's outer tag there before tc and socket filters see it.
    pub vlan: Option<Vlan>,
    /// Where the last run asked for it to be sent.
    pub redirect: Option<Redirect>,
    /// The flags of that request, such as `BPF_F_INGRESS`.
    pub redirect_flags: u64,
    /// The copies that the last run sent with `bpf_clone_redirect`, each with its own `redirect`.
    pub clones: Vec<Packet>,
}

impl Packet {
    /// A packet of these bytes, with every other field zero.
    pub fn new(data: Vec<u8>) -> Self {
        Self {
            data,
            ..Self::default()
        }
    }
}

/// A VLAN tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vlan {
    /// The EtherType: 0x8100 or 0x88a8.
    pub protocol: u16,
    /// The priority, the drop bit and the VLAN's id.
    pub tci: u16,
}

/// Where a program asked for a packet to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Redirect {
    /// To the interface with this index, by `bpf_redirect`.
    Interface(u32),
    /// To the entry with this key in this map, by `bpf_redirect_map`.
    Map(MapId, u32),
    /// To every entry of this map, by `bpf_redirect_map` with `BPF_F_BROADCAST`.
    Broadcast(MapId),
    /// To the peer of the interface with this index, by `bpf_redirect_peer`.
    Peer(u32),
    /// Through the interface with this index, to the next hop if one was named, by
    /// `bpf_redirect_neigh`.
    Neighbour(u32, Option<IpAddr>),
}
