//! A number that each turn folds or looks up in constants, and that is then an index.

use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::table::{self, Loop, Run};

const SEEDS: std::ops::Range<u64> = 0..3_000;
const PACKETS: usize = 60;
const MOST_TURNS: u32 = 200;

#[derive(Debug)]
enum Next {
    /// `(x & low) + (x >> n)`, where `low` has `n` bits.
    Fold(u32),
    /// `x / n + earlier / n`, with the `x` of the turn before.
    Lag(u64),
    /// `x / n + x % m`
    Divide(u64, u64),
    /// The entry at `x`.
    LookUp(Vec<u8>),
}

/// The loop goes on while `x >> shift > least`.
#[derive(Debug)]
struct Case {
    mask: u64,
    next: Next,
    shift: u32,
    least: u64,
}

impl Case {
    fn run(&self, packet: Vec<u8>) -> Option<Run> {
        let mut x = u64::from_le_bytes(*packet.first_chunk()?) & self.mask;
        let (mut earlier, mut turns) = (0, 0);
        while x >> self.shift > self.least && turns < MOST_TURNS {
            let next = match self.next {
                Next::Fold(n) => (x & ((1 << n) - 1)) + (x >> n),
                Next::Lag(n) => x / n + earlier / n,
                Next::Divide(n, m) => x / n + x % m,
                Next::LookUp(ref entries) => (*entries.get(x as usize)?).into(),
            };
            (earlier, x, turns) = (x, next, turns + 1);
        }
        Some(Run {
            packet,
            offsets: vec![x as i64],
            addend: Some(turns << 8),
        })
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        let (n, states) = (random.u32(2..9), random.u8(8..40));
        let next = match random.u8(..4) {
            0 => Next::Fold(n),
            1 => Next::Lag(random.u64(3..12)),
            2 => Next::Divide(random.u64(2..12), random.u64(1..4)),
            _ => Next::LookUp(Vec::from_iter((0..states).map(|_| random.u8(..states)))),
        };
        let bits = match next {
            Next::LookUp(_) => random.u32(1..4),
            _ => random.u32(8..=64),
        };
        Self {
            mask: u64::MAX >> (64 - bits),
            shift: if let Next::Fold(..) = next {
                n - random.u32(..2)
            } else {
                0
            },
            next,
            least: [0, 0, 1, 4][random.usize(..4)],
        }
    }

    fn runs(&self, random: &mut Rng) -> Vec<Run> {
        let packet = |_| {
            let first = match random.u8(..3) {
                0 => self.mask - random.u64(..=self.mask.min(300)),
                _ => random.u64(..) >> random.u32(..64),
            };
            [first.to_le_bytes(); 2].concat()
        };
        (0..PACKETS)
            .map(packet)
            .filter_map(|it| self.run(it))
            .collect()
    }

    /// Its result also tells how many turns it took.
    fn write(
        &self,
        module: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let flags = MemFlagsData::new().with_notrap();
        let packet = table::packet(b, context, 8);
        let first = b.ins().load(I64, flags, packet, 0);
        let (first, zero) = (
            b.ins().band_imm_u(first, self.mask as i64),
            b.ins().iconst(I64, 0),
        );
        let variables = [first, zero, zero].map(|it| table::variable(b, it));
        let [header, body, exit] = [(); 3].map(|()| b.create_block());
        b.ins().jump(header, &[]);

        b.switch_to_block(header);
        let [x, earlier, turns] = variables.map(|it| b.use_var(it));
        let high = b.ins().ushr_imm_u(x, i64::from(self.shift));
        let is_large = b
            .ins()
            .icmp_imm_u(IntCC::UnsignedGreaterThan, high, self.least as i64);
        let has_turns = b
            .ins()
            .icmp_imm_u(IntCC::UnsignedLessThan, turns, i64::from(MOST_TURNS));
        let goes_on = b.ins().band(is_large, has_turns);
        b.ins().brif(goes_on, body, &[], exit, &[]);

        b.switch_to_block(body);
        let next = match self.next {
            Next::Fold(n) => {
                let (low, high) = (
                    b.ins().band_imm_u(x, (1 << n) - 1),
                    b.ins().ushr_imm_u(x, i64::from(n)),
                );
                b.ins().iadd(low, high)
            }
            Next::Lag(n) => {
                let [new, old] = [x, earlier].map(|it| b.ins().udiv_imm_u(it, n as i64));
                b.ins().iadd(new, old)
            }
            Next::Divide(n, m) => {
                let (quotient, rest) = (
                    b.ins().udiv_imm_u(x, n as i64),
                    b.ins().urem_imm_u(x, m as i64),
                );
                b.ins().iadd(quotient, rest)
            }
            Next::LookUp(ref entries) => {
                let entries = module
                    .add_data("entries", DataKind::Const, entries)
                    .unwrap();
                let entries = b.address_of(entries);
                let entry = b.ins().iadd(entries, x);
                b.ins().uload8(I64, flags, entry, 0)
            }
        };
        let more = b.ins().iadd_imm_s(turns, 1);
        for (variable, value) in variables.into_iter().zip([next, x, more]) {
            b.def_var(variable, value);
        }
        b.ins().jump(header, &[]);

        b.switch_to_block(exit);
        let base = b.address_of(table);
        let pointer = b.ins().iadd(base, x);
        let (byte, count) = (
            b.ins().uload8(I64, flags, pointer, shift as i32),
            b.ins().ishl_imm_u(turns, 8),
        );
        let result = b.ins().iadd(byte, count);
        b.ins().return_(&[result]);
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes.iter().any(|it| it.0 == "accesses")
    }
}

#[test]
fn a_state_is_bounded_and_its_turns_are_counted_only_as_is_true() {
    crate::check_all(SEEDS, table::check::<Case>);
}
