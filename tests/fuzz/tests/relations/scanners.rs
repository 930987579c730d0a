//! A cursor goes among a few states, and each compares it with one limit. In some scanners it can
//! pass that, and `==` must then not become `>=`. The result has the states of the whole run.

use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::statements::{Family, Program, Statement, varied};
use crate::table::{self, variable};

const SEEDS: std::ops::Range<u64> = 0..4_000;
const TURNS: i64 = 24;
const MIDDLE: i64 = 512;

/// The packet's first bytes are the inputs: a count of steps, a number to start from, and the ways to take.
const INPUTS: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cursor {
    Number(Type),
    InData,
    InPacket,
    /// The limit is chosen by the packet's length.
    InSlice,
}

/// `cursor += before; if (cursor + ahead == limit) return; cursor += after`, in strides.
#[derive(Debug)]
struct State {
    before: i64,
    ahead: Option<i64>,
    after: i64,
    is_inverted: bool,
    next: [usize; 2],
}

#[derive(Debug)]
struct Scanner {
    cursor: Cursor,
    stride: i64,
    /// What lies between the start and the limit, besides whole strides.
    excess: i64,
    /// The first only leads to the others.
    states: Vec<State>,
}

impl Scanner {
    fn new(random: &mut Rng) -> Self {
        use Cursor::*;
        let cursor = [
            Number(I8),
            Number(I32),
            Number(I64),
            InData,
            InData,
            InPacket,
            InSlice,
        ];
        let (cursor, count) = (random.choice(cursor).unwrap(), random.usize(2..6));
        let steps_first = i64::from(random.bool());
        let state = |index| State {
            before: steps_first * i64::from(index > 0),
            ahead: Some(0),
            after: (1 - steps_first) * i64::from(index > 0),
            is_inverted: random.bool(),
            next: [(); 2].map(|()| random.usize(1..count)),
        };
        let mut scanner = Self {
            cursor,
            states: (0..count).map(state).collect(),
            stride: [1, 1, 1, 4, 3, -1, -2][random.usize(
                ..if matches!(cursor, InPacket | InSlice) {
                    4
                } else {
                    7
                },
            )],
            excess: 0,
        };
        for _ in 0..random.usize(..3) {
            let state = &mut scanner.states[random.usize(..count)];
            match random.u8(..5) {
                0 => state.before = random.i64(-1..3),
                1 => state.after = random.i64(-1..3),
                2 => state.ahead = Some(random.i64(-1..2)),
                3 => state.ahead = None,
                _ => scanner.excess = random.i64(-2..3),
            }
        }
        scanner
    }

    /// Gives nothing if it reads outside the packet.
    fn run(&self, packet: &[u8]) -> Option<u32> {
        let (length, count) = (packet.len() as i64 - INPUTS, i64::from(packet[0] & 15));
        let (first, mut left) = match self.cursor {
            Cursor::InPacket => (INPUTS + self.excess, length - self.excess),
            Cursor::InSlice => (
                INPUTS,
                ((length + self.excess) as u64).min(count as u64) as i64,
            ),
            _ => (0, count * self.stride + self.excess),
        };
        let limit = first + left;
        let ways = u32::from_le_bytes(packet[4..8].try_into().unwrap());
        let (mut index, mut trace) = (0, 0u32);
        for turn in 0..TURNS {
            let state = &self.states[index];
            trace = trace.wrapping_mul(5).wrapping_add(index as u32 + 1);
            left -= state.before * self.stride;
            let rest = state.ahead.map(|it| left - it * self.stride);
            if rest
                .is_some_and(|it| it == 0 || (self.cursor == Cursor::Number(I8) && it as u8 == 0))
            {
                break;
            }
            if matches!(self.cursor, Cursor::InPacket | Cursor::InSlice) {
                let byte = packet.get(usize::try_from(limit - left).ok()?)?;
                trace = trace.wrapping_add((*byte).into());
            }
            left -= state.after * self.stride;
            index = state.next[(ways >> turn & 1) as usize];
        }
        Some(trace)
    }

    /// The start and the limit. Some numbers wrap between the two.
    fn write_ends(
        &self,
        b: &mut FunctionBuilder,
        [packet, end]: [Value; 2],
        data: DataId,
    ) -> [Value; 2] {
        let flags = MemFlagsData::new().with_notrap();
        let [count, first] = [0, 1].map(|at| b.ins().uload8(I64, flags, packet, at));
        let count = b.ins().band_imm_u(count, 15);
        let strides = b.ins().imul_imm_s(count, self.stride);
        let length = b.ins().iadd_imm_s(strides, self.excess);
        let start = match self.cursor {
            Cursor::InPacket => return [b.ins().iadd_imm_s(packet, INPUTS + self.excess), end],
            Cursor::InSlice => {
                let start = b.ins().iadd_imm_s(packet, INPUTS);
                let left = b.ins().isub(end, start);
                let left = b.ins().iadd_imm_s(left, self.excess);
                let length = b.ins().umin(left, count);
                return [start, b.ins().iadd(start, length)];
            }
            Cursor::InData => {
                let data = b.address_of(data);
                b.ins().iadd_imm_s(data, MIDDLE)
            }
            Cursor::Number(_) => first,
        };
        [start, b.ins().iadd(start, length)].map(|it| match self.cursor {
            Cursor::Number(ty) if ty != I64 => b.ins().ireduce(ty, it),
            _ => it,
        })
    }

