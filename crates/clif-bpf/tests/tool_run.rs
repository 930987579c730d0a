//! `clif-bpf run`, in the interpreter.

mod common;

use std::borrow::Cow;
use std::time::Duration;

use common::{ADD, Workshop};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapWriter, RawPcapPacket};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;

/// Its verdict is the packet's first byte. It counts packets, and records and prints each verdict.
const FIRST_BYTE: &str = r#"
;;! license = "GPL"
;;! programs.first.section = "xdp"
;;! data.count = { kind = "mutable", size = 4 }
;;! data.format = { kind = "const", text = "saw %d" }
;;! maps.seen = { type = "hash", key_size = 1, value_size = 3, max_entries = 8 }
;;! maps.idle = { type = "array", key_size = 4, value_size = 8, max_entries = 8 }
function %first(i64) -> i32 {
    gv0 = symbol %count
    gv1 = symbol %seen
    gv2 = symbol %format
    fn0 = %bpf_map_update_elem(i64, i64, i64, i64) -> i64
    fn1 = %bpf_trace_printk(i64, i32, i32) -> i64
block0(v0: i64):
    v1 = uload32 v0
    v2 = uload8.i32 v1
    v3 = symbol_value.i64 gv0
    v4 = iconst.i32 1
    v5 = atomic_rmw.i32 add v3, v4
    v6 = symbol_value.i64 gv1
    v7 = iconst.i64 0
    v8 = call fn0(v6, v1, v1, v7)
    v9 = symbol_value.i64 gv2
    v10 = iconst.i32 7
    v11 = call fn1(v9, v10, v2)
    return v2
}
"#;

const FRAMES: [[u8; 3]; 2] = [[9, 0xab, 0xcd], [2, 0, 1]];

const OUTPUT: &str = "\
packet 1: verdict 9
trace: saw 9
packet 2: XDP_PASS
trace: saw 2
2 packets, 1 XDP_PASS, 1 verdict 9
  1 XDP_PASS from a.clif:26: return v2
  1 verdict 9 from a.clif:26: return v2
map seen:
  2: [02 00 01]
  9: [09 ab cd]
map idle: all zero
data count: 2
";

/// The frames were longer on the wire than the snapshot length.
fn pcap(datalink: DataLink, frames: &[&[u8]]) -> Vec<u8> {
    let header = PcapHeader {
        datalink,
        snaplen: 3,
        ..Default::default()
    };
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for &frame in frames {
        let packet = RawPcapPacket {
            ts_sec: 0,
            ts_frac: 0,
            incl_len: frame.len() as u32,
            orig_len: 60,
            data: Cow::Borrowed(frame),
        };
        writer.write_raw_packet(&packet).unwrap();
    }
    writer.into_writer()
}

#[test]
fn a_function_runs_with_its_arguments() {
    let wide = "function %swap(i128, i8) -> i8, i128 {\nblock0(v0: i128, v1: i8):\ntrapz v1, user1\nreturn v1, v0\n}";
    let workshop = Workshop::with(&[("add.clif", ADD), ("two.clif", &format!("{ADD}{wide}"))]);
    assert_eq!(
        workshop.succeeds("run add.clif 0x32 -8 --cpu v1").stdout,
        "42\n"
    );
    assert_eq!(
        workshop
            .succeeds("run two.clif -f %swap 0x10000000000000000 3")
            .stdout,
        "[3, 18446744073709551616]\n"
    );
    assert_eq!(
        workshop.succeeds("run two.clif -f swap 1 0").stdout,
        "trapped\n"
    );
    workshop.fails("run two.clif 1 2", 2, &["--function", "add, swap"]);
    workshop.fails("run add.clif 1", 2, &["takes 2 arguments"]);
    workshop.fails("run add.clif 1 two", 2, &["`two` is not an i32"]);
    workshop.fails("run add.clif 1 4294967296", 2, &["4294967296"]);
}

#[test]
fn a_program_runs_over_pcap_and_pcapng() {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    writer
        .write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0))
        .unwrap();
    for frame in &FRAMES {
        let packet = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: Duration::ZERO,
            original_len: 3,
            data: Cow::Borrowed(frame),
            options: Vec::new(),
        };
        writer.write_pcapng_block(packet).unwrap();
    }
    let workshop = Workshop::with(&[("a.clif", FIRST_BYTE)]);
    workshop.write("a.pcapng", writer.into_inner());
    workshop.write(
        "a.pcap",
        pcap(DataLink::ETHERNET, &[&FRAMES[0], &FRAMES[1]]),
    );
    for arguments in ["a.pcap", "a.pcapng", "a.pcap --target bpfeb"] {
        assert_eq!(
            workshop.succeeds(&format!("run a.clif {arguments}")).stdout,
            OUTPUT
        );
    }
}

#[test]
fn bad_captures_and_bad_accesses_are_reported() {
    let workshop = Workshop::with(&[("a.clif", FIRST_BYTE)]);
    let good = pcap(DataLink::ETHERNET, &[&FRAMES[0]]);
    workshop.write("cut.pcap", &good[..good.len() - 1]);
    workshop.write("radio.pcap", pcap(DataLink::IEEE802_11, &[]));
    workshop.write("runt.pcap", pcap(DataLink::ETHERNET, &[&FRAMES[0], &[]]));
    workshop.fails("run a.clif", 2, &["pcap"]);
    workshop.fails("run a.clif a.clif", 1, &["not a pcap"]);
    workshop.fails("run a.clif missing.pcap", 1, &["missing.pcap"]);
    workshop.fails("run a.clif cut.pcap", 1, &["cut short"]);
    workshop.fails("run a.clif radio.pcap", 1, &["not Ethernet"]);
    workshop.fails("run a.clif runt.pcap", 1, &["packet 2", "a.clif:16"]);
}

#[test]
fn a_float_is_given_in_decimal_or_as_clif_writes_it() {
    let text = "function %scale(f32, f64) -> f64 {
        block0(v0: f32, v1: f64):
            v2 = fpromote.f64 v0
            v3 = fmul v1, v2
            return v3
        }";
    let workshop = Workshop::with(&[("a.clif", text)]);
    for arguments in ["-2.5 4", "0x1.4p1 -4e0", "-- -0x1.4p1 0x1.0p2"] {
        let outcome = workshop.succeeds(&format!("run a.clif {arguments}"));
        assert_eq!(outcome.stdout, "-0x1.4000000000000p3\n");
    }
}
