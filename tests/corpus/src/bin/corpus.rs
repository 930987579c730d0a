//! `tests/run corpus`: see `docs/internals/corpus.md`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use corpus::case::{self, Case, Form, Options};
use corpus::check::{self, KERNELS, Row, Verdict};
use corpus::ratios::Ratios;
use corpus::totals::Totals;
use corpus::{baseline, cache_directory, inspect, page, results, selftests, size, timing};
use cranelift_bpf::Cpu;
use guest::{Kernel, Log};

/// Imports, compiles, loads and runs real programs beside llc's objects.
#[derive(Parser)]
struct Arguments {
    /// A folder of .bc or .ll files [default: the kernel's selftests]
    folder: Option<PathBuf>,
    /// Take IR that is not optimised, and compare with `opt -O2` and llc
    #[arg(long, global = true)]
    plain: bool,
    /// Only these modules
    #[arg(long, global = true, value_delimiter = ',', value_name = "NAMES")]
    only: Vec<String>,
    /// Only the fixed part that CI checks, whose figures must not have grown
    #[arg(long, global = true, conflicts_with = "only")]
    fixed: bool,
    /// Record the figures of the fixed part, and do nothing else
    #[arg(long, requires = "fixed")]
    bless: bool,
    /// Put the results into docs/internals/corpus.md
    #[arg(long, conflicts_with_all = ["folder", "only", "fixed", "cpu", "unoptimised"])]
    write_docs: bool,
    /// The level for both compilers [default: v3, and for `size` v4 too]. The newest kernel always gets v4
    #[arg(long, global = true)]
    cpu: Option<Cpu>,
    /// Compile with opt_level=none
    #[arg(long, global = true)]
    unoptimised: bool,
    /// Only this kernel [default: 6.12, 6.1 and the newest, and for `show` none]
    #[arg(long, global = true, value_parser = parse_kernel)]
    kernel: Option<Kernel>,
    #[command(subcommand)]
    command: Option<Command>,
}

impl Arguments {
    fn form(&self) -> Form {
        if self.plain {
            Form::Plain
        } else {
            Form::Optimised
        }
    }
}

#[derive(Subcommand)]
enum Command {
    /// Write one module's IR, CLIF, passes, assembly and, with --kernel, verifier logs into a folder
    Show {
        name: String,
        /// Log every state of the verifier, not only the path that it refuses
        #[arg(long)]
        full_log: bool,
    },
    /// Print slots and stack against llc, with no guest
    Size,
    /// Time the reader and the backend, for a profiler
    Time {
        /// How often to compile each module
        #[arg(long, default_value_t = 5)]
        runs: usize,
    },
}

fn parse_kernel(text: &str) -> Result<Kernel> {
    match Kernel::X86
        .into_iter()
        .find(|kernel| kernel.to_string() == text)
    {
        Some(kernel) => Ok(kernel),
        None => bail!("use one of 5.10, 6.1, 6.12 and newest"),
    }
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let form = arguments.form();
    let names = match &arguments.command {
        Some(Command::Show { name, .. }) => vec![name.clone()],
        _ if arguments.fixed => baseline::names(form)?,
        _ => arguments.only.clone(),
    };
    let folder = match &arguments.folder {
        Some(folder) => folder.clone(),
        None => selftests::build(form, &names)?,
    };
    let cases = case::cases(&folder, form, &names)?;
    let options = Options {
        optimise: !arguments.unoptimised,
        ..Options::new(arguments.cpu.unwrap_or(Cpu::V3))
    };
    let verified = Options {
        verify: true,
        ..options
    };

    match arguments.command {
        Some(Command::Show { ref name, full_log }) => {
            let folder = cache_directory().join("show").join(name);
            let log = if full_log { Log::Full } else { Log::Stats };
            println!("{}", folder.display());
            inspect::write(
                &cases[0],
                verified,
                arguments.kernel.map(|kernel| (kernel, log)),
                &folder,
            )?;
        }
        Some(Command::Size) => size::report(
            &cases,
            &arguments.cpu.map_or(size::LEVELS.to_vec(), |cpu| vec![cpu]),
        )?,
        Some(Command::Time { runs }) => time(&cases, options, runs)?,
        None if arguments.bless => baseline::bless(&cases, verified, form)?,
        None => return check(&cases, verified, &arguments),
    }
    Ok(ExitCode::SUCCESS)
}

