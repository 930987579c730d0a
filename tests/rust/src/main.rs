//! Links the programs in `programs`, runs them under aya in the guests, and checks what they do.
//!
//! docs/internals/testing.md describes it.

mod example;
mod link;
mod measure;
mod scripts;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use guest::Kernel;

use crate::link::{Linker, Program};

const KERNELS: [Kernel; 2] = [Kernel::V6_1, Kernel::V6_12];

#[derive(Parser)]
struct Options {
    /// Take only the programs with one of these in their names, and leave out the example
    names: Vec<String>,
    /// The linker to test [default: the one that was built with this]
    #[arg(long)]
    linker: Option<PathBuf>,
    /// A build of bpf-linker, to be checked in the same way and measured against
    #[arg(long)]
    peer: Option<PathBuf>,
    /// Rewrite the scripts with what the peer's objects do
    #[arg(long, requires = "peer")]
    bless: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let ours = options
        .linker
        .map_or_else(|| guest::built("clif-bpf-linker"), Ok)?;
    let ours = Linker::ours(&ours)?;
    let peer = options.peer.as_deref().map(Linker::peer).transpose()?;
    let mut programs = Program::build_all()?;
    let is_whole = options.names.is_empty();
    programs.retain(|it| is_whole || options.names.iter().any(|name| it.name.contains(name)));
    ensure!(!programs.is_empty(), "no program has such a name");

    if let (Some(peer), true) = (&peer, options.bless) {
        scripts::bless(&programs, peer)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut failures = Vec::new();
    let firewall = thread::scope(|scope| {
        let firewall = is_whole.then(|| scope.spawn(|| example::build(&ours)));
        for linker in [Some(&ours), peer.as_ref()].into_iter().flatten() {
            failures.extend(scripts::check(&programs, linker)?);
        }
        anyhow::Ok(firewall.map(|it| it.join().expect("no panic")))
    })?;
    if let Some(firewall) = firewall {
        let outcome = firewall.and_then(|binary| in_each_guest(|it| example::run(it, &binary)));
        failures.extend(outcome.err().map(|error| format!("the example: {error:#}")));
        failures.extend(
            example::check_messages(&ours)
                .err()
                .map(|error| format!("{error:#}")),
        );
    }
    if let Some(peer) = &peer {
        failures.extend(measure::compare(&programs, &ours, peer)?);
    }

    failures.iter().for_each(|it| println!("FAILED {it}"));
    println!("{} programs, {} failures", programs.len(), failures.len());
    Ok(ExitCode::from(u8::from(!failures.is_empty())))
}

fn in_each_guest<T: Send>(task: impl Fn(Kernel) -> Result<T> + Sync) -> Result<Vec<T>> {
    let task = &task;
    thread::scope(|scope| {
        let threads = KERNELS.map(|kernel| scope.spawn(move || task(kernel)));
        let outcomes = threads.into_iter().map(|it| it.join().expect("no panic"));
        outcomes.collect()
    })
}

/// A path below `tests/rust`.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path below `target/rust`.
fn product(path: &str) -> Result<PathBuf> {
    let mut directory = std::env::current_exe()?;
    directory.pop();
    Ok(directory.with_file_name("rust").join(path))
}

/// Runs a command that must succeed, and gives its standard error.
fn complete(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {name}"))?;
    let messages = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(
        output.status.success(),
        "{name} failed, with {}:\n{messages}",
        output.status
    );
    Ok(messages)
}
