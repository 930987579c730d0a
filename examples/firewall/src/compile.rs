//! Turns rules into an XDP program.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use cranelift_bpf::Result;
use cranelift_bpf::codegen::ir::Endianness;
use cranelift_bpf::prelude::*;
use ipnet::IpNet;

use crate::rules::{Rule, Rules, TCP, UDP};

pub const PROGRAM: &str = "firewall";
pub const COUNTERS: &str = "counters";

const XDP_DROP: i64 = 1;
const XDP_PASS: i64 = 2;
const ETHERNET_BYTES: i64 = 14;
const NETWORK_ORDER: MemFlagsData = MemFlagsData::new().with_endianness(Endianness::Big);
/// The ports of a packet that has none. No range of ports holds it.
const NO_PORT: i64 = 0x1_0000;

/// Where one version of IP keeps things, in bytes from the frame's start.
#[derive(PartialEq)]
struct Family {
    ether_type: i64,
    header_end: i64,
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
    let counters = MapDefinition::new(MapType::PercpuArray, 4, 8, entries);
    let counters = module.declare_map(COUNTERS, counters)?;
    let count = define_count(&mut module, counters)?;

    let program = module.declare_program(PROGRAM, "xdp", &signature(&[I64], &[I32]))?;
    module.build(program, |module, b, params| {
        let mut filter = Filter {
            start: b.ins().uload32(MemFlagsData::trusted(), params[0], 0),
            end: b.ins().uload32(MemFlagsData::trusted(), params[0], 4),
            malformed: b.create_block(),
            module,
            b,
            rules,
            count,
        };
        filter.frame();
        Ok(())
    })?;
    module.finish()
}

/// Defines `count(index)`, which adds one to a counter.
fn define_count(module: &mut BpfModule, counters: DataId) -> Result<FuncId> {
    let count = module.declare_function("count", Linkage::Local, &signature(&[I32], &[]))?;
    module.build(count, |_, b, params| {
        let done = b.create_block();
        let (map, key) = (b.address_of(counters), b.address_of_copy(params[0]));
        let cell = b.call_helper(Helper::MapLookupElem, &[map, key]);
        b.continue_if(cell, done);
        let old = b.ins().load(I64, MemFlagsData::trusted(), cell, 0);
        let new = b.ins().iadd_imm_u(old, 1);
        b.ins().store(MemFlagsData::trusted(), new, cell, 0);
        b.ins().jump(done, &[]);

        b.switch_to_block(done);
        b.ins().return_(&[]);
        Ok(())
    })?;
    Ok(count)
}

struct Filter<'a, 'f> {
    module: &'a mut BpfModule,
    b: &'a mut FunctionBuilder<'f>,
    rules: &'a Rules,
    count: FuncId,
    start: Value,
    end: Value,
    /// Drops a packet whose headers are cut short.
    malformed: Block,
}

/// What rules test besides addresses, each as an `i32`.
struct Transport {
    protocol: Value,
    source_port: Value,
    destination_port: Value,
}

impl Filter<'_, '_> {
    fn frame(&mut self) {
        self.need_bytes(self.start, ETHERNET_BYTES);
        let ether_type = self.b.ins().load(I16, NETWORK_ORDER, self.start, 12);
        for family in [&IPV4, &IPV6] {
            let other = self.b.create_block();
            self.require(IntCC::Equal, ether_type, family.ether_type, other);
            self.need_bytes(self.start, family.header_end);
            let transport = self.transport(family);
            for rule in &self.rules.rules {
                self.rule(rule, family, &transport);
            }
            self.verdict(XDP_PASS);
            self.b.switch_to_block(other);
        }
        self.verdict(XDP_PASS);
        self.b.switch_to_block(self.malformed);
        self.verdict(XDP_DROP);
    }

