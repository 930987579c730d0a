//! Generates programs that are safe as written, loads them into each guest, compares their results
//! with the interpreter's, and shrinks those that fail.

mod dice;
mod plan;
#[cfg(test)]
mod precision;
mod trial;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;
use std::{fs, thread};

use anyhow::Result;
use clap::Parser;
use guest::{Guest, Kernel};

use plan::{Checks, Plan, Style};
use trial::{Bench, Failure};
use write::write;

/// Loads generated safe programs into Linux guests.
#[derive(Parser)]
struct Arguments {
    /// How many programs to try.
    #[arg(long, default_value_t = 1000)]
    count: u64,
    /// The seed of the first program. The others follow it.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Only the programs with these seeds.
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["seed", "count"])]
    seeds: Vec<u64>,
    /// A kernel to use in place of all four: 5.10, 6.1, 6.12 or newest.
    #[arg(long, value_parser = kernel_named)]
    kernel: Vec<Kernel>,
    /// Give each kernel each program at one CPU and optimisation level, in turn, not at all of them.
    #[arg(long)]
    rotate: bool,
    /// Delete every check, and turn guards on.
    #[arg(long)]
    guards: bool,
    /// Give every program variables in slots, and operations in small functions.
    #[arg(long)]
    plain: bool,
    /// How many failures of each sort to shrink, for each kernel.
    #[arg(long, default_value_t = 2)]
    shrink: u64,
    /// Where shrunk programs go, each with the verifier's log.
    #[arg(long, default_value = "target/safe-programs")]
    output: PathBuf,
    /// Print the programs, and load nothing.
    #[arg(long)]
    print: bool,
}

fn kernel_named(name: &str) -> Result<Kernel, &'static str> {
    let found = Kernel::X86
        .into_iter()
        .find(|kernel| kernel.to_string() == name);
    found.ok_or("there is no such guest")
}

impl Arguments {
    fn seeds(&self) -> Vec<u64> {
        match self.seeds.is_empty() {
            true => (self.seed..).take(self.count as usize).collect(),
            false => self.seeds.clone(),
        }
    }

    fn plan(&self, seed: u64) -> Plan {
        let plan = Plan::new(
            seed,
            if self.guards {
                Checks::Deleted
            } else {
                Checks::AsPlanned
            },
        );
        Plan {
            style: if self.plain {
                Style::Plain(seed)
            } else {
                plan.style
            },
            ..plan
        }
    }
}

fn main() -> Result<ExitCode> {
    let mut arguments = Arguments::parse();
    if arguments.kernel.is_empty() {
        arguments.kernel = Kernel::X86.into();
    }
    if arguments.print {
        for seed in arguments.seeds() {
            println!(";; Seed {seed}\n{}", write(&arguments.plan(seed)));
        }
        return Ok(ExitCode::SUCCESS);
    }
    let arguments = &arguments;
    let failures: Result<u64> = thread::scope(|scope| {
        let spawn = |&kernel| scope.spawn(move || try_kernel(kernel, arguments));
        let threads: Vec<_> = arguments.kernel.iter().map(spawn).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.expect("the generator panicked"))
            .sum()
    });
    Ok(ExitCode::from(u8::from(failures? > 0)))
}

/// Gives the number of programs that failed.
fn try_kernel(kernel: Kernel, arguments: &Arguments) -> Result<u64> {
    let start = Instant::now();
    let guest = Guest::boot(kernel)?;
    let every_config = kernel_tests::configs(&guest);
    let mut bench = Bench::new(&guest);
    let mut sorts = BTreeMap::<String, u64>::new();
    let seeds = arguments.seeds();
    for (done, &seed) in (1..).zip(&seeds) {
        let turn = (seed as usize + 3 * kernel as usize) % every_config.len();
        let configs = match arguments.rotate {
            true => &every_config[turn..=turn],
            false => &every_config[..],
        };
        let plan = arguments.plan(seed);
        let outcome = bench.try_plan(&plan, seed, configs);
        // The other kernels may run on for long, so this is said at once.
        let outcome = outcome.inspect_err(|_| println!("{kernel}: the run ended at seed {seed}"));
        if let Some(failure) = outcome? {
            let count = sorts.entry(failure.sort()).or_default();
            *count += 1;
            if *count <= arguments.shrink {
                let (plan, failure) = shrink(&mut bench, plan, seed, failure)?;
                save(
                    &plan,
                    &failure,
                    arguments.output.join(format!("{seed}-{kernel}")),
                )?;
            } else {
                println!("seed {seed} [{}]: {}", failure.config, failure.reason);
            }
        }
        if done % 1000 == 0 || done == seeds.len() {
            let (failed, seconds) = (sorts.values().sum::<u64>(), start.elapsed().as_secs());
            let Bench {
                loads, processed, ..
            } = bench;
            println!(
                "{kernel}: {done} programs, {failed} failed; {loads} loads, \
                 {processed} instructions verified, {seconds} s"
            );
        }
    }
    for (sort, count) in &sorts {
        println!("{kernel}: {count} of the sort `{sort}`");
    }
    Ok(sorts.values().sum())
}

/// The shortest program that it can find to fail in the same way.
fn shrink(
    bench: &mut Bench,
    mut plan: Plan,
    seed: u64,
    mut failure: Failure,
) -> Result<(Plan, Failure)> {
    let mut tried = HashSet::new();
    loop {
        let length = write(&plan).len();
        let mut smaller = None;
        for candidate in plan.simplifications() {
            let text = write(&candidate);
            if text.len() < length
                && tried.insert(text)
                && let Some(new) = bench.try_plan(&candidate, seed, &[failure.config])?
                && new.sort() == failure.sort()
            {
                smaller = Some((candidate, new));
                break;
            }
        }
        match smaller {
            Some(found) => (plan, failure) = found,
            None => return Ok((plan, failure)),
        }
    }
}

fn save(plan: &Plan, failure: &Failure, stem: PathBuf) -> Result<()> {
    let Failure {
        config,
        reason,
        details,
    } = failure;
    let path = stem.with_added_extension("clif");
    fs::create_dir_all(stem.with_file_name(""))?;
    fs::write(&path, format!(";; [{config}] {reason}\n{}", write(plan)))?;
    fs::write(stem.with_added_extension("log"), details)?;
    println!("{} [{config}]: {reason}", path.display());
    Ok(())
}