    fn write(&self, b: &mut FunctionBuilder, context: Value, data: DataId) {
        let flags = MemFlagsData::new().with_notrap();
        let [packet, end] = [0, 4].map(|at| b.ins().uload32(flags, context, at));
        let past = b.ins().iadd_imm_s(packet, INPUTS);
        let is_short = b.ins().icmp(IntCC::UnsignedGreaterThan, past, end);
        b.ins().trapnz(is_short, TrapCode::HEAP_OUT_OF_BOUNDS);
        let [start, limit] = self.write_ends(b, [packet, end], data);
        let (ways, zero) = (b.ins().uload32(flags, packet, 4), b.ins().iconst(I64, 0));
        let [cursor, trace, turn] = [start, zero, zero].map(|it| variable(b, it));
        let blocks = Vec::from_iter(self.states.iter().map(|_| b.create_block()));
        let exit = b.create_block();
        b.ins().jump(blocks[0], &[]);
        for ((state, &block), number) in self.states.iter().zip(&blocks).zip(1..) {
            b.switch_to_block(block);
            let [at, before, turns] = [cursor, trace, turn].map(|it| b.use_var(it));
            let scaled = b.ins().imul_imm_u(before, 5);
            let mut mixed = b.ins().iadd_imm_u(scaled, number);
            let moved = |b: &mut FunctionBuilder, at, strides| match strides {
                0 => at,
                _ => b.ins().iadd_imm_s(at, strides * self.stride),
            };
            let at = moved(b, at, state.before);
            // The data holds zeros.
            if self.cursor == Cursor::InData {
                let byte = b.ins().uload8(I64, flags, at, 0);
                mixed = b.ins().iadd(mixed, byte);
            }
            b.def_var(trace, mixed);
            let [onward, choice] = [(); 2].map(|()| b.create_block());
            match state.ahead.map(|it| moved(b, at, it)) {
                Some(tested) if state.is_inverted => {
                    let goes_on = b.ins().icmp(IntCC::NotEqual, limit, tested);
                    b.ins().brif(goes_on, onward, &[], exit, &[])
                }
                Some(tested) => {
                    let ends = b.ins().icmp(IntCC::Equal, tested, limit);
                    b.ins().brif(ends, exit, &[], onward, &[])
                }
                None => b.ins().jump(onward, &[]),
            };
            b.switch_to_block(onward);
            if matches!(self.cursor, Cursor::InPacket | Cursor::InSlice) {
                let byte = b.ins().uload8(I64, flags, at, 0);
                let mixed = b.ins().iadd(mixed, byte);
                b.def_var(trace, mixed);
            }
            let (at, taken) = (moved(b, at, state.after), b.ins().iadd_imm_u(turns, 1));
            b.def_var(cursor, at);
            b.def_var(turn, taken);
            let has_turns = b.ins().icmp_imm_u(IntCC::UnsignedLessThan, taken, TURNS);
            b.ins().brif(has_turns, choice, &[], exit, &[]);
            b.switch_to_block(choice);
            let shifted = b.ins().ushr(ways, turns);
            let way = b.ins().band_imm_u(shifted, 1);
            (b.ins()).brif(way, blocks[state.next[1]], &[], blocks[state.next[0]], &[]);
        }
        b.switch_to_block(exit);
        let result = b.use_var(trace);
        b.ins().return_(&[result]);
    }
}

/// Tells whether an equality has become an order.
fn check(seed: u64) -> bool {
    let random = &mut Rng::with_seed(seed);
    let scanner = Scanner::new(random);
    let isa = BpfIsa::for_target(Target::default()).with_optimisation(random.bool());
    let mut module = BpfModule::new(isa.with_pass_output());
    let data = module.add_data("data", DataKind::Mutable, &[0; 2 * MIDDLE as usize]);
    let compiled = crate::compile_program(module, |_, b, context| {
        scanner.write(b, context, data.unwrap())
    });
    let mut instance = compiled.interpreter().unwrap();
    for _ in 0..16 {
        let length = INPUTS as usize + random.usize(..12);
        let mut packet = Vec::from_iter((0..length).map(|_| random.u8(..)));
        packet[1] = [0, 1, 250, packet[1]][random.usize(..4)];
        let found = instance.run_xdp("main", &mut Packet::new(packet.clone()));
        assert_eq!(
            found.ok(),
            scanner.run(&packet),
            "seed {seed}, {packet:?}\n{scanner:?}"
        );
    }
    let equalities = |text: &str| text.matches(" eq ").count() + text.matches(" ne ").count();
    let passes = &compiled.functions()[0].passes;
    (passes.windows(2))
        .any(|it| it[1].0 == "accesses" && equalities(&it[1].1) < equalities(&it[0].1))
}

