//! A cursor that moves through the packet, and is checked by what is left after it. Most checks
//! are just enough for the read and the step that follow, and the others fall a byte short.

use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::amount::Amount;
use crate::table::variable;

const SEEDS: std::ops::Range<u64> = 0..4_000;
const PACKETS: usize = 60;
const TURNS: i64 = 5;

/// How it is checked that there are `n` bytes.
#[derive(Clone, Copy, Debug)]
enum Check {
    /// `cursor + n <= end`
    Ahead,
    /// `end - cursor >= n`, with its sign or without.
    Left(Type, bool),
    /// `cursor != end`, whatever `n` is.
    Apart,
    /// `cursor + n <= stop`, which lies so far into the packet. It is moved back to the end if it lies beyond this much more.
    Before(i64, i64),
    Never,
}

#[derive(Debug)]
struct Field {
    /// It is there only if the last byte has this bit.
    bit: Option<u8>,
    check: Check,
    /// By the last byte that was read.
    size: Amount,
    /// How far beyond its last byte it is read, if it is, and how far beyond its end the cursor goes.
    read: Option<i64>,
    step: i64,
}

impl Field {
    fn new(random: &mut Rng) -> Self {
        let slip = |random: &mut Rng| [0, 0, 0, 0, 0, -1, 1][random.usize(..7)];
        let check = match random.u8(..16) {
            0..2 => Check::Ahead,
            2..11 => Check::Left([I64, I64, I32][random.usize(..3)], random.bool()),
            11..13 => Check::Apart,
            13..15 => Check::Before(random.i64(8..40), slip(random)),
            _ => Check::Never,
        };
        let size = match check {
            Check::Apart => Amount { least: 1, mask: 0 },
            _ => Amount::new(random, 1..4),
        };
        Self {
            bit: (random.u8(..3) == 0).then(|| 1 << random.u8(..8)),
            check,
            size,
            read: (random.u8(..4) > 0).then(|| slip(random).max(0)),
            step: slip(random),
        }
    }

    fn passes(&self, cursor: i64, size: i64, length: i64) -> bool {
        match self.check {
            Check::Ahead | Check::Left(_, true) => cursor + size <= length,
            Check::Left(_, false) => cursor + size <= length || cursor > length,
            Check::Apart => cursor != length,
            Check::Before(stop, slip) => {
                cursor + size <= if stop - slip > length { length } else { stop }
            }
            Check::Never => true,
        }
    }

    fn write_check(
        &self,
        b: &mut FunctionBuilder,
        [start, cursor, end]: [Value; 3],
        byte: Value,
    ) -> Value {
        let (past, zero) = (self.size.add(b, cursor, byte), b.ins().iconst(I64, 0));
        match self.check {
            Check::Ahead => b.ins().icmp(IntCC::UnsignedLessThanOrEqual, past, end),
            Check::Left(ty, is_signed) => {
                let wide = [b.ins().isub(end, cursor), self.size.add(b, zero, byte)];
                let [left, size] = wide.map(|it| {
                    if ty == I64 {
                        it
                    } else {
                        b.ins().ireduce(ty, it)
                    }
                });
                let cond = IntCC::SignedGreaterThanOrEqual;
                b.ins()
                    .icmp(if is_signed { cond } else { cond.unsigned() }, left, size)
            }
            Check::Apart => b.ins().icmp(IntCC::NotEqual, cursor, end),
            Check::Before(stop, slip) => {
                let stop = b.ins().iadd_imm_s(start, stop);
                let tested = if slip == 0 {
                    stop
                } else {
                    b.ins().iadd_imm_s(stop, -slip)
                };
                let is_beyond = b.ins().icmp(IntCC::UnsignedGreaterThan, tested, end);
                let stop = b.ins().select(is_beyond, end, stop);
                b.ins().icmp(IntCC::UnsignedLessThanOrEqual, past, stop)
            }
            Check::Never => b.ins().iconst(I8, 1),
        }
    }
}

