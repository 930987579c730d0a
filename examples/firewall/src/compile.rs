//! Turns rules into an XDP program.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use cranelift_bpf::Result;
use cranelift_bpf::build::Shape::{U8, U16, U32, U64};
use cranelift_bpf::build::verdict::{XDP_DROP, XDP_PASS};
use cranelift_bpf::build::{Body, Operand};
use cranelift_bpf::prelude::*;
use ipnet::IpNet;

use crate::rules::{Rule, Rules, TCP, UDP};

pub const PROGRAM: &str = "firewall";
pub const COUNTERS: &str = "counters";

const ETHERNET_BYTES: u32 = 14;
/// The ports of a packet that has none. No range of ports holds it.
const NO_PORT: i64 = 0x1_0000;

/// Where one version of IP keeps things, in bytes from the frame's start.
#[derive(PartialEq)]
struct Family {
    ether_type: i64,
    header_end: u32,
    protocol: i32,
    source: i32,
    destination: i32,
}

const IPV4: Family = Family {
    ether_type: 0x0800,
    header_end: 34,
    protocol: 23,
    source: 26,
    destination: 30,
};

const IPV6: Family = Family {
    ether_type: 0x86dd,
    header_end: 54,
    protocol: 20,
    source: 22,
    destination: 38,
};

pub fn compile(rules: &Rules, target: Target) -> Result<CompiledModule> {
    let mut module = BpfModule::for_target(target);
    let entries = rules.counters.len().max(1) as u32;
    let counters = module.map(COUNTERS, MapType::PercpuArray, U32, U64, entries)?;
    let count = module.function("count", &[I32], &[], |b, args| {
        let cell = b.lookup(counters, args[0]);
        b.if_(cell, |b| b.add(cell, "", 1));
    })?;
    module.program(PROGRAM, "xdp", |b| {
        let (start, end) = b.packet();
        let frame = Frame { start, end };
        frame.need(b, start, ETHERNET_BYTES);
        let ether_type = b.load_network(U16, start, 12);
        for family in [&IPV4, &IPV6] {
            let is_family = b.test(ether_type, IntCC::Equal, family.ether_type);
            b.if_(is_family, |b| {
                frame.need(b, start, family.header_end);
                let headers = frame.headers(b, family);
                for rule in rules.rules.iter().filter(|rule| suits(rule, family)) {
                    // The verifier's log and `bpftool prog dump` then show the rule beside its instructions.
                    b.at_line(&rules.file, rule.line, &rule.text);
                    headers.apply(b, rule, count);
                }
            });
        }
        XDP_PASS
    })?;
    module.finish()
}

fn suits(rule: &Rule, family: &Family) -> bool {
    let mut networks = rule.source.iter().chain(&rule.destination);
    networks.all(|network| network.addr().is_ipv4() == (*family == IPV4))
}

struct Frame {
    start: Value,
    end: Value,
}

/// What rules test.
struct Headers<'a> {
    start: Value,
    family: &'a Family,
    protocol: Value,
    ports: [Value; 2],
}

impl Frame {
    /// Drops a packet whose headers are cut short.
    fn need(&self, b: &mut Body, pointer: Value, bytes: u32) {
        let fits = b.has_bytes(pointer, bytes, self.end);
        b.exit_unless(fits, XDP_DROP);
    }

    fn headers<'a>(&self, b: &mut Body, family: &'a Family) -> Headers<'a> {
        let (start, ports) = (self.start, [NO_PORT; 2].map(|none| b.variable(none)));
        let protocol = b.load_network(U8, start, family.protocol);
        let [is_tcp, is_udp] = [TCP, UDP].map(|number| b.test(protocol, IntCC::Equal, number));
        let mut has_ports = b.ins().bor(is_tcp, is_udp);
        if *family == IPV4 {
            // Only the first fragment has the ports.
            let fragment = b.load_network(U16, start, 20);
            let offset = b.ins().band_imm_u(fragment, 0x1fff);
            let is_first = b.test(offset, IntCC::Equal, 0);
            has_ports = b.ins().band(has_ports, is_first);
        }
        b.if_(has_ports, |b| {
            let header = self.transport_header(b, family);
            self.need(b, header, 4);
            for (port, offset) in ports.into_iter().zip([0, 2]) {
                let number = b.load_network(U16, header, offset);
                b.assign(port, number);
            }
        });
        Headers {
            start,
            family,
            protocol,
            ports: ports.map(|port| b.value(port)),
        }
    }

    fn transport_header(&self, b: &mut Body, family: &Family) -> Value {
        if *family == IPV6 {
            return b.ins().iadd_imm_u(self.start, i64::from(family.header_end));
        }
        let first = b.load_network(U8, self.start, 14);
        let words = b.ins().band_imm_u(first, 0xf);
        let is_too_short = b.test(words, IntCC::UnsignedLessThan, 5);
        b.exit_if(is_too_short, XDP_DROP);
        let bytes = b.ins().ishl_imm_u(words, 2);
        let ip = b.ins().iadd_imm_u(self.start, i64::from(ETHERNET_BYTES));
        b.ins().iadd(ip, bytes)
    }
}

impl Headers<'_> {
    fn apply(&self, b: &mut Body, rule: &Rule, count: FuncId) {
        let miss = b.create_block();
        if let Some(protocol) = rule.protocol {
            require(b, self.protocol, IntCC::Equal, protocol, miss);
        }
        require_ports(b, self.ports[0], &rule.source_ports, miss);
        require_ports(b, self.ports[1], &rule.destination_ports, miss);
        self.require_network(b, self.family.source, rule.source, miss);
        self.require_network(b, self.family.destination, rule.destination, miss);
        if let Some(counter) = rule.counter {
            b.call(count, counter);
        }
        b.exit(if rule.passes { XDP_PASS } else { XDP_DROP });
        b.switch_to_block(miss);
    }

    fn require_network(&self, b: &mut Body, offset: i32, network: Option<IpNet>, miss: Block) {
        let Some(network) = network else { return };
        let parts = words(network.network())
            .into_iter()
            .zip(words(network.netmask()));
        for ((expected, mask), offset) in parts.zip((offset..).step_by(4)).filter(|it| it.0.1 != 0)
        {
            let word = b.load_network(U32, self.start, offset);
            let word = b.ins().ireduce(I32, word);
            let masked = b.ins().band_imm_u(word, i64::from(mask));
            let expected = b.ins().iconst(I32, i64::from(expected));
            require(b, masked, IntCC::Equal, expected, miss);
        }
    }
}

fn require_ports(b: &mut Body, port: Value, ports: &Option<RangeInclusive<u16>>, miss: Block) {
    match ports.clone().map(RangeInclusive::into_inner) {
        Some((first, last)) if first == last => require(b, port, IntCC::Equal, first, miss),
        Some((first, last)) => {
            require(b, port, IntCC::UnsignedGreaterThanOrEqual, first, miss);
            require(b, port, IntCC::UnsignedLessThanOrEqual, last, miss);
        }
        None => {}
    }
}

fn require(b: &mut Body, value: Value, relation: IntCC, constant: impl Operand, otherwise: Block) {
    let holds = b.test(value, relation, constant);
    b.continue_if(holds, otherwise);
}

fn words(address: IpAddr) -> Vec<u32> {
    match address {
        IpAddr::V4(address) => vec![address.to_bits()],
        IpAddr::V6(address) => [96, 64, 32, 0]
            .map(|shift| (address.to_bits() >> shift) as u32)
            .into(),
    }
}

#[cfg(test)]
mod tests;
