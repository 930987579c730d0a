//! `clif-bpf verify` and `run --in-kernel`: loading into the running kernel with aya.

#[cfg(feature = "libbpf")]
mod libbpf;
mod log;
mod map_access;
mod trial;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::programs::{Program, ProgramError, TestRun, TestRunOptions};
use aya::{Btf, Ebpf, EbpfLoader};
use cranelift_bpf::{CompiledModule, Map};

use super::output::{print, report};
use super::run::maps::Entry;
use super::run::{Account, Engine, Fill};
use super::{Input, Verify, WrongCall};
use crate::Options;
use crate::test::PacketKind;
use log::Refusal;
use trial::map_entries;
pub use trial::prepare;

/// The kernel's test run may grow a packet to a page.
const PAGE_BYTES: usize = 4096;
const MOST_PROCESSED: u32 = 1_000_000;
const MOST_STACK: u32 = 512;
const ETHERNET_HEADER_BYTES: usize = 14;

/// Whether every program was accepted.
pub fn verify(command: &Verify) -> Result<bool> {
    let (mut file, mut options) = Input::read(&command.file, &command.target, &command.warnings)?;
    let lack = file.as_clif().map_or(
        "no function has a section",
        |_| "the header has no `programs`",
    );
    ensure!(!file.programs().is_empty(), "{}: {lack}", file.name());
    let compile = |file: &Input, options: &Options| {
        let module = file.compile(None, options)?;
        command.warnings.report_module(file, &module);
        command.warnings.check().map(|()| module)
    };
    let tell = |name: &str, outcome: Result<Vec<String>>| match outcome {
        Ok(costs) => print(format_args!("{name}: accepted\n{}", costs.join("\n"))).map(|()| true),
        Err(error) => {
            if let Some(refusal) = error.downcast_ref::<Refusal>().filter(|_| command.log) {
                report(&refusal.log);
            }
            report(format_args!("error: {error:#}"));
            Ok(false)
        }
    };

    #[cfg(feature = "libbpf")]
    if command.libbpf {
        trial::prepare_for_any_loader(&mut file, &mut options)?;
        let module = compile(&file, &options)?;
        let names = Vec::from_iter(file.programs().into_iter().map(|(name, _)| name));
        return tell(
            &names.join(", "),
            libbpf::load(&file, &module, |name, program| cost(&module, name, program)),
        );
    }
    if command.libbpf {
        bail!(WrongCall(
            "this clif-bpf was built without `--features libbpf`".into()
        ));
    }

    prepare(&mut file, &mut options)?;
    let module = compile(&file, &options)?;
    let mut object = open(&file, &module, &mut EbpfLoader::new())?;
    let mut all_accepted = true;
    for (name, section) in module.programs() {
        let loaded = load_program(&file, &module, &mut object, name, section).and_then(|()| {
            let program = object.program(name).context("aya has lost the program")?;
            Ok(vec![cost(&module, name, program.fd()?.as_fd())])
        });
        all_accepted &= tell(name, loaded)?;
    }
    Ok(all_accepted)
}

/// How near a loaded program is to the kernel's limits.
fn cost(module: &CompiledModule, name: &str, program: BorrowedFd) -> String {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", program.as_raw_fd()));
    let count = (info.iter().flat_map(|it| it.lines()))
        .find_map(|line| line.strip_prefix("verified_insns:"));
    let processed = match count {
        Some(count) => format!(
            "processed {} of {MOST_PROCESSED} instructions",
            count.trim()
        ),
        None => "processed instructions are counted from Linux 5.16, with /proc mounted".into(),
    };
    let stack = module.function(name).map_or(0, |it| it.stack_depth);
    format!("  {name}: {processed}; stack {stack} of {MOST_STACK} bytes")
}

pub fn load(file: &Input, module: &CompiledModule, fill: &Fill) -> Result<Box<dyn Engine>> {
    // aya freezes read-only data as it opens the object.
    let mut loader = EbpfLoader::new();
    for (_, variables) in fill.sections().filter(|(map, _)| map.frozen) {
        for (name, bytes) in variables {
            loader.override_global(name, bytes, true);
        }
    }
    let mut object = open(file, module, &mut loader)?;
    for (map, _) in fill.sections().filter(|(map, _)| !map.frozen) {
        let entry = Entry {
            key: vec![0; 4],
            cpu: None,
            value: map.contents.clone().unwrap_or_default(),
        };
        (object.set(map, &entry)).with_context(|| format!("cannot set `{}`", map.name))?;
    }
    fill.set_entries(&mut object)?;
    for (name, section) in module.programs() {
        load_program(file, module, &mut object, name, section)?;
    }
    for (map, index, name) in map_entries(file)? {
        let entry = match object.program(&name) {
            Some(program) => program.fd()?.as_fd(),
            None => map_access::descriptor(&object, &name)?,
        };
        map_access::set_entry(
            map_access::descriptor(&object, &map)?,
            index,
            entry.as_raw_fd(),
        )
        .with_context(|| format!("cannot put `{name}` in the map `{map}`"))?;
    }
    Ok(Box::new(object))
}

