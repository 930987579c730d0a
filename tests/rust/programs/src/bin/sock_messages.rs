//! Puts connections in a map, and edits what they send.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::{BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB, sk_action},
    macros::{map, sk_msg, sock_ops},
    maps::{Array, SockHash},
    programs::{SkMsgContext, SockOpsContext},
};

#[repr(C)]
struct Peer {
    address: u32,
    port: u32,
}

#[map]
static SOCKETS: SockHash<Peer> = SockHash::with_max_entries(16, 0);
#[map]
static SENT: Array<u32> = Array::with_max_entries(1, 0);

#[sock_ops]
pub fn established(ctx: SockOpsContext) -> u32 {
    if ctx.op() == BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB {
        let peer = Peer {
            address: ctx.remote_ip4(),
            port: u32::from_be(ctx.remote_port()),
        };
        let _ = SOCKETS.update(peer, unsafe { &mut *ctx.ops }, 0);
    }
    1
}

#[sk_msg]
pub fn message(ctx: SkMsgContext) -> u32 {
    if let Some(sent) = SENT.get_ptr_mut(0) {
        unsafe { *sent += ctx.size() };
    }
    if ctx.data() + 4 > ctx.data_end() {
        return sk_action::SK_PASS;
    }
    let start = unsafe { &mut *(ctx.data() as *mut [u8; 4]) };
    if start == b"stop" {
        return sk_action::SK_DROP;
    }
    start.make_ascii_uppercase();
    sk_action::SK_PASS
}

programs::license!();
