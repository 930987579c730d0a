//! A counter or a pointer goes in equal steps from one variable place towards another, which it may miss.

use cranelift_bpf::codegen::ir::condcodes::CondCode;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::table::{self, Loop, Run, extend, read_as, variable};

const SEEDS: std::ops::Range<u64> = 0..8_000;
const MOST_TURNS: usize = 70;

/// Inputs are cut down to these.
const COUNTS: std::ops::Range<u8> = 0..4;

/// `constant + factor * input`.
#[derive(Clone, Copy, Debug)]
struct End {
    constant: i64,
    factor: i64,
}

#[derive(Debug)]
struct Case {
    /// None is a pointer.
    ty: Option<Type>,
    ends: [End; 2],
    step: i64,
    cond: IntCC,
    tests_first: bool,
    tests_last: bool,
    /// Each turn adds one or two to the result, on paths that each have the step.
    has_two_ways: bool,
    /// The first of those steps in 64 bits, and narrows the sum.
    steps_widely: bool,
    /// A counter becomes an index by an extension with this sign.
    is_signed_index: bool,
    /// It is tested after that extension.
    tests_widely: bool,
    /// How far from the cursor a turn reads.
    distance: i64,
    /// The inputs are cut down by a remainder, which the verifier does not follow.
    is_hidden: bool,
}

impl Case {
    fn wrapped(&self, number: i64) -> i64 {
        read_as(self.ty.unwrap_or(I64), true, number)
    }

    fn as_index(&self, number: i64) -> i64 {
        read_as(self.ty.unwrap_or(I64), self.is_signed_index, number)
    }

    fn goes_on(&self, cursor: i64, end: i64) -> bool {
        const SOME_ADDRESS: i64 = 1 << 32;
        let compared = |it| match self.ty {
            None => SOME_ADDRESS + it,
            Some(_) if self.tests_widely => self.as_index(it),
            Some(_) => it,
        };
        table::holds(self.cond, [cursor, end].map(compared))
    }

    fn run(&self, inputs: [u8; 3]) -> Option<Run> {
        let [mut cursor, end] = [0, 1].map(|it| {
            let End { constant, factor } = self.ends[it];
            self.wrapped(constant + factor * i64::from(inputs[it]))
        });
        let (mut offsets, mut goes_on) =
            (Vec::new(), !self.tests_first || self.goes_on(cursor, end));
        while goes_on {
            (offsets.len() < MOST_TURNS).then_some(())?;
            offsets.push(self.as_index(cursor + self.distance));
            cursor = self.wrapped(cursor + self.step);
            goes_on = self.goes_on(cursor, end);
        }
        let each = 1 + u32::from(self.has_two_ways && inputs[2] != 0);
        Some(Run {
            packet: [&inputs[..], &[0; 11]].concat(),
            addend: Some(each * offsets.len() as u32),
            offsets,
        })
    }

