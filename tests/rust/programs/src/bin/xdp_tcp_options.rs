//! Walks the options of a SYN.

#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::xdp_action,
    macros::{map, xdp},
    maps::{Queue, Stack},
    programs::XdpContext,
};
use network_types::{
    eth::EthHdr,
    ip::{IpProto, Ipv4Hdr},
    tcp::TcpHdr,
};
use programs::{Short, header};

enum TcpOption {
    SegmentSize(u16),
    Scale(u8),
    Other(u8),
}

struct Options<'a> {
    ctx: &'a XdpContext,
    offset: usize,
}

impl Iterator for Options<'_> {
    type Item = TcpOption;

    fn next(&mut self) -> Option<TcpOption> {
        let &[kind, len, high, low] = header(self.ctx, self.offset).ok()?;
        self.offset += if kind == 1 { 1 } else { usize::from(len & 15) };
        match kind {
            0 => None,
            2 => Some(TcpOption::SegmentSize(u16::from_be_bytes([high, low]))),
            3 => Some(TcpOption::Scale(high)),
            _ => Some(TcpOption::Other(kind)),
        }
    }
}

#[map]
static WINDOWS: Queue<u64> = Queue::with_max_entries(8, 0);
#[map]
static KINDS: Stack<u8> = Stack::with_max_entries(8, 0);

#[xdp]
pub fn inspect(ctx: XdpContext) -> u32 {
    try_inspect(&ctx).unwrap_or(xdp_action::XDP_PASS)
}

fn try_inspect(ctx: &XdpContext) -> Result<u32, Short> {
    let ip: &Ipv4Hdr = header(ctx, EthHdr::LEN)?;
    let tcp: &TcpHdr = header(ctx, EthHdr::LEN + Ipv4Hdr::LEN)?;
    if ip.proto != IpProto::Tcp.into() || tcp.syn() == 0 || tcp.doff() <= 5 {
        return Ok(xdp_action::XDP_PASS);
    }
    let mut window = u64::from(u16::from_be_bytes(tcp.window));
    let offset = EthHdr::LEN + Ipv4Hdr::LEN + TcpHdr::LEN;
    for option in (Options { ctx, offset }).take(5) {
        match option {
            TcpOption::SegmentSize(size) => window -= window % u64::from(size).max(1),
            TcpOption::Scale(shift) => window <<= shift.min(14),
            TcpOption::Other(kind) => drop(KINDS.push(kind, 0)),
        }
    }
    if WINDOWS.peek() == Ok(Some(window)) {
        let _ = KINDS.pop();
        return Ok(xdp_action::XDP_DROP);
    }
    let _ = WINDOWS.push(window, 0);
    Ok(xdp_action::XDP_TX)
}

programs::license!();
