//! Calls a function with seven arguments.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

use aya_ebpf::{macros::classifier, programs::TcContext};

#[inline(never)]
fn weigh(a: u32, b: u32, c: u32, d: u32, e: u32, f: u32, g: u32) -> u32 {
    a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g
}

#[classifier]
pub fn score(ctx: TcContext) -> i32 {
    match ctx.load::<[u8; 7]>(12).map(|bytes| bytes.map(u32::from)) {
        Ok([a, b, c, d, e, f, g]) => weigh(a, b, c, d, e, f, g) as i32,
        Err(_) => -1,
    }
}

programs::license!();
