//! Guards devices and settings.

#![no_std]
#![no_main]

use aya_ebpf::{
    helpers::generated::bpf_sysctl_get_name,
    macros::{cgroup_device, cgroup_sysctl, map},
    maps::HashMap,
    programs::{DeviceContext, SysctlContext},
};

#[map]
static DEVICES: HashMap<(u32, u32), u32> = HashMap::with_max_entries(16, 0);

#[cgroup_device]
pub fn device(ctx: DeviceContext) -> i32 {
    let device = unsafe { &*ctx.device };
    match DEVICES.get_ptr_mut((device.major, device.minor)) {
        Some(accesses) => {
            unsafe { *accesses |= device.access_type };
            0
        }
        None => 1,
    }
}

#[cgroup_sysctl]
pub fn setting(ctx: SysctlContext) -> i32 {
    let mut name = [0u8; 32];
    let len =
        unsafe { bpf_sysctl_get_name(ctx.sysctl, name.as_mut_ptr().cast(), name.len() as _, 0) };
    i32::from(len < 0 || name[..14] != *b"kernel/ostype\0")
}

programs::license!();
