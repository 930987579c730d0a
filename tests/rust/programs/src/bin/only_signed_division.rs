//! Divides signed numbers. A zero divisor drops the packet.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

use aya_ebpf::{macros::classifier, programs::TcContext};

#[classifier]
pub fn score(ctx: TcContext) -> i32 {
    let excess = ctx.len() as i32 - 1000;
    let protocol = ctx.load::<i8>(23).map_or(0, i32::from);
    excess / protocol + excess.rem_euclid(7)
}

programs::license!();
