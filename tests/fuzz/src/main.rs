//! Runs a range of seeds, and prints each failure, shrunk, as a filetest.

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Parser;
use fuzz::{Verdict, check, filetest, generate, shrink};

/// Compares the backend with Cranelift's interpreter on random functions.
#[derive(Parser)]
struct Options {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 5000)]
    count: u64,
    /// How many failures of each kind to shrink and print. The rest are only counted.
    #[arg(long, default_value_t = 3)]
    show: u64,
    /// Print each case as a filetest, and run none.
    #[arg(long)]
    print: bool,
}

const PROGRESS_EVERY: u64 = 50_000;

fn main() -> ExitCode {
    let options = Options::parse();
    let mut failures: BTreeMap<String, u64> = BTreeMap::new();
    let (mut agreed, mut too_large, mut results, mut traps) = (0, 0, 0, 0);
    for done in 1..=options.count {
        let seed = options.seed.wrapping_add(done - 1);
        let case = generate(seed);
        if options.print {
            println!(";; seed {seed}\n{}", filetest(&case));
            continue;
        }
        match check(&case) {
            Verdict::Agreed { returned, trapped } => {
                (agreed, results, traps) = (agreed + 1, results + returned, traps + trapped)
            }
            Verdict::TooLarge => too_large += 1,
            Verdict::Failed(failure) => {
                let count = failures.entry(failure.kind.clone()).or_default();
                *count += 1;
                if *count <= options.show {
                    let (case, failure) = shrink(case, failure);
                    println!(
                        ";; seed {seed}: {}\n{}",
                        failure.message.replace('\n', "\n;; "),
                        filetest(&case)
                    );
                }
            }
        }
        if done == options.count || done.is_multiple_of(PROGRESS_EVERY) {
            let failed: u64 = failures.values().sum();
            eprintln!(
                "{done} cases: {agreed} agreed ({results} results, {traps} traps), {too_large} too large, {failed} failed"
            );
        }
    }
    for (kind, count) in &failures {
        eprintln!("{count} of: {kind}");
    }
    if failures.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
