//! Reading Ethernet frames from pcap and pcapng files.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

const PCAPNG_MAGIC: &[u8] = b"\n\r\r\n";

/// Gives `each` the captured bytes of every frame, in order.
pub fn for_each_frame(path: &Path, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let name = || path.display().to_string();
    let not_a_capture = || format!("{} is not a pcap or pcapng file", name());
    let damaged = || format!("{} is damaged or cut short", name());
    let require_ethernet = |link| {
        ensure!(
            link == DataLink::ETHERNET,
            "{} holds {link:?} frames, not Ethernet",
            name()
        );
        Ok(())
    };

    let mut file = BufReader::new(File::open(path).with_context(name)?);
    if !file
        .fill_buf()
        .with_context(name)?
        .starts_with(PCAPNG_MAGIC)
    {
        let mut reader = PcapReader::new(file).with_context(not_a_capture)?;
        require_ethernet(reader.header().datalink)?;
        // The checked form refuses a packet that was longer on the wire than the snapshot length.
        while let Some(packet) = reader.next_raw_packet() {
            each(&packet.with_context(damaged)?.data)?;
        }
        return Ok(());
    }
    let mut reader = PcapNgReader::new(file).with_context(not_a_capture)?;
    while let Some(block) = reader.next_block() {
        match block.with_context(damaged)? {
            Block::InterfaceDescription(interface) => require_ethernet(interface.linktype)?,
            Block::EnhancedPacket(packet) => each(&packet.data)?,
            Block::Packet(packet) => each(&packet.data)?,
            Block::SimplePacket(packet) => {
                each(
                    packet
                        .data
                        .get(..packet.original_len as usize)
                        .unwrap_or(&packet.data),
                )?;
            }
            _ => {}
        }
    }
    Ok(())
}
