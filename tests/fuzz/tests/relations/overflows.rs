//! Checked arithmetic whose operands' ranges end near where it overflows.

use cranelift_bpf::build::Body;
use cranelift_bpf::codegen::ir::Opcode::{self, *};
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: std::ops::Range<u64> = 0..20_000;
const OPCODES: [Opcode; 6] = [
    UaddOverflow,
    SaddOverflow,
    UsubOverflow,
    SsubOverflow,
    UmulOverflow,
    SmulOverflow,
];

/// It is `first + (argument & mask)`.
#[derive(Clone, Copy, Debug)]
struct Operand {
    first: u64,
    mask: u64,
}

impl Operand {
    fn new(random: &mut Rng, bits: u32) -> Self {
        let mask = [0, 0, 1, 7, u64::MAX >> (65 - bits), u64::MAX][random.usize(..6)];
        let power = |exponent| 1u64.checked_shl(exponent).unwrap_or(0);
        let edge = match random.u8(..8) {
            0..3 => 0,
            3 => power(bits / 2),
            4 => power(bits - 2),
            5 => power(bits - 2).wrapping_neg(),
            6 => power(bits - 1) / 3,
            _ => power(bits - 1),
        };
        Self {
            first: edge.wrapping_add_signed(random.i64(-9..4)),
            mask,
        }
    }

    fn write(self, b: &mut FunctionBuilder, argument: Value, ty: Type) -> Value {
        let low = b.ins().band_imm_s(argument, self.mask as i64);
        let low = if ty == I64 {
            low
        } else {
            b.ins().ireduce(ty, low)
        };
        let first = b
            .ins()
            .iconst(ty, truncated(self.first.into(), ty.bits()) as i64);
        if self.mask == 0 {
            first
        } else {
            b.ins().iadd(low, first)
        }
    }
}

fn truncated(number: i128, bits: u32) -> u64 {
    number as u64 & u64::MAX >> (64 - bits)
}

/// Nothing if it overflows.
fn evaluate(opcode: Opcode, operands: [u64; 2], bits: u32) -> Option<u64> {
    let read = |number: i128| match opcode {
        SaddOverflow | SsubOverflow | SmulOverflow => number << (128 - bits) >> (128 - bits),
        _ => truncated(number, bits).into(),
    };
    let [x, y] = operands.map(|it| read(it.into()));
    let exact = match opcode {
        UaddOverflow | SaddOverflow => x + y,
        UsubOverflow | SsubOverflow => x - y,
        _ => x.checked_mul(y)?,
    };
    (read(exact) == exact).then(|| truncated(exact, bits))
}

/// Gives how many runs had a result and how many overflowed, and 1 if the ranges of variables removed the check.
fn check(seed: u64) -> [usize; 3] {
    const OVERFLOWED: u64 = 0x1234_5678;
    let random = &mut Rng::with_seed(seed);
    let (opcode, ty) = (
        OPCODES[random.usize(..6)],
        [I8, I16, I32, I32, I64, I64][random.usize(..6)],
    );
    let operands = [(); 2].map(|()| Operand::new(random, ty.bits()));

    let mut module = BpfModule::new(BpfIsa::for_target(Target::default()).with_pass_output());
    let id = module.function("checked", &[I64, I64], &[I64], |b, params| {
        let [x, y] = [0, 1].map(|it| operands[it].write(b, params[it], ty));
        let (inst, dfg) = b.ins().Binary(opcode, ty, x, y);
        let [result, flag] = [0, 1].map(|it| dfg.inst_results(inst)[it]);
        let widened = |b: &mut Body| {
            if ty == I64 {
                result
            } else {
                b.ins().uextend(I64, result)
            }
        };
        b.choose(flag, |b| b.ins().iconst(I64, OVERFLOWED as i64), widened)
    });
    id.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();

    let passes = &compiled.function("checked").unwrap().passes;
    let mut counts = [0, 0, passes.iter().any(|it| it.0 == "accesses").into()];
    let mut inputs = || [0, 1, 6, u64::MAX - 1, u64::MAX, random.u64(..)];
    for (x, y) in inputs().into_iter().flat_map(|x| inputs().map(|y| (x, y))) {
        let numbers = [0, 1].map(|it| {
            operands[it]
                .first
                .wrapping_add([x, y][it] & operands[it].mask)
        });
        let expected = evaluate(opcode, numbers, ty.bits());
        assert_eq!(
            instance.run("checked", &[x, y]).unwrap(),
            expected.unwrap_or(OVERFLOWED),
            "seed {seed}: {opcode}.{ty} of {numbers:x?}, from {operands:x?}"
        );
        counts[usize::from(expected.is_none())] += 1;
    }
    counts
}

#[test]
fn a_check_for_overflow_is_removed_only_if_it_never_fails() {
    crate::check_all(SEEDS, check);
}
