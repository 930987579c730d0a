//! The current task, its stacks and its storage.

use super::*;

#[test]
fn kernel_and_user_memory_are_apart() {
    let m = &mut machine();
    let kernel = m.memory_mut().allocate_kernel(b"k\0".to_vec());
    let user = m.memory_mut().allocate_user(b"u\0".to_vec());
    let (plain, to) = (buffer(m, b"p\0"), buffer(m, &[0; 2]));
    for (number, expected) in [
        (4, [0, 0, 0]),
        (112, [-14, 0, 0]),
        (148, [-14, 0, 0]),
        (113, [0, -34, 0]),
        (114, [-14, 2, 2]),
        (115, [2, -34, 2]),
    ] {
        assert_eq!(
            [kernel, user, plain].map(|from| ask(m, number, &[to, 2, from])),
            expected
        );
    }
    let read = [load(Size::B, R0, R1, 0)];
    assert_eq!(run(m, &read, &[kernel]), Ok(b'k'.into()));
    assert_eq!(cause(run(m, &read, &[user])), Cause::UserMemory(user));
    assert_eq!(
        cause(run(m, &[helper(6)], &[user, 2])),
        Cause::UserMemory(user)
    );
    assert!(matches!(
        cause(run(m, &[store(Size::B, R1, 0, 0)], &[kernel])),
        Cause::ReadOnly { .. }
    ));
}

#[test]
fn only_a_null_from_the_kernel_reads_as_zero() {
    let m = &mut machine();
    let follow = [load(Size::DW, R0, R0, 8), load(Size::W, R0, R0, 2000)];
    assert_eq!(run(m, &[&[helper(158)], &follow[..]].concat(), &[]), Ok(0));
    m.environment_mut().task = buffer(m, &[0; 16]);
    assert!(matches!(
        cause(run(m, &[&[helper(35)], &follow[..]].concat(), &[])),
        Cause::NotAPointer { .. }
    ));
}

#[test]
fn the_environment_describes_the_task() {
    let m = &mut machine();
    let world = m.environment_mut();
    (
        world.socket_cookie,
        world.netns_cookie,
        world.func_ip,
        world.attach_cookie,
    ) = (1, 2, 3, 4);
    (
        world.cgroup_ancestors,
        world.cgroup_id,
        world.func_arg_count,
    ) = (vec![1, 20], 300, 2);
    (world.pid_namespace, world.namespace_pid_tgid) = ((4, 5), Some(7 << 32 | 8));
    assert_eq!(
        [46, 122, 173, 174, 185].map(|number| ask(m, number, &[])),
        [1, 2, 3, 4, 2]
    );
    assert_eq!(
        [0, 1, 2, 3].map(|level| ask(m, 123, &[level])),
        [1, 20, 300, 0]
    );

    let (id, cgroups) = new_map(m, MapKind::CGROUP_ARRAY, [4, 4, 2]);
    m.map(id).set(&[0; 4], &[20, 0, 0, 0]).unwrap();
    m.map(id).set(&[1, 0, 0, 0], &[21, 0, 0, 0]).unwrap();
    assert_eq!([0, 1].map(|index| ask(m, 37, &[cgroups, index])), [1, 0]);

    let to = buffer(m, &[0; 8]);
    let words = [10u64, 11, 12].map(u64::to_le_bytes).concat();
    let (exit, entry) = (buffer(m, &words), buffer(m, &words[..16]));
    for (number, args, expected) in [
        (120, [4, 5, to, 8], 7 << 32 | 8),
        (183, [exit, 1, to, 0], 11),
        (184, [exit, to, 0, 0], 12),
    ] {
        assert_eq!(ask(m, number, &args), 0);
        assert_eq!(m.memory().load(to, Size::DW), Ok(expected));
    }
    assert_eq!(
        [ask(m, 183, &[exit, 2, to]), ask(m, 184, &[entry, to])],
        [-22, -95]
    );
}

#[test]
fn stacks_are_copied_and_numbered() {
    let m = &mut machine();
    m.environment_mut().kernel_stack = vec![1, 2, 3];
    m.environment_mut().user_stack = vec![9];
    let words = |words: [u64; 2]| words.map(u64::to_le_bytes).concat();
    let (to, task) = (buffer(m, &[0xff; 16]), ask(m, 35, &[]) as u64);
    let (id, map) = new_map(m, MapKind::STACK_TRACE, [4, 16, 3]);
    for (flags, len, expected) in [
        (0, 16, [1, 2]),
        (2, 8, [3, 0]),
        (0x100, 8, [9, 0]),
        (0, 16, [1, 2]),
    ] {
        for number in [67, 141] {
            assert_eq!(ask(m, number, &[task, to, 16, flags]), len);
            assert_eq!(m.memory().read(to, 16).unwrap(), words(expected));
        }
        let key = (ask(m, 27, &[0, map, flags]) as u32).to_le_bytes();
        assert_eq!(m.map(id).get(&key), Some(words(expected)));
    }
    assert_eq!(ask(m, 27, &[0, map, 1]), -17);
    assert!((0..3).contains(&ask(m, 27, &[0, map, 0x401])));
}

#[test]
fn storage_belongs_to_its_owner() {
    let kinds = [
        (MapKind::SK_STORAGE, 107),
        (MapKind::INODE_STORAGE, 145),
        (MapKind::TASK_STORAGE, 156),
        (MapKind::CGRP_STORAGE, 210),
    ];
    let m = &mut machine();
    let (owner, other) = (buffer(m, &[5]), buffer(m, &[6]));
    for (kind, get) in kinds {
        let (id, map) = new_map(m, kind, [4, 1, 0]);
        let value = ask(m, get, &[map, owner, other, 1]);
        assert_eq!(
            [owner, other].map(|it| ask(m, get, &[map, it, 0, 0])),
            [value, 0]
        );
        assert_eq!(m.map(id).get(&owner.to_le_bytes()), Some(vec![6]));
        assert_eq!([owner; 2].map(|it| ask(m, get + 1, &[map, it])), [0, -2]);
    }
    let (id, map) = new_map(m, MapKind::CGROUP_STORAGE, [8, 1, 0]);
    m.environment_mut().cgroup_id = 3;
    run(m, &[helper(81), store(Size::B, R0, 0, 7)], &[map, 0]).unwrap();
    assert_eq!(m.map(id).get(&3u64.to_le_bytes()), Some(vec![7]));
}

#[test]
fn symbols_are_printed() {
    let m = &mut machine();
    m.environment_mut().symbols = vec![(0x100..0x120, "open".into())];
    let text = buffer(m, b"%ps %pS %pB\0");
    ask(m, 6, &[text, 12, 0x104, 0x104, 0x120]);
    assert_eq!(m.take_trace(), ["open open+0x4/0x20 open+0x20/0x20"]);
}

#[test]
fn a_host_function_reaches_maps() {
    let m = &mut machine();
    let (id, map) = new_map(m, MapKind::Hash, [1, 1, 1]);
    m.define_helper_with_host(900, |host, [map, ..]| {
        let mut map = host.map_at(map)?;
        map.set(&[1], &[2]).unwrap();
        Ok(map.value_address(&[1]).unwrap())
    });
    run(m, &[helper(900), store(Size::B, R0, 0, 3)], &[map]).unwrap();
    assert_eq!(m.map(id).get(&[1]), Some(vec![3]));
}
