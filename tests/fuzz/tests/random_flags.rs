//! Random translations of flags, with a branch for each, which the optimiser may do by masks and shifts.
//!
//! Each is run on many words, against a direct reading of its steps.

use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const TYPES: [Type; 4] = [I8, I16, I32, I64];

#[derive(Clone, Copy)]
struct Step {
    /// Which of the two words is tested, once its sign has been extended.
    word: usize,
    tested: u64,
    is_inverted: bool,
    set: u64,
    /// The result so far is also added to the final one.
    is_seen: bool,
}

struct Translation {
    from: Type,
    to: Type,
    first: u64,
    steps: Vec<Step>,
}

fn truncated(ty: Type, number: u64) -> u64 {
    number & u64::MAX >> (64 - ty.bits())
}

fn translation(random: &mut Rng) -> Translation {
    let [from, to] = [(); 2].map(|()| TYPES[random.usize(..4)]);
    let (usual, count) = (random.i32(-4..5), random.usize(2..10));
    let step = |_| {
        let tested = random.u32(..from.bits() + 2).min(63);
        let shift = [usual, usual, 0, random.i32(-9..9)][random.usize(..4)];
        let set = tested.wrapping_add_signed(shift) % to.bits();
        Step {
            word: usize::from(random.u8(..8) == 0),
            tested: 1 << tested | u64::from(random.u8(..16) == 0),
            is_inverted: random.u8(..16) == 0,
            set: 1 << set | u64::from(random.u8(..16) == 0),
            is_seen: random.u8(..16) == 0,
        }
    };
    let steps = Vec::from_iter((0..count).map(step));
    let first = truncated(to, [0, random.u64(..)][random.usize(..2)]);
    Translation {
        from,
        to,
        first,
        steps,
    }
}

fn read(it: &Translation, words: [u64; 2]) -> u64 {
    let spare = 64 - it.from.bits();
    let (mut result, mut seen) = (it.first, 0u64);
    for step in &it.steps {
        let word = ((words[step.word] << spare) as i64 >> spare) as u64;
        if (word & step.tested != 0) != step.is_inverted {
            result |= step.set;
        }
        seen = seen.wrapping_add(result * u64::from(step.is_seen));
    }
    truncated(it.to, result.wrapping_add(seen))
}

fn write(b: &mut FunctionBuilder, random: &mut Rng, it: &Translation, words: &[Value]) -> Value {
    let [mut result, mut seen] = [it.first, 0].map(|number| b.ins().iconst(it.to, number as i64));
    let widens = it.to != I64 && random.bool();
    for step in &it.steps {
        let word = match it.from {
            I64 => words[step.word],
            _ => b.ins().sextend(I64, words[step.word]),
        };
        let mut tested = b.ins().band_imm_u(word, step.tested as i64);
        let mut is_inverted = step.is_inverted;
        if let Some(&cond) = [IntCC::Equal, IntCC::NotEqual].get(random.usize(..3)) {
            tested = b.ins().icmp_imm_u(cond, tested, 0);
            is_inverted ^= cond == IntCC::Equal;
        }
        let [arm, join] = [(); 2].map(|()| b.create_block());
        match is_inverted {
            true => b.ins().brif(tested, join, &[result.into()], arm, &[]),
            false => b.ins().brif(tested, arm, &[], join, &[result.into()]),
        };
        b.switch_to_block(arm);
        let with = if widens {
            let wide = b.ins().uextend(I64, result);
            let with = b.ins().bor_imm_u(wide, step.set as i64);
            b.ins().ireduce(it.to, with)
        } else {
            b.ins().bor_imm_u(result, step.set as i64)
        };
        b.ins().jump(join, &[with.into()]);
        result = b.append_block_param(join, it.to);
        b.switch_to_block(join);
        if step.is_seen {
            seen = b.ins().iadd(seen, result);
        }
    }
    b.ins().iadd(result, seen)
}

/// Tells whether any flags were translated with no branch.
fn check(seed: u64) -> bool {
    let random = &mut Rng::with_seed(seed);
    let (it, cpu) = (translation(random), [Cpu::V1, Cpu::V4][random.usize(..2)]);
    let mut module = BpfModule::new(BpfIsa::for_target(Target::for_cpu(cpu)).with_pass_output());
    let id = module.declare_function("f", Linkage::Export, &signature(&[it.from; 2], &[it.to]));
    let built = module.build(id.unwrap(), |_, b, params| {
        let result = write(b, random, &it, params);
        b.ins().return_(&[result]);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    for _ in 0..32 {
        let words = [random.u64(..), random.u64(..)];
        let result = truncated(it.to, instance.run("f", &words).unwrap());
        assert_eq!(result, read(&it, words), "seed {seed}");
    }
    (compiled.functions()[0].passes.iter()).any(|it| it.0 == "flags")
}

#[test]
fn flags_that_are_shifted_and_masked_give_the_same_result() {
    let translated = (0..SEEDS).filter(|&seed| check(seed)).count();
    assert!(translated > 500, "only {translated} lost their branches");
}
