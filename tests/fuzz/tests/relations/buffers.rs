//! A helper reads pieces of a table, one after another. Only a check of their sum keeps them inside it.

use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::amount::Amount;
use crate::table::{self, Loop, Run};

const SEEDS: std::ops::Range<u64> = 0..2_000;
const PACKETS: usize = 60;
const TURNS: usize = 5;

/// Each piece is copied to the packet, after the bytes that give the sizes.
const MOST_SIZE: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Check {
    /// The loop ends if `used + size > room`.
    Sum,
    /// Or if `size > room - used`, which wraps if too much is used.
    Rest,
    /// The size is cut to `room - used`, and the loop ends if that is zero.
    Cut,
    /// As `Sum`, where `used` starts near the greatest number on some inputs, and a carry ends the loop too.
    Carry,
}

#[derive(Debug)]
struct Case {
    ty: Type,
    first: Amount,
    size: Amount,
    room: i64,
    check: Check,
    /// What is skipped after each piece.
    gap: i64,
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        let check = [Check::Sum, Check::Rest, Check::Cut, Check::Carry][random.usize(..4)];
        Self {
            ty: [I32, I64][random.usize(..2)],
            first: Amount::new(
                random,
                if let Check::Carry = check {
                    -3..1
                } else {
                    0..3
                },
            ),
            size: Amount::new(random, 1..5),
            room: random.i64(6..30),
            check,
            gap: [0, 0, 0, 1][random.usize(..4)],
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        let run = |_| {
            let mut packet = Vec::from_iter((0..=TURNS).map(|_| random.u8(..)));
            let (mut used, mut offsets) = (self.first.given(packet[0]), Vec::new());
            for &byte in &packet[1..] {
                let (size, rest) = (self.size.given(byte) as u64, (self.room - used) as u64);
                let size = match self.check {
                    Check::Sum | Check::Carry if used + size as i64 > self.room => break,
                    Check::Carry if used < 0 => break,
                    Check::Rest if size > rest => break,
                    Check::Cut if rest == 0 => break,
                    Check::Cut => size.min(rest),
                    _ => size,
                };
                offsets.extend(used..used + size as i64);
                used += size as i64 + self.gap;
            }
            packet.resize(1 + TURNS + MOST_SIZE, 0);
            Run {
                packet,
                offsets,
                addend: Some(0),
            }
        };
        (0..PACKETS).map(run).collect()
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
        let amount = |b: &mut FunctionBuilder, amount: Amount, pointer, at| {
            let (zero, byte) = (
                b.ins().iconst(self.ty, 0),
                b.ins().uload8(self.ty, flags, pointer, at),
            );
            amount.add(b, zero, byte)
        };
        let packet = table::packet(b, context, 1 + TURNS + MOST_SIZE);
        let (first, zero) = (amount(b, self.first, packet, 0), b.ins().iconst(I64, 0));
        let [used, sum, turn] = [first, zero, zero].map(|it| table::variable(b, it));
        let [header, body, exit] = [(); 3].map(|()| b.create_block());
        b.ins().jump(header, &[]);

        b.switch_to_block(header);
        let [at, mut total, count] = [used, sum, turn].map(|it| b.use_var(it));
        let choice = b.ins().iadd(packet, count);
        let (mut size, room) = (
            amount(b, self.size, choice, 1),
            b.ins().iconst(self.ty, self.room),
        );
        let (past, rest) = (b.ins().iadd(at, size), b.ins().isub(room, at));
        let goes_on = match self.check {
            Check::Sum => b.ins().icmp(IntCC::UnsignedLessThanOrEqual, past, room),
            Check::Rest => b.ins().icmp(IntCC::UnsignedLessThanOrEqual, size, rest),
            Check::Carry => {
                let (past, carry) = b.ins().uadd_overflow(at, size);
                let is_beyond = b.ins().icmp(IntCC::UnsignedGreaterThan, past, room);
                let fails = b.ins().bor(carry, is_beyond);
                b.ins().icmp_imm_u(IntCC::Equal, fails, 0)
            }
            Check::Cut => {
                size = b.ins().umin(size, rest);
                size
            }
        };
        b.ins().brif(goes_on, body, &[], exit, &[]);

        b.switch_to_block(body);
        let [offset, length] = [at, size].map(|it| {
            if self.ty == I64 {
                it
            } else {
                b.ins().uextend(I64, it)
            }
        });
        let base = b.address_of(table);
        let base = b.ins().iadd_imm_s(base, shift);
        let (piece, place) = (
            b.ins().iadd(base, offset),
            b.ins().iconst(I64, 1 + TURNS as i64),
        );
        b.call_helper(Helper::XdpStoreBytes, &[context, place, piece, length]);
        let copy = table::packet(b, context, 1 + TURNS + MOST_SIZE);
        for at in (1 + TURNS as i32..).take(MOST_SIZE) {
            let byte = b.ins().uload8(I64, flags, copy, at);
            total = b.ins().iadd(total, byte);
            b.ins().istore8(flags, zero, copy, at);
        }
        let past = b.ins().iadd(at, size);
        let [next, count] =
            [(past, self.gap), (count, 1)].map(|(it, by)| b.ins().iadd_imm_s(it, by));
        for (variable, value) in [(used, next), (sum, total), (turn, count)] {
            b.def_var(variable, value);
        }
        let has_turns = b
            .ins()
            .icmp_imm_s(IntCC::SignedLessThan, count, TURNS as i64);
        b.ins().brif(has_turns, header, &[], exit, &[]);

        b.switch_to_block(exit);
        let result = b.use_var(sum);
        b.ins().return_(&[result]);
    }

    /// A number is made a constant on each path by selects.
    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes
            .iter()
            .any(|it| it.0 == "accesses" && it.1.contains("select"))
    }
}

#[test]
fn a_buffer_is_restated_only_if_it_stays_in_its_object() {
    crate::check_all(SEEDS, table::check::<Case>);
}
