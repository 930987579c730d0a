//! The helpers that send a packet elsewhere. Nothing is sent: the request is recorded.

use super::fib::address;
use super::{Args, EINVAL, Returned, length};
use crate::context::ContextKind::{Skb, Xdp};
use crate::maps::index_key;
use crate::memory::{CONTEXT, to_number};
use crate::{Cause, Machine, MapKind, Packet, Redirect};

const XDP_ABORTED: u64 = 0;
const XDP_REDIRECT: u64 = 4;
const TC_ACT_SHOT: u64 = 2;
const TC_ACT_REDIRECT: u64 = 7;

const BPF_F_INGRESS: u64 = 1;
/// The flags of `bpf_redirect_map` that are the verdict for a missing entry.
const FALLBACK: u64 = 3;
const BPF_F_BROADCAST: u64 = 1 << 3;
const BPF_F_EXCLUDE_INGRESS: u64 = 1 << 4;

/// A `struct bpf_redir_neigh`: a family, and then an address.
const NEXT_HOP_BYTES: usize = 20;

impl Machine {
    pub(super) fn redirect(&mut self, [ifindex, flags, ..]: Args) -> Returned {
        let to = Redirect::Interface(ifindex as u32);
        match self.run.context.as_mut().ok_or(Cause::NoPacket)? {
            context if context.kind == Skb => {
                self.redirect_skb(to, flags, flags & !BPF_F_INGRESS == 0)
            }
            _ if flags != 0 => Ok(XDP_ABORTED),
            context => {
                context.redirect = Some((to, 0));
                Ok(XDP_REDIRECT)
            }
        }
    }

    pub(super) fn redirect_peer(&mut self, [ifindex, flags, ..]: Args) -> Returned {
        self.redirect_skb(Redirect::Peer(ifindex as u32), flags, flags == 0)
    }

    pub(super) fn redirect_neigh(&mut self, [ifindex, params, len, flags, _]: Args) -> Returned {
        let params = self.memory.input(params, length(len))?;
        let is_valid = flags == 0 && !(1..NEXT_HOP_BYTES).contains(&params.len());
        let next_hop = params.split_at_checked(4).and_then(|(family, bytes)| {
            address(to_number(family, self.memory.endianness()), bytes)
        });
        self.redirect_skb(
            Redirect::Neighbour(ifindex as u32, next_hop),
            flags,
            is_valid,
        )
    }

    fn redirect_skb(&mut self, to: Redirect, flags: u64, is_valid: bool) -> Returned {
        let (context, _) = self.packet(Skb, CONTEXT)?;
        if !is_valid {
            return Ok(TC_ACT_SHOT);
        }
        context.redirect = Some((to, flags));
        Ok(TC_ACT_REDIRECT)
    }

    /// Every interface is taken to exist, but for 0, which none has.
    pub(super) fn clone_redirect(&mut self, [context, ifindex, flags, ..]: Args) -> Returned {
        let (context, packet) = self.packet(Skb, context)?;
        if flags & !BPF_F_INGRESS != 0 || ifindex as u32 == 0 {
            return Ok(EINVAL);
        }
        let mut clone = Packet {
            redirect: Some(Redirect::Interface(ifindex as u32)),
            redirect_flags: flags,
            ..Packet::default()
        };
        context.save(&mut clone, packet);
        let len = clone.data.len();
        context.clones.push(clone);
        self.memory.charge(len);
        Ok(0)
    }

    pub(super) fn redirect_map(&mut self, [map, key, flags, ..]: Args) -> Returned {
        let id = self.map_argument(map, MapKind::is_redirect)?;
        let allowed = match self.maps[id.0].spec.kind {
            MapKind::Devmap | MapKind::DevmapHash => {
                FALLBACK | BPF_F_BROADCAST | BPF_F_EXCLUDE_INGRESS
            }
            _ => FALLBACK,
        };
        let stored_key = index_key(key as u32, &self.memory);
        let is_present = self.map(id).value(&stored_key).is_some();
        let (context, _) = self.packet(Xdp, CONTEXT)?;
        if flags & !allowed != 0 {
            return Ok(XDP_ABORTED);
        }
        context.redirect = match flags & BPF_F_BROADCAST {
            0 => is_present.then_some((Redirect::Map(id, key as u32), 0)),
            _ => Some((Redirect::Broadcast(id), flags & !FALLBACK)),
        };
        Ok(context.redirect.map_or(flags & FALLBACK, |_| XDP_REDIRECT))
    }
}