/// The sum of the bytes that are read, unless one lies outside the packet.
fn run(fields: &[Field], turns: i64, packet: &[u8]) -> Option<u32> {
    let (mut cursor, mut byte, mut sum) = (0, 0xff, 1);
    for field in (0..turns).flat_map(|_| fields) {
        let size = field.size.given(byte);
        if field.bit.is_some_and(|it| byte & it == 0) {
            continue;
        } else if !field.passes(cursor, size, packet.len() as i64) {
            break;
        } else if let Some(beyond) = field.read {
            byte = *packet.get(usize::try_from(cursor + size - 1 + beyond).ok()?)?;
            sum += u32::from(byte);
        }
        cursor += size + field.step;
    }
    Some(sum)
}

fn write(fields: &[Field], turns: i64, b: &mut FunctionBuilder, context: Value) {
    let flags = MemFlagsData::new().with_notrap();
    let [start, end] = [0, 4].map(|at| b.ins().uload32(flags, context, at));
    let [byte, sum, turn] = [0xff, 1, 0].map(|it| b.ins().iconst(I64, it));
    let [cursor, byte, sum, turn] = [start, byte, sum, turn].map(|it| variable(b, it));
    let [header, exit] = [(); 2].map(|()| b.create_block());
    b.ins().jump(header, &[]);
    b.switch_to_block(header);
    for field in fields {
        let [present, checked, next] = [(); 3].map(|()| b.create_block());
        let [at, last, before] = [cursor, byte, sum].map(|it| b.use_var(it));
        match field.bit.map(|it| b.ins().band_imm_u(last, i64::from(it))) {
            Some(bit) => b.ins().brif(bit, present, &[], next, &[]),
            None => b.ins().jump(present, &[]),
        };
        b.switch_to_block(present);
        let passes = field.write_check(b, [start, at, end], last);
        b.ins().brif(passes, checked, &[], exit, &[]);

        b.switch_to_block(checked);
        let past = field.size.add(b, at, last);
        if let Some(beyond) = field.read {
            let read = b.ins().uload8(I64, flags, past, beyond as i32 - 1);
            let after = b.ins().iadd(before, read);
            b.def_var(byte, read);
            b.def_var(sum, after);
        }
        let moved = b.ins().iadd_imm_s(past, field.step);
        b.def_var(cursor, moved);
        b.ins().jump(next, &[]);
        b.switch_to_block(next);
    }
    let count = b.use_var(turn);
    let count = b.ins().iadd_imm_s(count, 1);
    b.def_var(turn, count);
    let goes_on = b.ins().icmp_imm_s(IntCC::SignedLessThan, count, turns);
    b.ins().brif(goes_on, header, &[], exit, &[]);
    b.switch_to_block(exit);
    let result = b.use_var(sum);
    b.ins().return_(&[result]);
}

/// Gives how many runs agreed and how many faulted, and 1 if a check was restated.
fn check(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let fields = Vec::from_iter((0..random.usize(1..4)).map(|_| Field::new(random)));
    let turns = [1, TURNS, TURNS][random.usize(..3)];
    let isa = BpfIsa::for_target(Target::default()).with_optimisation(random.bool());
    let module = BpfModule::new(isa.with_pass_output());
    let compiled =
        crate::compile_program(module, |_, b, context| write(&fields, turns, b, context));
    let mut instance = compiled.interpreter().unwrap();

    let mut passes = compiled.functions().iter().flat_map(|it| &it.passes);
    let mut counts = [0, 0, passes.any(|it| it.1.contains("heap_oob")).into()];
    for _ in 0..PACKETS {
        let packet = Vec::from_iter((0..random.usize(14..48)).map(|_| random.u8(..)));
        let expected = run(&fields, turns, &packet);
        let found = instance.run_xdp("main", &mut Packet::new(packet.clone()));
        assert_eq!(found.ok(), expected, "seed {seed}, {packet:?}\n{fields:?}");
        counts[usize::from(expected.is_none())] += 1;
    }
    counts
}

#[test]
fn a_cursor_is_checked_again_only_if_that_cannot_fail() {
    crate::check_all(SEEDS, check);
}