fn open(file: &Input, module: &CompiledModule, loader: &mut EbpfLoader) -> Result<Ebpf> {
    let elf = file.emit(module)?;
    loader
        .allow_unsupported_maps()
        .load(&elf)
        .map_err(|error| explained(&error, file.name()))
}

/// aya's messages repeat their causes, and do not tell of privilege.
fn explained(error: &(dyn std::error::Error + 'static), subject: &str) -> anyhow::Error {
    let mut message = format!("{subject}: aya cannot load this");
    for cause in anyhow::Chain::new(error) {
        if !message.contains(&cause.to_string()) {
            message += &format!(": {cause}");
        }
        if cause
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.raw_os_error() == Some(libc::EPERM))
        {
            message += ". Loading needs root, or CAP_BPF and the program type's own capability";
        }
    }
    anyhow!(message)
}

fn load_program(
    file: &Input,
    module: &CompiledModule,
    object: &mut Ebpf,
    name: &str,
    section: &str,
) -> Result<()> {
    let hook = section.split_once('/').map_or("", |(_, hook)| hook);
    let types = || Btf::from_sys_fs().context("cannot read the kernel's BTF");
    let result = match object.program_mut(name) {
        Some(Program::CgroupDevice(program)) => program.load(),
        Some(Program::CgroupSkb(program)) => program.load(),
        Some(Program::CgroupSock(program)) => program.load(),
        Some(Program::CgroupSockAddr(program)) => program.load(),
        Some(Program::CgroupSockopt(program)) => program.load(),
        Some(Program::CgroupSysctl(program)) => program.load(),
        Some(Program::FlowDissector(program)) => program.load(),
        Some(Program::KProbe(program)) => program.load(),
        Some(Program::LircMode2(program)) => program.load(),
        Some(Program::PerfEvent(program)) => program.load(),
        Some(Program::RawTracePoint(program)) => program.load(),
        Some(Program::ReusePortSocketFilter(program)) => program.load(),
        Some(Program::SchedClassifier(program)) => program.load(),
        Some(Program::SkLookup(program)) => program.load(),
        Some(Program::SkMsg(program)) => program.load(),
        Some(Program::SkReuseport(program)) => program.load(),
        Some(Program::SkSkb(program)) => program.load(),
        Some(Program::SockOps(program)) => program.load(),
        Some(Program::SocketFilter(program)) => program.load(),
        Some(Program::TracePoint(program)) => program.load(),
        Some(Program::UProbe(program)) => program.load(),
        Some(Program::Xdp(program)) => program.load(),
        Some(Program::BtfTracePoint(program)) => program.load(hook, &types()?),
        Some(Program::FEntry(program)) => program.load(hook, &types()?),
        Some(Program::FExit(program)) => program.load(hook, &types()?),
        Some(Program::Iter(program)) => program.load(hook, &types()?),
        Some(Program::Lsm(program)) => program.load(hook, &types()?),
        Some(Program::LsmCgroup(program)) => program.load(hook, &types()?),
        Some(Program::Extension(_)) | None => {
            bail!(
                "{}: `%{name}`, in the section {section}, cannot be loaded on its own",
                file.name()
            )
        }
    };
    result.map_err(|error| match error {
        ProgramError::LoadError {
            io_error,
            verifier_log,
        } => match verifier_log.to_string() {
            log if log.is_empty() => explained(&io_error, &format!("{}: `%{name}`", file.name())),
            log => Refusal::new(file, module, name, log, &io_error).into(),
        },
        error => explained(&error, &format!("{}: `%{name}`", file.name())),
    })
}

impl Engine for Ebpf {
    fn run_packet(&mut self, program: &str, kind: PacketKind, packet: &mut Vec<u8>) -> Result<u32> {
        ensure!(
            packet.len() >= ETHERNET_HEADER_BYTES,
            "the kernel runs no packet shorter than an Ethernet header"
        );
        // The test run takes the Ethernet header from a socket filter, and a raw socket does not.
        let doubled = (kind == PacketKind::Socket)
            .then(|| [&packet[..ETHERNET_HEADER_BYTES], packet].concat());
        let mut output = vec![0; packet.len() + PAGE_BYTES];
        let options = TestRunOptions {
            data_in: Some(doubled.as_ref().unwrap_or(packet)),
            data_out: Some(&mut output),
            ..Default::default()
        };
        let result = match self.program(program) {
            Some(Program::Xdp(program)) => program.test_run(options),
            Some(Program::SchedClassifier(program)) => program.test_run(options),
            Some(Program::SocketFilter(program)) => program.test_run(options),
            _ => bail!("`%{program}` does not run on packets"),
        };
        let result = result
            .with_context(|| format!("the kernel cannot run these {} bytes", packet.len()))?;
        if doubled.is_none() {
            output.truncate(result.data_size_out as usize);
            *packet = output;
        }
        Ok(result.return_value)
    }

    fn entries(&mut self, map: &Map) -> Result<Option<Vec<Entry>>> {
        map_access::entries(self, map)
            .with_context(|| format!("cannot read the map `{}`", map.name))
    }

    fn set(&mut self, map: &Map, entry: &Entry) -> Result<()> {
        map_access::set(self, map, entry)
    }

    /// The kernel tells no lines, and prints to its own trace buffer.
    fn account(&mut self) -> Account {
        Account::default()
    }
}