    fn write_end(&self, b: &mut FunctionBuilder, input: Value, origin: Value, end: End) -> Value {
        let count = match self.is_hidden {
            true => b.ins().urem_imm_u(input, i64::from(COUNTS.end) + 1),
            false => b.ins().band_imm_u(input, i64::from(COUNTS.end) - 1),
        };
        let count = match self.ty {
            Some(I8) => count,
            ty => b.ins().uextend(ty.unwrap_or(I64), count),
        };
        let mut place = b.ins().imul_imm_s(count, end.factor);
        if self.ty.is_none() {
            place = b.ins().iadd(origin, place);
        }
        b.ins().iadd_imm_s(place, end.constant)
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        let ty = random
            .choice([None, None, None, Some(I8), Some(I16), Some(I32), Some(I64)])
            .unwrap();
        let step = random.choice([1, 1, 2, 4, 6, 12]).unwrap() * if random.bool() { 1 } else { -1 };
        let size = i64::abs(step);
        let mut end = |is_variable: bool| End {
            constant: size * random.i64(-1..3)
                + if random.u8(..5) == 0 {
                    random.i64(-2..3)
                } else {
                    0
                },
            factor: match random.u8(..8) {
                0 => random.i64(0..8),
                _ => size * i64::from(is_variable),
            },
        };
        let ends = [end(step < 0), end(step > 0)];
        let order = [
            IntCC::UnsignedLessThan,
            IntCC::UnsignedLessThanOrEqual,
            IntCC::SignedLessThan,
            IntCC::SignedLessThanOrEqual,
        ][random.usize(..if ty.is_some() { 4 } else { 2 })];
        let cond = match random.u8(..12) {
            0..=3 => IntCC::NotEqual,
            form if (form == 4) == (step < 0) => order,
            _ => order.swap_args(),
        };
        let tests_last = random.bool();
        Self {
            ty,
            ends,
            step,
            cond,
            tests_first: !tests_last || random.bool(),
            tests_last,
            has_two_ways: random.u8(..3) == 0,
            steps_widely: random.u8(..3) == 0,
            is_signed_index: random.u8(..3) != 0,
            tests_widely: random.u8(..3) == 0,
            distance: [0, step, 1][random.usize(..3)],
            is_hidden: random.bool(),
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        let pairs = COUNTS.flat_map(|start| COUNTS.map(move |end| (start, end)));
        pairs
            .filter_map(|(start, end)| self.run([start, end, random.u8(..2)]))
            .collect()
    }

    fn write(
        &self,
        _: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let (flags, packet) = (
            MemFlagsData::new().with_notrap(),
            table::packet(b, context, 3),
        );
        let inputs = [0, 1, 2].map(|at| b.ins().load(I8, flags, packet, at));
        let table = b.address_of(table);
        let origin = b.ins().iadd_imm_s(table, shift);
        let [start, end] = [0, 1].map(|it| self.write_end(b, inputs[it], origin, self.ends[it]));
        let zero = b.ins().iconst(I64, 0);
        let [cursor, sum] = [start, zero].map(|it| variable(b, it));
        let [header, turn, exit] = [(); 3].map(|()| b.create_block());
        let go_to = |b: &mut FunctionBuilder, block, is_tested| {
            let at = b.use_var(cursor);
            let [at, end] = [at, end].map(|it| match self.tests_widely {
                true => extend(b, I64, self.is_signed_index, it),
                false => it,
            });
            let goes_on = b.ins().icmp(self.cond, at, end);
            match is_tested {
                true => b.ins().brif(goes_on, block, &[], exit, &[]),
                false => b.ins().jump(block, &[]),
            };
        };
        go_to(b, header, self.tests_first && self.tests_last);
        b.switch_to_block(header);
        go_to(b, turn, !self.tests_last);

        b.switch_to_block(turn);
        let [at, before] = [cursor, sum].map(|it| b.use_var(it));
        let mut place = b.ins().iadd_imm_s(at, self.distance);
        if self.ty.is_some() {
            let index = extend(b, I64, self.is_signed_index, place);
            place = b.ins().iadd(origin, index);
        }
        let byte = b.ins().uload8(I64, flags, place, 0);
        let total = b.ins().iadd(before, byte);
        let ways = [(); 2].map(|()| b.create_block());
        let takes_second = if self.has_two_ways { inputs[2] } else { zero };
        b.ins().brif(takes_second, ways[1], &[], ways[0], &[]);
        for (way, addend) in ways.into_iter().zip(1..) {
            b.switch_to_block(way);
            let next = match self.ty {
                Some(ty) if ty != I64 && self.steps_widely && addend == 1 => {
                    let wide = b.ins().uextend(I64, at);
                    let sum = b.ins().iadd_imm_s(wide, self.step);
                    b.ins().ireduce(ty, sum)
                }
                _ => b.ins().iadd_imm_s(at, self.step),
            };
            let total = b.ins().iadd_imm_s(total, addend);
            b.def_var(cursor, next);
            b.def_var(sum, total);
            go_to(b, header, self.tests_last);
        }

        b.switch_to_block(exit);
        let result = b.use_var(sum);
        b.ins().return_(&[result]);
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes
            .iter()
            .any(|it| matches!(it.0, "latches" | "joined steps" | "tests of steps"))
    }
}

#[test]
fn a_stride_keeps_its_turns_and_its_places() {
    crate::check_all(SEEDS, table::check::<Case>);
}
