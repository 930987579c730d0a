//! The packets and map contents that programs are run on.

/// One state of the maps, in which every program is run on every packet.
#[derive(Clone, Debug, Default, Hash)]
pub struct Round {
    /// What each 32-bit word of a new map value holds.
    pub fill: u8,
    /// The entries to make first: a map's name and a key.
    pub keys: Vec<(String, Vec<u8>)>,
}

impl Round {
    /// A map value of `size` bytes.
    pub fn value(&self, size: u32) -> Vec<u8> {
        [self.fill, 0, 0, 0]
            .into_iter()
            .cycle()
            .take(size as usize)
            .collect()
    }
}

const ICMP: u8 = 1;
const IP_IN_IP: u8 = 4;
const TCP: u8 = 6;
const UDP: u8 = 17;
const FRAGMENT: u8 = 44;
const GRE: u8 = 47;
const ICMP_V6: u8 = 58;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;

/// Well-formed Ethernet frames of the common protocols, and a few that are cut short.
pub fn packets() -> Vec<Vec<u8>> {
    let (syn, ack) = (tcp(0x02), tcp(0x10));
    let inner = ipv4(TCP, &ack);
    let tagged = [&[0, 42, 0x08, 0x00][..], &ipv4(UDP, &udp(53, &[0; 16]))].concat();
    let too_big =
        |kind, code, quoted: &[u8]| [&[kind, code, 0, 0, 0, 0, 5, 0][..], quoted].concat();
    // Generic UDP encapsulation, with a header of one more word that lists no hops.
    let gue = [&[1, IP_IN_IP, 0, 0, 0, 0, 0, 0][..], &inner].concat();
    let mut packets = vec![
        ethernet(IPV4, &ipv4(TCP, &syn)),
        ethernet(IPV4, &inner),
        ethernet(IPV4, &ipv4(UDP, &udp(53, &[7; 40]))),
        ethernet(IPV4, &ipv4(UDP, &udp(7777, &gue))),
        ethernet(
            IPV4,
            &ipv4(ICMP, &[&[8, 0, 0, 0, 0, 1, 0, 1][..], &[9; 56]].concat()),
        ),
        ethernet(IPV4, &ipv4(ICMP, &too_big(3, 4, &inner))),
        ethernet(IPV4, &ipv4(IP_IN_IP, &inner)),
        ethernet(
            IPV4,
            &ipv4(GRE, &[&[0, 0, 0x08, 0x00][..], &inner].concat()),
        ),
        ethernet(IPV6, &ipv6(TCP, &syn)),
        ethernet(IPV6, &ipv6(UDP, &udp(53, &[7; 40]))),
        ethernet(IPV6, &ipv6(ICMP_V6, &too_big(2, 0, &ipv6(TCP, &ack)))),
        ethernet(
            IPV6,
            &ipv6(FRAGMENT, &[&[TCP, 0, 0, 1, 0, 0, 0, 9][..], &ack].concat()),
        ),
        ethernet(0x8100, &tagged),
        ethernet(0x0806, &[1; 46]),
    ];
    packets.push(packets[0][..38].to_vec());
    packets.push(packets[8][..58].to_vec());
    packets
}

fn ethernet(protocol: u16, payload: &[u8]) -> Vec<u8> {
    let addresses = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2];
    [&addresses[..], &protocol.to_be_bytes(), payload].concat()
}

fn ipv4(protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = (20 + payload.len() as u16).to_be_bytes();
    let mut header: [u8; 20] = [
        0x45, 0, high, low, 0, 1, 0, 0, 64, protocol, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2,
    ];
    let words = header
        .as_chunks::<2>()
        .0
        .iter()
        .map(|&word| u32::from(u16::from_be_bytes(word)));
    let checksum = !((words.sum::<u32>() % 0xffff) as u16);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    [&header[..], payload].concat()
}

fn ipv6(protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = (payload.len() as u16).to_be_bytes();
    let address = |host: u128| (0xfd00_u128 << 112 | host).to_be_bytes();
    [
        &[0x60, 0, 0, 0, high, low, protocol, 64][..],
        &address(1),
        &address(2),
        payload,
    ]
    .concat()
}

/// A segment to port 80 with four options: segment size, window scale, SACK and timestamp.
fn tcp(flags: u8) -> Vec<u8> {
    let header = [
        0x30, 0x39, 0, 80, 0, 0, 0, 7, 0, 0, 0, 9, 0xa0, flags, 0x20, 0, 0, 0, 0, 123,
    ];
    let options = [
        2, 4, 5, 0xb4, 1, 3, 3, 7, 4, 2, 8, 10, 0, 0, 0, 5, 0, 0, 0, 0,
    ];
    [&header[..], &options, b"GET / HTTP/1.1\r\n"].concat()
}

fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    let header = [12345, port, 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
    [header.as_flattened(), payload].concat()
}
