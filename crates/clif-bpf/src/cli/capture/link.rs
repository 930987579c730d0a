//! Makes Ethernet frames of those of other link layers.

use anyhow::{Context, Result, bail};
use pcap_file::DataLink;

const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const NO_PROTOCOL: [u8; 2] = [0, 0];

#[derive(Clone, Copy)]
pub enum Link {
    Ethernet,
    Cooked,
    CookedV2,
    RawIp,
    Loopback,
}

impl Link {
    pub fn of(link: DataLink) -> Result<Self> {
        Ok(match link {
            DataLink::ETHERNET => Self::Ethernet,
            DataLink::LINUX_SLL => Self::Cooked,
            DataLink::LINUX_SLL2 => Self::CookedV2,
            DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 => Self::RawIp,
            // Old files hold their system's own number for raw IP.
            _ if matches!(u32::from(link), 12 | 14) => Self::RawIp,
            DataLink::NULL | DataLink::LOOP => Self::Loopback,
            _ => bail!("its link type is {link:?}, not Ethernet, Linux cooked, raw IP or loopback"),
        })
    }

    /// The addresses are zero, but for a sender's that a cooked header gives.
    pub fn to_ethernet(self, frame: &[u8]) -> Result<Vec<u8>> {
        let split = |size| {
            (frame.split_at_checked(size)).context("a packet ends within its link-layer header")
        };
        let sender = |length: u8, address: &[u8]| match address.first_chunk::<6>() {
            Some(&address) if length == 6 => address,
            _ => [0; 6],
        };
        let (source, protocol, payload) = match self {
            Self::Ethernet => return Ok(frame.to_vec()),
            Self::Cooked => {
                let (header, payload) = split(16)?;
                (
                    sender(header[5], &header[6..]),
                    [header[14], header[15]],
                    payload,
                )
            }
            Self::CookedV2 => {
                let (header, payload) = split(20)?;
                (
                    sender(header[11], &header[12..]),
                    [header[0], header[1]],
                    payload,
                )
            }
            Self::RawIp => match frame.first().map(|byte| byte >> 4) {
                Some(4) => ([0; 6], IPV4, frame),
                Some(6) => ([0; 6], IPV6, frame),
                _ => ([0; 6], NO_PROTOCOL, frame),
            },
            Self::Loopback => {
                let (family, payload) = split(4)?;
                // It may be in either byte order, and systems differ in their number for IPv6.
                match family[0] | family[3] {
                    2 => ([0; 6], IPV4, payload),
                    10 | 23 | 24 | 28 | 30 => ([0; 6], IPV6, payload),
                    _ => ([0; 6], NO_PROTOCOL, payload),
                }
            }
        };
        Ok([&[0; 6][..], &source, &protocol, payload].concat())
    }
}
