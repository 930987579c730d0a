//! Branches at and beyond the reach of a 16-bit offset, which are too long for a filetest.

use std::fmt::Write;

use clif_bpf::{ClifFile, Config, Options};
use cranelift_bpf::asm::Inst;

const WIDE: u64 = 0x1234_5678_9abc_def1;

/// A loop of `v0` turns, with one branch over its body and one back. Each of the `wide` steps
/// takes a two-slot constant, and each of the `plain` ones takes one slot.
fn looping(wide: u64, plain: u64) -> ClifFile {
    let mut text = String::from(
        "function %f(i64, i64) -> i64 {
        block0(v0: i64, v1: i64):
            brif v0, block1(v0, v1), block2(v1)
        block1(v2: i64, v10: i64):\n",
    );
    let mut last = 10;
    let mut steps = Vec::new();
    for step in 0..wide + plain {
        let constant = if step < wide {
            WIDE + 2 * step
        } else {
            2 * step + 3
        };
        let multiplies = step % 2 == 1;
        let opcode = if multiplies { "imul" } else { "bxor" };
        writeln!(
            text,
            "v{} = iconst.i64 {:#x}\nv{} = {opcode} v{last}, v{}",
            last + 1,
            constant | 1,
            last + 2,
            last + 1
        )
        .unwrap();
        steps.push((multiplies, constant | 1));
        last += 2;
    }
    let turn = |value| {
        steps.iter().fold(value, |value: u64, &(multiplies, k)| {
            if multiplies {
                value.wrapping_mul(k)
            } else {
                value ^ k
            }
        })
    };
    write!(
        text,
        "v3 = iconst.i64 1
        v4 = isub v2, v3
        brif v4, block1(v4, v{last}), block2(v{last})
        block2(v5: i64):
            return v5
        }}
        ; run: %f(0, 5) == 5
        ; run: %f(1, 5) == {:#x}
        ; run: %f(2, 5) == {:#x}",
        turn(5),
        turn(turn(5)),
    )
    .unwrap();
    ClifFile::parse("long.clif", &text).unwrap()
}

/// Runs the loop, and gives its slots and whether it has a long jump.
fn check(file: &ClifFile, target: &str) -> (usize, bool) {
    let config: Config = target.parse().unwrap();
    let report = file.test(config);
    assert_eq!(report.passed, 3, "{target}: {report:?}");
    let module = file.compile(&Options::from(config)).unwrap();
    let code = &module.functions()[0];
    (
        code.slots(),
        code.insts
            .iter()
            .any(|inst| matches!(inst, Inst::JumpLong { .. })),
    )
}

#[test]
fn every_distance_around_the_limit_works() {
    let mut has_long_jump = Vec::new();
    let wide = 10_000;
    // The allocator adds a move now and then, so the distance is measured close to the limit.
    let plain = 2_700;
    let short = looping(wide, plain)
        .compile(&Options::from(Config::default()))
        .unwrap();
    let distances = short.functions()[0].insts.iter().map(|inst| match *inst {
        Inst::Jump { offset } | Inst::JumpIf { offset, .. } => u64::from(offset.unsigned_abs()),
        _ => 0,
    });
    let longest = distances.max().unwrap();
    for distance in 32_766..=32_771 {
        let file = looping(wide, plain + distance - longest);
        assert!(!check(&file, "v3").1);
        has_long_jump.push(check(&file, "v4").1);
    }
    assert!(
        has_long_jump.contains(&false) && has_long_jump.contains(&true),
        "{has_long_jump:?}"
    );
}

#[test]
fn far_branches_cross_wide_constants() {
    for (wide, least_slots) in [(13_334, 40_000), (24_000, 72_000)] {
        let file = looping(wide, 0);
        for (target, needs_long_jump) in [("v1 none", false), ("v3 bpfeb", false), ("v4", true)] {
            let (slots, has_long_jump) = check(&file, target);
            assert!(
                slots > least_slots && has_long_jump == needs_long_jump,
                "{target}: {slots}"
            );
        }
    }
}
