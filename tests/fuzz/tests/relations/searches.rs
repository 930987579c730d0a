//! Binary searches of a table, and scans of the packet whose results bound later ones.

use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::statements::{Family, Memory, PACKETS, Program, Statement, varied};
use crate::table::{self, Loop};

const SEEDS: std::ops::Range<u64> = 0..800;

/// `?` is a test of the data, which `!` changes.
const SEARCHES: &[&str] = &[
    "x 0; y umin b N; while ult x y; z udiv iadd x y 2; read z; !; when ?; x iadd z 1; else; y z; end; end",
    "x 0; y iadd umin b N -1; while sle x y; z iadd x sdiv isub y x 2; read z; !; when ?; x iadd z 1; else; y iadd z -1; end; end",
    "x 0; y umin b N; while ugt isub y x 1; z ushr iadd x y 1; !; when ?; x z; else; y z; end; read x; end",
    "x 0; y umin b N; while ugt y 0; z udiv y 2; read iadd x z; !; when ?; x iadd x iadd z 1; y isub y iadd z 1; else; y z; end; end",
    "x 0; y umin b N; while ugt y 1; z ushr y 1; read iadd x z; !; when ?; x iadd x z; end; y isub y z; end; read x",
    "x b; when ne x 0; while eq band x 1 0; x ushr x 1; y iadd y 1; end; read y; end",
    "x imul b 64; when ne x 0; while eq band x -128 0; x imul x 2; y iadd y 1; end; read y; end",
    "c 0; while slt c 12; !; when band ? sgt y 0; y iadd y -1; while band sgt y 0 ?; y iadd y -1; !; end; else; read y; y iadd y 1; end; c iadd c 1; end",
];

/// `c` is the packet's length. A scan begins with the first, and then has two of the others, of which one overruns.
const SCANS: &[&str] = &[
    "c smin c N; x smin c band b 63; while band slt x c ?; read x; x iadd x 1; !; end",
    "when ne x c; y iadd x 1; x y; !; while band slt x c ?; read x; x iadd x 1; !; end; z y; while slt z x; read z; z iadd z 1; end; end",
    "when ne x c; read x; end",
    "when ne x c; read iadd x 1; end",
    "when sgt x 0; read iadd x -1; end",
    "y x; !; while band slt x c ?; x iadd x 1; !; end; when sge isub x y 2; read iadd y 1; end",
    "z 0; while slt z 3; !; while band slt x c ?; x iadd x 1; !; end; when ne x c; read x; x iadd x 1; end; z iadd z 1; end",
    "y x; !; while band sgt y 0 ?; read iadd y -1; y iadd y -1; !; end",
    "y x; when sgt y 7; y 7; end; z 0; while slt z y; read isub x iadd z 1; z iadd z 1; end",
];

#[derive(Debug)]
struct Searches;

impl Family for Searches {
    fn body(random: &mut Rng) -> Vec<Statement> {
        varied(random.choice(SEARCHES).unwrap(), random)
    }

    /// A loop has been given a counter.
    fn is_changed(passes: &[(&str, String)]) -> bool {
        (passes.iter()).any(|it| it.0 == "accesses" && it.1.contains("= band"))
    }
}

#[test]
fn a_search_keeps_its_turns_and_its_overruns() {
    crate::check_all(SEEDS, table::check::<Program<Searches>>);
}

#[derive(Debug)]
struct Scans;

impl Family for Scans {
    fn body(random: &mut Rng) -> Vec<Statement> {
        let [second, third] = [(); 2].map(|()| random.choice(&SCANS[1..]).unwrap());
        varied(&[SCANS[0], second, third].join("; "), random)
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes.iter().any(|it| it.1.contains("heap_oob"))
    }
}

/// Gives how many runs agreed and how many faulted, and 1 if a check was restated.
fn check_scan(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let program = Program::<Scans>::new(random);
    let isa = BpfIsa::for_target(Target::default()).with_optimisation(random.bool());
    let module = BpfModule::new(isa.with_pass_output());
    let compiled = crate::compile_program(module, |_, b, context| {
        let start = table::packet(b, context, 24);
        let end = b
            .ins()
            .uload32(MemFlagsData::new().with_notrap(), context, 4);
        let length = b.ins().isub(end, start);
        program.write_over(b, start, Some(length), Memory::Packet(start));
    });
    let mut instance = compiled.interpreter().unwrap();

    let mut counts = [
        0,
        0,
        Scans::is_changed(&compiled.functions()[0].passes).into(),
    ];
    for _ in 0..PACKETS {
        let (data, length) = (random.u64(..), random.usize(24..40));
        let Some(mut run) = program.run([data, random.u64(..40), length as u64]) else {
            continue;
        };
        run.packet.resize_with(length, || random.u8(..));
        if run.offsets.iter().any(|it| it.unsigned_abs() > 4096) {
            continue;
        }
        let byte = |&at: &i64| Some(u32::from(*run.packet.get(usize::try_from(at).ok()?)?));
        let sum: Option<u32> = run.offsets.iter().map(byte).sum();
        let expected = sum.zip(run.addend).map(|(a, b)| a.wrapping_add(b));
        let found = instance.run_xdp("main", &mut Packet::new(run.packet.clone()));
        assert_eq!(
            found.ok(),
            expected,
            "seed {seed}, {:?}\n{program:?}",
            run.packet
        );
        counts[usize::from(expected.is_none())] += 1;
    }
    counts
}

#[test]
fn a_scan_is_checked_again_only_if_that_cannot_fail() {
    crate::check_all(SEEDS, check_scan);
}
