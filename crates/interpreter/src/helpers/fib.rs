//! `bpf_fib_lookup`, over the routes of the environment.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::ops::Range;

use super::{Args, EINVAL, Returned, length};
use crate::context::ContextKind::Xdp;
use crate::context::ETHERNET_HEADER;
use crate::memory::{put_number, to_number};
use crate::{Cause, Machine, RouteKind};

const EAFNOSUPPORT: u64 = -97i64 as u64;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

// The fields of `struct bpf_fib_lookup`. Some hold one thing before the call and another after.
const FAMILY: usize = 0;
const LENGTH_OR_MTU: Range<usize> = 6..8;
const IFINDEX: Range<usize> = 8..12;
const METRIC: Range<usize> = 12..16;
const SOURCE: Range<usize> = 16..32;
const DESTINATION: Range<usize> = 32..48;
const VLAN: Range<usize> = 48..52;
const SOURCE_MAC: Range<usize> = 52..58;
const DESTINATION_MAC: Range<usize> = 58..64;

const SKIP_NEIGH: u32 = 1 << 2;
const WANTS_SOURCE: u32 = 1 << 4;
/// The others choose among tables and rules, and there is one table.
const KNOWN_FLAGS: u32 = 0x3f;

const SUCCESS: u64 = 0;
const BLACKHOLE: u64 = 1;
const UNREACHABLE: u64 = 2;
const PROHIBIT: u64 = 3;
const NOT_FWDED: u64 = 4;
const NO_NEIGH: u64 = 7;
const FRAG_NEEDED: u64 = 8;
const NO_SRC_ADDR: u64 = 9;

impl Machine {
    pub(super) fn fib_lookup(&mut self, [context, params, len, flags, _]: Args) -> Returned {
        let kind = self.run.context.as_ref().ok_or(Cause::NoPacket)?.kind;
        let frame_len = self.packet_data(kind, context)?.len();
        let (flags, endianness) = (flags as u32, self.memory.endianness());
        let params = self.memory.slice_mut(params, length(len))?;
        if params.len() < DESTINATION_MAC.end || flags & !KNOWN_FLAGS != 0 {
            return Ok(EINVAL);
        }
        let Some(destination) = address(params[FAMILY].into(), &params[DESTINATION]) else {
            return Ok(EAFNOSUPPORT);
        };
        let routes = self
            .environment
            .routes
            .iter()
            .filter(|route| route.holds(destination));
        let Some(route) = routes.min_by_key(|route| (Reverse(route.prefix_len), route.metric))
        else {
            return Ok(NOT_FWDED);
        };
        match route.kind {
            RouteKind::Unicast => {}
            RouteKind::Local => return Ok(NOT_FWDED),
            RouteKind::Blackhole => return Ok(BLACKHOLE),
            RouteKind::Unreachable => return Ok(UNREACHABLE),
            RouteKind::Prohibit => return Ok(PROHIBIT),
        }
        let (given_len, mtu) = (
            to_number(&params[LENGTH_OR_MTU], endianness),
            route.mtu.into(),
        );
        if given_len > mtu {
            put_number(&mut params[LENGTH_OR_MTU], mtu, endianness);
            return Ok(FRAG_NEEDED);
        }
        put_number(&mut params[METRIC], route.metric.into(), endianness);
        put_number(&mut params[IFINDEX], route.ifindex.into(), endianness);
        if let Some(gateway) = route.gateway {
            params[FAMILY] = put_address(&mut params[DESTINATION], gateway);
        }
        match (flags & WANTS_SOURCE, route.source, destination) {
            (0, ..) => {}
            (_, Some(source), _) => {
                put_address(&mut params[SOURCE], source);
            }
            (_, None, IpAddr::V4(_)) => params[SOURCE][..4].fill(0),
            (_, None, IpAddr::V6(_)) => return Ok(NO_SRC_ADDR),
        }
        if flags & SKIP_NEIGH == 0 {
            let Some(next_hop) = route.next_hop_mac else {
                return Ok(NO_NEIGH);
            };
            params[SOURCE_MAC].copy_from_slice(&route.source_mac);
            params[DESTINATION_MAC].copy_from_slice(&next_hop);
        }
        params[VLAN].fill(0);
        put_number(&mut params[LENGTH_OR_MTU], mtu, endianness);
        // With no length given, a socket buffer's own must fit, with room for a VLAN tag.
        let fits = kind == Xdp
            || given_len != 0
            || frame_len <= usize::from(route.mtu) + ETHERNET_HEADER + 4;
        Ok(if fits { SUCCESS } else { FRAG_NEEDED })
    }
}

/// The address of this family at the start of `bytes`.
pub(super) fn address(family: u64, bytes: &[u8]) -> Option<IpAddr> {
    match family.try_into() {
        Ok(AF_INET) => Some((*bytes.first_chunk::<4>()?).into()),
        Ok(AF_INET6) => Some((*bytes.first_chunk::<16>()?).into()),
        _ => None,
    }
}

/// Gives the address's family.
fn put_address(field: &mut [u8], address: IpAddr) -> u8 {
    let (family, octets): (_, &[u8]) = match address {
        IpAddr::V4(address) => (AF_INET, &address.octets()),
        IpAddr::V6(address) => (AF_INET6, &address.octets()),
    };
    field[..octets.len()].copy_from_slice(octets);
    family
}
