//! Tries rules of several kinds, from a map and from constants.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{classifier, map},
    maps::{Array, HashMap},
    programs::TcContext,
};
use core::{net::Ipv4Addr, ops::RangeInclusive};
use network_types::{eth::EthHdr, ip::Ipv4Hdr};

#[repr(C)]
#[derive(Clone, Copy)]
struct Rule {
    network: u32,
    bits: u8,
    protocol: u8,
    verdict: i16,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    System,
    User(u16),
    Other,
}

const USER_PORTS: [RangeInclusive<u16>; 2] = [1024..=9999, 20000..=29999];
static SERVICES: [(u16, [u8; 4]); 3] = [(53, *b"dns\0"), (80, *b"http"), (123, *b"ntp\0")];

#[map]
static RULES: Array<Rule> = Array::with_max_entries(40, 0);
#[map]
static NAMES: HashMap<[u8; 4], [u8; 8]> = HashMap::with_max_entries(8, 0);

impl Rule {
    fn matches(&self, ip: &Ipv4Hdr) -> bool {
        let mask = u32::MAX
            .checked_shl(32 - u32::from(self.bits.min(32)))
            .unwrap_or(0);
        self.protocol == ip.proto && ip.src_addr().to_bits() & mask == self.network
    }
}

fn class(port: u16) -> Class {
    match port {
        ..1024 => Class::System,
        _ if USER_PORTS.iter().any(|range| range.contains(&port)) => Class::User(port / 1000),
        _ => Class::Other,
    }
}

#[classifier]
pub fn judge(ctx: TcContext) -> i32 {
    try_judge(&ctx).unwrap_or(-1)
}

fn try_judge(ctx: &TcContext) -> Option<i32> {
    let ip: Ipv4Hdr = ctx.load(EthHdr::LEN).ok()?;
    let port = u16::from_be(ctx.load(EthHdr::LEN + Ipv4Hdr::LEN + 2).ok()?);
    if let Some((_, name)) = SERVICES.iter().find(|(known, _)| *known == port) {
        let mut both = [ip.src_addr, ip.dst_addr];
        both.reverse();
        NAMES
            .insert(
                name,
                u64::from_ne_bytes(both.as_flattened().try_into().ok()?).to_ne_bytes(),
                0,
            )
            .ok()?;
    }
    let rule = (0..40)
        .filter_map(|index| RULES.get(index))
        .find(|rule| rule.matches(&ip));
    Some(match (rule, class(port)) {
        (Some(rule), _) => rule.verdict.into(),
        (None, Class::User(group)) if ip.dst_addr() != Ipv4Addr::BROADCAST => group.into(),
        (None, class) => (class == Class::System).into(),
    })
}

programs::license!();
