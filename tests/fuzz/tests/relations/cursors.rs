//! A pointer that walks through a table, and is compared with another or taken from it. The packet's
//! bytes choose where it starts and ends, and each of its steps.

use cranelift_bpf::codegen::ir::condcodes::CondCode;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::amount::Amount;
use crate::table::{self, Loop, Run};

const SEEDS: std::ops::Range<u64> = 0..4_000;
const MOST_TURNS: usize = 24;
const PACKETS: usize = 40;

/// What is compared, to decide whether the loop goes on.
#[derive(Clone, Copy, Debug)]
enum Test {
    /// `cursor + n` with the end.
    Ahead(i64),
    /// The cursor with `end - n`.
    Behind(i64),
    /// `n` with `end - cursor`.
    Left(i64, Type),
    /// `cursor - start` with `n`.
    Walked(i64, Type),
}

#[derive(Debug)]
struct Case {
    start: Amount,
    end: Amount,
    /// The highest bit of a turn's byte chooses between them.
    steps: [Amount; 2],
    by_select: bool,
    test: Test,
    goes_on: IntCC,
    is_swapped: bool,
    /// How far ahead of the cursor a byte is read.
    ahead: i64,
}

impl Case {
    fn goes_on(&self, [start, cursor, end]: [i64; 3]) -> bool {
        let is_signed = self.goes_on != self.goes_on.unsigned();
        let number = |it: i64| match is_signed {
            true => i128::from(it),
            false => i128::from(it as u64),
        };
        let [lhs, rhs] = match self.test {
            Test::Ahead(n) => [cursor + n, end].map(i128::from),
            Test::Behind(n) => [cursor, end - n].map(i128::from),
            Test::Left(n, _) => [n, end - cursor].map(number),
            Test::Walked(n, _) => [cursor - start, n].map(number),
        };
        match self.goes_on.unsigned() {
            IntCC::NotEqual => lhs != rhs,
            IntCC::UnsignedLessThan => lhs < rhs,
            _ => lhs <= rhs,
        }
    }

    fn run(&self, packet: Vec<u8>) -> Run {
        let (start, end) = (self.start.given(packet[0]), self.end.given(packet[1]));
        let (mut cursor, mut offsets) = (start, Vec::new());
        for &byte in &packet[2..] {
            if !self.goes_on([start, cursor, end]) {
                break;
            }
            offsets.push(cursor + self.ahead);
            cursor += self.steps[usize::from(byte >> 7)].given(byte);
        }
        Run {
            packet,
            offsets,
            addend: Some(((cursor - start) << 16) as u32),
        }
    }

