//! The contexts of programs that see a packet: `struct xdp_md` and `struct __sk_buff`.

use std::ops::Range;

use cranelift_bpf_asm::{Endianness, Size};

use crate::memory::{Kind, PACKET, Region, put_number, to_number};
use crate::{Access, Cause, Memory, Packet, Redirect, Vlan};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ContextKind {
    Xdp,
    Skb,
}

pub(crate) const ETHERNET_HEADER: usize = 14;
/// Linux's `XDP_PACKET_HEADROOM`.
const HEADROOM: usize = 256;

mod xdp {
    pub const DATA: usize = 0;
    pub const DATA_END: usize = 4;
    pub const DATA_META: usize = 8;
    pub const INGRESS_IFINDEX: usize = 12;
    pub const RX_QUEUE_INDEX: usize = 16;
    pub const BYTES: usize = 24;
}

mod skb {
    use super::Range;

    pub const LEN: usize = 0;
    pub const MARK: usize = 8;
    pub const QUEUE_MAPPING: usize = 12;
    pub const PROTOCOL: usize = 16;
    pub const VLAN_PRESENT: usize = 20;
    pub const VLAN_TCI: usize = 24;
    pub const VLAN_PROTO: usize = 28;
    pub const PRIORITY: usize = 32;
    pub const INGRESS_IFINDEX: usize = 36;
    pub const IFINDEX: usize = 40;
    pub const DATA: usize = 76;
    pub const DATA_END: usize = 80;
    pub const DATA_META: usize = 140;
    pub const WIRE_LEN: usize = 160;
    pub const BYTES: usize = 192;

    /// `mark`, `queue_mapping`, `priority`, `tc_index`, `cb`, `tc_classid` and `tstamp`.
    pub const WRITABLE: [Range<usize>; 7] =
        [8..12, 12..16, 32..36, 44..48, 48..68, 72..76, 152..160];
}

/// The packet's region holds headroom, then the metadata from its `start`, then the data.
pub(crate) struct Context {
    pub kind: ContextKind,
    /// Where the data starts in the packet's region.
    pub data: usize,
    /// The destination and the flags.
    pub redirect: Option<(Redirect, u64)>,
    pub clones: Vec<Packet>,
    /// Where a socket buffer's network header starts in the data.
    pub network: usize,
    /// Whether `bpf_skb_adjust_room` has made room for a tunnel's header.
    pub is_encapsulated: bool,
    /// A socket buffer's EtherType. It does not follow stores to the packet.
    pub protocol: u16,
    pub vlan: Option<Vlan>,
    endianness: Endianness,
    fields: [u8; skb::BYTES],
}

impl Context {
    pub fn open(kind: ContextKind, packet: &Packet, memory: &mut Memory) -> Self {
        let data = HEADROOM.max(packet.metadata.len());
        let start = data - packet.metadata.len();
        let mut bytes = Vec::with_capacity(data + packet.data.len());
        bytes.resize(start, 0);
        bytes.extend(&packet.metadata);
        bytes.extend(&packet.data);
        *memory.region_mut(PACKET) = Region {
            kind: Kind::Packet,
            bytes,
            start,
            writable: true,
        };

        let endianness = memory.endianness();
        let mut fields = [0; skb::BYTES];
        let mut set =
            |at: usize, value: u32| put_number(&mut fields[at..at + 4], value.into(), endianness);
        match kind {
            ContextKind::Xdp => {
                set(xdp::INGRESS_IFINDEX, packet.ifindex);
                set(xdp::RX_QUEUE_INDEX, packet.queue);
            }
            ContextKind::Skb => {
                set(skb::MARK, packet.mark);
                set(skb::QUEUE_MAPPING, packet.queue);
                set(skb::PRIORITY, packet.priority);
                set(skb::INGRESS_IFINDEX, packet.ifindex);
                set(skb::IFINDEX, packet.ifindex);
                set(skb::WIRE_LEN, packet.data.len() as u32);
            }
        }
        Self {
            kind,
            data,
            redirect: None,
            clones: Vec::new(),
            network: ETHERNET_HEADER,
            is_encapsulated: false,
            protocol: ether_type(&packet.data),
            vlan: packet.vlan,
            endianness,
            fields,
        }
    }

