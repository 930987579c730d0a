//! `clif-bpf run`

mod engine;
mod fill;
pub mod maps;
mod progress;
mod report;
mod value;
mod verdict;

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail};
use clap::Args;
use cranelift_bpf::btf::Btf;
use cranelift_bpf::{CompiledModule, Endianness};
use object::{Object, ObjectSection};

use super::output::{self, STDOUT_FAILED};
use super::{Input, TargetArgs, Warnings, WrongCall, capture, kernel};
use crate::test::{Interpreter, PacketKind};
use crate::{Call, Garbage, WRAPPER};
#[cfg(target_os = "linux")]
pub use engine::Account;
pub use engine::Engine;
pub use fill::Fill;
use maps::Contents;
use progress::Progress;
use report::{Outcome, Report, Style};
use verdict::Verdict;

#[derive(Args)]
pub struct Run {
    /// The .clif file, or LLVM bitcode
    file: PathBuf,
    /// The function's arguments, or captures for an XDP program, a tc program or a socket filter.
    /// A capture is pcap or pcapng, perhaps gzipped, and - is standard input
    #[arg(allow_negative_numbers = true, value_name = "ARGUMENT")]
    arguments: Vec<String>,
    /// The function to run [default: the only program, or else the only function]
    #[arg(short, long, value_name = "NAME")]
    function: Option<String>,
    /// Run in this machine's kernel, not in the interpreter. Nothing is attached
    #[arg(long)]
    in_kernel: bool,
    /// First set a variable, as NAME=VALUE, or a map's entry, as MAP[KEY]=VALUE
    #[arg(long, value_name = "ASSIGNMENT")]
    set: Vec<String>,
    /// First set data and maps from a TOML or JSON file, such as the output of --json
    #[arg(long, value_name = "FILE")]
    fill: Vec<PathBuf>,
    /// Apply CO-RE for the kernel with this BTF, such as /sys/kernel/btf/vmlinux
    #[arg(long, value_name = "FILE", conflicts_with = "in_kernel")]
    btf: Option<PathBuf>,
    /// Write the packets that are not dropped, as the program left them, to this pcap file
    #[arg(short, long, value_name = "OUT")]
    write: Option<PathBuf>,
    /// Write the dropped packets too
    #[arg(long, requires = "write")]
    write_dropped: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    warnings: Warnings,
}

const GARBAGE: Garbage = Garbage::BOTH[0];

enum Task {
    Captures(PacketKind),
    Program(Call),
    /// It goes through the wrapper, which takes any signature and can tell a trap.
    Function(Call),
}

impl Run {
    pub fn run(self) -> Result<()> {
        let (mut file, mut options) = Input::read(&self.file, &self.target, &self.warnings)?;
        if self.in_kernel {
            kernel::prepare(&mut file, &mut options)?;
        } else {
            options.source_name = Some(file.name().into());
            options.keeps_lines_apart = true;
        }
        let name = self.chosen(&file).map_err(WrongCall)?;
        let task = self.task(&file, name)?;
        self.check_destination(&task).map_err(WrongCall)?;
        let module = match task {
            Task::Function(_) => file.compile_wrapper(name, &options)?,
            _ => file.compile(Some(name), &options)?,
        };
        self.warnings.report_module(&file, &module);
        let kernel_types = self.kernel_types(&module)?;
        self.warnings.check()?;
        let endianness = options.config.endianness;
        let fill = self.fill(&module, endianness)?;

        let interpreter = || -> Result<_> {
            let instance = match &kernel_types {
                Some(types) => module.interpreter_for(types)?,
                None => module.interpreter()?,
            };
            let mut interpreter =
                Interpreter::of(file.as_clif(), instance, GARBAGE).map_err(Error::msg)?;
            interpreter.instance.machine().settings_mut().records_path = self.style.trace;
            fill.set_variables(&mut interpreter.instance)?;
            fill.set_entries(&mut interpreter)?;
            Ok(interpreter)
        };
        let engine = || -> Result<Box<dyn Engine>> {
            match self.in_kernel {
                true => kernel::load(&file, &module, &fill),
                false => Ok(Box::new(interpreter()?)),
            }
        };
        let mut report = Report::new(self.style);
        let (mut engine, ending): (Box<dyn Engine>, _) = match task {
            Task::Captures(kind) => {
                let mut engine = engine()?;
                self.run_captures(&mut *engine, name, kind, &mut report)?;
                (engine, None)
            }
            Task::Program(call) => {
                let mut interpreter = interpreter()?;
                let ending = interpreter.call_directly(&call);
                (Box::new(interpreter), Some(ending))
            }
            Task::Function(call) => {
                let (mut engine, mut packet) = (engine()?, call.packet(GARBAGE));
                let verdict = engine.run_packet(WRAPPER, PacketKind::Xdp, &mut packet)?;
                (engine, Some(call.ending(verdict, &packet)))
            }
        };
        match ending.transpose().map_err(Error::msg)? {
            Some(ending) => report.call(&ending, &engine.account()),
            None => report.summary(),
        }
        .context(STDOUT_FAILED)?;
        let contents = Contents::read(&module, &mut *engine, endianness)?;
        report.finish(&contents).context(STDOUT_FAILED)
    }

