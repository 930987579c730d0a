//! A parser keeps a pointer and what is left of the packet, and tests only the latter. Some tests
//! fall a byte short, some steps move the two unevenly, and what is left may wrap.

use cranelift_bpf::codegen::ir::condcodes::CondCode;
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::table::variable;

const SEEDS: std::ops::Range<u64> = 0..6_000;
const PACKETS: usize = 40;

/// A constant, and whether the size that was last read is added.
type Amount = (i64, bool);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Failure {
    Returns,
    /// Also if the size is 7.
    ReturnsOnEither,
    Traps,
}

#[derive(Debug)]
enum Step {
    /// It fails if `left cond amount`. That may be written the other way round.
    Test(IntCC, Amount, bool, Failure),
    /// The byte may become the size, through this mask.
    Read(Amount, Option<u8>),
    /// What is left shrinks by so much more.
    Skip(Amount, i64),
    /// The same, only if the sum so far is odd.
    MaySkip(Amount, i64),
    /// What is left is taken from the two pointers again.
    Measure,
    /// It returns if the context's two words are equal.
    TestEmpty,
}

#[derive(Debug)]
struct Parser {
    ty: Type,
    /// Its tests widen both sides with zeros, and so read no sign.
    is_widened: bool,
    turns: i64,
    steps: Vec<Step>,
}

impl Parser {
    fn new(random: &mut Rng) -> Self {
        use {Failure::*, IntCC::*};
        let slip = |random: &mut Rng| [0, 0, 0, 0, 0, 0, -1, 1][random.usize(..8)];
        let mut steps = Vec::new();
        if random.u8(..6) == 0 {
            steps.extend([Step::TestEmpty, Step::Read((slip(random), false), None)]);
        }
        for header in 0..random.u8(1..4) {
            let (length, is_sized) = (random.i64(1..7), header > 0 && random.bool());
            let cond = random.choice([UnsignedLessThan, SignedLessThan, UnsignedLessThanOrEqual]);
            let cond = cond.unwrap();
            let limit = length - i64::from(cond == UnsignedLessThanOrEqual);
            let failure = [Returns, Returns, ReturnsOnEither, Traps][random.usize(..4)];
            if random.u8(..10) > 0 {
                steps.push(Step::Test(cond, (limit, is_sized), random.bool(), failure));
            }
            for _ in 0..random.u8(..3) {
                let offset = [random.i64(0..length), length - 1 + slip(random)][random.usize(..2)];
                steps.push(Step::Read((offset, is_sized), None));
            }
            let size = Step::Read((0, false), Some([3, 7, 12][random.usize(..3)]));
            let skip = [Step::Skip, Step::Skip, Step::MaySkip][random.usize(..3)];
            let skip = skip((length + slip(random), is_sized), slip(random));
            match random.u8(..4) {
                0 => steps.push(size),
                1 => steps.push(skip),
                2 => steps.extend([skip, Step::Measure]),
                _ if is_sized => steps.push(skip),
                _ => steps.extend([size, skip]),
            }
        }
        let (ty, is_widened) =
            [(I16, false), (I32, false), (I32, true), (I64, false)][random.usize(..4)];
        Self {
            ty,
            is_widened,
            turns: [1, 1, 4][random.usize(..3)],
            steps,
        }
    }

    /// Gives nothing if it reads outside the packet.
    fn run(&self, packet: &[u8]) -> Option<u32> {
        let length = packet.len() as i64;
        let (mut at, mut left, mut size, mut sum) = (0, length, 0, 1u32);
        for step in (0..self.turns).flat_map(|_| &self.steps) {
            let given = |(constant, is_sized): Amount| constant + i64::from(is_sized) * size;
            match *step {
                Step::Test(cond, amount, _, failure) => {
                    let fails = match cond {
                        IntCC::SignedLessThan if !self.is_widened => left < given(amount),
                        IntCC::UnsignedLessThanOrEqual => (0..=given(amount)).contains(&left),
                        _ => (0..given(amount)).contains(&left),
                    };
                    if fails || (failure == Failure::ReturnsOnEither && size == 7) {
                        return Some(if failure == Failure::Traps { 0 } else { sum });
                    }
                }
                Step::Read(offset, mask) => {
                    let byte = *packet.get(usize::try_from(at + given(offset)).ok()?)?;
                    sum = sum.wrapping_mul(3).wrapping_add(byte.into());
                    size = mask.map_or(size, |it| (byte & it).into());
                }
                Step::MaySkip(..) if sum % 2 == 0 => {}
                Step::Skip(amount, more) | Step::MaySkip(amount, more) => {
                    (at, left) = (at + given(amount), left - given(amount) - more)
                }
                Step::Measure => left = length - at,
                Step::TestEmpty if length == 0 => break,
                Step::TestEmpty => {}
            }
        }
        Some(sum)
    }

