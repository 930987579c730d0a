//! The command line.

mod capture;
mod compile;
mod disasm;
mod input;
#[cfg_attr(not(target_os = "linux"), path = "kernel/absent.rs")]
mod kernel;
mod output;
mod run;
mod test;
mod warnings;

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use cranelift_bpf::{Arch, Cpu, Endianness, KernelVersion};

use crate::Config;
use input::Input;
use warnings::Warnings;

/// Compile, test and run Cranelift IR and LLVM bitcode as BPF.
#[derive(Parser)]
#[command(name = "clif-bpf", version)]
#[command(
    after_help = "Exit status: 0 for success, 1 for a refused input or a failed test, 2 for a wrong call."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compile a .clif or .bc file
    Compile(compile::Compile),
    /// Run the `; run:` lines and other checks of .clif files
    Test(test::Test),
    /// Run a function with arguments, or a packet program over captures
    Run(run::Run),
    /// Ask the running kernel's verifier about each program of a .clif or .bc file
    Verify(Verify),
    /// Print the instructions of a BPF object
    Disasm(disasm::Disasm),
}

#[derive(Args)]
struct Verify {
    /// The .clif file, or LLVM bitcode
    file: PathBuf,
    /// Print the verifier's whole log after a refusal
    #[arg(long)]
    log: bool,
    /// Load with libbpf, not aya. This needs the Cargo feature `libbpf`
    #[arg(long)]
    libbpf: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    warnings: Warnings,
}

#[derive(Args)]
#[command(next_help_heading = "Target")]
struct TargetArgs {
    /// The byte order [default: the bitcode's own, or bpfel, or bpfeb for s390x]
    #[arg(long, value_enum)]
    target: Option<Triple>,
    /// The level of the instruction set [default: v3, or all that --kernel has]
    #[arg(long, value_name = "v1|v2|v3|v4")]
    cpu: Option<Cpu>,
    /// Use all that this release of Linux has
    #[arg(long, value_name = "X.Y")]
    kernel: Option<KernelVersion>,
    /// The machine whose JIT will run the code: x86_64, arm64, riscv64, s390x, ppc64 or loongarch64
    #[arg(long, value_name = "NAME")]
    arch: Option<Arch>,
    /// How much to optimise
    #[arg(long, value_enum, default_value = "speed")]
    opt_level: OptLevel,
    /// Add a check that traps before each access that the verifier would not see to be safe
    #[arg(long)]
    guards: bool,
    /// Let a large br_table become a jump table, from Linux 6.19. libbpf loads these, and aya does not
    #[arg(long)]
    jump_tables: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Triple {
    Bpfel,
    Bpfeb,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OptLevel {
    None,
    Speed,
}

impl TargetArgs {
    fn config(&self) -> Config {
        let endianness = match self.target {
            Some(Triple::Bpfel) => Endianness::Little,
            Some(Triple::Bpfeb) => Endianness::Big,
            None => Config::usual_endianness(self.arch),
        };
        Config {
            cpu: self.cpu,
            kernel: self.kernel,
            arch: self.arch,
            endianness,
            optimise: self.opt_level == OptLevel::Speed,
            guards: self.guards,
            jump_tables: self.jump_tables,
        }
    }
}

/// A mistake on the command line that only shows once the files are open.
#[derive(Debug)]
struct WrongCall(String);

impl fmt::Display for WrongCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

/// Runs the tool with the process's arguments.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Compile(command) => command.run().map(|()| true),
        Command::Test(command) => command.run(),
        Command::Run(command) => command.run().map(|()| true),
        Command::Verify(command) => kernel::verify(&command),
        Command::Disasm(command) => command.run().map(|()| true),
    };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            output::report(format_args!("error: {error:#}"));
            ExitCode::from(if error.is::<WrongCall>() { 2 } else { 1 })
        }
    }
}
