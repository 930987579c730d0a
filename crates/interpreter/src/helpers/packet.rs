//! The helpers that read and change a packet.

use cranelift_bpf_asm::{Endianness, Size};

use super::{Args, EACCES, EFAULT, EINVAL, Returned, bad_argument, length};
use crate::context::ContextKind::{self, Skb, Xdp};
use crate::context::{Context, ETHERNET_HEADER};
use crate::memory::{CONTEXT, PACKET, Region, to_number};
use crate::{Cause, Machine};

/// Linux keeps its `struct xdp_frame` at the start of the headroom.
const FIRST_USABLE: usize = 40;
/// An XDP packet shares a page with a `struct skb_shared_info`.
const LAST_USABLE: usize = 4096 - 320;
const MAX_METADATA: usize = 255;
/// `BPF_F_RECOMPUTE_CSUM` and `BPF_F_INVALIDATE_HASH`.
const STORE_FLAGS: u64 = 3;

/// Offsets of the legacy loads that count from the network header and from the link header.
const SKF_NET_OFF: i32 = -0x10_0000;
const SKF_LL_OFF: i32 = -0x20_0000;

impl Machine {
    /// The legacy load of a socket buffer. `None` is past the packet, and ends the function.
    pub(crate) fn load_packet(
        &mut self,
        context: u64,
        offset: i32,
        size: Size,
    ) -> Result<Option<u64>, Cause> {
        let network = self.packet(Skb, context)?.0.network;
        let data = self.packet_data(Skb, context)?;
        let start = match offset {
            0.. => offset as usize,
            SKF_NET_OFF.. => (offset - SKF_NET_OFF) as usize + network,
            SKF_LL_OFF.. => (offset - SKF_LL_OFF) as usize,
            _ => return Ok(None),
        };
        let bytes = data.get(start..start + size.bytes() as usize);
        Ok(bytes.map(|bytes| to_number(bytes, Endianness::Big)))
    }

    pub(super) fn load_bytes(
        &mut self,
        kind: ContextKind,
        [context, offset, to, len, _]: Args,
    ) -> Returned {
        let len = length(len);
        let bytes = part(self.packet_data(kind, context)?, offset, len).map(|bytes| bytes.to_vec());
        let to = self.memory.slice_mut(to, len)?;
        match bytes {
            Some(bytes) => to.copy_from_slice(&bytes),
            None if kind == Xdp => return Ok(out_of_range(kind, offset, len)),
            None => {
                to.fill(0);
                return Ok(EFAULT);
            }
        }
        Ok(0)
    }

    pub(super) fn store_bytes(
        &mut self,
        kind: ContextKind,
        [context, offset, from, len, flags]: Args,
    ) -> Returned {
        let bytes = self.memory.input(from, length(len))?.to_vec();
        match part(self.packet_data(kind, context)?, offset, bytes.len()) {
            _ if kind == Skb && flags & !STORE_FLAGS != 0 => return Ok(EINVAL),
            Some(to) => to.copy_from_slice(&bytes),
            None => return Ok(out_of_range(kind, offset, bytes.len())),
        }
        Ok(0)
    }

    pub(super) fn xdp_adjust_head(&mut self, [context, delta, ..]: Args) -> Returned {
        let (context, packet) = self.packet(Xdp, context)?;
        let (start, data) = (moved(packet.start, delta), moved(context.data, delta));
        if start < FIRST_USABLE || data + ETHERNET_HEADER > packet.bytes.len() {
            return Ok(EINVAL);
        }
        packet.bytes.copy_within(packet.start..context.data, start);
        (packet.start, context.data) = (start, data);
        Ok(0)
    }

    pub(super) fn xdp_adjust_meta(&mut self, [context, delta, ..]: Args) -> Returned {
        let (context, packet) = self.packet(Xdp, context)?;
        let start = moved(packet.start, delta);
        if !(FIRST_USABLE..=context.data).contains(&start) {
            return Ok(EINVAL);
        }
        let len = context.data - start;
        if !len.is_multiple_of(4) || len > MAX_METADATA {
            return Ok(EACCES);
        }
        packet.start = start;
        Ok(0)
    }

    pub(super) fn xdp_adjust_tail(&mut self, [context, delta, ..]: Args) -> Returned {
        let (context, packet) = self.packet(Xdp, context)?;
        let end = moved(packet.bytes.len(), delta);
        if end < context.data + ETHERNET_HEADER || end > LAST_USABLE.max(packet.bytes.len()) {
            return Ok(EINVAL);
        }
        packet.bytes.resize(end, 0);
        Ok(0)
    }

    pub(super) fn packet_data(
        &mut self,
        kind: ContextKind,
        context: u64,
    ) -> Result<&mut [u8], Cause> {
        let (context, packet) = self.packet(kind, context)?;
        Ok(&mut packet.bytes[context.data..])
    }

    pub(super) fn packet(
        &mut self,
        kind: ContextKind,
        address: u64,
    ) -> Result<(&mut Context, &mut Region), Cause> {
        match (self.run.context.as_mut().ok_or(Cause::NoPacket)?, kind) {
            (context, _) if address == CONTEXT && context.kind == kind => {
                Ok((context, self.memory.region_mut(PACKET)))
            }
            (_, Xdp) => Err(bad_argument("an XDP context", address)),
            (_, Skb) => Err(bad_argument("a socket buffer", address)),
        }
    }
}

pub(super) fn part(data: &mut [u8], offset: u64, len: usize) -> Option<&mut [u8]> {
    data.get_mut(offset as u32 as usize..)?.get_mut(..len)
}

fn moved(position: usize, delta: u64) -> usize {
    position.saturating_add_signed(delta as i32 as isize)
}

fn out_of_range(kind: ContextKind, offset: u64, len: usize) -> u64 {
    if kind == Xdp && offset as u32 <= 0xffff && len <= 0xffff {
        EINVAL
    } else {
        EFAULT
    }
}
