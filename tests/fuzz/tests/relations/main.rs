//! An index that the backend proves safe is restated by a clamp or a check, which a false proof
//! would turn into a wrong result. So each case's object is made just large enough for the offsets
//! that it takes, or a byte too small at one end. A run must then agree, or fault where it overruns.

mod addresses;
mod amount;
mod buffers;
mod case;
mod cursors;
mod elements;
mod ends;
mod formula;
mod overflows;
mod parsers;
mod previous;
mod reloads;
mod rests;
mod scanners;
mod searches;
mod statements;
mod states;
mod strides;
mod sums;
mod table;
mod templates;
mod walkers;
mod ways;
mod write;

use cranelift_bpf::interpreter::{Cause, Packet};
use cranelift_bpf::prelude::*;
use cranelift_bpf::{CompiledModule, Error};
use fastrand::Rng;

use self::case::{Case, INPUTS, Trace};
use self::write::HEADER;

const SEEDS: std::ops::Range<u64> = 0..20_000;
const TRIES: usize = 300;
const RUNS: usize = 12;
const MOST_STEPS: u64 = 50_000;
const MOST_OFFSET: i64 = 600;

fn input(random: &mut Rng) -> i64 {
    match random.u8(..8) {
        0 => -random.i64(1..4),
        1 => (1 << [7, 8, 15, 31, 63][random.usize(..5)]) ^ -i64::from(random.bool()),
        2 => random.i64(0..256),
        _ => random.i64(0..14),
    }
}

fn byte_at(offset: i64) -> u8 {
    (offset * 37 + 11) as u8
}

/// Adds the XDP program `main`, which `write` makes from its context.
fn compile_program(
    mut module: BpfModule,
    write: impl FnOnce(&mut BpfModule, &mut FunctionBuilder, Value),
) -> CompiledModule {
    let id = module.declare_program("main", "xdp", &signature(&[I64], &[I64]));
    let built = module.build(id.unwrap(), |module, b, params| {
        write(module, b, params[0]);
        Ok(())
    });
    built.unwrap();
    module.finish().unwrap()
}

/// `check` gives how many runs agreed and how many faulted, and 1 if the code was changed.
fn check_all(seeds: std::ops::Range<u64>, check: fn(u64) -> [usize; 3]) {
    let add = |all: [usize; 3], one: [usize; 3]| std::array::from_fn(|it| all[it] + one[it]);
    let counts = seeds.clone().map(check).fold([0; 3], add);
    assert!(
        counts.iter().all(|&it| it > seeds.clone().count() / 20),
        "agreed, faulted, changed: {counts:?}"
    );
}

/// Gives how many runs agreed and how many faulted.
fn check(seed: u64) -> [usize; 2] {
    let random = &mut Rng::with_seed(seed);
    let case = Case::new(random);
    let all = (0..TRIES).map(|_| [(); INPUTS].map(|()| input(random)));
    let mut runs = Vec::from_iter(all.filter_map(|it| Some((it, case.trace(it)?))));
    runs.retain(|(_, it)| {
        !it.offsets.is_empty() && it.checked.is_none_or(|it| (0..MOST_OFFSET).contains(&it))
    });
    let is_in_packet = runs.iter().any(|it| it.1.checked.is_some());

    let endless = Vec::from_iter(runs.extract_if(.., |it| it.1.is_cut_short));
    let is_near = |it: &&i64| it.unsigned_abs() < MOST_OFFSET as u64;
    // In a packet, what counts is how far an offset lies beyond the length that was checked.
    let beyond = |it: &Trace| {
        it.offsets
            .iter()
            .filter(is_near)
            .max()
            .map(|most| most - it.checked.unwrap_or(0))
    };
    let least = |it: &Trace| it.offsets.iter().filter(is_near).min().copied();
    let (Some(most), Some(lowest)) = (
        runs.iter().filter_map(|it| beyond(&it.1)).max(),
        runs.iter().filter_map(|it| least(&it.1)).min(),
    ) else {
        return [0; 2];
    };
    let [short_below, short_above] = [[0, 0], [0, 1], [0, 1], [1, 0]][random.usize(..4)];
    let shift = if is_in_packet {
        short_above - 1 - most
    } else {
        -lowest - short_below
    };
    let size = (most + shift + 1 - short_above).max(1);

    let optimises = random.bool();
    let mut module =
        BpfModule::new(BpfIsa::for_target(Target::default()).with_optimisation(optimises));
    let bytes = Vec::from_iter((0..size).map(byte_at));
    let table =
        (!is_in_packet).then(|| module.add_data("table", DataKind::Mutable, &bytes).unwrap());
    let compiled = compile_program(module, |_, b, context| {
        write::write(b, context, &case, table, shift)
    });
    let mut instance = compiled.interpreter().unwrap();
    instance.machine().settings_mut().step_limit = MOST_STEPS;

    let room = |it: &Trace| it.checked.unwrap_or(size);
    let first = if is_in_packet { -HEADER } else { 0 };
    let overruns = |it: &Trace| {
        it.offsets
            .iter()
            .any(|at| !(first..room(it)).contains(&at.wrapping_add(shift)))
    };
    runs.extend(endless.into_iter().filter(|it| overruns(&it.1)));
    runs.sort_by_key(|it| overruns(&it.1));
    let (safe, overrunning) = runs.split_at(runs.partition_point(|it| !overruns(&it.1)));
    let chosen = [safe, overrunning].map(|it| it.iter().step_by(it.len() / RUNS + 1));
    let mut counts = [0; 2];
    for (inputs, trace) in chosen.into_iter().flatten() {
        let header = inputs.iter().flat_map(|it| it.to_le_bytes());
        let packet = Vec::from_iter(header.chain((0..trace.checked.unwrap_or(0)).map(byte_at)));
        let read = |at: &i64| {
            if is_in_packet {
                packet[(HEADER + at + shift) as usize]
            } else {
                byte_at(at + shift)
            }
        };
        let expected = (!overruns(trace))
            .then(|| trace.offsets.iter().map(|it| 2 * u64::from(read(it))).sum());
        let mut run = || instance.run_xdp("main", &mut Packet::new(packet.clone()));
        let found = run();
        let is_right = match (&found, expected) {
            (Ok(found), Some(expected)) => u64::from(*found) == expected,
            // An offset of about 2³² leads into the interpreter's stack, whose garbage changes.
            (Ok(first), None) => (0..4).any(|_| run().ok() != Some(*first)),
            // So may every turn of a long loop.
            (Err(Error::Fault { cause, .. }), None) if matches!(**cause, Cause::StepLimit(_)) => {
                trace.offsets.iter().any(|it| !is_near(&it))
            }
            (Err(_), _) => expected.is_none(),
        };
        assert!(
            is_right,
            "seed {seed}, {inputs:?}: {found:?}, not {expected:?}\n{case:?}"
        );
        counts[usize::from(expected.is_none())] += 1;
    }
    counts
}

#[test]
fn an_index_is_restated_only_if_it_is_safe() {
    let [agreed, faulted] = SEEDS
        .map(check)
        .fold([0; 2], |[a, b], [c, d]| [a + c, b + d]);
    assert!(
        agreed.min(faulted) > 2 * SEEDS.count(),
        "{agreed} agreed and {faulted} faulted"
    );
}
