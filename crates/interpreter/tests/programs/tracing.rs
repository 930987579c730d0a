//! The helpers that tracers use.

use crate::*;

#[test]
fn the_environment_is_the_hosts_to_set() {
    let m = &mut machine();
    let world = m.environment_mut();
    (world.time_ns, world.cpu, world.pid_tgid, world.uid_gid) = (1, 2, 3, 4);
    world.comm = "systemd".into();
    assert_eq!(
        [5, 8, 14, 15].map(|number| ask(m, number, &[])),
        [1, 2, 3, 4]
    );
    let name = buffer(m, &[1; 4]);
    ask(m, 16, &[name, 4]);
    assert_eq!(m.memory().read(name, 4).unwrap(), b"sys\0");

    let numbers = [ask(m, 7, &[]), ask(m, 7, &[])];
    m.environment_mut().random_seed = 0;
    assert!(numbers[0] != numbers[1] && ask(m, 7, &[]) == numbers[0]);
}

#[test]
fn a_failed_probe_gives_zeros() {
    let m = &mut machine();
    let from = buffer(m, b"ab\0cdefg");
    for (number, source, result, bytes) in [
        (113, from, 0, b"ab\0c"),
        (113, from + 5, -14, &[0; 4]),
        (112, 0, -14, &[0; 4]),
        (115, from, 3, b"ab\0?"),
        (115, from + 3, 4, b"cde\0"),
        (114, from + 6, -14, &[0; 4]),
    ] {
        let to = buffer(m, b"????");
        assert_eq!(ask(m, number, &[to, 4, source]), result);
        assert_eq!(m.memory().read(to, 4).unwrap(), bytes);
    }
}

#[test]
fn trace_printk_formats_as_linux_does() {
    let m = &mut machine();
    let (text, address) = (buffer(m, b"hi\0"), buffer(m, &[10, 0, 0, 1]));
    for (template, args, expected) in [
        ("%d %u %lld%%", [u64::MAX; 3], Some("-1 4294967295 -1%")),
        (
            "%04x|%-3d|%04d",
            [0xab, 7, -5i64 as u64],
            Some("00ab|7  |-005"),
        ),
        ("%3s %c %pI4", [text, 65, address], Some(" hi A 10.0.0.1")),
        ("%d %d %d %d", [0; 3], None),
        ("%f", [0; 3], None),
    ] {
        let start = [
            buffer(m, format!("{template}\0").as_bytes()),
            template.len() as u64 + 1,
        ];
        assert_eq!(
            ask(m, 6, &[&start[..], &args].concat()),
            expected.map_or(-22, |text| text.len() as i64)
        );
        assert_eq!(m.take_trace(), expected.as_slice());
    }
}

#[test]
fn snprintf_cuts_its_text_and_strncmp_compares_it() {
    let m = &mut Machine::new(Endianness::Big);
    let [to, template, args, other] =
        [&[1; 4][..], b"%d\0", &12345u64.to_be_bytes(), b"124\0"].map(|bytes| buffer(m, bytes));
    assert_eq!(ask(m, 165, &[to, 4, template, args, 8]), 6);
    assert_eq!(m.memory().read_string(to).unwrap(), b"123");
    assert_eq!([2, 3].map(|len| ask(m, 182, &[to, len, other])), [0, -1]);
}
