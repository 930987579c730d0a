//! An index that only the number of a loop's turns bounds. A byte of the packet chooses what each
//! turn does to it.

use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::table::{self, Loop, Run};

const SEEDS: std::ops::Range<u64> = 0..4_000;
const MOST_TURNS: usize = 128;

#[derive(Clone, Copy, Debug)]
enum Action {
    Add(i64),
    AddCounter,
    /// The lowest bit of the next turn's choice.
    AddBit,
    Set(i64),
    SetFromCounter(i64),
    Double,
}

#[derive(Debug)]
struct Case {
    ty: Type,
    /// The counter's start, step and limit.
    counter: [i64; 3],
    goes_on: IntCC,
    tests_first: bool,
    start: i64,
    actions: [Action; 3],
    by_selects: bool,
    reads_in_each_turn: bool,
    is_signed: bool,
}

impl Case {
    fn read(&self, number: i64, is_signed: bool) -> i128 {
        let spare = 128 - self.ty.bits();
        match is_signed {
            true => i128::from(number) << spare >> spare,
            false => ((number as u128) << spare >> spare) as i128,
        }
    }

    fn goes_on(&self, counter: i64) -> bool {
        let is_signed = self.goes_on != self.goes_on.unsigned();
        let [counter, limit] = [counter, self.counter[2]].map(|it| self.read(it, is_signed));
        match self.goes_on.unsigned() {
            IntCC::NotEqual => counter != limit,
            IntCC::UnsignedLessThan => counter < limit,
            IntCC::UnsignedLessThanOrEqual => counter <= limit,
            IntCC::UnsignedGreaterThan => counter > limit,
            _ => counter >= limit,
        }
    }

