//! Each kind of map, through its helpers and from the host.

use cranelift_bpf_interpreter::MapError;

use crate::*;

fn lookup(machine: &mut Machine, map: u64, key: &[u8]) -> Option<u8> {
    let key = buffer(machine, key);
    let value = ask(machine, 1, &[map, key]) as u64;
    (value != 0).then(|| machine.memory().read(value, 1).unwrap()[0])
}

fn update(machine: &mut Machine, map: u64, key: &[u8], value: u8, flags: u64) -> i64 {
    let args = [map, buffer(machine, key), buffer(machine, &[value]), flags];
    ask(machine, 2, &args)
}

#[test]
fn a_hash_gives_linuxs_errors() {
    let m = &mut machine();
    let (id, map) = new_map(m, MapKind::Hash, [1, 1, 2]);
    let steps = [(1, 2), (1, 1), (1, 1), (2, 0), (3, 0), (2, 2), (2, 3)];
    assert_eq!(
        steps.map(|(key, flags)| update(m, map, &[key], key + 10, flags)),
        [-2, 0, -17, 0, -7, 0, -22]
    );
    let key = buffer(m, &[1]);
    assert_eq!([ask(m, 3, &[map, key]), ask(m, 3, &[map, key])], [0, -2]);
    assert_eq!(
        [lookup(m, map, &[1]), lookup(m, map, &[2])],
        [None, Some(12)]
    );
    assert_eq!(m.map(id).entries(), [(vec![2], vec![12])]);
}

#[test]
fn an_array_is_indexed_in_the_machines_order() {
    let m = &mut Machine::new(Endianness::Big);
    let (id, map) = new_map(m, MapKind::Array, [4, 1, 2]);
    let steps = [(1u32, 0), (1, 1), (2, 0)];
    assert_eq!(
        steps.map(|(index, flags)| update(m, map, &index.to_be_bytes(), 7, flags)),
        [0, -17, -7]
    );
    assert_eq!(
        [0u32, 1, 2].map(|index| lookup(m, map, &index.to_be_bytes())),
        [Some(0), Some(7), None]
    );
    assert!(matches!(
        m.map(id).delete(&[0; 4]),
        Err(MapError::Invalid(_))
    ));
    assert!(matches!(
        m.map(id).set(&[0; 3], &[0]),
        Err(MapError::WrongSize { .. })
    ));
    assert_eq!(m.map(id).get(&[0]), None);
}

#[test]
fn each_cpu_has_its_own_value() {
    for kind in [
        MapKind::PercpuArray,
        MapKind::PercpuHash,
        MapKind::LruPercpuHash,
    ] {
        let m = &mut machine();
        let (id, map) = new_map(m, kind, [4, 1, 1]);
        update(m, map, &[0; 4], 7, 0);
        m.environment_mut().cpu = 3;
        assert_eq!(
            (m.map(id).get(&[0; 4]), lookup(m, map, &[0; 4])),
            (Some(vec![0]), Some(0))
        );
        let key = buffer(m, &[0; 4]);
        let first = ask(m, 195, &[map, key, 0]) as u64;
        assert_eq!(m.memory().load(first, Size::B), Ok(7));
    }
}

#[test]
fn an_lru_hash_evicts_what_was_used_longest_ago() {
    let m = &mut machine();
    let (_, map) = new_map(m, MapKind::LruHash, [1, 1, 2]);
    update(m, map, &[1], 1, 0);
    update(m, map, &[2], 2, 0);
    lookup(m, map, &[1]);
    update(m, map, &[3], 3, 0);
    assert_eq!(
        [1, 2, 3].map(|key| lookup(m, map, &[key])),
        [Some(1), None, Some(3)]
    );
}

#[test]
fn a_trie_finds_the_longest_prefix() {
    let m = &mut machine();
    let (_, map) = new_map(m, MapKind::LpmTrie, [6, 1, 2]);
    let key = |bits, first, second| [bits, 0, 0, 0, first, second];
    let keys = [
        key(8, 10, 99),
        key(12, 10, 0x10),
        key(17, 0, 0),
        key(0, 0, 0),
    ];
    assert_eq!(
        keys.map(|key| update(m, map, &key, key[0], 0)),
        [0, 0, -22, -28]
    );
    let keys = [
        key(16, 10, 0x1f),
        key(16, 10, 0x20),
        key(11, 10, 0x10),
        key(16, 11, 0x10),
    ];
    assert_eq!(
        keys.map(|key| lookup(m, map, &key)),
        [Some(12), Some(8), Some(8), None]
    );
}

#[test]
fn queues_and_stacks_keep_their_order() {
    for (kind, expected) in [
        (MapKind::Queue, [2, 2, 4, 0]),
        (MapKind::Stack, [4, 4, 2, 0]),
    ] {
        let m = &mut machine();
        let (_, map) = new_map(m, kind, [0, 1, 2]);
        let pushes = [(1, 0), (2, 0), (3, 0), (4, 2)]
            .map(|(value, flags)| [map, buffer(m, &[value]), flags]);
        assert_eq!(pushes.map(|args| ask(m, 87, &args)), [0, 0, -7, 0]);
        let out = buffer(m, &[9]);
        let taken = [89, 88, 88, 88].map(|number| {
            (
                ask(m, number, &[map, out]),
                m.memory().load(out, Size::B).unwrap(),
            )
        });
        assert_eq!(
            taken,
            expected.map(|value| (if value == 0 { -2 } else { 0 }, value))
        );
    }
}

