//! Random packet filters that check the length before each access, whose checks the optimiser may merge.
//!
//! Each is run on a packet of every length, against a direct reading of its steps.

use cranelift_bpf::codegen::ir::{MemFlagsData, TrapCode};
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

const SEEDS: u64 = 3_000;
const LONGEST_PACKET: usize = 48;
const PASSED: u32 = 3;
/// What an XDP program gives when it traps.
const TRAPPED: u32 = 0;

#[derive(Clone, Copy)]
enum Failure {
    Verdict(u32),
    ConditionalTrap,
    BranchToTrap,
}

/// Each offset is from a cursor, which starts at the packet's first byte.
#[derive(Clone, Copy)]
enum Step {
    /// That the packet has this many bytes, or more than that.
    Check(u32, IntCC, Failure),
    /// That a byte is not 0.
    Test(u32, Failure),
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
        let (kind, offset) = (random.u8(..12), random.u32(..checked.max(1)));
        steps.push(match kind {
            _ if kind < 6 || checked == 0 => {
                let bytes = (checked + random.u32(1..8)).saturating_sub(2).max(1);
                checked = checked.max(bytes);
                let conds = [IntCC::UnsignedLessThan, IntCC::UnsignedLessThanOrEqual];
                Step::Check(bytes, conds[random.usize(..2)], failure)
            }
            6..10 => Step::Test(offset, failure),
            10 => Step::Store(offset),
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
            Step::Test(offset, failure) => (packet[at(offset)] == 0).then_some(failure),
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
    use cranelift_bpf::codegen::ir::condcodes::CondCode;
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
            Step::Test(offset, failure) => {
                let byte = b.ins().load(I8, flags, cursor, offset as i32);
                let zero = b.ins().iconst(I8, 0);
                require(b, random, (byte, IntCC::NotEqual, zero), failure);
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

/// Tells whether any check was merged.
fn check(seed: u64) -> bool {
    let random = &mut Rng::with_seed(seed);
    let (steps, cpu) = (steps(random), [Cpu::V1, Cpu::V4][random.usize(..2)]);
    let mut module = BpfModule::new(BpfIsa::for_target(Target::for_cpu(cpu)).with_pass_output());
    let id = module.declare_program("f", "xdp", &signature(&[I64], &[I32]));
    let built = module.build(id.unwrap(), |_, b, params| {
        write(b, random, params[0], &steps);
        Ok(())
    });
    built.unwrap();
    let compiled = module.finish().unwrap();
    let mut instance = compiled.interpreter().unwrap();
    for length in 0..=LONGEST_PACKET {
        let mut bytes = Vec::from_iter((0..length).map(|_| random.u8(..6)));
        let mut packet = Packet::new(bytes.clone());
        let ours = instance.run_xdp("f", &mut packet).unwrap();
        let expected = (verdict(&steps, &mut bytes), bytes);
        assert_eq!((ours, packet.data), expected, "seed {seed}");
    }
    (compiled.functions()[0].passes.iter()).any(|it| it.0 == "packet checks")
}

#[test]
fn merged_checks_give_each_packet_the_same_verdict_and_bytes() {
    let merged = (0..SEEDS).filter(|&seed| check(seed)).count() as u64;
    assert!(
        merged > SEEDS / 3,
        "only {merged} filters had checks merged"
    );
}
