//! Random packet filters that check the length before each access, whose tests the optimiser may merge.
//!
//! Each is run on a packet of every length, against a direct reading of its steps.

use cranelift_bpf::asm::Endianness;
use cranelift_bpf::codegen::ir::condcodes::CondCode;
use cranelift_bpf::codegen::ir::{MemFlagsData, TrapCode};
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 5_000;
const LONGEST_PACKET: usize = 48;
/// Most bytes of a packet are the remainders of their offsets by this.
const PERIOD: u32 = 3;
const PASSED: u32 = 3;
/// What an XDP program gives when it traps.
const TRAPPED: u32 = 0;

#[derive(Clone, Copy)]
enum Failure {
    Verdict(u32),
    ConditionalTrap,
    BranchToTrap,
}

#[derive(Clone, Copy)]
struct Bits {
    mask: u8,
    number: u8,
    is_equal: bool,
}

/// Each offset is from a cursor, which starts at the packet's first byte.
#[derive(Clone, Copy)]
enum Step {
    /// That the packet has this many bytes, or more than that.
    Check(u32, IntCC, Failure),
    /// That some bits of a byte are as given, or are not.
    Test(u32, Bits, Failure),
    /// That a byte is equal to the one that lies `PERIOD` before it.
    Repeats(u32, Failure),
    Store(u32),
    /// Moves the cursor by the lowest two bits of a byte.
    Skip(u32),
}

fn steps(random: &mut Rng) -> Vec<Step> {
    let failure = |random: &mut Rng| match random.u32(..4) {
        0 => Failure::ConditionalTrap,
        1 => Failure::BranchToTrap,
        verdict => Failure::Verdict(verdict - 1),
    };
    let (usual, mut checked, mut steps) = (failure(random), 0, Vec::new());
    for _ in 0..random.usize(2..14) {
        let failure = [usual, usual, usual, failure(random)][random.usize(..4)];
        let kind = random.u8(..19);
        if kind >= 16 && checked > PERIOD {
            let start = random.u32(PERIOD..checked);
            let mut offsets = Vec::from_iter((start..checked).take(random.usize(2..7)));
            random.shuffle(&mut offsets);
            steps.extend(offsets.into_iter().map(|offset| {
                let bits = Bits {
                    mask: 0xff,
                    number: (offset % PERIOD) as u8,
                    is_equal: true,
                };
                [
                    Step::Test(offset, bits, failure),
                    Step::Repeats(offset, failure),
                ][usize::from(kind == 16)]
            }));
            continue;
        }
        let offset = [0, random.u32(..checked.max(1))][random.usize(..2)];
        steps.push(match kind {
            _ if kind < 6 || checked == 0 => {
                let bytes = (checked + random.u32(1..8)).saturating_sub(2).max(1);
                checked = checked.max(bytes);
                let conds = [IntCC::UnsignedLessThan, IntCC::UnsignedLessThanOrEqual];
                Step::Check(bytes, conds[random.usize(..2)], failure)
            }
            6..14 => {
                let mask = [1, 2, 4, random.u8(..8)][random.usize(..4)];
                let number = [0, mask, random.u8(..8)][random.usize(..3)];
                let is_equal = random.bool();
                Step::Test(
                    offset,
                    Bits {
                        mask,
                        number,
                        is_equal,
                    },
                    failure,
                )
            }
            14 => Step::Store(offset),
            _ => {
                checked = 0;
                Step::Skip(offset)
            }
        });
    }
    steps
}

fn verdict(steps: &[Step], packet: &mut [u8]) -> u32 {
    let mut cursor = 0;
    for &step in steps {
        let at = move |offset: u32| cursor + offset as usize;
        let failure = match step {
            Step::Check(bytes, cond, failure) => {
                let needed = at(bytes) + usize::from(cond == IntCC::UnsignedLessThan);
                (packet.len() < needed).then_some(failure)
            }
            Step::Test(offset, it, failure) => {
                ((packet[at(offset)] & it.mask == it.number) != it.is_equal).then_some(failure)
            }
            Step::Repeats(offset, failure) => {
                (packet[at(offset)] != packet[at(offset - PERIOD)]).then_some(failure)
            }
            Step::Store(offset) => {
                packet[at(offset)] = 0x55;
                None
            }
            Step::Skip(offset) => {
                cursor += usize::from(packet[at(offset)] & 3);
                None
            }
        };
        match failure {
            Some(Failure::Verdict(verdict)) => return verdict,
            Some(_) => return TRAPPED,
            None => {}
        }
    }
    PASSED
}

