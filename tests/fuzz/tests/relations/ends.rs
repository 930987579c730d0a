//! A pointer walks to the end of a packet whose length has a bound. The result shows a count of turns that is too small.

use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::table::variable;

const SEEDS: std::ops::Range<u64> = 0..2_000;
const LENGTHS: std::ops::Range<i64> = 14..56;

/// How the walk is kept within the packet's first bytes.
#[derive(Clone, Copy, Debug)]
enum Bound {
    /// A longer packet gives zero, by `end - (start + from) > most - from`.
    Length {
        from: i64,
    },
    /// The same, by `start + most < end`.
    Pointer,
    /// The walk stops at the lesser of `start + most` and the end.
    Least,
    Chosen,
}

#[derive(Debug)]
struct Walk {
    bound: Bound,
    most: i64,
    first: i64,
    step: i64,
    /// It goes on while `pointer + ahead` is before its limit, or also at it.
    ahead: i64,
    cond: IntCC,
    /// It asks that by the distance to the limit, with its sign.
    by_distance: bool,
    /// An earlier loop, with this step, has gone on while eight bytes were left.
    earlier_step: Option<i64>,
}

impl Walk {
    fn new(random: &mut Rng) -> Self {
        let from = random.i64(0..10);
        let bounds = [
            Bound::Length { from },
            Bound::Pointer,
            Bound::Least,
            Bound::Chosen,
        ];
        Self {
            bound: random.choice(bounds).unwrap(),
            most: random.i64(20..50),
            first: random.i64(0..24),
            step: random.i64(1..5),
            ahead: random.i64(0..4),
            cond: [IntCC::UnsignedLessThan, IntCC::UnsignedLessThanOrEqual][random.usize(..2)],
            by_distance: random.u8(..3) == 0,
            earlier_step: (random.u8(..3) == 0).then(|| random.i64(1..12)),
        }
    }

    /// The count of turns, unless one reads beyond the end.
    fn run(&self, length: i64) -> Option<u32> {
        if length > self.most && matches!(self.bound, Bound::Length { .. } | Bound::Pointer) {
            return Some(0);
        }
        let (mut at, mut turns) = (self.first, 0);
        for (step, ahead) in self.stages() {
            while at + ahead
                < length.min(self.most) + i64::from(self.cond == IntCC::UnsignedLessThanOrEqual)
            {
                (at, turns) = (Some(at).filter(|&it| it < length)? + step, turns + 1);
            }
        }
        Some(turns)
    }

    /// Each loop's step, and how far it looks ahead.
    fn stages(&self) -> impl Iterator<Item = (i64, i64)> {
        (self.earlier_step.map(|it| (it, 8)).into_iter()).chain([(self.step, self.ahead)])
    }

    fn write(&self, b: &mut FunctionBuilder, context: Value) {
        let flags = MemFlagsData::new().with_notrap();
        let [start, end] = [0, 4].map(|at| b.ins().uload32(flags, context, at));
        let [stop, first] = [self.most, self.first].map(|it| b.ins().iadd_imm_s(start, it));
        let zero = b.ins().iconst(I64, 0);
        let [pointer, turns] = [first, zero].map(|it| variable(b, it));
        let is_long = b.ins().icmp(IntCC::UnsignedLessThan, stop, end);
        let (is_refused, limit) = match self.bound {
            Bound::Length { from } => {
                let from_pointer = b.ins().iadd_imm_s(start, from);
                let left = b.ins().isub(end, from_pointer);
                (
                    b.ins()
                        .icmp_imm_s(IntCC::SignedGreaterThan, left, self.most - from),
                    end,
                )
            }
            Bound::Pointer => (is_long, end),
            Bound::Least => (zero, b.ins().umin(stop, end)),
            Bound::Chosen => (zero, b.ins().select(is_long, stop, end)),
        };
        let [mut header, exit] = [(); 2].map(|()| b.create_block());
        b.ins().brif(is_refused, exit, &[], header, &[]);
        for (step, ahead) in self.stages() {
            b.switch_to_block(header);
            let [at, count] = [pointer, turns].map(|it| b.use_var(it));
            let goes_on = if self.by_distance {
                let least = ahead + i64::from(self.cond == IntCC::UnsignedLessThan);
                let left = b.ins().isub(limit, at);
                (b.ins()).icmp_imm_s(IntCC::SignedGreaterThanOrEqual, left, least)
            } else {
                let tested = b.ins().iadd_imm_s(at, ahead);
                b.ins().icmp(self.cond, tested, limit)
            };
            let [turn, next] = [(); 2].map(|()| b.create_block());
            b.ins().brif(goes_on, turn, &[], next, &[]);

            // The packet holds ones, so that the count is no counter.
            b.switch_to_block(turn);
            let byte = b.ins().uload8(I64, flags, at, 0);
            let (moved, count) = (b.ins().iadd_imm_s(at, step), b.ins().iadd(count, byte));
            b.def_var(pointer, moved);
            b.def_var(turns, count);
            b.ins().jump(header, &[]);
            header = next;
        }
        b.switch_to_block(header);
        b.ins().jump(exit, &[]);

        b.switch_to_block(exit);
        let result = b.use_var(turns);
        b.ins().return_(&[result]);
    }
}

/// Gives how many runs agreed and how many faulted, and 1 if the loop's test was joined to another.
fn check(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let walk = Walk::new(random);
    let isa = BpfIsa::for_target(Target::default()).with_optimisation(random.bool());
    let module = BpfModule::new(isa.with_pass_output());
    let compiled = crate::compile_program(module, |_, b, context| walk.write(b, context));
    let mut instance = compiled.interpreter().unwrap();

    let mut passes = compiled.functions()[0].passes.iter();
    let mut counts = [0, 0, passes.any(|it| it.1.contains("= band")).into()];
    for length in LENGTHS {
        let found = instance.run_xdp("main", &mut Packet::new(vec![1; length as usize]));
        let expected = walk.run(length);
        assert_eq!(
            found.ok(),
            expected,
            "seed {seed}, {length} bytes\n{walk:?}"
        );
        counts[usize::from(expected.is_none())] += 1;
    }
    counts
}

#[test]
fn a_walk_to_the_end_keeps_all_its_turns() {
    crate::check_all(SEEDS, check);
}
