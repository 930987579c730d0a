use std::net::SocketAddr;

use cranelift_bpf::interpreter::Packet;

use super::*;

fn frame(protocol: u8, from: &str, to: &str) -> Vec<u8> {
    let [from, to]: [SocketAddr; 2] = [from, to].map(|text| text.parse().unwrap());
    let mut frame = vec![0; 12];
    if from.is_ipv4() {
        frame.extend([8, 0, 0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0]);
    } else {
        frame.extend([0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, protocol, 64]);
    }
    let addresses = [from, to].into_iter().flat_map(|end| words(end.ip()));
    frame.extend(addresses.flat_map(u32::to_be_bytes));
    frame.extend(
        [from, to]
            .into_iter()
            .flat_map(|end| end.port().to_be_bytes()),
    );
    frame
}

#[test]
fn the_first_matching_rule_decides_and_counts() {
    let rules = Rules::parse("example.rules", include_str!("../../example.rules")).unwrap();
    let compiled = compile(&rules, Target::default()).unwrap();
    let mut instance = compiled.interpreter().unwrap();

    let dns = frame(UDP, "127.0.0.3:9", "127.0.0.1:53");
    let mut later_fragment = dns.clone();
    later_fragment[21] = 1;
    let mut with_options = dns.clone();
    with_options[14] = 0x46;
    with_options.splice(34..34, [1; 4]);
    for (packet, verdict) in [
        (frame(UDP, "127.0.0.2:9", "127.0.0.1:53"), XDP_PASS),
        (dns.clone(), XDP_DROP),
        (with_options, XDP_DROP),
        (frame(UDP, "[::2]:9", "[::3]:53"), XDP_DROP),
        (frame(1, "127.66.255.1:0", "127.0.0.1:0"), XDP_DROP),
        (frame(UDP, "[::2]:9", "[::1]:6063"), XDP_DROP),
        (frame(UDP, "[::2]:9", "[::1]:6064"), XDP_PASS),
        (frame(UDP, "[::2]:9", "[1::1]:6000"), XDP_PASS),
        (frame(TCP, "127.67.0.1:9", "127.0.0.1:53"), XDP_PASS),
        (later_fragment, XDP_PASS),
        (dns[..36].to_vec(), XDP_DROP),
    ] {
        let found = instance.run_xdp(PROGRAM, &mut Packet::new(packet.clone()));
        assert_eq!(found.unwrap() as i32, verdict, "{packet:x?}");
    }

    let counters = instance.map(COUNTERS).unwrap().entries();
    let counts: Vec<u8> = counters.iter().map(|(_, value)| value[0]).collect();
    assert_eq!(
        rules.counters,
        ["resolver", "dns", "blocked", "x11", "other"]
    );
    assert_eq!(counts, [1, 3, 1, 1, 4]);
}

#[test]
fn a_bad_rule_is_reported_with_its_line() {
    let error = Rules::parse("rules", "pass\n\ndrop port 9-1").unwrap_err();
    let expected = "rules:3: `9-1` is no port or range of ports";
    assert_eq!(format!("{error:#}"), expected);
}
