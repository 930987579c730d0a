//! Prints from both ends of a kernel function.

#![no_std]
#![no_main]

use aya_ebpf::{
    bpf_printk,
    macros::{fentry, fexit},
    programs::{FEntryContext, FExitContext},
};
use programs::is_subject;

#[fentry(function = "do_mkdirat")]
pub fn called(ctx: FEntryContext) -> u32 {
    if is_subject() {
        let (directory, mode): (i32, u16) = (ctx.arg(0), ctx.arg(2));
        unsafe {
            bpf_printk!(c"mkdir");
            bpf_printk!(c"at %d, mode %x", directory, mode);
        }
    }
    0
}

#[fexit(function = "do_mkdirat")]
pub fn returned(ctx: FExitContext) -> u32 {
    if is_subject() {
        let result: i32 = ctx.arg(3);
        let word = if result == 0 { c"made" } else { c"failed" };
        unsafe {
            bpf_printk!(
                c"%s: %d %u %u %c",
                word.as_ptr(),
                result,
                result.unsigned_abs(),
                4u8,
                b'!'
            )
        };
    }
    0
}

programs::license!();
