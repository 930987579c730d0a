//! Finds the method and the path of an HTTP request.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::{TC_ACT_OK, TC_ACT_SHOT},
    macros::{classifier, map},
    maps::{HashMap, PerCpuArray},
    programs::TcContext,
};
use network_types::{
    eth::EthHdr,
    ip::{IpProto, Ipv4Hdr},
    tcp::TcpHdr,
};

#[repr(C)]
struct Request {
    method: u32,
    slashes: u32,
    path_len: u32,
}

#[map]
static BUFFER: PerCpuArray<[u8; 24]> = PerCpuArray::with_max_entries(1, 0);
#[map]
static REQUESTS: HashMap<[u8; 4], Request> = HashMap::with_max_entries(16, 0);

#[classifier]
pub fn classify(ctx: TcContext) -> i32 {
    parse(&ctx).map_or(TC_ACT_OK, |()| TC_ACT_SHOT)
}

fn parse(ctx: &TcContext) -> Option<()> {
    let ip: Ipv4Hdr = ctx.load(EthHdr::LEN).ok()?;
    (ip.proto == IpProto::Tcp.into()).then_some(())?;
    let tcp: TcpHdr = ctx.load(EthHdr::LEN + Ipv4Hdr::LEN).ok()?;
    let text = unsafe { &mut *BUFFER.get_ptr_mut(0)? };
    *text = ctx
        .load(EthHdr::LEN + Ipv4Hdr::LEN + 4 * usize::from(tcp.doff()))
        .ok()?;
    let (method, rest) = match text.as_slice() {
        [b'G', b'E', b'T', b' ', rest @ ..] => (1, rest),
        [b'P', b'O', b'S', b'T', b' ', rest @ ..] => (2, rest),
        other => (3, other.strip_prefix(b"DELETE ")?),
    };
    let path = rest.get(..rest.iter().position(u8::is_ascii_whitespace)?)?;
    let slashes = path.iter().take(8).filter(|&&byte| byte == b'/').count() as u32;
    let request = Request {
        method,
        slashes,
        path_len: path.len() as u32,
    };
    REQUESTS.insert(ip.src_addr, request, 0).ok()
}

programs::license!();