/// Goes on only if `lhs cond rhs`, which is written in any of its four ways.
fn require(
    b: &mut FunctionBuilder,
    random: &mut Rng,
    test: (Value, IntCC, Value),
    failure: Failure,
) {
    let (lhs, cond, rhs) = [test, (test.2, test.1.swap_args(), test.0)][random.usize(..2)];
    let is_inverted = random.bool();
    let cond = [cond, cond.complement()][usize::from(is_inverted)];
    let (tested, code) = (b.ins().icmp(cond, lhs, rhs), TrapCode::unwrap_user(1));
    match failure {
        Failure::ConditionalTrap if is_inverted => _ = b.ins().trapnz(tested, code),
        Failure::ConditionalTrap => _ = b.ins().trapz(tested, code),
        _ => {
            let blocks = [(); 2].map(|()| b.create_block());
            b.ins().brif(tested, blocks[0], &[], blocks[1], &[]);
            b.switch_to_block(blocks[usize::from(!is_inverted)]);
            if let Failure::Verdict(verdict) = failure {
                let verdict = b.ins().iconst(I32, i64::from(verdict));
                b.ins().return_(&[verdict]);
            } else {
                b.ins().trap(code);
            }
            b.switch_to_block(blocks[usize::from(is_inverted)]);
        }
    }
}

fn write(b: &mut FunctionBuilder, random: &mut Rng, context: Value, steps: &[Step]) {
    let flags = MemFlagsData::new().with_notrap();
    let [mut cursor, end] = [0, 4].map(|offset| b.ins().uload32(flags, context, offset));
    for &step in steps {
        match step {
            Step::Check(bytes, cond, failure) => {
                let needed = b.ins().iadd_imm_u(cursor, i64::from(bytes));
                require(b, random, (needed, cond, end), failure);
            }
            Step::Test(offset, it, failure) => {
                let byte = b.ins().load(I8, flags, cursor, offset as i32);
                let masked = b.ins().band_imm_u(byte, i64::from(it.mask));
                let number = b.ins().iconst(I8, i64::from(it.number));
                let cond = [IntCC::NotEqual, IntCC::Equal][usize::from(it.is_equal)];
                require(b, random, (masked, cond, number), failure);
            }
            Step::Repeats(offset, failure) => {
                let bytes =
                    [offset, offset - PERIOD].map(|it| b.ins().load(I8, flags, cursor, it as i32));
                require(b, random, (bytes[0], IntCC::Equal, bytes[1]), failure);
            }
            Step::Store(offset) => {
                let byte = b.ins().iconst(I8, 0x55);
                b.ins().store(flags, byte, cursor, offset as i32);
            }
            Step::Skip(offset) => {
                let byte = b.ins().uload8(I64, flags, cursor, offset as i32);
                let length = b.ins().band_imm_u(byte, 3);
                cursor = b.ins().iadd(cursor, length);
            }
        }
    }
    let verdict = b.ins().iconst(I32, i64::from(PASSED));
    b.ins().return_(&[verdict]);
}

/// Tells which of the passes merged anything.
fn check(seed: u64) -> [bool; 3] {
    let random = &mut Rng::with_seed(seed);
    let (steps, cpu) = (steps(random), [Cpu::V1, Cpu::V4][random.usize(..2)]);
    let order = [Endianness::Little, Endianness::Big][random.usize(..2)];
    let target = Target::for_cpu(cpu).with_endianness(order);
    let mut module = BpfModule::new(BpfIsa::for_target(target).with_pass_output());
    let id = module.declare_program("f", "xdp", &signature(&[I64], &[I32]));
    let built = module.build(id.unwrap(), |_, b, params| {
        write(b, random, params[0], &steps);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    for length in (0..=LONGEST_PACKET).chain([LONGEST_PACKET; 32]) {
        let mut bytes = Vec::from_iter((0..length as u32).map(|offset| match random.u8(..4) {
            0 => random.u8(..8),
            _ => (offset % PERIOD) as u8,
        }));
        let mut packet = Packet::new(bytes.clone());
        let ours = instance.run_xdp("f", &mut packet).unwrap();
        let expected = (verdict(&steps, &mut bytes), bytes);
        assert_eq!((ours, packet.data), expected, "seed {seed}");
    }
    let passes = &compiled.functions()[0].passes;
    ["packet checks", "bit tests", "byte tests"].map(|name| passes.iter().any(|it| it.0 == name))
}

#[test]
fn merged_tests_give_each_packet_the_same_verdict_and_bytes() {
    let outcomes = Vec::from_iter((0..SEEDS).map(check));
    let merged = [0, 1, 2].map(|pass| outcomes.iter().filter(|it| it[pass]).count());
    assert!(merged.iter().all(|&it| it > 100), "{merged:?} were merged");
}
