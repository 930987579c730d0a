//! Plain C that takes no care of the verifier loads, and does what the same C does on the host.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bitcode_tests::{clang, output_of};
use cranelift_bpf::{BpfIsa, Cpu, Division, Target, VerifierLog};
use cranelift_bpf_bitcode::Reader;
use guest::{Input, Kernel, Refusal};

const SOURCE: &str = concat!(
    include_str!("harness.h"),
    include_str!("idioms.c"),
    include_str!("cursors.c"),
    include_str!("relations.c"),
    include_str!("addresses.c"),
    include_str!("walkers.c"),
    include_str!("packets.c"),
    include_str!("searches.c"),
    include_str!("scanners.c"),
    include_str!("languages.c"),
    include_str!("chunks.c"),
    include_str!("calls.c"),
    include_str!("signs.c")
);
const PLAIN: &[&str] = &["-g", "-O2", "-Xclang", "-disable-llvm-passes"];
const OPTIMISED: &[&str] = &["-g", "-O2", "-fno-slp-vectorize"];

/// These are safe, and the verifier refuses them from us once LLVM has optimised them.
const REFUSED_AFTER_LLVM: &[&str] = &[
    "body_lies_within_a_total_length",
    "checksum_has_any_length",
    "comparator_is_passed",
    "count_of_records_is_a_quotient",
    "flattened_walk",
    "narrow_rest_is_taken_in_three_sizes",
    "option_lengths_are_read_again",
    "optional_headers_move_a_pointer_and_a_length",
    "packet_is_taken_in_two_sizes",
    "path_follows_a_method",
    "pattern_has_stars",
    "records_have_two_sizes",
    "split_by_pointers",
    "triples_become_quadruples",
    "two_lists_are_merged",
];

const STATE_SIZE: usize = 624;
const CASES: u64 = 24;

struct Case {
    state: Vec<u8>,
    packet: Vec<u8>,
}

/// Most numbers are small, so that they fall on both sides of the checks.
fn case(seed: u64) -> Case {
    let mut random = fastrand::Rng::with_seed(seed);
    let most = [3, 20, 40, 255][seed as usize % 4];
    let mut state: Vec<u8> = (0..STATE_SIZE).map(|_| random.u8(..=most)).collect();
    // The upper bytes of `count`, `head` and `length`.
    for high in [1..4, 5..8, 9..10].into_iter().filter(|_| most < 255) {
        state[high].fill(0);
    }
    let packet = (0..random.u8(14..90)).map(|_| random.u8(..=most)).collect();
    Case { state, packet }
}

fn name(line: &str) -> Option<&str> {
    line.strip_prefix("IDIOM(")?.strip_suffix(')')
}

/// The source, in which the idioms that are not wanted are functions that nothing calls.
fn source_with(is_wanted: impl Fn(&str) -> bool) -> String {
    let lines = SOURCE.lines().map(|line| match name(line) {
        Some(name) if !is_wanted(name) => {
            format!("static int {name}(struct state *s, u8 *data, u8 *end)\n")
        }
        _ => format!("{line}\n"),
    });
    lines.collect()
}

/// For each case and each idiom in turn, its result and the state after it.
fn on_the_host(source: &str, cases: &[Case]) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let [program, input] = ["idioms", "input"].map(|name| folder.path().join(name));
    let mut compiler = Command::new("clang-22");
    output_of(compiler.arg("-o").arg(&program), "c", source)?;
    let bytes = |it: &Case| [&it.state[..], &[it.packet.len() as u8], &it.packet].concat();
    fs::write(&input, Vec::from_iter(cases.iter().flat_map(bytes)))?;
    let output = Command::new(program).stdin(File::open(input)?).output()?;
    ensure!(output.status.success(), "{output:?}");
    Ok(output.stdout)
}

fn compile(bitcode: &[u8], cpu: Cpu) -> Result<Vec<u8>> {
    let mut reader = Reader::new();
    reader.add("idioms.bc", bitcode)?;
    let isa = BpfIsa::for_target(Target::for_cpu(cpu)).with_division(Division::Total);
    let module = reader.read(isa)?.finish()?;
    ensure!(module.warnings().is_empty(), "{:?}", module.warnings());
    Ok(module.emit()?)
}