fn check(cases: &[Case], options: Options, arguments: &Arguments) -> Result<ExitCode> {
    let kernels = arguments
        .kernel
        .map_or(KERNELS.to_vec(), |kernel| vec![kernel]);
    let rows = check::run(cases, options, &kernels)?;
    if arguments.write_docs {
        let command = if arguments.plain {
            "corpus --plain"
        } else {
            "corpus"
        };
        page::write_figures("corpus.md", command, &results::markdown(&rows)?)?;
    }
    let is_whole = arguments.folder.is_none() && !arguments.fixed && arguments.only.is_empty();
    let mut misses: Vec<_> = rows.iter().flat_map(Row::failures).collect();

    for row in &rows {
        let is_required = arguments.fixed || (is_whole && selftests::LARGE.contains(&&*row.name));
        if is_required && !row.is_imported {
            misses.push(format!("{} is not imported", row.name));
        }
        // A broken guest must not pass by refusing both objects.
        if arguments.fixed
            && let (Kernel::V6_12, verdict @ Verdict::NotFromLlc(_)) = &row.verdicts[0]
        {
            misses.push(format!("{} is {verdict}", row.name));
        }
    }
    let imported = Totals::of(&rows, Kernel::V6_12).imported;
    if is_whole && kernels.contains(&Kernel::V6_12) && imported < selftests::LEAST_IMPORTED {
        misses.push(format!("only {imported} modules are imported"));
    }
    let loaded: Vec<_> = rows.iter().filter(|row| row.loads()).collect();
    let warned: Vec<_> = loaded
        .iter()
        .filter_map(|row| Some((&row.name, row.warnings.first()?)))
        .collect();
    for (name, warning) in &warned {
        println!("warned: {name}: {:?}: {}", warning.kind, warning.message);
    }
    if is_whole && 100 * warned.len() > loaded.len() {
        misses.push(format!(
            "{} of the {} modules that load get a warning",
            warned.len(),
            loaded.len()
        ));
    }
    if arguments.fixed {
        misses.extend(baseline::check(cases, &rows, arguments.form())?);
    }
    for miss in &misses {
        println!("missed: {miss}");
    }
    let totals: Vec<_> = kernels
        .iter()
        .map(|&kernel| format!("{kernel}: {}", Totals::of(&rows, kernel)))
        .collect();
    println!(
        "{} modules; {}; {} missed",
        cases.len(),
        totals.join("; "),
        misses.len()
    );
    Ok(if misses.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn time(cases: &[Case], options: Options, runs: usize) -> Result<()> {
    let (mut times, mut total) = (Ratios::default(), 0.0);
    for case in cases {
        let bitcode = case.input()?;
        if let Some(Ok(sizes)) = size::measure(case, &bitcode, options)? {
            let time = timing::microseconds(timing::ours(runs, &bitcode, options)?);
            let reading = timing::microseconds(timing::reading(runs, &bitcode, options)?);
            let (name, slots) = (&case.name, sizes.slots.0);
            println!(
                "{name:<40} {slots:>6} slots {time:>10.1} µs, after {reading:>10.1} µs of reading"
            );
            times.add(&case.name, time, 1.0);
            total += time;
        }
    }
    println!(
        "geometric mean {:.1} µs, total {:.1} ms, over {} modules",
        times.mean(),
        total / 1e3,
        times.count()
    );
    Ok(())
}
