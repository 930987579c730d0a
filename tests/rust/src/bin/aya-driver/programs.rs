//! Loading, attaching and running each kind of program.

use std::fmt::Write;
use std::fs::File;

use anyhow::{Context, Result, bail};
use aya::maps::{Map, SockHash, SockMap};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::uprobe::UProbeScope;
use aya::programs::{CgroupAttachMode, CgroupSkbAttachType, Program, TestRun, TestRunOptions};
use aya::{Btf, Ebpf};

use crate::{events, hex, packets};

/// Those that need a function of the kernel are loaded when they are attached.
pub fn load_untyped(ebpf: &mut Ebpf) -> Result<()> {
    macro_rules! load {
        ($program:expr, $($kind:ident)*) => {
            match $program {
                $(Program::$kind(it) => it.load(),)*
                Program::BtfTracePoint(_) | Program::FEntry(_) | Program::FExit(_) | Program::Lsm(_) => Ok(()),
                other => bail!("cannot load {:?}", other.prog_type()),
            }
        };
    }
    for (name, program) in ebpf.programs_mut() {
        let outcome = load!(program,
            CgroupDevice CgroupSkb CgroupSock CgroupSockAddr CgroupSockopt CgroupSysctl FlowDissector
            KProbe PerfEvent RawTracePoint SchedClassifier SkLookup SkMsg SkReuseport SkSkb SockOps
            SocketFilter TracePoint UProbe Xdp);
        outcome.with_context(|| format!("cannot load {name}"))?;
    }
    Ok(())
}

pub fn attach(ebpf: &mut Ebpf, name: &str, target: &str, kernel: &Btf) -> Result<()> {
    let sockets = match ebpf.map(target) {
        Some(map @ Map::SockMap(_)) => Some(SockMap::try_from(map)?.fd().try_clone()?),
        Some(map) => Some(SockHash::<_, u64>::try_from(map)?.fd().try_clone()?),
        None => None,
    };
    let sockets = sockets.context("no map of sockets");
    let (cgroup, mode) = (File::open("/sys/fs/cgroup")?, CgroupAttachMode::Single);
    let program = ebpf.program_mut(name);
    Ok(
        match program.with_context(|| format!("no program {name}"))? {
            Program::BtfTracePoint(it) => {
                it.load(target, kernel).and_then(|()| it.attach().map(drop))
            }
            Program::FEntry(it) => it.load(target, kernel).and_then(|()| it.attach().map(drop)),
            Program::FExit(it) => it.load(target, kernel).and_then(|()| it.attach().map(drop)),
            Program::Lsm(it) => it.load(target, kernel).and_then(|()| it.attach().map(drop)),
            Program::CgroupDevice(it) => it.attach(cgroup, mode).map(drop),
            Program::CgroupSock(it) => it.attach(cgroup, mode).map(drop),
            Program::CgroupSockAddr(it) => it.attach(cgroup, mode).map(drop),
            Program::CgroupSockopt(it) => it.attach(cgroup, mode).map(drop),
            Program::CgroupSysctl(it) => it.attach(cgroup, mode).map(drop),
            Program::SockOps(it) => it.attach(cgroup, mode).map(drop),
            Program::CgroupSkb(it) => {
                let direction = match target {
                    "ingress" => CgroupSkbAttachType::Ingress,
                    _ => CgroupSkbAttachType::Egress,
                };
                it.attach(cgroup, direction, mode).map(drop)
            }
            Program::SkMsg(it) => it.attach(&sockets?).map(drop),
            Program::SkSkb(it) => it.attach(&sockets?).map(drop),
            Program::SkLookup(it) => it.attach(File::open("/proc/self/ns/net")?).map(drop),
            Program::KProbe(it) => it.attach(target, 0).map(drop),
            Program::RawTracePoint(it) => it.attach(target).map(drop),
            Program::TracePoint(it) => {
                let (category, event) = target.split_once('/').context("no category")?;
                it.attach(category, event).map(drop)
            }
            Program::UProbe(it) => {
                let driver = std::env::current_exe()?;
                it.attach(events::TRACED, driver, UProbeScope::AllProcesses)
                    .map(drop)
            }
            Program::PerfEvent(it) => {
                let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
                let scope = PerfEventScope::AllProcessesOneCpu { cpu: 0 };
                it.attach(clock, scope, SamplePolicy::Frequency(200), false)
                    .map(drop)
            }
            other => bail!("cannot attach {:?}", other.prog_type()),
        }?,
    )
}

/// Runs a program on each packet, and shows what comes out where it differs.
pub fn run(ebpf: &Ebpf, name: &str, out: &mut String) -> Result<()> {
    let program = ebpf.program(name);
    let program = program.with_context(|| format!("no program {name}"))?;
    for (label, packet) in packets::all() {
        let mut after = [0; 256];
        let options = TestRunOptions {
            data_in: Some(&packet),
            data_out: Some(&mut after),
            ..TestRunOptions::new()
        };
        let result = match program {
            Program::Xdp(it) => it.test_run(options),
            Program::SchedClassifier(it) => it.test_run(options),
            Program::SocketFilter(it) => it.test_run(options),
            Program::FlowDissector(it) => it.test_run(options),
            other => bail!("cannot run {:?}", other.prog_type()),
        };
        let result = result.context(label)?;
        let after = &after[..result.data_size_out as usize];
        write!(out, "{label}: {}", result.return_value as i32)?;
        // The kernel blanks a socket filter's Ethernet header.
        if after != packet && !matches!(program, Program::SocketFilter(_)) {
            write!(out, " {}", hex(after))?;
        }
        writeln!(out)?;
    }
    Ok(())
}
