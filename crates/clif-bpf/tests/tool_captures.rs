//! `clif-bpf run`: the captures that it reads and writes.

mod common;

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use common::{Outcome, Workshop, frame_from, pcap_of};
use flate2::write::GzEncoder;
use pcap_file::pcap::{PcapPacket, PcapReader};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::{DataLink, Endianness};

const RUN: &str = "run a.clif -f filter";
const TIME: Duration = Duration::from_millis(1500);

fn workshop() -> Workshop {
    let workshop = Workshop::with(&[("a.clif", include_str!("clif/filter.clif"))]);
    workshop.write("a.pcap", pcap_of(1, &[&frame_from(10), &frame_from(11)]));
    workshop
}

fn written(workshop: &Workshop, arguments: &str) -> Vec<PcapPacket<'static>> {
    workshop.succeeds(&format!("{arguments} -w out.pcap"));
    let bytes = workshop.read("out.pcap");
    let mut reader = PcapReader::new(&bytes[..]).unwrap();
    assert_eq!(reader.header().datalink, DataLink::ETHERNET);
    std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().into_owned())).collect()
}

/// What the program makes of `frame`, with the TTL left at its default.
fn passed(mut frame: [u8; 40]) -> [u8; 40] {
    frame[22] = 64;
    frame
}

#[test]
fn the_packets_are_written_as_the_program_left_them() {
    let workshop = workshop();
    let run = format!("{RUN} a.pcap --set blocked[10.0.0.0/8]={{}} --set settings.ttl=9");
    let packets = written(&workshop, &run);
    assert_eq!(packets.len(), 1);
    assert_eq!(
        (
            packets[0].data[22],
            packets[0].data[26],
            packets[0].timestamp
        ),
        (9, 11, TIME)
    );
    assert_eq!(
        written(&workshop, &format!("{run} --write-dropped")).len(),
        2
    );

    let before = (workshop.read("out.pcap"), workshop.file_names());
    workshop.fails(
        &format!("{run} missing.pcap -w out.pcap"),
        1,
        &["missing.pcap"],
    );
    workshop.fails(
        &format!("{run} out.pcap -w ./out.pcap"),
        2,
        &["is an input"],
    );
    workshop.fails(&format!("{run} -w a.clif"), 2, &["is an input"]);
    assert_eq!((workshop.read("out.pcap"), workshop.file_names()), before);
}

#[test]
fn every_link_type_gives_the_same_frame() {
    let workshop = workshop();
    for (version, protocol, family) in [(0x45, [8, 0], 2), (0x60, [0x86, 0xdd], 30)] {
        let mut frame = frame_from(10);
        frame[12..15].copy_from_slice(&[protocol[0], protocol[1], version]);
        let ip = &frame[14..];
        for (link_type, packet) in [
            (0x2400_0001, [&frame[..], &[0xcc; 4]].concat()),
            (113, [&[0; 14][..], &protocol, ip].concat()),
            (276, [&protocol[..], &[0; 18], ip].concat()),
            (101, ip.to_vec()),
            (0, [&[family, 0, 0, 0], ip].concat()),
            (108, [&[0, 0, 0, family], ip].concat()),
        ] {
            workshop.write("b.pcap", pcap_of(link_type, &[&packet]));
            let packets = written(&workshop, &format!("{RUN} b.pcap --deny-warnings"));
            assert_eq!(*packets[0].data, passed(frame), "{link_type}");
        }
    }
    workshop.write("b.pcap", pcap_of(113, &[&[0; 15]]));
    workshop.fails(
        &format!("{RUN} b.pcap"),
        1,
        &["b.pcap", "link-layer header"],
    );
}

fn section(
    byte_order: Endianness,
    links: [DataLink; 2],
    interface_id: u32,
    data: &[u8],
) -> Vec<u8> {
    let mut writer = PcapNgWriter::with_endianness(Vec::new(), byte_order).unwrap();
    for link in links {
        writer
            .write_pcapng_block(InterfaceDescriptionBlock::new(link, 0))
            .unwrap();
    }
    let packet = EnhancedPacketBlock {
        interface_id,
        // The writer takes this for a count of ticks, which are microseconds.
        timestamp: TIME / 1000,
        original_len: data.len() as u32,
        data: data.into(),
        options: Vec::new(),
    };
    writer.write_pcapng_block(packet).unwrap();
    writer.into_inner()
}

#[test]
fn each_section_of_pcapng_has_its_own_interfaces() {
    use DataLink::{ETHERNET, IEEE802_11, RAW};
    let (workshop, frame) = (workshop(), frame_from(10));
    let first = section(Endianness::Little, [IEEE802_11, ETHERNET], 1, &frame);
    let second = section(Endianness::Big, [ETHERNET, RAW], 1, &frame[14..]);
    workshop.write("b.pcapng", [first, second].concat());
    let packets = written(&workshop, &format!("{RUN} b.pcapng"));
    assert_eq!(packets.len(), 2);
    assert!(
        packets
            .iter()
            .all(|it| *it.data == passed(frame) && it.timestamp == TIME)
    );
    workshop.write(
        "b.pcapng",
        section(Endianness::Big, [IEEE802_11, RAW], 0, &frame),
    );
    workshop.fails(&format!("{RUN} b.pcapng"), 1, &["IEEE802_11"]);
}

#[test]
fn gzip_and_slow_standard_input_run_in_order() {
    let workshop = workshop();
    let mut gzip = GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&workshop.read("a.pcap")).unwrap();
    let gzip = gzip.finish().unwrap();
    workshop.write("b.gz", &gzip);
    workshop.write("cut.gz", &gzip[..gzip.len() - 4]);
    workshop.fails(&format!("{RUN} cut.gz"), 1, &["cut.gz is damaged"]);

    let mut command = workshop.command(&format!("{RUN} b.gz - a.pcap"));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // More than a pipe holds, so that the tool is reading by the time of the pause.
    let (stdin, bytes) = (
        child.stdin.as_mut().unwrap(),
        pcap_of(1, &[&[0; 1000][..]; 200]),
    );
    let (most, last) = bytes.split_at(bytes.len() - 1);
    stdin.write_all(most).unwrap();
    std::thread::sleep(Duration::from_millis(2100));
    stdin.write_all(last).unwrap();
    let said = Outcome::from(child.wait_with_output().unwrap());
    assert!(
        said.stdout.contains("capture a.pcap:\npacket 203: "),
        "{}",
        said.stdout
    );
    assert!(said.stdout.contains("204 packets, 204 XDP_PASS"));
    assert!(said.stderr.contains("standard input: ") && said.stderr.contains(" packets in "));
}

#[test]
fn a_socket_filter_trims_and_the_snap_length_is_told() {
    let workshop = workshop();
    let run = "run a.clif -f trim a.pcap --set settings.keep=36";
    let said = workshop.succeeds(run).stdout;
    let expected = "packet 1: kept 36 bytes\npacket 2: dropped\n2 packets, 1 dropped, 1 kept\n";
    assert!(said.starts_with(expected), "{said}");
    let packets = written(&workshop, run);
    assert_eq!(
        (packets.len(), packets[0].data.len(), packets[0].orig_len),
        (1, 36, 40)
    );

    let warning = "warning: out.pcap: the snap length cut 1 of 1 packets short";
    assert!(
        workshop
            .succeeds(&format!("{RUN} out.pcap"))
            .stderr
            .contains(warning)
    );
    workshop.fails(
        &format!("{RUN} out.pcap -w new.pcap --deny-warnings"),
        1,
        &[warning],
    );
    assert!(!workshop.path("new.pcap").exists());
}
