//! Branches at and beyond the reach of a 16-bit offset.

use std::fmt::Write;

use cranelift_bpf::Feature;
use cranelift_bpf::asm::Inst;
use cranelift_bpf::prelude::*;

use crate::{compile, isa, parse, run};

#[derive(Clone, Copy, Debug)]
enum Direction {
    /// The filler runs once, or is jumped over if the count is zero.
    Forward,
    /// The filler runs as often as the count says.
    Backward,
}

/// Steps that no rule can merge: `None` multiplies by the key in one slot, and `Some` mixes in a
/// wide constant in three.
fn filler(slots: usize) -> Vec<Option<u64>> {
    let constant =
        |index: usize| (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 62 | 1 << 40;
    let pairs = (0..slots / 4).flat_map(|index| [Some(constant(index) >> 1), None]);
    pairs.chain(vec![None; slots % 4]).collect()
}

fn apply(filler: &[Option<u64>], value: u64, key: u64) -> u64 {
    filler.iter().fold(value, |value, step| {
        step.map_or(value.wrapping_mul(key), |constant| value ^ constant)
    })
}

/// The helper call keeps the last block from being copied into each path.
fn build(isa: BpfIsa, direction: Direction, filler: &[Option<u64>]) -> CompiledModule {
    let mut steps = String::new();
    let mut last = 10;
    for step in filler {
        let (constant, next) = (last + 1, last + 2);
        match step {
            Some(value) => writeln!(
                steps,
                "v{constant} = iconst.i64 {value:#x}\n v{next} = bxor v{last}, v{constant}"
            ),
            None => writeln!(steps, "v{next} = imul v{last}, v2"),
        }
        .unwrap();
        last = next;
    }
    let (enter, leave) = match direction {
        Direction::Forward => (
            "brif v1, block1(v0, v1), block2(v0)",
            format!("jump block2(v{last})"),
        ),
        Direction::Backward => (
            "jump block1(v0, v1)",
            format!("brif v5, block1(v{last}, v5), block2(v{last})"),
        ),
    };
    let text = format!(
        "function %f(i64, i64, i64) -> i64 {{
            fn0 = %bpf_ktime_get_ns() -> i64
         block0(v0: i64, v1: i64, v2: i64):
            {enter}
         block1(v10: i64, v3: i64):
            {steps}
            v4 = iconst.i64 1
            v5 = isub v3, v4
            {leave}
         block2(v6: i64):
            v7 = call fn0()
            v8 = iadd v6, v7
            return v8
         }}"
    );
    compile(BpfModule::new(isa), parse(&text))
}

fn longest_jump(module: &CompiledModule) -> usize {
    let distance = |inst: &Inst| match *inst {
        Inst::Jump { offset } | Inst::JumpIf { offset, .. } => offset.unsigned_abs().into(),
        Inst::JumpLong { offset } => offset.unsigned_abs() as usize,
        _ => 0,
    };
    module.functions()[0]
        .insts
        .iter()
        .map(distance)
        .max()
        .unwrap()
}

fn check(direction: Direction, has_long_jump: bool) {
    const SAMPLE: usize = 400;
    let (start, key) = (0x1234_5678_9abc_def1, 0x1_0000_0003);
    let (reach, counts) = match direction {
        Direction::Forward => (32_767, [0, 1]),
        Direction::Backward => (32_768, [1, 3]),
    };
    let target = Target::for_cpu(if has_long_jump { Cpu::V4 } else { Cpu::V3 });
    assert_eq!(target.has(Feature::LongJump), has_long_jump);
    for level in ["none", "speed"] {
        let overhead =
            longest_jump(&build(isa(target, level), direction, &filler(SAMPLE))) - SAMPLE;
        // The last takes more than one intermediate jump.
        for distance in [32_767, 32_768, 32_769, 40_000, 70_000] {
            let filler = filler(distance - overhead);
            let module = build(isa(target, level), direction, &filler);
            for count in counts {
                let expected = (0..count).fold(start, |value, _| apply(&filler, value, key));
                assert_eq!(
                    run(&module, &[start, count, key]),
                    expected,
                    "{distance} slots at {level}"
                );
            }
            let code = &module.functions()[0];
            let uses_long_jump = code
                .insts
                .iter()
                .any(|inst| matches!(inst, Inst::JumpLong { .. }));
            assert_eq!(
                uses_long_jump,
                has_long_jump && distance > reach,
                "{distance} slots at {level}"
            );
            if distance <= reach {
                assert_eq!(
                    longest_jump(&module),
                    distance,
                    "the filler misses the boundary at {level}"
                );
            }
        }
    }
}

#[test]
fn forward_by_the_long_jump() {
    check(Direction::Forward, true);
}

#[test]
fn forward_by_chained_jumps() {
    check(Direction::Forward, false);
}

#[test]
fn backward_by_the_long_jump() {
    check(Direction::Backward, true);
}

#[test]
fn backward_by_chained_jumps() {
    check(Direction::Backward, false);
}