#[test]
fn a_bloom_filter_knows_its_members() {
    let m = &mut machine();
    let (id, map) = new_map(m, MapKind::BloomFilter, [0, 1, 1]);
    [5, 3]
        .into_iter()
        .for_each(|value| m.map(id).push(&[value]).unwrap());
    let values = [3, 4, 5].map(|value| buffer(m, &[value]));
    assert_eq!(values.map(|value| ask(m, 89, &[map, value])), [0, -2, 0]);
}

#[test]
fn a_map_of_maps_gives_the_inner_map() {
    for kind in [MapKind::ArrayOfMaps, MapKind::HashOfMaps] {
        let m = &mut machine();
        let (inner, inner_pointer) = new_map(m, MapKind::Hash, [1, 1, 1]);
        let (outer, map) = new_map(m, kind, [4, 4, 2]);
        m.map(outer).set_map(&[1, 0, 0, 0], inner).unwrap();
        let keys = [0, 1].map(|index| buffer(m, &[index, 0, 0, 0]));
        assert_eq!(
            keys.map(|key| ask(m, 1, &[map, key]) as u64),
            [0, inner_pointer]
        );
    }
}

#[test]
fn a_ring_buffer_fills_until_it_is_drained() {
    let m = &mut machine();
    let (id, map) = new_map(m, MapKind::Ringbuf, [0, 0, 64]);
    let reserve_then = |finish| {
        [
            helper(131),
            store(Size::B, R0, 0, 7),
            mov(R1, R0),
            helper(finish),
        ]
    };
    run(m, &reserve_then(132), &[map, 1, 0]).unwrap();
    run(m, &reserve_then(133), &[map, 1, 0]).unwrap();
    let output = [map, buffer(m, &[1, 2]), 2, 0];
    assert_eq!(
        [
            ask(m, 130, &output),
            ask(m, 130, &output),
            ask(m, 134, &[map, 0])
        ],
        [0, -11, 48]
    );
    assert_eq!(m.map(id).take_records(), [vec![7], vec![1, 2]]);
    assert_eq!(ask(m, 130, &output), 0);
    assert_eq!(
        cause(run(m, &[helper(131)], &[map, 1, 0])),
        Cause::StillHeld("a ring-buffer record")
    );
}

#[test]
fn a_spin_lock_must_be_released() {
    let m = &mut machine();
    new_map(m, MapKind::Array, [4, 4, 1]);
    let lock = wide(
        R1,
        WideImm::MapValueByIndex {
            index: 0,
            offset: 0,
        },
    );
    assert_eq!(
        cause(run(m, &[lock, helper(93)], &[])),
        Cause::StillHeld("a spin lock")
    );
    assert!(matches!(
        cause(run(m, &[lock, helper(94)], &[])),
        Cause::BadArgument { .. }
    ));
    assert!(run(m, &[lock, helper(93), lock, helper(94)], &[]).is_ok());
}

#[test]
fn misuse_is_an_error() {
    let m = &mut machine();
    for (kind, key, value, entries) in [
        (MapKind::Array, 2, 1, 1),
        (MapKind::Hash, 1, 0, 1),
        (MapKind::LpmTrie, 4, 1, 1),
        (MapKind::Ringbuf, 0, 0, 100),
    ] {
        assert!(
            m.create_map(MapSpec::new(kind, key, value, entries))
                .is_err(),
            "{kind:?}"
        );
    }
    let (_, map) = new_map(m, MapKind::from_number(7), [4, 8, 1]);
    assert_eq!(
        cause(run(m, &[helper(1)], &[map])),
        Cause::WrongMap(MapKind::Other(7))
    );
    assert!(matches!(
        cause(run(m, &[helper(1)], &[map + 1])),
        Cause::BadArgument { .. }
    ));
}

/// Arguments that are valid for some helper, in every position of every helper.
#[test]
fn no_arguments_make_a_helper_panic() {
    let m = &mut machine();
    m.settings_mut().step_limit = 100;
    let mut values = vec![
        0,
        1,
        2,
        4,
        8,
        0x7fff_ffff,
        0xffff_ffff,
        1 << 63,
        -8i64 as u64,
        u64::MAX,
    ];
    values.extend([
        buffer(m, b"%s%9d%pI6\0\0\0"),
        buffer(m, &[0; 16]),
        buffer(m, &[0xff; 16]) + 15,
    ]);
    for number in 1..=30 {
        values.push(
            new_map(
                m,
                MapKind::from_number(number),
                [if number == 11 { 8 } else { 4 }, 8, 64],
            )
            .1,
        );
    }
    let mut state = 1u64;
    let mut finished = 0;
    for round in 0..100_000 {
        let mut insts = Vec::new();
        for reg in [R1, R2, R3, R4, R5] {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let choices = if reg <= R2 && state >> 63 == 0 {
                values.len()
            } else {
                13
            };
            // Left alone, r1 is the context.
            if reg != R1 || round % 3 != 0 {
                insts.push(wide(
                    reg,
                    WideImm::Value(values[(state >> 33) as usize % choices]),
                ));
            }
        }
        insts.extend([helper(round % 211), Inst::Exit]);
        let program = m.load(&insts, 0).unwrap();
        let run = if round % 2 == 0 {
            Machine::run_xdp
        } else {
            Machine::run_skb
        };
        finished += usize::from(
            run(
                m,
                program,
                &mut cranelift_bpf_interpreter::Packet::new(vec![1; 20]),
            )
            .is_ok(),
        );
    }
    assert!(
        finished > 5_000,
        "only {finished} calls got past their checks"
    );
}
