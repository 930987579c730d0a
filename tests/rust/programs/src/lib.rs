//! What the programs share.

#![no_std]

use aya_ebpf::helpers::bpf_get_current_comm;
use aya_ebpf::programs::XdpContext;

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// Gives a program its licence, and this crate's panic handler.
#[macro_export]
macro_rules! license {
    () => {
        #[unsafe(link_section = "license")]
        #[unsafe(no_mangle)]
        static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
    };
}

/// The packet is too short.
pub struct Short;

#[inline(always)]
pub fn ptr_at<T>(ctx: &XdpContext, offset: usize) -> Result<*mut T, Short> {
    let (start, end) = (ctx.data(), ctx.data_end());
    if start + offset + size_of::<T>() > end {
        return Err(Short);
    }
    Ok((start + offset) as *mut T)
}

#[inline(always)]
pub fn header<T>(ctx: &XdpContext, offset: usize) -> Result<&T, Short> {
    ptr_at(ctx, offset).map(|pointer: *mut T| unsafe { &*pointer })
}

/// Whether this is the thread in which the driver causes events.
#[inline(always)]
pub fn is_subject() -> bool {
    bpf_get_current_comm().is_ok_and(|name| name.starts_with(b"subject\0"))
}
