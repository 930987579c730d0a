//! Proves that the backend's code computes what its CLIF says. See docs/internals/proofs.md.

mod analyses;
mod case;
mod checks;
mod constants;
mod enumerate;
mod environment;
mod filetest;
mod floats;
mod goal;
mod isle;
mod jobs;
mod model;
mod mutants;
mod replay;
mod solver;
mod term;
mod validate;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use cranelift_bpf_codegen::internals::{RANGE_RULES, RULES, SIMPLIFY_RULES};

use crate::case::Case;
use crate::solver::Solver;
use crate::validate::{Coverage, validate};

/// How many cases share a solver, and with it the claims that are proved already.
const BATCH: usize = 200;
const LEAST_PERCENT_PROVED: usize = 95;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// The simplifier, the encoding for the solver, and the laws of arithmetic
    Terms,
    /// The models of BPF and CLIF, against their interpreters
    Models,
    /// The analysis of ranges and the immediates
    Analyses,
    /// The rules that are proved for every constant
    Constants,
    /// Faults that are planted and must be found
    Faults,
    /// The routines for floats, against the solver's theory of IEEE 754
    Floats,
    /// Every case, and the rules that the cases reach
    Rules,
}

#[derive(Subcommand)]
enum Command {
    /// Write the rules with all their mutants, for the code generator's build
    WriteMutants { directory: PathBuf },
    /// Run the cases on each mutant, in a build that has them
    Mutants(mutants::Options),
}

#[derive(Parser)]
#[command(about)]
struct Options {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Z3's executable
    #[arg(long)]
    solver: PathBuf,
    /// Take only the cases whose text holds this, and do not judge the coverage
    #[arg(long)]
    only: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

/// The text of every case: those in the files, then the enumerated ones.
fn cases() -> Result<Vec<String>> {
    let directory = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("cases"))?;
    let mut paths = directory
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    let mut cases = Vec::new();
    for path in paths {
        cases.extend(case::expand(&fs::read_to_string(path)?));
    }
    cases.extend(enumerate::cases());
    Ok(cases)
}

fn prove_rules(options: &Options, cases: &[String]) -> Result<String> {
    let batches = jobs::run(&options.solver, cases.chunks(BATCH), |batch, solver| {
        let (mut coverage, mut failed) = (Coverage::default(), 0);
        for text in batch {
            let outcome = Case::parse(text).and_then(|case| validate(&case, solver, &mut coverage));
            if let Err(error) = outcome {
                println!("FAILED\n{text}{error:#}\n");
                failed += 1;
            }
        }
        Ok((coverage, failed, solver.questions))
    })?;
    let (mut coverage, mut failed, mut questions) = (Coverage::default(), 0, 0);
    for batch in batches {
        coverage.add(batch.0);
        failed += batch.1;
        questions += batch.2;
    }
    let Coverage {
        proved,
        tested,
        compilations,
        distinct,
    } = coverage;
    let count = cases.len();
    println!(
        "{count} cases, {compilations} compilations, {distinct} distinct, {questions} questions to the solver"
    );
    if options.only.is_some() {
        println!(
            "used in a proved case: {}",
            Vec::from_iter(proved).join(" ")
        );
        ensure!(failed == 0, "{failed} cases failed");
        return Ok("every chosen case is right".into());
    }

    let rules = [RULES, RANGE_RULES, SIMPLIFY_RULES].concat();
    let unproved = rules.iter().copied().filter(|rule| !proved.contains(rule));
    let (tested, unreached): (Vec<&str>, Vec<&str>) =
        unproved.partition(|rule| tested.contains(rule));
    println!("tested only: {}", tested.join(" "));
    let summary = format!(
        "{} rules are used in a proved case, {} only in tested ones, and {} in none",
        proved.len(),
        tested.len(),
        unreached.len()
    );
    ensure!(
        failed == 0,
        "{failed} cases failed. {summary}: {}",
        unreached.join(" ")
    );
    ensure!(unreached.is_empty(), "{summary}: {}", unreached.join(" "));
    ensure!(
        100 * proved.len() >= LEAST_PERCENT_PROVED * rules.len(),
        "under {LEAST_PERCENT_PROVED}%: {summary}"
    );
    Ok(summary)
}

fn run(part: Part, options: &Options) -> Result<String> {
    let mut cases = cases()?;
    if let Some(only) = &options.only {
        cases.retain(|text| text.contains(only));
        ensure!(!cases.is_empty(), "no case holds `{only}`");
    }
    let solver = &options.solver;
    match part {
        Part::Terms => checks::terms(solver),
        Part::Models => checks::models(solver, &cases),
        Part::Analyses => analyses::check(solver),
        Part::Constants => constants::check(&mut Solver::start(solver)?),
        Part::Faults => checks::faults(solver, &cases),
        Part::Floats => floats::check(solver),
        Part::Rules => prove_rules(options, &cases),
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut status = ExitCode::SUCCESS;
    let mut show = |name: &str, outcome: Result<String>| {
        let outcome = outcome.unwrap_or_else(|error| {
            status = ExitCode::FAILURE;
            format!("FAILED: {error:#}")
        });
        println!("{name}: {outcome}");
    };
    match &options.command {
        Some(Command::WriteMutants { directory }) => show("Written", mutants::write(directory)),
        Some(Command::Mutants(chosen)) => show(
            "Mutants",
            cases().and_then(|cases| mutants::run(&options.solver, &cases, chosen)),
        ),
        None => {
            for &part in Part::value_variants() {
                if options.parts.is_empty() || options.parts.contains(&part) {
                    show(&format!("{part:?}"), run(part, &options));
                }
            }
        }
    }
    status
}
