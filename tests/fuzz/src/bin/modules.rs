//! Runs a range of seeds through the generator of modules, and prints each failure, shrunk.

use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::Parser;
use fuzz::Verdict;
use fuzz::modules::{Variant, check, clif_file, generate, report, shrink};

/// Compares random modules with an oracle, and with themselves.
#[derive(Parser)]
struct Options {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 10_000)]
    count: u64,
    /// How many failures of each kind to shrink and print. The rest get one line each.
    #[arg(long, default_value_t = 3)]
    show: u64,
    /// Build each module in every way, and not only in one or two.
    #[arg(long)]
    every_variant: bool,
    /// Build each module only with its variables in slots, and with a runtime library.
    #[arg(long, conflicts_with = "every_variant")]
    plain: bool,
    /// Print each module as a `.clif` file, and run none.
    #[arg(long)]
    print: bool,
}

const PROGRESS_EVERY: u64 = 20_000;

#[derive(Default)]
struct Totals {
    agreed: u64,
    results: usize,
    traps: usize,
    too_large: u64,
    failures: BTreeMap<String, u64>,
}

impl Totals {
    /// Builds the variants of one module, until one fails.
    fn run(&mut self, seed: u64, options: &Options) {
        let case = generate(seed);
        let variants = match options.every_variant {
            _ if options.plain => vec![Variant::Plain],
            true => [&[Variant::AsGenerated][..], &Variant::OTHERS].concat(),
            false => Variant::for_seed(seed),
        };
        for variant in variants {
            match check(&case, variant).expect("a generated case is defined") {
                Verdict::Agreed { returned, trapped } => {
                    self.agreed += 1;
                    self.results += returned;
                    self.traps += trapped;
                }
                Verdict::TooLarge => self.too_large += 1,
                Verdict::Failed(failure) => {
                    println!(";; seed {seed}: {}", failure.kind);
                    let count = self.failures.entry(failure.kind.clone()).or_default();
                    *count += 1;
                    if *count <= options.show {
                        let (case, failure) = shrink(case, variant, failure);
                        println!("{}", report(&case, variant, &failure));
                    }
                    return;
                }
            }
        }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut totals = Totals::default();
    for done in 1..=options.count {
        let seed = options.seed.wrapping_add(done - 1);
        if options.print {
            let text = clif_file(&generate(seed), Variant::AsGenerated);
            println!(";; seed {seed}\n{text}");
            continue;
        }
        totals.run(seed, &options);
        if done == options.count || done.is_multiple_of(PROGRESS_EVERY) {
            eprintln!(
                "{done} modules: {} builds agreed ({} results, {} traps), {} too large, {} failed",
                totals.agreed,
                totals.results,
                totals.traps,
                totals.too_large,
                totals.failures.values().sum::<u64>()
            );
        }
    }
    for (kind, count) in &totals.failures {
        eprintln!("{count} of: {kind}");
    }
    if totals.failures.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
