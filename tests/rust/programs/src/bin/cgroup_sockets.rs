//! Steers connections, and keeps state for sockets and control groups.

#![no_std]
#![no_main]
#![expect(deprecated, reason = "the newer storage needs Linux 6.2")]

use aya_ebpf::{
    btf_maps::SkStorage,
    macros::{btf_map, cgroup_sock, cgroup_sock_addr, cgroup_sockopt, map},
    maps::{Array, CgroupStorage, HashMap},
    programs::{SockAddrContext, SockContext, SockoptContext},
};
use programs::is_subject;

#[btf_map]
static ASKED_FOR: SkStorage<u32> = SkStorage::new();
#[map]
static CREATED: CgroupStorage<u64> = CgroupStorage::new();
#[map]
static MOVED: HashMap<u16, u16> = HashMap::with_max_entries(16, 0);
#[map]
static FACTS: Array<u64> = Array::with_max_entries(3, 0);

#[cgroup_sock(sock_create)]
pub fn create(ctx: SockContext) -> i32 {
    if is_subject() {
        let count = unsafe { &mut *CREATED.get_ptr_mut() };
        *count += u64::from(unsafe { (*ctx.sock).type_ });
        let _ = FACTS.set(0, *count, 0);
    }
    1
}

#[cgroup_sock_addr(connect4)]
pub fn connect(ctx: SockAddrContext) -> i32 {
    let address = unsafe { &mut *ctx.sock_addr };
    let port = u16::from_be(address.user_port as u16);
    if let Some(kept) = unsafe {
        ASKED_FOR
            .get_or_insert_ptr_mut(&ctx, Some(&mut port.into()))
            .as_ref()
    } {
        let _ = FACTS.set(1, u64::from(*kept), 0);
    }
    match unsafe { MOVED.get(port) } {
        Some(0) => return 0,
        Some(other) => address.user_port = other.to_be().into(),
        None => {}
    }
    1
}

#[cgroup_sockopt(setsockopt)]
pub fn option(ctx: SockoptContext) -> i32 {
    if let Some(names) = FACTS.get_ptr_mut(2) {
        unsafe { *names |= 1 << ((*ctx.sockopt).optname & 31) };
    }
    1
}

programs::license!();
