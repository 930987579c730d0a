//! The `; run:` lines of our filetests, and for `runtests_in_guests` those of Cranelift's runtests.
//!
//! A wrapper reads each argument from a packet, so the verifier knows none of them and must accept
//! the whole function.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use clif_bpf::{ClifFile, Config, Ending, Garbage, Options, RunLine, WRAPPER};
use cranelift_bpf::CompiledModule;
use cranelift_bpf::interpreter::Packet;
use guest::{Guest, Input, Kernel, Refusal, program_type};
use kernel_tests::Flat;

/// The functions that no kernel should load, each with its reason.
const REFUSED: &str = include_str!("refused.txt");

const CONFIRMS_REFUSALS: [&str; 3] = ["6.1 v3", "6.12 v4", "6.12 v3 none"];

/// The levels of each kernel. Between them, they have each CPU level and both optimisation levels.
fn configs(guest: &Guest) -> Vec<Config> {
    let levels: &[&str] = match guest.kernel() {
        Kernel::V5_10 => &["v3"],
        Kernel::V6_1 => &["v1", "v2 none", "v3"],
        Kernel::V6_12 => &["v3 none", "v4"],
        Kernel::Newest => &["v4 none"],
        Kernel::S390x => &["v3"],
    };
    let config = |level: &&str| {
        let (level, mut config) = (
            level.parse::<Config>().unwrap(),
            kernel_tests::config(guest),
        );
        (config.cpu, config.optimise) = (level.cpu, level.optimise);
        config
    };
    levels.iter().map(config).collect()
}

#[derive(Default)]
struct Tally {
    /// How many run lines came to each end.
    lines: BTreeMap<&'static str, usize>,
    failures: Vec<String>,
    refused: BTreeSet<String>,
}

const PASSED: &str = "passed";

impl Tally {
    fn count(&mut self, end: &'static str, lines: usize) {
        *self.lines.entry(end).or_default() += lines;
    }

    fn run_file(&mut self, guest: &Guest, config: Config, name: &str, file: &ClifFile) {
        let mut by_function = BTreeMap::<String, Vec<RunLine>>::new();
        // The interpreter's tests report the lines that cannot be read.
        for line in file.run_lines().into_iter().flatten() {
            if line.applies_to(&config) {
                let function = line.call().function().to_owned();
                by_function.entry(function).or_default().push(line);
            }
        }
        for (function, lines) in by_function {
            let place = format!("{name} %{function}");
            let is_listed = listed().any(|listed| listed == place);
            if file.programs().any(|(name, _)| name == function) {
                self.count("call a program, which cannot be wrapped", lines.len());
                continue;
            } else if is_listed && !CONFIRMS_REFUSALS.contains(&config.to_string().as_str()) {
                // A refusal can take a million instructions, so it is not sought everywhere.
                self.count("are listed as refused", lines.len());
                continue;
            }
            let Err(error) = self.run_function(guest, config, file, &lines) else {
                continue;
            };
            if error
                .downcast_ref()
                .is_some_and(clif_bpf::Error::is_unsupported)
            {
                self.count("are unsupported", lines.len());
            } else if error.to_string().contains("needs Linux") {
                self.count("need a newer kernel", lines.len());
            } else if guest.kernel() == Kernel::S390x
                && error
                    .downcast_ref()
                    .is_some_and(|refusal: &Refusal| refusal.reason().contains("non-JITed"))
            {
                self.count("need a JIT, which this guest lacks", lines.len());
            } else if let Some(cranelift_bpf::Error::Link { .. }) = error.downcast_ref() {
                self.count("call a function that no kernel has", lines.len());
            } else if error.is::<Refusal>() && is_listed {
                self.count("are listed as refused", lines.len());
                self.refused.insert(place);
            } else {
                let reason = error.downcast_ref().map(Refusal::reason);
                let reason =
                    reason.map_or(format!("{error:#}"), |reason| format!("refused: {reason}"));
                self.failures.push(format!("[{config}] {place}: {reason}"));
            }
        }
    }

    fn run_function(
        &mut self,
        guest: &Guest,
        config: Config,
        file: &ClifFile,
        lines: &[RunLine],
    ) -> Result<()> {
        let mut options = Options::from(config);
        options.source_name = None;
        let module = file.compile_wrapper(lines[0].call().function(), &options)?;
        let load = || Flat::load(guest, &module, WRAPPER, program_type::XDP);
        let has_state = module.maps().iter().any(|map| !map.frozen);
        let mut flat = load()?;
        for (index, line) in lines.iter().enumerate() {
            if has_state && index > 0 {
                flat = load()?;
            }
            let packet = line.call().packet(Garbage::BOTH[index % 2]);
            let output = flat.program.run(&Input::packet(&packet))?;
            let ending = line.call().ending(output.value, &output.packet);
            let ending = ending.map_err(anyhow::Error::msg)?;
            match line.judge(&ending) {
                Ok(()) => self.count(PASSED, 1),
                Err(_)
                    if guest.kernel().is_big_endian()
                        && ending == interpret(&module, line, packet)? =>
                {
                    self.count("assume little-endian memory, and match the interpreter", 1);
                }
                Err(cause) => return Err(anyhow!("line {}: {cause}", line.line())),
            }
        }
        Ok(())
    }
}

fn interpret(module: &CompiledModule, line: &RunLine, packet: Vec<u8>) -> Result<Ending> {
    let mut packet = Packet::new(packet);
    let verdict = module.interpreter()?.run_xdp(WRAPPER, &mut packet)?;
    line.call()
        .ending(verdict, &packet.data)
        .map_err(anyhow::Error::msg)
}

fn listed() -> impl Iterator<Item = &'static str> {
    REFUSED
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Writes past the test harness, which hides what a passing test prints.
#[allow(clippy::explicit_write, reason = "the harness captures `eprintln!`")]
fn report(line: &str) {
    writeln!(std::io::stderr(), "{line}").unwrap();
}

pub fn run_suite(directory: &Path, least_passed: usize) -> Result<()> {
    let suite = directory
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    let mut files = Vec::new();
    for path in kernel_tests::clif_files(directory)? {
        let name = Path::new(&suite).join(path.strip_prefix(directory)?);
        files.push((name.display().to_string(), ClifFile::read(&path)?));
    }
    let (mut failures, mut refused) = (Vec::new(), BTreeSet::new());
    for kernel in Kernel::X86.into_iter().chain([Kernel::S390x]) {
        for config in configs(kernel.guest()) {
            let mut tally = Tally::default();
            for (name, file) in &files {
                tally.run_file(kernel.guest(), config, name, file);
            }
            let ends = tally
                .lines
                .iter()
                .map(|(end, lines)| format!("{lines} {end}"));
            report(&format!(
                "{suite} [{config}]: {}",
                Vec::from_iter(ends).join("; ")
            ));
            if tally.lines.get(PASSED) < Some(&least_passed) {
                failures.push(format!("[{config}] fewer than {least_passed} lines passed"));
            }
            failures.extend(tally.failures);
            refused.extend(tally.refused);
        }
    }
    let stale = listed().filter(|place| place.starts_with(&suite) && !refused.contains(*place));
    failures.extend(stale.map(|place| format!("{place} is in refused.txt, but loads")));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn filetests() -> Result<()> {
    run_suite(&kernel_tests::in_repository("tests/filetests"), 2000)
}