    fn transport(&mut self, family: &Family) -> Transport {
        let (start, done) = (self.start, self.b.create_block());
        let protocol = self
            .b
            .ins()
            .uload8(I32, NETWORK_ORDER, start, family.protocol);
        let ports = [(); 2].map(|()| self.b.declare_var(I32));
        let none = self.b.ins().iconst(I32, NO_PORT);
        ports.iter().for_each(|&port| self.b.def_var(port, none));

        let [is_tcp, is_udp] = [TCP, UDP].map(|number| {
            self.b
                .ins()
                .icmp_imm_u(IntCC::Equal, protocol, number as i64)
        });
        let has_ports = self.b.ins().bor(is_tcp, is_udp);
        self.b.continue_if(has_ports, done);
        let header = if *family == IPV4 {
            // Only the first fragment has the ports.
            let fragment = self.b.ins().load(I16, NETWORK_ORDER, start, 20);
            let offset = self.b.ins().band_imm_u(fragment, 0x1fff);
            self.require(IntCC::Equal, offset, 0, done);
            let first = self.b.ins().uload8(I64, NETWORK_ORDER, start, 14);
            let words = self.b.ins().band_imm_u(first, 0xf);
            self.require(IntCC::UnsignedGreaterThanOrEqual, words, 5, self.malformed);
            let bytes = self.b.ins().ishl_imm_u(words, 2);
            let ip = self.b.ins().iadd_imm_u(start, ETHERNET_BYTES);
            self.b.ins().iadd(ip, bytes)
        } else {
            self.b.ins().iadd_imm_u(start, family.header_end)
        };
        self.need_bytes(header, 4);
        for (port, offset) in ports.into_iter().zip([0, 2]) {
            let number = self.b.ins().uload16(I32, NETWORK_ORDER, header, offset);
            self.b.def_var(port, number);
        }
        self.b.ins().jump(done, &[]);

        self.b.switch_to_block(done);
        Transport {
            protocol,
            source_port: self.b.use_var(ports[0]),
            destination_port: self.b.use_var(ports[1]),
        }
    }

    fn rule(&mut self, rule: &Rule, family: &Family, transport: &Transport) {
        let mut networks = rule.source.iter().chain(&rule.destination);
        if networks.any(|network| network.addr().is_ipv4() != (*family == IPV4)) {
            return;
        }
        // The verifier's log and `bpftool prog dump` then show the rule beside its instructions.
        let location = (self.module).source_location(&self.rules.file, rule.line, 1, &rule.text);
        self.b.set_srcloc(location);

        let miss = self.b.create_block();
        if let Some(protocol) = rule.protocol {
            self.require(IntCC::Equal, transport.protocol, protocol.into(), miss);
        }
        self.require_ports(transport.source_port, &rule.source_ports, miss);
        self.require_ports(transport.destination_port, &rule.destination_ports, miss);
        self.require_network(family.source, rule.source, miss);
        self.require_network(family.destination, rule.destination, miss);
        if let Some(counter) = rule.counter {
            let count = self.module.declare_func_in_func(self.count, self.b.func);
            let index = self.b.ins().iconst(I32, i64::from(counter));
            self.b.ins().call(count, &[index]);
        }
        self.verdict(if rule.passes { XDP_PASS } else { XDP_DROP });
        self.b.switch_to_block(miss);
    }

    fn require_ports(&mut self, port: Value, ports: &Option<RangeInclusive<u16>>, miss: Block) {
        match ports.clone().map(RangeInclusive::into_inner) {
            Some((first, last)) if first == last => {
                self.require(IntCC::Equal, port, first.into(), miss);
            }
            Some((first, last)) => {
                self.require(IntCC::UnsignedGreaterThanOrEqual, port, first.into(), miss);
                self.require(IntCC::UnsignedLessThanOrEqual, port, last.into(), miss);
            }
            None => {}
        }
    }

    fn require_network(&mut self, offset: i32, network: Option<IpNet>, miss: Block) {
        let Some(network) = network else { return };
        let parts = words(network.network())
            .into_iter()
            .zip(words(network.netmask()));
        for ((expected, mask), offset) in parts.zip((offset..).step_by(4)) {
            if mask != 0 {
                let word = self.b.ins().load(I32, NETWORK_ORDER, self.start, offset);
                let masked = self.b.ins().band_imm_u(word, i64::from(mask));
                self.require(IntCC::Equal, masked, expected.into(), miss);
            }
        }
    }

    fn require(&mut self, relation: IntCC, value: Value, constant: i64, otherwise: Block) {
        let holds = self.b.ins().icmp_imm_u(relation, value, constant);
        self.b.continue_if(holds, otherwise);
    }

    fn need_bytes(&mut self, pointer: Value, bytes: i64) {
        let needed = self.b.ins().iadd_imm_u(pointer, bytes);
        let fits = (self.b.ins()).icmp(IntCC::UnsignedLessThanOrEqual, needed, self.end);
        self.b.continue_if(fits, self.malformed);
    }

    fn verdict(&mut self, verdict: i64) {
        let verdict = self.b.ins().iconst(I32, verdict);
        self.b.ins().return_(&[verdict]);
    }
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
