//! Parses and judges what sockets receive, and refuses some of their peers.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::{BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB, sk_action},
    macros::{map, sk_lookup, sk_reuseport, sock_ops, stream_parser, stream_verdict},
    maps::{Array, ReusePortSockArray, SockMap},
    programs::{SkBuffContext, SkLookupContext, SkReuseportContext, SockOpsContext},
};

#[map]
static SOCKETS: SockMap = SockMap::with_max_entries(4, 0);
#[map]
static WORKERS: ReusePortSockArray = ReusePortSockArray::with_max_entries(4, 0);
#[map]
static RECEIVED: Array<u32> = Array::with_max_entries(1, 0);

#[sk_lookup]
pub fn find(ctx: SkLookupContext) -> u32 {
    match unsafe { (*ctx.lookup).local_port } {
        7001 => sk_action::SK_DROP,
        7002 if SOCKETS.redirect_sk_lookup(&ctx, 3, 0).is_err() => sk_action::SK_DROP,
        _ => sk_action::SK_PASS,
    }
}

#[sock_ops]
pub fn accepted(ctx: SockOpsContext) -> u32 {
    if ctx.op() == BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB {
        let _ = unsafe { SOCKETS.update(0, ctx.ops, 0) };
    }
    1
}

#[stream_parser]
pub fn parse(ctx: SkBuffContext) -> u32 {
    ctx.len()
}

#[stream_verdict]
pub fn judge(ctx: SkBuffContext) -> u32 {
    let _ = RECEIVED.set(0, ctx.len(), 0);
    match ctx.load::<u8>(0) {
        Ok(b'>') => unsafe { SOCKETS.redirect_skb(&ctx, 1, 0) as u32 },
        _ => sk_action::SK_PASS,
    }
}

#[sk_reuseport]
pub fn choose(ctx: SkReuseportContext) -> u32 {
    WORKERS
        .select_reuseport(&ctx, ctx.hash() % 4)
        .map_or(sk_action::SK_DROP, |()| sk_action::SK_PASS)
}

programs::license!();
