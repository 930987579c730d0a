//! `aya-firewall INTERFACE PREFIX...` drops the IPv4 packets that come from those prefixes.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::programs::{Xdp, XdpMode};
use aya_log::EbpfLogger;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let interface = arguments
        .next()
        .context("usage: aya-firewall INTERFACE PREFIX...")?;
    let mut ebpf = Ebpf::load(aya::include_bytes_aligned!(concat!(
        env!("OUT_DIR"),
        "/firewall-ebpf"
    )))?;
    let mut logger = EbpfLogger::init_with_logger(&mut ebpf, Printer)?;

    let mut blocked = LpmTrie::try_from(ebpf.map_mut("BLOCKED").context("no map")?)?;
    for prefix in arguments {
        let key = parse(&prefix).with_context(|| format!("`{prefix}` is not like 10.0.0.0/8"))?;
        blocked.insert(&key, 1u8, 0)?;
    }

    let program: &mut Xdp = ebpf
        .program_mut("firewall")
        .context("no program")?
        .try_into()?;
    program.load()?;
    program.attach(&interface, XdpMode::default())?;
    println!("filtering {interface}");
    // The kernel detaches the program when this process ends.
    loop {
        logger.flush();
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn parse(prefix: &str) -> Option<Key<[u8; 4]>> {
    let (address, bits) = prefix.split_once('/').unwrap_or((prefix, "32"));
    let bits = bits.parse().ok().filter(|&bits| bits <= 32)?;
    Some(Key::new(bits, address.parse::<Ipv4Addr>().ok()?.octets()))
}

struct Printer;

impl log::Log for Printer {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        println!("{} {}", record.level(), record.args());
    }

    fn flush(&self) {}
}
