//! Routes, tags and the redirects that a run records.

use cranelift_bpf_interpreter::{Packet, Redirect, Route, RouteKind, Vlan};

use super::*;

/// Calls a helper on a socket buffer. An argument of `None` is the context.
fn on_skb(m: &mut Machine, packet: &mut Packet, number: i32, args: &[Option<u64>]) -> u32 {
    let given = [R1, R2, R3, R4].into_iter().zip(args);
    let mut insts: Vec<_> = given
        .filter_map(|(reg, arg)| Some(wide(reg, WideImm::Value((*arg)?))))
        .collect();
    insts.extend([helper(number), Inst::Exit]);
    let program = m.load(&insts, 0).unwrap();
    m.run_skb(program, packet).unwrap()
}

#[test]
fn the_longest_prefix_gives_the_route() {
    let m = &mut machine();
    let route = |address: &str, len, ifindex| Route::new(address.parse().unwrap(), len, ifindex);
    let (mut near, mut hole) = (route("10.1.0.0", 16, 3), route("10.2.0.0", 16, 0));
    (near.gateway, near.next_hop_mac, near.source_mac) =
        (Some([10, 0, 0, 9].into()), Some([2; 6]), [1; 6]);
    hole.kind = RouteKind::Blackhole;
    m.environment_mut().routes = vec![route("10.0.0.0", 8, 2), near, hole, route("::", 0, 4)];
    let mut look_up = |family: u8, address: [u8; 2], len: u16, flags| {
        let mut params = [0; 64];
        params[0] = family;
        params[6..8].copy_from_slice(&len.to_le_bytes());
        params[32..34].copy_from_slice(&address);
        let at = buffer(m, &params);
        let result = on_skb(
            m,
            &mut Packet::new(vec![0; 60]),
            69,
            &[None, Some(at), Some(64), Some(flags)],
        );
        (result, m.memory().read(at, 64).unwrap().to_vec())
    };
    let (result, found) = look_up(2, [10, 1], 1500, 0);
    assert_eq!(
        (result, found[8], &found[32..36]),
        (0, 3, &[10, 0, 0, 9][..])
    );
    assert_eq!(found[52..], [[1; 6], [2; 6]].concat());
    for (family, address, len, flags, expected) in [
        (2, [10, 1], 1501, 0, (8, 0)),
        (2, [10, 2], 0, 0, (1, 0)),
        (2, [10, 3], 0, 0, (7, 2)),
        (2, [11, 0], 0, 0, (4, 0)),
        (10, [11, 0], 0, 4, (0, 4)),
    ] {
        let (result, found) = look_up(family, address, len, flags);
        assert_eq!((result, found[8]), expected);
    }
}

#[test]
fn redirects_and_tags_are_recorded() {
    let (m, packet) = (&mut machine(), &mut Packet::new(vec![7; 20]));
    on_skb(m, packet, 18, &[None, Some(0xa888), Some(5)]);
    assert_eq!(
        packet.vlan,
        Some(Vlan {
            protocol: 0x88a8,
            tci: 5
        })
    );
    on_skb(m, packet, 13, &[None, Some(3), Some(1)]);
    let [clone] = &packet.clones[..] else {
        panic!("{packet:?}")
    };
    assert_eq!((&clone.data, clone.vlan), (&packet.data, packet.vlan));
    assert_eq!(
        (clone.redirect, clone.redirect_flags, packet.redirect),
        (Some(Redirect::Interface(3)), 1, None)
    );
    on_skb(m, packet, 155, &[Some(4), Some(0)]);
    assert_eq!(
        (packet.redirect, packet.clones.len()),
        (Some(Redirect::Peer(4)), 0)
    );
    let hop = buffer(m, &[&[2, 0, 0, 0][..], &[9; 16]].concat());
    on_skb(m, packet, 152, &[5, hop, 20, 0].map(Some));
    assert_eq!(
        packet.redirect,
        Some(Redirect::Neighbour(5, Some([9; 4].into())))
    );

    let (id, _) = new_map(m, MapKind::Devmap, [4, 4, 1]);
    let map = wide(R1, WideImm::MapByIndex(id.index() as i32));
    let program = m
        .load(&[map, set(R2, 0), set(R3, 24), helper(51), Inst::Exit], 0)
        .unwrap();
    m.run_xdp(program, packet).unwrap();
    assert_eq!(
        (packet.redirect, packet.redirect_flags),
        (Some(Redirect::Broadcast(id)), 24)
    );
    let (_, cpus) = new_map(m, MapKind::Cpumap, [4, 4, 1]);
    assert_eq!(
        cause(run(m, &[helper(1)], &[cpus, hop])),
        Cause::WrongMap(MapKind::Cpumap)
    );
}