fn check_idioms(source: &str, flags: &[&str], kernels: &[(Kernel, Cpu)]) -> Result<()> {
    let cases = Vec::from_iter((0..CASES).map(case));
    let names = Vec::from_iter(source.lines().filter_map(name));
    let expected = on_the_host(source, &cases)?;
    ensure!(expected.len() == cases.len() * names.len() * (4 + STATE_SIZE));
    let bitcode = clang(22, flags, source)?;
    for &(kernel, cpu) in kernels {
        let object = (kernel.guest().load(&compile(&bitcode, cpu)?)).context(kernel)?;
        let (states, first) = (object.map("states")?, [0; 4]);
        let runs = cases
            .iter()
            .flat_map(|it| names.iter().map(move |name| (it, name)));
        for ((case, name), expected) in runs.zip(expected.chunks(4 + STATE_SIZE)) {
            states.set(&first, &case.state)?;
            let output = object.program(name)?.run(&Input::packet(&case.packet))?;
            let state = states.get(&first)?.context("the state")?;
            let found = [&output.value.to_le_bytes()[..], &state].concat();
            ensure!(
                found == expected,
                "{name} on {kernel}, with {:?}",
                case.state
            );
        }
    }
    Ok(())
}

#[test]
fn every_idiom_loads_and_agrees_with_the_host() -> Result<()> {
    let kernels = [
        (Kernel::V6_1, Cpu::V3),
        (Kernel::V6_12, Cpu::V3),
        (Kernel::Newest, Cpu::V4),
    ];
    check_idioms(SOURCE, PLAIN, &kernels)
}

#[test]
fn so_it_does_with_the_checks_of_a_safe_language() -> Result<()> {
    let checks = [
        "-fsanitize=signed-integer-overflow,null",
        "-fsanitize-trap=all",
    ];
    check_idioms(
        SOURCE,
        &[PLAIN, &checks].concat(),
        &[(Kernel::V6_12, Cpu::V3)],
    )
}

#[test]
fn most_do_after_the_passes_of_llvm() -> Result<()> {
    let source = source_with(|name| !REFUSED_AFTER_LLVM.contains(&name));
    check_idioms(&source, OPTIMISED, &[(Kernel::V6_12, Cpu::V3)])
}

#[test]
fn the_others_are_still_refused() -> Result<()> {
    let mut loaded = Vec::new();
    for &name in REFUSED_AFTER_LLVM {
        let bitcode = clang(22, OPTIMISED, &source_with(|it| it == name))?;
        match Kernel::V6_12.guest().load(&compile(&bitcode, Cpu::V3)?) {
            Ok(_) => loaded.push(name),
            Err(error) => drop(error.downcast::<Refusal>()?),
        }
    }
    ensure!(loaded.is_empty(), "these load: {loaded:?}");
    Ok(())
}

#[test]
fn a_stack_pointer_from_a_function_that_must_stay_a_call_gets_a_hint() -> Result<()> {
    let calls = [
        "NOINLINE u8 *last(u8 *bytes) { return bytes + 7; }",
        "NOINLINE void keep(u8 **to, u8 *bytes) { *to = bytes; }
         static u8 *last(u8 *bytes) { u8 *kept; keep(&kept, bytes + 7); return kept; }",
    ];
    for functions in calls {
        let program = "IDIOM(refused) { u8 bytes[8] = {}; return *last(bytes); }";
        let source = [include_str!("harness.h"), functions, program].concat();
        let object = compile(&clang(22, PLAIN, &source)?, Cpu::V3)?;
        let error = Kernel::V6_12.guest().load(&object).err();
        let log = VerifierLog::parse(&error.context("it loads")?.downcast::<Refusal>()?.log);
        ensure!(
            log.hint().is_some_and(|it| it.contains("inlined")),
            "{log:?}"
        );
    }
    Ok(())
}

/// Each program loads, and the verifier processes no more instructions than are given for it.
fn check_work(flags: &[&str], source: &str, programs: &[(&str, u64)]) -> Result<()> {
    let plain = clang(22, flags, source)?;
    for (kernel, cpu) in [(Kernel::V6_12, Cpu::V3), (Kernel::Newest, Cpu::V4)] {
        let object = (kernel.guest().load(&compile(&plain, cpu)?)).context(kernel)?;
        for &(name, most) in programs {
            let processed = object.program(name)?.processed().context("the log")?;
            ensure!(processed <= most, "{name} on {kernel}: {processed}");
        }
    }
    Ok(())
}

#[test]
fn loops_over_iterators_soon_converge() -> Result<()> {
    let programs = [("searches_in_each_turn", 500), ("compares_two_counts", 500)];
    check_work(PLAIN, include_str!("open_loops.c"), &programs)
}

#[test]
fn the_paths_of_tracers_are_joined() -> Result<()> {
    let programs = [
        ("names_are_prepended", 20_000),
        ("flags_are_translated", 500),
    ];
    // CO-RE needs the passes that clang always runs.
    check_work(&["-g", "-O0"], include_str!("tracers.c"), &programs)
}