    fn write_test(&self, b: &mut FunctionBuilder, [start, cursor, end]: [Value; 3]) -> Value {
        let difference = |b: &mut FunctionBuilder, to, from, ty| {
            let whole = b.ins().isub(to, from);
            match ty {
                I64 => whole,
                _ => b.ins().ireduce(ty, whole),
            }
        };
        let (lhs, rhs) = match self.test {
            Test::Ahead(n) => (b.ins().iadd_imm_s(cursor, n), end),
            Test::Behind(n) => (cursor, b.ins().iadd_imm_s(end, -n)),
            Test::Left(n, ty) => (b.ins().iconst(ty, n), difference(b, end, cursor, ty)),
            Test::Walked(n, ty) => (difference(b, cursor, start, ty), b.ins().iconst(ty, n)),
        };
        match self.is_swapped {
            true => b.ins().icmp(self.goes_on.swap_args(), rhs, lhs),
            false => b.ins().icmp(self.goes_on, lhs, rhs),
        }
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        use IntCC::*;
        let (n, ty) = (random.i64(0..5), [I64, I64, I32][random.usize(..3)]);
        let conds = [
            NotEqual,
            UnsignedLessThan,
            UnsignedLessThanOrEqual,
            SignedLessThan,
            SignedLessThanOrEqual,
        ];
        Self {
            start: Amount::new(random, 0..4),
            end: Amount::new(random, 0..40),
            steps: [0..5, -2..4].map(|it| Amount::new(random, it)),
            by_select: random.bool(),
            test: [
                Test::Ahead(n),
                Test::Behind(n),
                Test::Left(n, ty),
                Test::Walked(8 * n, ty),
            ][random.usize(..4)],
            goes_on: conds[random.usize(..conds.len())],
            is_swapped: random.bool(),
            ahead: random.i64(-1..4),
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        Vec::from_iter((0..PACKETS).map(|_| self.run(packet(random))))
    }

    /// Offsets are compared as signed numbers.
    fn is_changed(passes: &[(&str, String)]) -> bool {
        let is_signed = |pass: &(&str, String)| pass.1.contains("icmp s");
        !is_signed(&passes[0]) && passes.iter().any(is_signed)
    }

    /// Its result also tells how far the cursor came.
    fn write(
        &self,
        _: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let flags = MemFlagsData::new().with_notrap();
        let packet = table::packet(b, context, 2 + MOST_TURNS);
        let base = b.address_of(table);
        let base = b.ins().iadd_imm_s(base, shift);
        let [start, end] = [(self.start, 0), (self.end, 1)].map(|(amount, at)| {
            let byte = b.ins().uload8(I64, flags, packet, at);
            amount.add(b, base, byte)
        });
        let zero = b.ins().iconst(I64, 0);
        let [cursor, sum, turn] = [start, zero, zero].map(|it| table::variable(b, it));
        let [header, body, latch, exit] = [(); 4].map(|()| b.create_block());
        b.ins().jump(header, &[]);

        b.switch_to_block(header);
        let [old, before, count] = [cursor, sum, turn].map(|it| b.use_var(it));
        let goes_on = self.write_test(b, [start, old, end]);
        b.ins().brif(goes_on, body, &[], exit, &[]);

        b.switch_to_block(body);
        let read = b.ins().uload8(I64, flags, old, self.ahead as i32);
        let after = b.ins().iadd(before, read);
        b.def_var(sum, after);
        let choice = b.ins().iadd(packet, count);
        let byte = b.ins().uload8(I64, flags, choice, 2);
        let is_second = b.ins().band_imm_u(byte, 0x80);
        let [first, second] = self.steps.map(|it| it.add(b, old, byte));
        let new = b.append_block_param(latch, I64);
        if self.by_select {
            let chosen = b.ins().select(is_second, second, first);
            b.ins().jump(latch, &[chosen.into()]);
        } else {
            (b.ins()).brif(is_second, latch, &[second.into()], latch, &[first.into()]);
        }

        b.switch_to_block(latch);
        b.def_var(cursor, new);
        let next = b.ins().iadd_imm_s(count, 1);
        b.def_var(turn, next);
        let has_turns = (b.ins()).icmp_imm_u(IntCC::UnsignedLessThan, next, MOST_TURNS as i64);
        b.ins().brif(has_turns, header, &[], exit, &[]);

        b.switch_to_block(exit);
        let [last, total] = [cursor, sum].map(|it| b.use_var(it));
        let walked = b.ins().isub(last, start);
        let high = b.ins().ishl_imm_u(walked, 16);
        let result = b.ins().iadd(total, high);
        b.ins().return_(&[result]);
    }
}

/// Most keep to one step, which is how the extremes are reached.
fn packet(random: &mut Rng) -> Vec<u8> {
    let usual = [0, 0x7f, 0x80, 0xff][random.usize(..4)];
    let (ends, rarity) = ([random.u8(..), random.u8(..)], 1 << random.u8(..6));
    let steps = (0..MOST_TURNS).map(|_| match random.u8(..rarity) {
        0 => random.u8(..),
        _ => usual,
    });
    ends.into_iter().chain(steps).collect()
}

#[test]
fn a_pointer_that_is_kept_as_an_offset_reads_and_stops_as_before() {
    crate::check_all(SEEDS, table::check::<Case>);
}