    /// The offsets that are read, unless the loop is too long.
    fn offsets(&self, choices: &[u8]) -> Option<Vec<i64>> {
        let (mut counter, mut index, mut offsets) = (self.counter[0], self.start, Vec::new());
        let mut choices = choices.windows(2);
        while !self.tests_first || self.goes_on(counter) {
            offsets.extend(self.reads_in_each_turn.then_some(index));
            let choice = choices.next()?;
            index = match self.actions[usize::from(choice[0])] {
                Action::AddBit => index.wrapping_add(i64::from(choice[1] & 1)),
                Action::Add(by) => index.wrapping_add(by),
                Action::AddCounter => index.wrapping_add(counter),
                Action::Set(to) => to,
                Action::SetFromCounter(by) => counter + by,
                Action::Double => index.wrapping_add(index),
            };
            counter += self.counter[1];
            if !self.tests_first && !self.goes_on(counter) {
                break;
            }
        }
        offsets.push(index);
        Some(Vec::from_iter(
            offsets
                .into_iter()
                .map(|it| self.read(it, self.is_signed) as i64),
        ))
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        use IntCC::*;
        let step = [1, 1, 1, 2, 3, -1, -2][random.usize(..7)];
        let first = [0, 0, 1, 100, -5][random.usize(..5)];
        let conds = match step > 0 {
            true => [
                NotEqual,
                SignedLessThan,
                UnsignedLessThan,
                SignedLessThanOrEqual,
            ],
            false => [
                NotEqual,
                SignedGreaterThan,
                UnsignedGreaterThan,
                SignedGreaterThanOrEqual,
            ],
        };
        Self {
            ty: [I8, I16, I32, I32, I64][random.usize(..5)],
            counter: [first, step, first + step * random.i64(1..100)],
            goes_on: conds[random.usize(..4)],
            tests_first: random.bool(),
            start: random.i64(-2..3),
            actions: [(); 3].map(|()| match random.u8(..16) {
                0..4 => Action::Add(0),
                4 => Action::AddBit,
                5..10 => Action::Add(random.i64(-2..5)),
                10 => Action::AddCounter,
                11..13 => Action::Set(random.i64(-3..40)),
                13..15 => Action::SetFromCounter(random.i64(-1..2)),
                _ => Action::Double,
            }),
            by_selects: random.bool(),
            reads_in_each_turn: random.bool(),
            is_signed: random.bool(),
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        let run = |packet: Vec<u8>| {
            Some(Run {
                offsets: self.offsets(&packet)?,
                packet,
                addend: Some(0),
            })
        };
        packets(random)
            .into_iter()
            .map(run)
            .collect::<Option<_>>()
            .unwrap_or_default()
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes.iter().any(|it| it.1.contains("%Forget"))
    }

    fn write(
        &self,
        _: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let flags = MemFlagsData::new().with_notrap();
        let number =
            |b: &mut FunctionBuilder, it: i64| b.ins().iconst(self.ty, self.read(it, false) as i64);
        let packet = table::packet(b, context, MOST_TURNS);
        let zero = b.ins().iconst(I64, 0);
        let firsts = [
            number(b, self.counter[0]),
            number(b, self.start),
            zero,
            packet,
        ];
        let [counter, index, sum, cursor] = firsts.map(|it| table::variable(b, it));
        let [header, body, latch, exit] = [(); 4].map(|()| b.create_block());
        let test = |b: &mut FunctionBuilder, is_here: bool, next: Block| {
            let (counter, limit) = (b.use_var(counter), number(b, self.counter[2]));
            let goes_on = b.ins().icmp(self.goes_on, counter, limit);
            match is_here {
                true => b.ins().brif(goes_on, next, &[], exit, &[]),
                false => b.ins().jump(next, &[]),
            };
        };
        let read = |b: &mut FunctionBuilder| {
            let (offset, base) = (b.use_var(index), b.address_of(table));
            let offset = match (self.ty, self.is_signed) {
                (I64, _) => offset,
                (_, true) => b.ins().sextend(I64, offset),
                (_, false) => b.ins().uextend(I64, offset),
            };
            let pointer = b.ins().iadd(base, offset);
            let (byte, before) = (
                b.ins().uload8(I64, flags, pointer, shift as i32),
                b.use_var(sum),
            );
            let after = b.ins().iadd(before, byte);
            b.def_var(sum, after);
        };
        b.ins().jump(header, &[]);
        b.switch_to_block(header);
        test(b, self.tests_first, body);

        b.switch_to_block(body);
        if self.reads_in_each_turn {
            read(b);
        }
        let [count, old, at] = [counter, index, cursor].map(|it| b.use_var(it));
        let choice = b.ins().load(I8, flags, at, 0);
        for (chosen, action) in (0..).zip(self.actions) {
            let is_chosen = b.ins().icmp_imm_u(IntCC::Equal, choice, chosen);
            let [arm, next] = [(); 2].map(|()| b.create_block());
            match self.by_selects {
                true => b.ins().jump(arm, &[]),
                false => b.ins().brif(is_chosen, arm, &[], next, &[]),
            };
            b.switch_to_block(arm);
            let mut new = match action {
                Action::Add(0) => old,
                Action::Add(by) => b.ins().iadd_imm_s(old, by),
                Action::AddCounter => b.ins().iadd(count, old),
                Action::AddBit => {
                    let byte = match self.ty {
                        I8 => b.ins().load(I8, flags, at, 1),
                        ty => b.ins().uload8(ty, flags, at, 1),
                    };
                    let bit = b.ins().band_imm_u(byte, 1);
                    b.ins().iadd(old, bit)
                }
                Action::Set(to) => number(b, to),
                Action::SetFromCounter(by) => b.ins().iadd_imm_s(count, by),
                Action::Double => b.ins().iadd(old, old),
            };
            if self.by_selects {
                let other = b.use_var(index);
                new = b.ins().select(is_chosen, new, other);
            }
            b.def_var(index, new);
            b.ins().jump(next, &[]);
            b.switch_to_block(next);
        }
        b.ins().jump(latch, &[]);

        b.switch_to_block(latch);
        for (variable, old, step) in [(counter, count, self.counter[1]), (cursor, at, 1)] {
            let new = b.ins().iadd_imm_s(old, step);
            b.def_var(variable, new);
        }
        test(b, !self.tests_first, header);

        b.switch_to_block(exit);
        read(b);
        let result = b.use_var(sum);
        b.ins().return_(&[result]);
    }
}

/// One action up to some turn and another from there on, which is how the extremes are reached.
fn packets(random: &mut Rng) -> Vec<Vec<u8>> {
    let mut all = vec![Vec::from_iter((0..MOST_TURNS).map(|_| random.u8(..3)))];
    for (first, second) in (0..9).map(|it| (it / 3, it % 3)) {
        let change = [1, random.usize(..MOST_TURNS)][random.usize(..2)];
        all.push(Vec::from_iter(
            (0..MOST_TURNS).map(|it| if it < change { first } else { second }),
        ));
    }
    all
}

#[test]
fn a_sum_is_clamped_only_if_the_turns_keep_it_safe() {
    crate::check_all(SEEDS, table::check::<Case>);
}
