//! Gives the kernel the keys of a flow.

#![no_std]
#![no_main]

use aya_ebpf::{bindings::bpf_ret_code, macros::flow_dissector, programs::FlowDissectorContext};

#[flow_dissector]
pub fn dissect(mut ctx: FlowDissectorContext) -> u32 {
    let start = ctx.data() + usize::from(ctx.flow_keys().nhoff & 0xff);
    if start + 24 > ctx.data_end() {
        return bpf_ret_code::BPF_DROP;
    }
    let bytes = unsafe { &*(start as *const [u8; 24]) };
    if bytes[0] != 0x45 {
        return bpf_ret_code::BPF_DROP;
    }
    let keys = ctx.flow_keys();
    keys.ip_proto = bytes[9];
    keys.thoff = keys.nhoff + 20;
    keys.sport = u16::from_ne_bytes([bytes[20], bytes[21]]);
    keys.dport = u16::from_ne_bytes([bytes[22], bytes[23]]);
    bpf_ret_code::BPF_OK
}

programs::license!();
