//! Multiplies in 128 bits, and returns a struct from a function.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

use aya_ebpf::{macros::classifier, programs::TcContext};

#[inline(never)]
fn product(a: u64, b: u64) -> (u64, u64) {
    let wide = u128::from(a) * u128::from(b);
    ((wide >> 64) as u64, wide as u64)
}

#[classifier]
pub fn score(ctx: TcContext) -> i32 {
    let len = u64::from(ctx.len());
    let (high, low) = product(len << 40 | len, 0x9e37_79b9_7f4a_7c15 ^ len);
    ((high ^ low) >> 40) as i32
}

programs::license!();
