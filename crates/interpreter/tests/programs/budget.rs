//! Memory follows what is used, up to a limit.

use super::*;

/// Visits every element, and runs `body` with the value in r3.
fn for_each(m: &mut Machine, map: u64, body: &[Inst]) -> Result<u64, Fault> {
    let start = [
        wide(R2, WideImm::Code(4)),
        set(R4, 0),
        helper(164),
        Inst::Exit,
    ];
    run(m, &[&start, body, &[set(R0, 0)]].concat(), &[map, 0, 0])
}

#[test]
fn a_visit_keeps_only_the_elements_that_it_changes() {
    let m = &mut machine();
    let (id, map) = new_map(m, MapKind::Array, [4, 8, 100_000]);
    m.settings_mut().memory_limit = 4096;
    for index in [256u32, 1] {
        m.map(id).set(&index.to_le_bytes(), &[0; 8]).unwrap();
    }
    assert_eq!(for_each(m, map, &[]), Ok(100_000));
    let keys: Vec<_> = m
        .map(id)
        .used_entries()
        .into_iter()
        .map(|(key, _)| key)
        .collect();
    assert_eq!(keys, [[1, 0, 0, 0], [0, 1, 0, 0]]);
    assert_eq!(
        cause(for_each(m, map, &[store(Size::B, R3, 0, 1)])),
        Cause::MemoryLimit(4096)
    );
    assert_eq!(m.map(id).get(&[2, 0, 0, 0]).unwrap()[0], 1);

    let (_, huge) = new_map(m, MapKind::Array, [4, 8, u32::MAX]);
    (m.settings_mut().step_limit, m.settings_mut().memory_limit) = (1000, 1 << 20);
    assert_eq!(cause(for_each(m, huge, &[])), Cause::StepLimit(1000));
}

#[test]
fn everything_that_grows_meets_the_limit() {
    let kinds = [
        MapKind::Hash,
        MapKind::Queue,
        MapKind::BloomFilter,
        MapKind::Ringbuf,
        MapKind::PerfEventArray,
        MapKind::Array,
    ];
    for kind in kinds {
        let m = &mut machine();
        m.settings_mut().memory_limit = 2000;
        let (id, map) = new_map(m, kind, [4, 4, 1 << 30]);
        let data = buffer(m, b"abc\0");
        let (number, args) = match kind {
            MapKind::Hash => (2, [map, data, data, 0, 0]),
            MapKind::Queue | MapKind::BloomFilter => (87, [map, data, 0, 0, 0]),
            MapKind::Ringbuf => (130, [map, data, 4, 0, 0]),
            MapKind::PerfEventArray => (25, [0, map, 0, data, 4]),
            _ => (6, [data, 4, 0, 0, 0]),
        };
        let fault = (b' '..b'~').filter(|&byte| byte != b'%').find_map(|byte| {
            m.memory_mut().write(data, &[byte]).unwrap();
            run(m, &[helper(number)], &args).err()
        });
        assert_eq!(fault.unwrap().cause, Cause::MemoryLimit(2000), "{kind:?}");
        m.take_trace();
        m.map(id).take_records();
        while kind == MapKind::Queue && ask(m, 88, &[map, data]) == 0 {}
        assert_eq!(
            m.memory_used() == 0,
            !matches!(kind, MapKind::Hash | MapKind::BloomFilter),
            "{kind:?}"
        );
    }
}