    fn write(&self, b: &mut FunctionBuilder, context: Value) {
        let (flags, ty) = (MemFlagsData::new().with_notrap(), self.ty);
        let words = [0, 4].map(|at| b.ins().load(I32, flags, context, at));
        let [start, end] = words.map(|it| b.ins().uextend(I64, it));
        let measure = |b: &mut FunctionBuilder, at| match b.ins().isub(end, at) {
            left if ty == I64 => left,
            left => b.ins().ireduce(ty, left),
        };
        let (whole, zero) = (measure(b, start), b.ins().iconst(ty, 0));
        let [one, first] = [1, 0].map(|it| b.ins().iconst(I64, it));
        let [at, left, size, sum, turn] =
            [start, whole, zero, one, first].map(|it| variable(b, it));
        let [header, exit] = [(); 2].map(|()| b.create_block());
        b.ins().jump(header, &[]);
        b.switch_to_block(header);
        for step in &self.steps {
            let [pointer, rest, last, before] = [at, left, size, sum].map(|it| b.use_var(it));
            let given = |b: &mut FunctionBuilder, (constant, is_sized): Amount| match is_sized {
                true => b.ins().iadd_imm_s(last, constant),
                false => b.ins().iconst(ty, constant),
            };
            let moved = |b: &mut FunctionBuilder, (constant, is_sized): Amount| {
                let by = match (is_sized, ty) {
                    (false, _) => return b.ins().iadd_imm_s(pointer, constant),
                    (true, I64) => last,
                    _ => b.ins().uextend(I64, last),
                };
                let sum = b.ins().iadd(pointer, by);
                b.ins().iadd_imm_s(sum, constant)
            };
            match *step {
                Step::Test(cond, amount, is_swapped, failure) => {
                    let [rest, limit] = [rest, given(b, amount)].map(|it| match self.is_widened {
                        true => b.ins().uextend(I64, it),
                        false => it,
                    });
                    let mut fails = match is_swapped {
                        true => b.ins().icmp(cond.swap_args(), limit, rest),
                        false => b.ins().icmp(cond, rest, limit),
                    };
                    if failure == Failure::Traps {
                        b.ins().trapnz(fails, TrapCode::unwrap_user(1));
                        continue;
                    } else if failure == Failure::ReturnsOnEither {
                        let is_odd = b.ins().icmp_imm_u(IntCC::Equal, last, 7);
                        fails = b.ins().bor(fails, is_odd);
                    }
                    let next = b.create_block();
                    b.ins().brif(fails, exit, &[], next, &[]);
                    b.switch_to_block(next);
                }
                Step::Read(offset, mask) => {
                    let address = moved(b, offset);
                    let byte = b.ins().load(I8, flags, address, 0);
                    let (scaled, wide) =
                        (b.ins().imul_imm_u(before, 3), b.ins().uextend(I64, byte));
                    let after = b.ins().iadd(scaled, wide);
                    b.def_var(sum, after);
                    if let Some(mask) = mask {
                        let masked = b.ins().band_imm_u(byte, i64::from(mask));
                        let masked = b.ins().uextend(ty, masked);
                        b.def_var(size, masked);
                    }
                }
                Step::Skip(amount, more) | Step::MaySkip(amount, more) => {
                    let [skip, join] = [(); 2].map(|()| b.create_block());
                    match matches!(step, Step::MaySkip(..)).then(|| b.ins().band_imm_u(before, 1)) {
                        Some(is_odd) => b.ins().brif(is_odd, skip, &[], join, &[]),
                        None => b.ins().jump(skip, &[]),
                    };
                    b.switch_to_block(skip);
                    let (next, taken) = (moved(b, amount), given(b, (amount.0 + more, amount.1)));
                    let rest = b.ins().isub(rest, taken);
                    b.def_var(at, next);
                    b.def_var(left, rest);
                    b.ins().jump(join, &[]);
                    b.switch_to_block(join);
                }
                Step::TestEmpty => {
                    let (is_empty, next) = (
                        b.ins().icmp(IntCC::Equal, words[0], words[1]),
                        b.create_block(),
                    );
                    b.ins().brif(is_empty, exit, &[], next, &[]);
                    b.switch_to_block(next);
                }
                Step::Measure => {
                    let rest = measure(b, pointer);
                    b.def_var(left, rest);
                }
            }
        }
        let taken = b.use_var(turn);
        let taken = b.ins().iadd_imm_u(taken, 1);
        b.def_var(turn, taken);
        let goes_on = b.ins().icmp_imm_s(IntCC::SignedLessThan, taken, self.turns);
        match self.turns {
            1 => b.ins().jump(exit, &[]),
            _ => b.ins().brif(goes_on, header, &[], exit, &[]),
        };
        b.switch_to_block(exit);
        let result = b.use_var(sum);
        b.ins().return_(&[result]);
    }
}

/// Gives how many runs agreed and how many faulted, and 1 if a pointer is now compared with the end.
fn check(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let parser = Parser::new(random);
    let isa = BpfIsa::for_target(Target::default()).with_optimisation(random.bool());
    let module = BpfModule::new(isa.with_pass_output());
    let compiled = crate::compile_program(module, |_, b, context| parser.write(b, context));
    let mut instance = compiled.interpreter().unwrap();
    let tests = |text: &str| text.matches(" ult ").count() + text.matches(" slt ").count();
    let is_changed = (compiled.functions()[0].passes.windows(2))
        .any(|it| it[1].0 == "accesses" && tests(&it[1].1) < tests(&it[0].1));
    let may_trap = (parser.steps.iter()).any(|it| matches!(it, Step::Test(.., Failure::Traps)));
    let mut counts = [0, 0, is_changed.into()];
    for _ in 0..PACKETS {
        let packet = Vec::from_iter((0..random.usize(..30)).map(|_| random.u8(..)));
        let expected = parser.run(&packet);
        let found = instance
            .run_xdp("main", &mut Packet::new(packet.clone()))
            .ok();
        // A load whose result a trap throws away need not be made.
        if !(may_trap && expected.is_none() && found == Some(0)) {
            assert_eq!(found, expected, "seed {seed}, {packet:?}\n{parser:?}");
        }
        counts[usize::from(expected.is_none())] += 1;
    }
    counts
}

#[test]
fn a_test_of_what_is_left_keeps_its_outcome_on_a_pointer() {
    crate::check_all(SEEDS, check);
}