    fn task(&self, file: &Input, name: &str) -> Result<Task> {
        let call = file.call(name, &self.arguments).map_err(WrongCall);
        let Some((_, section)) = file.programs().into_iter().find(|it| it.0 == name) else {
            return Ok(Task::Function(call?));
        };
        match PacketKind::of_section(section) {
            // A socket filter also takes a number for its context, as other programs do.
            Some(PacketKind::Socket) if call.is_ok() && !self.in_kernel => Ok(Task::Program(call?)),
            Some(_) if self.arguments.is_empty() => bail!(WrongCall(format!(
                "`%{name}` runs over packets: give it a pcap file"
            ))),
            Some(kind) => Ok(Task::Captures(kind)),
            None if self.in_kernel => {
                bail!("of the program types, --in-kernel runs only XDP, tc and socket filters")
            }
            None => Ok(Task::Program(call?)),
        }
    }

    fn check_destination(&self, task: &Task) -> Result<(), String> {
        let Some(path) = &self.write else {
            return Ok(());
        };
        let captures = self.arguments.iter().map(|name| match name.as_str() {
            "-" => Path::new("/dev/stdin"),
            name => Path::new(name),
        });
        let files = [&self.file].into_iter().chain(&self.fill).chain(&self.btf);
        let mut inputs = files.map(PathBuf::as_path).chain(captures);
        if !matches!(task, Task::Captures(_)) {
            Err("--write needs a program that runs over packets".into())
        } else if inputs.any(|input| output::is_same_file(path, input)) {
            Err(format!("the output {} is an input file", path.display()))
        } else if path.as_os_str() == "-" || output::is_stdout(path) {
            Err("the verdicts go to standard output: give --write another file".into())
        } else {
            Ok(())
        }
    }

    fn kernel_types(&self, module: &CompiledModule) -> Result<Option<Btf>> {
        if self.btf.is_none() && !self.in_kernel && module.has_core_relocations() {
            self.warnings.report(format_args!(
                "{}: CO-RE values are those of its own types, not a kernel's; use --btf FILE",
                self.file.display()
            ));
        }
        let read = |path: &PathBuf| read_btf(path).with_context(|| path.display().to_string());
        self.btf.as_ref().map(read).transpose()
    }

    fn fill<'a>(&self, module: &'a CompiledModule, endianness: Endianness) -> Result<Fill<'a>> {
        let mut fill = Fill::new(module, endianness);
        for path in &self.fill {
            (fill.add_file(path)).with_context(|| path.display().to_string())?;
        }
        for text in &self.set {
            (fill.add_assignment(text)).map_err(|e| WrongCall(format!("--set {text}: {e:#}")))?;
        }
        Ok(fill)
    }

    fn run_captures(
        &self,
        engine: &mut dyn Engine,
        program: &str,
        kind: PacketKind,
        report: &mut Report,
    ) -> Result<()> {
        let mut writer = self
            .write
            .as_deref()
            .map(capture::Writer::create)
            .transpose()?;
        for path in self.arguments.iter().map(Path::new) {
            let name = capture::name(path);
            if self.arguments.len() > 1 {
                report.capture(&name).context(STDOUT_FAILED)?;
            }
            let mut progress = Progress::start();
            let (before, mut cut, mut first_cut) = (report.packets, 0u64, None);
            capture::for_each_frame(path, |mut frame| {
                let number = report.packets + 1;
                if frame.missing > 0 {
                    cut += 1;
                    first_cut.get_or_insert(number);
                }
                let result = engine.run_packet(program, kind, &mut frame.data);
                let result = result.with_context(|| match frame.missing {
                    0 => format!("packet {number}"),
                    _ => format!("packet {number}, which the snap length cut short"),
                })?;
                let verdict = Verdict::new(kind, result);
                let is_trimmed = kind == PacketKind::Socket
                    && (1..frame.data.len()).contains(&(result as usize));
                if is_trimmed {
                    frame.missing = frame
                        .missing
                        .saturating_add(frame.data.len() as u32 - result);
                    frame.data.truncate(result as usize);
                }
                let outcome = Outcome {
                    capture: &name,
                    result,
                    verdict,
                    length: frame.data.len(),
                    is_trimmed,
                    account: engine.account(),
                };
                report.packet(outcome).context(STDOUT_FAILED)?;
                if !report.is_watched {
                    progress.show(&name, number - before);
                }
                match &mut writer {
                    Some(writer) if self.write_dropped || !verdict.drops() => writer.write(&frame),
                    _ => Ok(()),
                }
            })?;
            drop(progress);
            report.flush().context(STDOUT_FAILED)?;
            if let Some(first) = first_cut {
                self.warnings.report(format_args!(
                    "{name}: the snap length cut {cut} of {} packets short, first packet {first}; \
                     the program saw only the captured bytes",
                    report.packets - before
                ));
            }
        }
        self.warnings.check()?;
        writer.map_or(Ok(()), capture::Writer::finish)
    }

    fn chosen<'a>(&'a self, file: &'a Input) -> Result<&'a str, String> {
        let programs: Vec<_> = file.programs().into_iter().map(|(name, _)| name).collect();
        let functions = file.function_names();
        let named = self
            .function
            .as_deref()
            .map(|name| name.trim_start_matches('%'));
        match (named, &programs[..], &functions[..]) {
            (Some(name), ..) if functions.contains(&name) => Ok(name),
            (None, &[name], _) | (None, _, &[name]) => Ok(name),
            _ => Err(format!(
                "--function must name one of: {}",
                functions.join(", ")
            )),
        }
    }
}

/// Bare BTF, or that of an ELF file such as `vmlinux`.
fn read_btf(path: &Path) -> Result<Btf> {
    let bytes = std::fs::read(path)?;
    if !bytes.starts_with(&object::elf::ELFMAG) {
        return Ok(Btf::parse(&bytes)?);
    }
    let elf = object::File::parse(&*bytes)?;
    let section = elf
        .section_by_name(".BTF")
        .context("it has no .BTF section")?;
    Ok(Btf::parse(section.data()?)?)
}
