//! The packet contexts and their helpers.

use cranelift_bpf_asm::NarrowSize;
use cranelift_bpf_interpreter::{Packet, ProgramId, Redirect};

use crate::*;

type Runner = fn(&mut Machine, ProgramId, &mut Packet) -> Result<u32, Fault>;
const XDP: Runner = Machine::run_xdp;
const SKB: Runner = Machine::run_skb;

fn packet() -> Packet {
    Packet::new((0..20).collect())
}

fn on(
    runner: Runner,
    machine: &mut Machine,
    insts: &[Inst],
    packet: &mut Packet,
) -> Result<u64, Fault> {
    let program = machine.load(&[insts, &[Inst::Exit]].concat(), 0)?;
    runner(machine, program, packet).map(u64::from)
}

/// What a helper gives for the context and then these arguments.
fn ask_on(
    runner: Runner,
    machine: &mut Machine,
    number: i32,
    args: &[u64],
    packet: &mut Packet,
) -> i32 {
    let mut insts: Vec<Inst> = [R2, R3, R4, R5]
        .into_iter()
        .zip(args)
        .map(|(reg, &arg)| wide(reg, WideImm::Value(arg)))
        .collect();
    insts.push(helper(number));
    on(runner, machine, &insts, packet).unwrap() as i32
}

#[test]
fn the_packet_fields_are_pointers_with_exact_bounds() {
    for order in ORDERS {
        for (runner, data, data_end) in [(XDP, 0, 4), (SKB, 76, 80)] {
            let read = |field, offset| {
                let insts = [load(Size::W, R2, R1, field), load(Size::B, R0, R2, offset)];
                on(runner, &mut Machine::new(order), &insts, &mut packet()).ok()
            };
            assert_eq!(
                [
                    read(data, 3),
                    read(data_end, -1),
                    read(data, -1),
                    read(data_end, 0)
                ],
                [Some(3), Some(19), None, None]
            );
        }
    }
}

#[test]
fn only_some_fields_can_be_written() {
    for order in ORDERS {
        let (m, packet) = (&mut Machine::new(order), &mut packet());
        assert_eq!(
            on(
                SKB,
                m,
                &[store(Size::W, R1, 8, 77), load(Size::W, R0, R1, 0)],
                packet
            ),
            Ok(20)
        );
        assert_eq!(packet.mark, 77);
        for (runner, inst) in [
            (SKB, store(Size::DW, R1, 8, 0)),
            (SKB, store(Size::W, R1, 0, 0)),
            (SKB, load(Size::H, R0, R1, 76)),
            (XDP, store(Size::W, R1, 12, 0)),
            (XDP, load(Size::W, R0, R1, 24)),
        ] {
            assert!(
                matches!(
                    cause(on(runner, m, &[inst], packet)),
                    Cause::ContextField { .. }
                ),
                "{inst}"
            );
        }
    }
}

#[test]
fn xdp_moves_both_ends_and_keeps_the_metadata() {
    let (m, packet) = (&mut machine(), &mut packet());
    packet.metadata = vec![9; 4];
    let steps = [
        (44, 7),
        (44, 2),
        (44, -300),
        (65, -5),
        (65, -4),
        (65, 1),
        (65, 4000),
        (54, -2),
        (54, -4),
    ];
    assert_eq!(
        steps.map(|(number, delta)| ask_on(XDP, m, number, &[delta as u64], packet)),
        [-22, 0, -22, -22, 0, 0, -22, -13, 0]
    );
    assert_eq!(packet.data, (2..16).chain([0]).collect::<Vec<u8>>());
    assert_eq!(packet.metadata, [0, 0, 0, 0, 9, 9, 9, 9]);
}

#[test]
fn bytes_are_copied_within_the_packet_only() {
    for (runner, load_bytes, store_bytes, error) in [(SKB, 26, 9, -14), (XDP, 189, 190, -22)] {
        let (m, packet) = (&mut machine(), &mut packet());
        let bytes = buffer(m, &[0; 2]);
        let steps = [
            (load_bytes, 19),
            (load_bytes, 18),
            (store_bytes, 0),
            (store_bytes, 19),
        ];
        assert_eq!(
            steps.map(|(number, offset)| ask_on(runner, m, number, &[offset, bytes, 2, 0], packet)),
            [error, 0, 0, error]
        );
        assert_eq!(packet.data[..3], [18, 19, 2]);
    }
}

#[test]
fn a_legacy_load_is_big_endian_and_exits_past_the_end() {
    let read = |offset| {
        let inst = Inst::LoadPacket {
            size: NarrowSize::H,
            index: Some(R7),
            offset,
        };
        on(
            SKB,
            &mut machine(),
            &[mov(R6, R1), set(R7, 1), inst, add(R0, 1)],
            &mut packet(),
        )
        .unwrap()
    };
    assert_eq!([read(0), read(18), read(-0x10_0000)], [0x0103, 0, 0x0f11]);
}

/// The Internet checksum of `bytes`, by RFC 1071.
fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes
        .chunks(2)
        .map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1]))
        .sum();
    (!(((sum - 1) % 0xffff + 1) as u16)).to_be_bytes()
}

#[test]
fn a_replaced_checksum_equals_a_fresh_one() {
    for order in ORDERS {
        let m = &mut Machine::new(order);
        let (old, new) = (
            [192, 168, 0, 1, 0xfe, 0xdc, 0xba, 0x98],
            [10, 200, 3, 4, 0xfe, 0xdc, 0xba, 0x98],
        );
        let [from, to] = [old, new].map(|bytes| buffer(m, &bytes));
        let difference = ask(m, 28, &[from, 8, to, 8, 0]) as u64;
        let [from, to] = [from, to].map(|address| m.memory().load(address, Size::W).unwrap());
        for (number, args) in [(10, [0, from, to, 4]), (11, [0, 0, difference, 0])] {
            let packet = &mut Packet::new(checksum(&old).into());
            assert_eq!(ask_on(SKB, m, number, &args, packet), 0);
            assert_eq!(packet.data, checksum(&new));
        }
    }
}

#[test]
fn a_perf_event_can_carry_the_start_of_the_packet() {
    let m = &mut machine();
    let (id, map) = new_map(m, MapKind::PerfEventArray, [4, 4, 0]);
    let data = buffer(m, &[77]);
    let results = [0, 2, 21].map(|len| {
        ask_on(
            XDP,
            m,
            25,
            &[map, len << 32 | 0xffff_ffff, data, 1],
            &mut packet(),
        )
    });
    assert_eq!(
        (results, m.map(id).take_records()),
        ([0, 0, -14], vec![vec![77], vec![77, 0, 1]])
    );
}

#[test]
fn a_redirect_is_recorded() {
    let (m, packet) = (&mut machine(), &mut packet());
    let (id, map) = new_map(m, MapKind::Devmap, [4, 4, 2]);
    m.map(id).set(&[1, 0, 0, 0], &[5, 0, 0, 0]).unwrap();
    for (key, verdict, redirect) in [(1, 4, Some(Redirect::Map(id, 1))), (0, 2, None)] {
        let insts = [
            wide(R1, WideImm::Value(map)),
            set(R2, key),
            set(R3, 2),
            helper(51),
        ];
        assert_eq!(
            (on(XDP, m, &insts, packet), packet.redirect),
            (Ok(verdict), redirect)
        );
    }
    assert_eq!(
        on(SKB, m, &[set(R1, 3), set(R2, 0), helper(23)], packet),
        Ok(7)
    );
    assert_eq!(packet.redirect, Some(Redirect::Interface(3)));
}
