//! Drops the IPv4 packets whose source is in `BLOCKED`, and logs each.

#![no_std]
#![no_main]

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, xdp_action};
use aya_ebpf::macros::{map, xdp};
use aya_ebpf::maps::lpm_trie::{Key, LpmTrie};
use aya_ebpf::programs::XdpContext;
use aya_log_ebpf::info;
use network_types::eth::{EthHdr, EtherType};
use network_types::ip::{IpProto, Ipv4Hdr};

#[map]
static BLOCKED: LpmTrie<[u8; 4], u8> = LpmTrie::with_max_entries(1024, BPF_F_NO_PREALLOC);

#[xdp]
pub fn firewall(ctx: XdpContext) -> u32 {
    judge(&ctx).unwrap_or(xdp_action::XDP_DROP)
}

/// `None` for a packet that ends within its headers.
fn judge(ctx: &XdpContext) -> Option<u32> {
    let eth: EthHdr = read(ctx, 0)?;
    if !matches!(eth.ether_type(), Ok(EtherType::Ipv4)) {
        return Some(xdp_action::XDP_PASS);
    }
    let ip: Ipv4Hdr = read(ctx, EthHdr::LEN)?;
    if BLOCKED.get(Key::new(32, ip.src_addr)).is_none() {
        return Some(xdp_action::XDP_PASS);
    }
    let port = match ip.proto() {
        Ok(IpProto::Tcp | IpProto::Udp) if ip.frag_offset() == 0 => {
            u16::from_be_bytes(read(ctx, EthHdr::LEN + usize::from(ip.ihl()) + 2)?)
        }
        _ => 0,
    };
    info!(ctx, "dropped {:i} to port {}", ip.src_addr(), port);
    Some(xdp_action::XDP_DROP)
}

/// `T` is a header, for which any bytes are valid.
fn read<T: Copy>(ctx: &XdpContext, offset: usize) -> Option<T> {
    let start = ctx.data() + offset;
    if start + size_of::<T>() > ctx.data_end() {
        return None;
    }
    // SAFETY: the bytes lie within the packet.
    Some(unsafe { (start as *const T).read_unaligned() })
}

// The linker makes a trap of this, so a panic drops the packet.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
