//! Loading objects with aya.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail};
use aya::programs::{CgroupAttachMode, Program, ProgramError, XdpMode};
use aya::{Btf, Ebpf, EbpfLoader};
use guest::{LoadOptions, Refusal, aya_map_data};
use libbpf_rs::ObjectBuilder;

pub struct Object {
    ebpf: Ebpf,
    /// By program: what follows the first slash in its section's name. aya does not keep it.
    targets: HashMap<String, String>,
}

pub fn load(elf: &[u8], options: &LoadOptions) -> Result<Object, Refusal> {
    attempt(elf, options).map_err(|error| match error.downcast_ref() {
        Some(ProgramError::LoadError {
            io_error,
            verifier_log,
        }) => Refusal {
            message: io_error.to_string(),
            log: verifier_log.to_string(),
        },
        _ => Refusal {
            message: format!("{error:#}"),
            log: String::new(),
        },
    })
}

fn attempt(elf: &[u8], options: &LoadOptions) -> Result<Object> {
    let mut loader = EbpfLoader::new();
    loader.default_map_pin_directory("/sys/fs/bpf");
    for (name, bytes) in &options.globals {
        loader.override_global(name, &bytes[..], true);
    }
    let mut ebpf = loader.load(elf)?;

    let mut targets = HashMap::new();
    for program in ObjectBuilder::default().open_memory(elf)?.progs() {
        let section = program.section().to_string_lossy();
        let (_, target) = section.split_once('/').unwrap_or_default();
        targets.insert(program.name().display().to_string(), target.to_owned());
    }
    for (name, program) in ebpf.programs_mut() {
        if options.wants(name) {
            load_program(program, targets.get(name).map_or("", String::as_str))?;
        }
    }
    Ok(Object { ebpf, targets })
}

fn load_program(program: &mut Program, target: &str) -> Result<()> {
    Ok(match program {
        Program::CgroupSkb(program) => program.load(),
        Program::CgroupSock(program) => program.load(),
        Program::CgroupSockAddr(program) => program.load(),
        Program::KProbe(program) => program.load(),
        Program::PerfEvent(program) => program.load(),
        Program::RawTracePoint(program) => program.load(),
        Program::SchedClassifier(program) => program.load(),
        Program::SocketFilter(program) => program.load(),
        Program::TracePoint(program) => program.load(),
        Program::UProbe(program) => program.load(),
        Program::Xdp(program) => program.load(),
        Program::BtfTracePoint(program) => program.load(target, &Btf::from_sys_fs()?),
        Program::FEntry(program) => program.load(target, &Btf::from_sys_fs()?),
        Program::FExit(program) => program.load(target, &Btf::from_sys_fs()?),
        Program::Lsm(program) => program.load(target, &Btf::from_sys_fs()?),
        other => bail!("the agent cannot load {:?} with aya", other.prog_type()),
    }?)
}

impl crate::Object for Object {
    fn programs(&self) -> Vec<(String, i32, String)> {
        let programs = self.ebpf.programs();
        programs
            .filter_map(|(name, program)| {
                let fd = program.fd().ok()?.as_fd().as_raw_fd();
                Some((name.to_owned(), fd, String::new()))
            })
            .collect()
    }

    fn maps(&self) -> Vec<(String, i32)> {
        let maps = self.ebpf.maps();
        maps.map(|(name, map)| (name.to_owned(), aya_map_data(map).fd().as_fd().as_raw_fd()))
            .collect()
    }

    fn attach(&mut self, name: &str) -> Result<()> {
        let program = self.ebpf.program_mut(name).zip(self.targets.get(name));
        let (program, target) = program.with_context(|| format!("no program {name}"))?;
        Ok(match program {
            Program::BtfTracePoint(program) => program.attach().map(drop),
            Program::FEntry(program) => program.attach().map(drop),
            Program::FExit(program) => program.attach().map(drop),
            Program::Lsm(program) => program.attach().map(drop),
            Program::KProbe(program) => program.attach(target, 0).map(drop),
            Program::RawTracePoint(program) => program.attach(target).map(drop),
            Program::TracePoint(program) => {
                let (category, event) = target.split_once('/').context("no category")?;
                program.attach(category, event).map(drop)
            }
            Program::Xdp(program) => {
                let link = program.attach_to_if_index(crate::LOOPBACK as u32, XdpMode::default());
                link.map(drop)
            }
            Program::CgroupSock(program) => {
                let cgroup = File::open(crate::ROOT_CGROUP)?;
                program.attach(cgroup, CgroupAttachMode::Single).map(drop)
            }
            other => bail!("the agent cannot attach {:?} with aya", other.prog_type()),
        }?)
    }
}
