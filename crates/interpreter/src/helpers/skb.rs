//! The helpers that move a socket buffer's headers and ends.

use cranelift_bpf_asm::Endianness;

use super::{Args, EFAULT, EINVAL, ENOMEM, Returned, length};
use crate::context::ContextKind::Skb;
use crate::context::{Context, ETHERNET_HEADER, ether_type};
use crate::memory::{Region, number_bytes, to_number};
use crate::{Machine, Vlan};

const EALREADY: u64 = -114i64 as u64;
const ENOTSUPP: u64 = -524i64 as u64;

/// Linux's `SKB_MAX_ALLOC`, with pages of 4 KiB.
const MAX_BYTES: usize = 16_064;
const MAX_ROOM: usize = 0xfff;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const VLAN_PROTOCOLS: [u16; 2] = [0x8100, 0x88a8];
/// A tag follows the two hardware addresses.
const TAG_OFFSET: usize = 12;

/// The modes and flags of `bpf_skb_adjust_room`.
mod room {
    pub const NET: u32 = 0;
    pub const MAC: u32 = 1;

    pub const ENCAP_IPV4: u64 = 1 << 1;
    pub const ENCAP_IPV6: u64 = 1 << 2;
    pub const ENCAP_GRE: u64 = 1 << 3;
    pub const ENCAP_UDP: u64 = 1 << 4;
    pub const ENCAP_ETHERNET: u64 = 1 << 6;
    pub const DECAP_IPV4: u64 = 1 << 7;
    pub const DECAP_IPV6: u64 = 1 << 8;
    /// The top byte is the length of the inner link header.
    pub const INNER_LINK_SHIFT: u32 = 56;

    pub const ENCAP: u64 =
        ENCAP_IPV4 | ENCAP_IPV6 | ENCAP_GRE | ENCAP_UDP | ENCAP_ETHERNET | 0xff << INNER_LINK_SHIFT;
    pub const DECAP: u64 = DECAP_IPV4 | DECAP_IPV6;
    /// `FIXED_GSO` and `NO_CSUM_RESET`, which are about offloads.
    pub const IGNORED: u64 = 1 | 1 << 5;
}

impl Machine {
    pub(super) fn skb_pull_data(&mut self, [context, len, ..]: Args) -> Returned {
        let available = self.packet_data(Skb, context)?.len();
        Ok(if len as u32 as usize <= available {
            0
        } else {
            ENOMEM
        })
    }

    pub(super) fn skb_load_bytes_relative(
        &mut self,
        [context, offset, to, len, header]: Args,
    ) -> Returned {
        let network = self.packet(Skb, context)?.0.network;
        let start = match (header as u32, offset as u32) {
            (0, offset @ ..=0xffff) => offset.into(),
            (1, offset @ ..=0xffff) => network as u64 + u64::from(offset),
            _ => {
                self.memory.slice_mut(to, length(len))?.fill(0);
                return Ok(EFAULT);
            }
        };
        self.load_bytes(Skb, [context, start, to, len, 0])
    }

    pub(super) fn skb_change_tail(&mut self, [context, len, flags, ..]: Args) -> Returned {
        let (context, packet) = self.packet(Skb, context)?;
        let len = len as u32 as usize;
        if flags != 0 || !(context.network..=MAX_BYTES).contains(&len) {
            return Ok(EINVAL);
        } else if context.is_encapsulated {
            return Ok(ENOTSUPP);
        }
        packet.bytes.resize(context.data + len, 0);
        Ok(0)
    }

    pub(super) fn skb_change_head(&mut self, [context, len, flags, ..]: Args) -> Returned {
        let (context, packet) = self.packet(Skb, context)?;
        let len = len as u32 as usize;
        if flags != 0 || len.saturating_add(packet.bytes.len() - context.data) > MAX_BYTES {
            return Ok(EINVAL);
        }
        context.network += len;
        Ok(splice(context, packet, 0, 0, &vec![0; len]))
    }

