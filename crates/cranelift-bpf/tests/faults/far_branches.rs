//! Branches at and beyond the reach of a 16-bit offset.

use std::fmt::Write;

use cranelift_bpf::Feature;
use cranelift_bpf::asm::Inst;
use cranelift_bpf::prelude::*;

use crate::{compile, isa, parse, run};

const START: u64 = 0x1234_5678_9abc_def1;
const KEY: u64 = 0x1_0000_0003;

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

/// The filler as CLIF, from the value numbered `last`, with the key in v2. Gives its last value.
fn steps(filler: &[Option<u64>], mut last: usize) -> (String, usize) {
    let mut text = String::new();
    for step in filler {
        let (constant, next) = (last + 1, last + 2);
        match step {
            Some(value) => writeln!(
                text,
                "v{constant} = iconst.i64 {value:#x}\n v{next} = bxor v{last}, v{constant}"
            ),
            None => writeln!(text, "v{next} = imul v{last}, v2"),
        }
        .unwrap();
        last = next;
    }
    (text, last)
}

/// The helper call keeps the last block from being copied into each path.
fn build(isa: BpfIsa, direction: Direction, filler: &[Option<u64>]) -> CompiledModule {
    let (steps, last) = steps(filler, 10);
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
    let counts = match direction {
        Direction::Forward => [0, 1],
        Direction::Backward => [1, 3],
    };
    for level in ["none", "speed"] {
        let isa = isa(target(has_long_jump), level);
        let overhead = longest_jump(&build(isa.clone(), direction, &filler(SAMPLE))) - SAMPLE;
        // The last takes more than one intermediate jump.
        for distance in [32_767, 32_768, 32_769, 40_000, 70_000] {
            let filler = filler(distance - overhead);
            let module = build(isa.clone(), direction, &filler);
            for count in counts {
                let expected = (0..count).fold(START, |value, _| apply(&filler, value, KEY));
                assert_eq!(
                    run(&module, &[START, count, KEY]),
                    expected,
                    "{distance} slots at {level}"
                );
            }
            assert!(
                module.functions()[0].slots() > distance,
                "the filler was folded"
            );
            if distance > 32_768 {
                assert_eq!(
                    uses_long_jump(&module),
                    has_long_jump,
                    "{distance} slots at {level}"
                );
            }
        }
    }
}

fn target(has_long_jump: bool) -> Target {
    let target = Target::default();
    if has_long_jump {
        target.with(Feature::LongJump)
    } else {
        target
    }
}

fn uses_long_jump(module: &CompiledModule) -> bool {
    module.functions()[0]
        .insts
        .iter()
        .any(|inst| matches!(inst, Inst::JumpLong { .. }))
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

/// Each block goes to one of two others, by a bit of the route, until the route is used up.
#[test]
fn many_far_branches_cross_each_other() {
    const BLOCKS: usize = 29;
    let filler_of = |block: usize| filler(2_000 + 97 * block);
    let successor = |block: usize, bit: u64| {
        if bit == 0 {
            (block + 1) % BLOCKS
        } else {
            (12 * block + 17) % BLOCKS
        }
    };

    let mut text = String::from(
        "function %f(i64, i64, i64) -> i64 {
         block100(v0: i64, v1: i64, v2: i64):
            v3 = iconst.i64 1
            jump block0(v0, v1)\n",
    );
    let mut last = 10;
    for block in 0..BLOCKS {
        let [route, rest, bit, value] = [1, 2, 3, 4].map(|n| last + n);
        let (steps, result) = steps(&filler_of(block), value);
        let [even, odd] =
            [0, 1].map(|bit| format!("block{}(v{result}, v{rest})", successor(block, bit)));
        let choice = 50 + block;
        writeln!(
            text,
            "block{block}(v{value}: i64, v{route}: i64):
                {steps}
                v{rest} = ushr v{route}, v3
                v{bit} = band v{route}, v3
                brif v{rest}, block{choice}, block101(v{result})
             block{choice}:
                brif v{bit}, {odd}, {even}"
        )
        .unwrap();
        last = result;
    }
    let body = parse(&(text + "block101(v4: i64):\n return v4\n }"));

    for has_long_jump in [false, true] {
        let module = compile(
            BpfModule::new(isa(target(has_long_jump), "speed")),
            body.clone(),
        );
        assert_eq!(uses_long_jump(&module), has_long_jump);
        let mut instance = module.interpreter().unwrap();
        for route in (0..40u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> n) {
            let (mut block, mut expected) = (0, START);
            for position in 0..=route.max(1).ilog2() {
                expected = apply(&filler_of(block), expected, KEY);
                block = successor(block, route >> position & 1);
            }
            assert_eq!(instance.run("f", &[START, route, KEY]).unwrap(), expected);
        }
    }
}
