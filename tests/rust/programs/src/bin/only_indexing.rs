//! Indexes and slices by bytes of the packet. What is out of range is dropped.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

use aya_ebpf::{macros::classifier, programs::TcContext};

const COSTS: [i32; 18] = [
    10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27,
];

#[classifier]
pub fn score(ctx: TcContext) -> i32 {
    let Ok(ip) = ctx.load::<[u8; 20]>(14) else {
        return -1;
    };
    let (protocol, words) = (usize::from(ip[9]), usize::from(ip[0] & 15));
    100 * COSTS[protocol] + i32::from(ip[4 * words - 1..][0])
}

programs::license!();
