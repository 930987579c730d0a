//! Reading and writing packet captures.

mod link;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use pcap_file::pcap::{PcapHeader, PcapReader, PcapWriter, RawPcapPacket};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::{Block, PcapNgReader};
use pcap_file::{DataLink, Endianness, TsResolution};

use super::output::{Destination, cannot_write};
use link::Link;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const PCAPNG_MAGIC: &[u8] = b"\n\r\r\n";
const NANOSECONDS: u128 = 1_000_000_000;

/// An Ethernet frame, without its checksum.
pub struct Frame {
    pub data: Vec<u8>,
    /// How many bytes the snap length cut from its end.
    pub missing: u32,
    pub time: Duration,
}

/// How the packets of a pcap file, or of one interface of a pcapng file, were recorded.
#[derive(Clone, Copy)]
struct Interface {
    link: DataLink,
    snap_length: u32,
    checksum_bytes: u32,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl Interface {
    fn of_pcap(header: &PcapHeader) -> Self {
        // Above the type are a flag, and the checksum's length in 16-bit words.
        let word = u32::from(header.datalink);
        Self {
            link: (word & 0xffff).into(),
            snap_length: header.snaplen,
            checksum_bytes: (word >> 26 & 1) * (word >> 28) * 2,
            ticks_per_second: match header.ts_resolution {
                TsResolution::MicroSecond => 1_000_000,
                TsResolution::NanoSecond => NANOSECONDS,
            },
            offset_seconds: 0,
        }
    }

    fn of_pcapng(block: &InterfaceDescriptionBlock) -> Self {
        let mut interface = Self {
            link: block.linktype,
            snap_length: block.snaplen,
            checksum_bytes: 0,
            ticks_per_second: 1_000_000,
            offset_seconds: 0,
        };
        for option in &block.options {
            match *option {
                // Some writers count bytes, and some bits.
                InterfaceDescriptionOption::IfFcsLen(length) => {
                    interface.checksum_bytes = if length < 8 { length } else { length / 8 }.into();
                }
                InterfaceDescriptionOption::IfTsResol(power) => {
                    let base: u128 = if power < 0x80 { 10 } else { 2 };
                    interface.ticks_per_second = base.saturating_pow((power & 0x7f).into());
                }
                InterfaceDescriptionOption::IfTsOffset(seconds) => {
                    interface.offset_seconds = seconds as i64;
                }
                _ => {}
            }
        }
        interface
    }

    fn frame(&self, data: &[u8], wire_length: u32, ticks: u128) -> Result<Frame> {
        let length = (wire_length as usize).max(data.len());
        let length = length.saturating_sub(self.checksum_bytes as usize);
        let data = data.get(..length).unwrap_or(data);
        let nanoseconds = ticks * NANOSECONDS / self.ticks_per_second;
        let seconds = (nanoseconds / NANOSECONDS) as u64;
        Ok(Frame {
            data: Link::of(self.link)?.to_ethernet(data)?,
            missing: (length - data.len()) as u32,
            time: Duration::new(
                seconds.saturating_add_signed(self.offset_seconds),
                (nanoseconds % NANOSECONDS) as u32,
            ),
        })
    }
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What messages call a capture.
pub fn name(path: &Path) -> String {
    match is_stdin(path) {
        true => "standard input".into(),
        false => path.display().to_string(),
    }
}

/// Whether a stream starts with `magic`, and the whole stream.
fn peek(mut input: Box<dyn Read>, magic: &[u8]) -> io::Result<(bool, Box<dyn Read>)> {
    let mut start = Vec::new();
    (input.by_ref().take(magic.len() as u64)).read_to_end(&mut start)?;
    Ok((start == magic, Box::new(Cursor::new(start).chain(input))))
}

/// Whether it is pcapng, and its bytes.
fn open(path: &Path) -> io::Result<(bool, Box<dyn Read>)> {
    let input: Box<dyn Read> = match is_stdin(path) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    };
    match peek(input, GZIP_MAGIC)? {
        (true, input) => peek(Box::new(MultiGzDecoder::new(input)), PCAPNG_MAGIC),
        (false, input) => peek(input, PCAPNG_MAGIC),
    }
}

/// Gives `each` every frame, in order.
pub fn for_each_frame(path: &Path, mut each: impl FnMut(Frame) -> Result<()>) -> Result<()> {
    let name = || name(path);
    let not_a_capture = || format!("{} is not a pcap or pcapng file", name());
    let damaged = || format!("{} is damaged or cut short", name());
    let (is_pcapng, input) = open(path).with_context(name)?;
    if !is_pcapng {
        let mut reader = PcapReader::new(input).with_context(not_a_capture)?;
        let interface = Interface::of_pcap(&reader.header());
        Link::of(interface.link).with_context(name)?;
        // The checked form refuses a packet that was longer on the wire than the snapshot length.
        while let Some(packet) = reader.next_raw_packet() {
            let packet = packet.with_context(damaged)?;
            let ticks =
                u128::from(packet.ts_sec) * interface.ticks_per_second + u128::from(packet.ts_frac);
            each((interface.frame(&packet.data, packet.orig_len, ticks)).with_context(name)?)?;
        }
        return Ok(());
    }

    let mut reader = PcapNgReader::new(input).with_context(not_a_capture)?;
    let mut byte_order = reader.section().endianness;
    let mut interfaces = Vec::<Interface>::new();
    while let Some(block) = reader.next_block() {
        let find = |id: u32| {
            let cause = || format!("a packet is from interface {id}, which is not described");
            let interface = interfaces.get(id as usize).copied();
            interface.with_context(cause).with_context(damaged)
        };
        let frame = match block.with_context(damaged)? {
            Block::SectionHeader(section) => {
                byte_order = section.endianness;
                interfaces.clear();
                continue;
            }
            Block::InterfaceDescription(block) => {
                interfaces.push(Interface::of_pcapng(&block));
                continue;
            }
            Block::EnhancedPacket(packet) => {
                let mut interface = find(packet.interface_id)?;
                for option in &packet.options {
                    if let EnhancedPacketOption::Flags(flags) = option
                        && let length @ 1.. = flags >> 5 & 15
                    {
                        interface.checksum_bytes = length;
                    }
                }
                // The reader takes every tick for a nanosecond.
                interface.frame(
                    &packet.data,
                    packet.original_len,
                    packet.timestamp.as_nanos(),
                )
            }
            Block::Packet(packet) => {
                // The reader takes the two words of the time, high one first, for one number.
                let ticks = match byte_order {
                    Endianness::Big => packet.timestamp,
                    Endianness::Little => packet.timestamp.rotate_left(32),
                };
                let interface = find(packet.interface_id.into())?;
                interface.frame(&packet.data, packet.original_len, ticks.into())
            }
            Block::SimplePacket(packet) => {
                let interface = find(0)?;
                let captured = match interface.snap_length {
                    0 => packet.original_len,
                    limit => packet.original_len.min(limit),
                };
                let data = packet.data.get(..captured as usize).unwrap_or(&packet.data);
                interface.frame(data, packet.original_len, 0)
            }
            _ => continue,
        };
        each(frame.with_context(name)?)?;
    }
    Ok(())
}

/// A pcap file that is being written.
pub struct Writer<'a> {
    path: &'a Path,
    writer: PcapWriter<Destination>,
}

impl<'a> Writer<'a> {
    pub fn create(path: &'a Path) -> Result<Self> {
        let header = PcapHeader {
            snaplen: 1 << 18,
            ts_resolution: TsResolution::NanoSecond,
            endianness: Endianness::Little,
            ..Default::default()
        };
        let failed = || cannot_write(path);
        let destination = Destination::open(path).with_context(failed)?;
        let writer = PcapWriter::with_header(destination, header).with_context(failed)?;
        Ok(Self { path, writer })
    }

    pub fn write(&mut self, frame: &Frame) -> Result<()> {
        let length = frame.data.len() as u32;
        let packet = RawPcapPacket {
            ts_sec: frame.time.as_secs() as u32,
            ts_frac: frame.time.subsec_nanos(),
            incl_len: length,
            orig_len: length.saturating_add(frame.missing),
            data: frame.data.as_slice().into(),
        };
        let written = self.writer.write_raw_packet(&packet);
        written.map(drop).with_context(|| cannot_write(self.path))
    }

    pub fn finish(self) -> Result<()> {
        let destination = self.writer.into_writer();
        destination
            .finish()
            .with_context(|| cannot_write(self.path))
    }
}