    pub fn close(self, packet: &mut Packet, memory: &mut Memory) {
        self.save(packet, &std::mem::take(memory.region_mut(PACKET)));
        packet.redirect = self.redirect.map(|(to, _)| to);
        packet.redirect_flags = self.redirect.map_or(0, |(_, flags)| flags);
        for clone in &self.clones {
            memory.release(clone.data.len());
        }
        packet.clones = self.clones;
    }

    /// Gives `packet` the bytes and the fields as they are now.
    pub fn save(&self, packet: &mut Packet, region: &Region) {
        region.bytes[region.start..self.data].clone_into(&mut packet.metadata);
        region.bytes[self.data..].clone_into(&mut packet.data);
        if self.kind == ContextKind::Skb {
            let get = |at: usize| to_number(&self.fields[at..at + 4], self.endianness) as u32;
            packet.vlan = self.vlan;
            packet.mark = get(skb::MARK);
            packet.queue = get(skb::QUEUE_MAPPING);
            packet.priority = get(skb::PRIORITY);
        }
    }

    pub fn load(&self, offset: i64, size: Size, memory: &Memory) -> Result<u64, Cause> {
        let refusal = refusal(Access::Read, offset, size);
        let range = self.field(offset, size).ok_or(refusal.clone())?;
        let packet = memory.region(PACKET);
        let (data, data_end, data_meta) = match self.kind {
            ContextKind::Xdp => (xdp::DATA, xdp::DATA_END, xdp::DATA_META),
            ContextKind::Skb => (skb::DATA, skb::DATA_END, skb::DATA_META),
        };
        // Linux rewrites the 32-bit load of one of these into the load of a whole pointer.
        for (field, position) in [
            (data, self.data),
            (data_end, packet.bytes.len()),
            (data_meta, packet.start),
        ] {
            if range == (field..field + 4) {
                return Ok(PACKET + position as u64);
            } else if range.start < field + 4 && field < range.end {
                return Err(refusal);
            }
        }
        let mut fields = self.fields;
        if self.kind == ContextKind::Skb {
            let in_network_order = |value: u16| to_number(&value.to_be_bytes(), self.endianness);
            let tag = self.vlan.unwrap_or(Vlan {
                protocol: 0,
                tci: 0,
            });
            for (at, value) in [
                (skb::LEN, (packet.bytes.len() - self.data) as u64),
                (skb::PROTOCOL, in_network_order(self.protocol)),
                (skb::VLAN_PRESENT, self.vlan.is_some().into()),
                (skb::VLAN_TCI, tag.tci.into()),
                (skb::VLAN_PROTO, in_network_order(tag.protocol)),
            ] {
                put_number(&mut fields[at..at + 4], value, self.endianness);
            }
        }
        Ok(to_number(&fields[range], self.endianness))
    }

    pub fn store(&mut self, offset: i64, size: Size, value: u64) -> Result<(), Cause> {
        let is_writable = |range: &Range<usize>| {
            let holds = |field: &Range<usize>| field.start <= range.start && range.end <= field.end;
            self.kind == ContextKind::Skb && skb::WRITABLE.iter().any(holds)
        };
        let range = self.field(offset, size).filter(is_writable);
        let range = range.ok_or(refusal(Access::Write, offset, size))?;
        put_number(&mut self.fields[range], value, self.endianness);
        Ok(())
    }

    fn field(&self, offset: i64, size: Size) -> Option<Range<usize>> {
        let (start, len) = (usize::try_from(offset).ok()?, size.bytes() as usize);
        let fits = match self.kind {
            ContextKind::Xdp => size == Size::W && start < xdp::BYTES,
            ContextKind::Skb => start < skb::BYTES,
        };
        (fits && start.is_multiple_of(len)).then_some(start..start + len)
    }
}

/// The protocol of a frame, as Linux finds it. A small number in that field is a length.
pub(crate) fn ether_type(frame: &[u8]) -> u16 {
    const ETH_P_802_3: u16 = 1;
    const ETH_P_802_2: u16 = 4;
    match *frame.get(12..).unwrap_or_default() {
        [high @ 6..=0xff, low, ..] => u16::from_be_bytes([high, low]),
        [_, _, 0xff, 0xff, ..] => ETH_P_802_3,
        [_, _, ..] => ETH_P_802_2,
        _ => 0,
    }
}

fn refusal(access: Access, offset: i64, size: Size) -> Cause {
    Cause::ContextField {
        access,
        offset,
        len: size.bytes().into(),
    }
}
