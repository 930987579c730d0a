//! Unwraps and asserts. What fails is dropped.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

use aya_ebpf::{
    macros::{classifier, map},
    maps::Array,
    programs::TcContext,
};
use network_types::{
    eth::{EthHdr, EtherType},
    ip::Ipv4Hdr,
};

#[map]
static CLASSES: Array<i32> = Array::with_max_entries(8, 0);

#[classifier]
pub fn score(ctx: TcContext) -> i32 {
    let eth: EthHdr = ctx.load(0).unwrap();
    assert_eq!(
        eth.ether_type().unwrap(),
        EtherType::Ipv4,
        "only IPv4 comes here"
    );
    let ip: Ipv4Hdr = ctx.load(EthHdr::LEN).expect("a whole header");
    *CLASSES.get(ip.proto.into()).unwrap()
}

programs::license!();