#[test]
fn an_equality_becomes_an_order_only_if_the_cursor_never_passes() {
    let changed = SEEDS.filter(|&seed| check(seed)).count();
    assert!(changed > 600, "only {changed} scanners were changed");
}

/// `?` is a test of the data, which `!` changes.
const RANGES: &[&str] = &[
    // Steps whose length is compared with what is left.
    "y umin b N; x 0; while ne x y; read x; x iadd x 1; !; z band a 3; when ule z isub y x; x iadd x z; end; end",
    "y umin b N; x 0; z 0; while ult z isub y x; read iadd x z; x iadd iadd x z 1; !; z band a 3; end",
    "y umin b N; x 0; while ugt isub y x 2; read iadd x 2; !; when ?; x iadd x 1; else; x iadd x 3; end; end",
    "y umin b N; x 0; z 0; c 0; while band band ult c 9 ne x y ult z isub y x; read x; x iadd iadd x z 1; c iadd c 1; !; z band a 3; end",
    "y umin b N; x 0; z 0; c 0; while band band ult c 9 ne x y ule z isub y x; read x; x iadd iadd x z 1; c iadd c 1; !; z band a 3; end",
    // Whole chunks, and then the rest.
    "y umin b N; x 0; while uge isub y x 4; read iadd x 3; x iadd x 4; end; while ne x y; read x; x iadd x 1; end",
    "y umin b N; x 0; c 0; while band ult c 9 ugt isub y x 2; x iadd x 3; c iadd c 1; end; when ne x y; read x; end",
    "y umin b N; x 0; c 0; while band ult c 9 uge isub y iadd x 1 2; x iadd x 3; c iadd c 1; end; when ne x y; read x; end",
    "y umin b N; x 0; while sge isub y x 4; read iadd x 3; x iadd x 4; end; while ne x y; read x; x iadd x 1; end",
    // A step that is one too long, and a distance from beyond the limit.
    "y umin b N; x 0; c 0; while band ult c 9 ugt isub y x 2; x iadd x 4; c iadd c 1; end; when ne x y; read x; end",
    "y umin b N; x 0; c 0; while band ult c 9 uge isub y iadd x 2 1; x iadd x 3; c iadd c 1; end; when ne x y; read x; end",
    // The rest is tested for zero, and a remainder for whole pairs.
    "y umin b N; x 0; c 0; while band ult c 9 ne isub y x 0; read x; x iadd x 1; c iadd c 1; end",
    "y umin b N; x 0; c 0; while band ult c 9 ne isub y x 0; x iadd x 2; c iadd c 1; end; read 0",
    "y umin b N; x 0; c 0; when eq band y 1 0; while band ult c 9 ne x y; read iadd x 1; x iadd x 2; c iadd c 1; end; end",
    "y umin b N; x 0; c 0; when eq urem y 2 0; while band ult c 9 ne x y; read x; x iadd x 4; c iadd c 1; end; end",
    // Both ends move.
    "y umin b N; x 0; while band ne x y ?; x iadd x 1; !; end; !; while band ne y x ?; y iadd y -1; read y; !; end; while ne x y; read x; x iadd x 1; end; when eq x y; read 0; end",
    // A counter of bytes beside an offset, in records.
    "x imul umin b N 12; y isub imul N 12 x; z 0; while ult z y; read iadd x 11; x iadd x 12; z iadd z 12; end",
    "x imul umin b N 4; y x; z 0; while ult z y; x iadd x -4; read x; read iadd x 3; z iadd z 4; end",
    "x imul umin b N 8; y imul N 8; while ult x y; read iadd x 7; x iadd x 8; end",
    // A line is split.
    "y umin b N; x 0; while ule x y; z x; !; while band ult z y ?; read z; z iadd z 1; !; end; x iadd z 1; end",
];

#[derive(Debug)]
struct Ranges;

impl Family for Ranges {
    fn body(random: &mut Rng) -> Vec<Statement> {
        varied(random.choice(RANGES).unwrap(), random)
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes.iter().any(|it| it.0 == "accesses")
    }
}

#[test]
fn a_range_that_shrinks_keeps_its_turns_and_its_overruns() {
    crate::check_all(SEEDS, table::check::<Program<Ranges>>);
}