    pub(super) fn skb_adjust_room(&mut self, [context, delta, mode, flags, _]: Args) -> Returned {
        let (context, packet) = self.packet(Skb, context)?;
        let (shrinks, amount) = ((delta as i32) < 0, (delta as i32).unsigned_abs() as usize);
        if flags & !(room::ENCAP | room::DECAP | room::IGNORED) != 0 {
            return Ok(EINVAL);
        } else if amount > MAX_ROOM {
            return Ok(EFAULT);
        }
        let offset = match (header_len(context.protocol), mode as u32) {
            (Some(header), room::NET) => context.network + header,
            (Some(_), room::MAC) => context.network,
            _ => return Ok(ENOTSUPP),
        };
        let inner = match flags & room::DECAP {
            0 => context.protocol,
            room::DECAP_IPV4 if shrinks => IPV4,
            room::DECAP_IPV6 if shrinks => IPV6,
            _ => return Ok(EINVAL),
        };
        if !shrinks {
            return Ok(grow(context, packet, offset, amount, flags));
        }
        let left = (packet.bytes.len() - context.data).checked_sub(context.network + amount);
        if left < header_len(inner) {
            return Ok(ENOTSUPP);
        } else if flags & room::ENCAP != 0 {
            return Ok(EINVAL);
        }
        let result = splice(context, packet, offset, amount, &[]);
        if result == 0 {
            context.protocol = inner;
        }
        Ok(result)
    }

    /// The new tag is kept beside the data, and one that was there moves into it.
    pub(super) fn skb_vlan_push(&mut self, [context, protocol, tci, ..]: Args) -> Returned {
        let protocol = to_number(
            &number_bytes(protocol, 2, self.memory.endianness()),
            Endianness::Big,
        ) as u16;
        let (context, packet) = self.packet(Skb, context)?;
        if let Some(old) = context.vlan {
            let tag = [old.protocol.to_be_bytes(), old.tci.to_be_bytes()];
            match splice(context, packet, TAG_OFFSET, 0, tag.as_flattened()) {
                0 => context.protocol = old.protocol,
                error => return Ok(error),
            }
        }
        let protocol = if VLAN_PROTOCOLS.contains(&protocol) {
            protocol
        } else {
            VLAN_PROTOCOLS[0]
        };
        context.vlan = Some(Vlan {
            protocol,
            tci: tci as u16,
        });
        Ok(0)
    }

    /// The outer tag goes, and the next one moves out of the data.
    pub(super) fn skb_vlan_pop(&mut self, [context, ..]: Args) -> Returned {
        let (context, packet) = self.packet(Skb, context)?;
        let mut is_popped = context.vlan.take().is_some();
        while context.vlan.is_none() && VLAN_PROTOCOLS.contains(&context.protocol) {
            let Some(&[_, _, high, low, _, _, ..]) = packet.bytes.get(context.data + TAG_OFFSET..)
            else {
                return Ok(ENOMEM);
            };
            let tag = Vlan {
                protocol: context.protocol,
                tci: u16::from_be_bytes([high, low]),
            };
            splice(context, packet, TAG_OFFSET, 4, &[]);
            context.protocol = ether_type(&packet.bytes[context.data..]);
            context.network = ETHERNET_HEADER.max(context.network - 4);
            context.vlan = is_popped.then_some(tag);
            is_popped = true;
        }
        Ok(0)
    }
}

fn grow(
    context: &mut Context,
    packet: &mut Region,
    offset: usize,
    amount: usize,
    flags: u64,
) -> u64 {
    let has = |all: u64| flags & all == all;
    let inner_link = (flags >> room::INNER_LINK_SHIFT) as usize;
    if packet.bytes.len() - context.data + amount > MAX_BYTES {
        return ENOTSUPP;
    }
    let outer = match (has(room::ENCAP_IPV4), has(room::ENCAP_IPV6)) {
        (false, false) => None,
        (true, true) => return EINVAL,
        _ if has(room::ENCAP_GRE | room::ENCAP_UDP) => return EINVAL,
        _ if has(room::ENCAP_ETHERNET) && inner_link < ETHERNET_HEADER => return EINVAL,
        _ if context.is_encapsulated => return EALREADY,
        _ if inner_link > amount => return EINVAL,
        (true, false) => Some(IPV4),
        (false, true) => Some(IPV6),
    };
    let result = splice(context, packet, offset, 0, &vec![0; amount]);
    if let (0, Some(outer)) = (result, outer) {
        (context.protocol, context.is_encapsulated) = (outer, true);
    }
    result
}

/// Puts `new` in the place of `len` bytes at `offset` in the data. Gives the helper's result.
fn splice(context: &Context, packet: &mut Region, offset: usize, len: usize, new: &[u8]) -> u64 {
    let start = context.data + offset;
    if start + len > packet.bytes.len() {
        return ENOMEM;
    }
    packet.bytes.splice(start..start + len, new.iter().copied());
    0
}

fn header_len(protocol: u16) -> Option<usize> {
    match protocol {
        IPV4 => Some(20),
        IPV6 => Some(40),
        _ => None,
    }
}
