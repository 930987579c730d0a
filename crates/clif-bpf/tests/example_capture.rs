//! Keeps `examples/drop-dns/capture.pcap` in step with the packets described here, and checks
//! what the README's first command prints. `BLESS=1` rewrites the capture.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pcap_file::Endianness;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;

/// A question for the address of example.com.
const QUERY: &[u8] = b"\x12\x34\x01\x00\0\x01\0\0\0\0\0\0\x07example\x03com\0\0\x01\0\x01";

/// A packet as it was on the wire, and how much of it was captured.
struct Sample {
    frame: Vec<u8>,
    captured: usize,
    verdict: &'static str,
}

fn ethernet(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    let addresses = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1];
    [&addresses, &ether_type.to_be_bytes()[..], payload].concat()
}

fn ipv4(protocol: u8, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let header_length = 20 + options.len();
    let mut header = vec![0x40 | (header_length / 4) as u8, 0];
    header.extend(((header_length + payload.len()) as u16).to_be_bytes());
    header.extend([0, 1, 0, 0, 64, protocol, 0, 0, 192, 0, 2, 1, 192, 0, 2, 53]);
    header.extend(options);
    let words = header
        .chunks(2)
        .map(|w| u32::from(w[0]) << 8 | u32::from(w[1]));
    let checksum = !(words.sum::<u32>() % 0xffff) as u16;
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    ethernet(0x0800, &[&header, payload].concat())
}

fn ipv6(protocol: u8, payload: &[u8]) -> Vec<u8> {
    let address = |host| std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host).octets();
    let header = [0x60, 0, 0, 0, 0, payload.len() as u8, protocol, 64];
    ethernet(
        0x86dd,
        &[&header[..], &address(1), &address(0x53), payload].concat(),
    )
}

fn udp(source: u16, destination: u16, payload: &[u8]) -> Vec<u8> {
    let header = [source, destination, 8 + payload.len() as u16, 0];
    [header.map(u16::to_be_bytes).as_flattened(), payload].concat()
}

fn samples() -> Vec<Sample> {
    let whole = |frame: Vec<u8>, verdict| Sample {
        captured: frame.len(),
        frame,
        verdict,
    };
    let cut = |frame, captured, verdict| Sample {
        frame,
        captured,
        verdict,
    };
    let dns = udp(40000, 53, QUERY);
    let router_alert = [0x94, 4, 0, 0];
    // A filter that ignores the header's length reads port 53 from this stream identifier.
    let stream_53 = [0x88, 4, 0, 53];
    let syn = [
        0x9c, 0x40, 0, 53, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 2, 0xff, 0xff, 0, 0, 0, 0,
    ];
    let arp = [
        0, 1, 8, 0, 6, 4, 0, 1, 2, 0, 0, 0, 0, 1, 192, 0, 2, 1, 0, 0, 0, 0, 0, 0, 192, 0, 2, 53,
    ];
    vec![
        whole(ipv4(UDP, &[], &dns), "XDP_DROP"),
        whole(ipv4(UDP, &[], &udp(53, 40000, QUERY)), "XDP_PASS"),
        whole(ipv4(UDP, &[], &udp(40000, 0x3500, b"swapped")), "XDP_PASS"),
        whole(ipv4(UDP, &router_alert, &dns), "XDP_DROP"),
        whole(ipv4(UDP, &[1; 40], &dns), "XDP_DROP"),
        whole(ipv4(UDP, &stream_53, &udp(40000, 123, b"time")), "XDP_PASS"),
        whole(ipv4(TCP, &[], &syn), "XDP_PASS"),
        whole(ipv4(ICMP, &[], &[8, 0, 0xf7, 0xff, 0, 0, 0, 0]), "XDP_PASS"),
        whole(ethernet(0x0806, &arp), "XDP_PASS"),
        whole(ipv6(UDP, &dns), "XDP_PASS"),
        cut(ipv4(UDP, &[], &dns), 33, "XDP_PASS"),
        cut(ipv4(UDP, &[], &dns), 41, "XDP_PASS"),
        cut(ipv4(UDP, &[], &dns), 42, "XDP_DROP"),
        cut(ipv4(UDP, &router_alert, &dns), 45, "XDP_PASS"),
    ]
}

fn example(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../examples/drop-dns")
        .join(file)
}

#[test]
fn the_capture_holds_the_described_packets() {
    let header = PcapHeader {
        endianness: Endianness::Little,
        ..Default::default()
    };
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for (second, sample) in (0..).zip(samples()) {
        let time = Duration::from_secs(second);
        let captured = &sample.frame[..sample.captured];
        let packet = PcapPacket::new(time, sample.frame.len() as u32, captured);
        writer.write_packet(&packet).unwrap();
    }
    let capture = writer.into_writer();
    if std::env::var_os("BLESS").is_some() {
        std::fs::write(example("capture.pcap"), &capture).unwrap();
    }
    assert_eq!(std::fs::read(example("capture.pcap")).unwrap(), capture);
}

#[test]
fn the_filter_drops_and_counts_the_queries() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_clif-bpf"));
    let output = command
        .arg("run")
        .arg(example("drop-dns.clif"))
        .arg(example("capture.pcap"))
        .output()
        .unwrap();
    let verdicts = (1..)
        .zip(samples())
        .map(|(number, sample)| format!("packet {number}: {}\n", sample.verdict));
    let (verdicts, file) = (String::from_iter(verdicts), example("drop-dns.clif"));
    let file = file.display();
    let expected = format!(
        "{verdicts}14 packets, 4 XDP_DROP, 10 XDP_PASS
  4 XDP_DROP from {file}:57: return v33
  10 XDP_PASS from {file}:60: return v34
map dropped:
  0: 4
"
    );
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        expected,
        "{output:?}"
    );
}
