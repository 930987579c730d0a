//! The command line: bpf-linker's, and a few options of our own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use clap::{ArgAction, Args, Parser, ValueEnum};
use cranelift_bpf::{Arch, Endianness, KernelVersion, Target};

/// Link LLVM bitcode into a BPF object.
#[derive(Parser)]
#[command(name = "clif-bpf-linker", version, args_override_self = true)]
#[command(
    after_help = "@FILE stands for the arguments in FILE, one a line. bpf-linker's options that only \
                  tune LLVM are accepted, and do nothing."
)]
pub struct Arguments {
    /// Files of bitcode, and archives of them
    #[arg(required = true)]
    pub inputs: Vec<PathBuf>,
    /// Where to write
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value = "obj")]
    pub emit: Emit,
    /// Keep these symbols, and what they reach
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    export: Vec<String>,
    /// Keep the symbols that this file names, one a line
    #[arg(long, value_name = "FILE")]
    export_symbols: Vec<PathBuf>,
    /// bpfel or bpfeb, alone or as the start of a triple [default: the inputs']
    #[arg(long, value_name = "TRIPLE", value_parser = byte_order)]
    target: Option<Endianness>,
    /// The level of the instruction set. `generic` is v3, or all that --kernel has, and `probe` asks the running kernel
    #[arg(long, default_value = "generic", value_parser = ["generic", "probe", "v1", "v2", "v3", "v4"])]
    cpu: String,
    /// Use all that this release of Linux has
    #[arg(long, value_name = "X.Y")]
    kernel: Option<KernelVersion>,
    /// The machine whose JIT will run the code: x86_64, arm64, riscv64, s390x, ppc64 or loongarch64
    #[arg(long, value_name = "NAME")]
    arch: Option<Arch>,
    /// Add a check that traps before each access that the verifier would not see to be safe
    #[arg(long)]
    pub guards: bool,
    /// Inline every function that is not exported
    #[arg(long)]
    pub ignore_inline_never: bool,
    /// Fail if there is any warning
    #[arg(long)]
    pub deny_warnings: bool,
    #[arg(long, hide = true)]
    dump_module: Option<PathBuf>,
    #[command(flatten)]
    _ignored: Ignored,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Emit {
    /// An ELF object
    Obj,
    /// Assembly text
    Asm,
    /// The functions as Cranelift IR, before any optimisation
    Clif,
}

/// The code is always optimised, and the object always has BTF, since its maps need it.
#[derive(Args)]
struct Ignored {
    #[arg(short = 'O', hide = true, value_parser = ["0", "1", "2", "3", "s", "z"])]
    optimisation: Option<String>,
    #[arg(short = 'L', hide = true)]
    directories: Vec<PathBuf>,
    #[arg(long, hide = true)]
    btf: bool,
    #[arg(long, hide = true)]
    debug: bool,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    cpu_features: Option<String>,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    llvm_args: Option<String>,
    #[arg(long, hide = true)]
    unroll_loops: bool,
    #[arg(long, hide = true)]
    allow_bpf_trap: bool,
    #[arg(long, hide = true)]
    disable_expand_memcpy_in_order: bool,
    #[arg(long, hide = true)]
    disable_memory_builtins: bool,
    #[arg(long, hide = true, action = ArgAction::Set)]
    fatal_errors: Option<bool>,
    #[arg(long, hide = true)]
    log_level: Option<String>,
    #[arg(long, hide = true)]
    log_file: Option<PathBuf>,
}

fn byte_order(triple: &str) -> Result<Endianness> {
    Ok(match triple.split('-').next() {
        Some("bpfel") => Endianness::Little,
        Some("bpfeb") => Endianness::Big,
        Some("bpf") if cfg!(target_endian = "big") => Endianness::Big,
        Some("bpf") => Endianness::Little,
        _ => bail!("it is neither bpfel nor bpfeb"),
    })
}

fn text(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// rustc puts a backslash before each space and backslash in a file of arguments.
fn unescaped(line: &str) -> OsString {
    let parts = line.split(r"\\").map(|part| part.replace(r"\ ", " "));
    parts.collect::<Vec<_>>().join(r"\").into()
}

impl Arguments {
    /// Ends the process if the call is wrong, or asks for help.
    pub fn of_process() -> Result<Self> {
        let mut words = Vec::new();
        for word in env::args_os() {
            match word.to_str().and_then(|word| word.strip_prefix('@')) {
                Some(path) => words.extend(
                    text(path.as_ref())?
                        .lines()
                        .filter(|it| !it.is_empty())
                        .map(unescaped),
                ),
                None => words.push(word),
            }
        }
        let arguments = Self::parse_from(words);
        if arguments.dump_module.is_some() {
            bail!("--dump-module is not supported, since there is no LLVM module: use --emit clif");
        }
        if let Ok(output) = arguments.output.canonicalize()
            && (arguments.inputs.iter()).any(|it| it.canonicalize().is_ok_and(|it| it == output))
        {
            bail!("the output {} is an input", arguments.output.display());
        }
        Ok(arguments)
    }

    pub fn exports(&self) -> Result<Vec<String>> {
        let mut names = self.export.clone();
        for path in &self.export_symbols {
            names.extend(text(path)?.split_whitespace().map(String::from));
        }
        Ok(names)
    }

    pub fn target(&self, of_inputs: Option<Endianness>) -> Result<Target> {
        let named = self.kernel.map(Target::for_kernel);
        let target = match (self.cpu.as_str(), named) {
            ("generic", _) => named.unwrap_or_default(),
            ("probe", Some(_)) => bail!("--cpu probe and --kernel both choose a kernel"),
            ("probe", None) => running_kernel()?,
            (level, Some(named)) => named.limited_to(level.parse()?),
            (level, None) => Target::for_cpu(level.parse()?),
        };
        let target = self.arch.map_or(target, |arch| target.with_arch(arch));
        let order = self.target.or(of_inputs);
        Ok(order.map_or(target, |order| target.with_endianness(order)))
    }
}

fn running_kernel() -> Result<Target> {
    #[cfg(target_os = "linux")]
    return cranelift_bpf::probe_target().context("--cpu probe cannot ask the kernel");
    #[cfg(not(target_os = "linux"))]
    bail!("--cpu probe needs Linux")
}
