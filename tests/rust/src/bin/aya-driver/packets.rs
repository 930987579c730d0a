//! The packets that `run` gives a program.

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;

pub fn all() -> Vec<(&'static str, Vec<u8>)> {
    let query = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x03WWW\x07example\x03org\0\0\x01\0\x01";
    let options = [2, 4, 5, 0xb4, 1, 3, 3, 7, 4, 2, 1, 1, 0, 0, 0, 0];
    let request = b"GET /a/b.html HTTP/1.1\r\nHost: example.org\r\n\r\n";
    let echo = b"\x08\0\x32\x3d\0\x01\0\x01abcd";
    let tagged = [
        &[0, 7, 8, 0],
        &ipv4([10, 0, 1, 9], UDP, &[], &udp(123, b"time"))[..],
    ]
    .concat();
    let four = |source, protocol, options: &[u8], payload: &[u8]| {
        frame(0x0800, &ipv4(source, protocol, options, payload))
    };
    vec![
        ("dns", four([10, 0, 0, 1], UDP, &[], &udp(53, query))),
        ("udp", four([192, 0, 2, 3], UDP, &[], &udp(9000, b"hello"))),
        (
            "syn",
            four([10, 0, 0, 2], TCP, &[], &tcp(0x02, &options, b"")),
        ),
        (
            "http",
            four([10, 0, 1, 7], TCP, &[], &tcp(0x18, &[], request)),
        ),
        ("ping", four([10, 0, 0, 1], ICMP, &[], echo)),
        ("options", four([10, 9, 0, 6], UDP, &[1; 4], &udp(53, b"?"))),
        ("protocol 0", four([10, 0, 0, 3], 0, &[], &[])),
        ("protocol 132", four([10, 0, 0, 4], 132, &[], &[0xee; 12])),
        ("ipv6", frame(0x86dd, &ipv6(&udp(53, query)))),
        ("vlan", frame(0x8100, &tagged)),
        (
            "arp",
            frame(
                0x0806,
                &[[0, 1, 8, 0, 6, 4, 0, 1].as_slice(), &[9; 20]].concat(),
            ),
        ),
        ("runt", frame(0x88b5, &[0x45, 0])),
    ]
}

fn frame(kind: u16, payload: &[u8]) -> Vec<u8> {
    let addresses = [2, 0xab, 0, 0, 0, 1, 2, 0xcd, 0, 0, 0, 2];
    [&addresses[..], &kind.to_be_bytes(), payload].concat()
}

/// The checksums are arbitrary, here and below.
fn ipv4(source: [u8; 4], protocol: u8, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let header = 20 + options.len() as u8;
    let len = header + payload.len() as u8;
    let start = [
        0x40 + header / 4,
        0,
        0,
        len,
        0,
        1,
        0x40,
        0,
        64,
        protocol,
        0x12,
        0x34,
    ];
    [&start[..], &source, &[10, 0, 0, 200], options, payload].concat()
}

fn ipv6(payload: &[u8]) -> Vec<u8> {
    let address = |host: u128| (0x2001_0db8 << 96 | host).to_be_bytes();
    let start = [0x60, 0x0a, 0xbc, 0xde, 0, payload.len() as u8, UDP, 33];
    [&start[..], &address(1), &address(2), payload].concat()
}

fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    let header = [40000, port, 8 + payload.len() as u16, 0x5678].map(u16::to_be_bytes);
    [header.as_flattened(), payload].concat()
}

fn tcp(flags: u16, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let words = 5 + options.len() as u16 / 4;
    let header = [40001, 80, 0, 1, 0, 0, words << 12 | flags, 65000, 0x9abc, 0];
    [
        header.map(u16::to_be_bytes).as_flattened(),
        options,
        payload,
    ]
    .concat()
}
