//! Compiles a one-line probe, and streams its events through a ring buffer with libbpf-rs.

mod compile;
mod probe;

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use cranelift_bpf::btf::Btf;
use libbpf_rs::{ObjectBuilder, RingBufferBuilder};

use crate::probe::{Field, Probe};

/// Prints a line each time that a probe fires.
///
/// A probe is `KIND:TARGET [if FIELD OP CONSTANT [and ...]] print FIELD...`. The kinds are
/// kprobe, kretprobe, uprobe, uretprobe and tracepoint. The fields are pid, uid, comm, arg0 and so
/// on, result, and members of the current task. For example:
///
/// tracer 'tracepoint:sched_process_exec if uid == 0 print pid comm task->real_parent->tgid'
#[derive(Parser)]
struct Arguments {
    /// The probe.
    probe: String,
    /// Stop after this many events.
    #[arg(long)]
    count: Option<u64>,
    /// Write the object to this file, and do not load it.
    #[arg(long, conflicts_with = "load")]
    save: Option<PathBuf>,
    /// Load an object that was saved for the same probe, on any kernel.
    #[arg(long)]
    load: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let probe = Probe::parse(&arguments.probe)?;
    let object = match &arguments.load {
        Some(path) => fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => {
            let kernel = fs::read("/sys/kernel/btf/vmlinux").context("the kernel has no BTF")?;
            compile::compile(&probe, Btf::parse(&kernel)?)?
        }
    };
    match arguments.save {
        Some(path) => Ok(fs::write(path, object)?),
        None => trace(&probe, &object, arguments.count.unwrap_or(u64::MAX)),
    }
}

fn trace(probe: &Probe, object: &[u8], count: u64) -> Result<()> {
    let object = ObjectBuilder::default().open_memory(object)?.load()?;
    let events = object.maps().next().context("the object has no map")?;
    let remaining = Cell::new(count);
    let mut ring = RingBufferBuilder::new();
    ring.add(&events, |event| {
        if let Some(fewer) = remaining.get().checked_sub(1) {
            println!("{}", describe(probe, event));
            remaining.set(fewer);
        }
        0
    })?;
    let ring = ring.build()?;

    let program = object
        .progs_mut()
        .next()
        .context("the object has no program")?;
    let _link = program.attach()?;
    println!("tracing {}", probe.section);
    while remaining.get() > 0 {
        ring.poll(Duration::from_secs(1))?;
    }
    Ok(())
}

fn describe(probe: &Probe, mut event: &[u8]) -> String {
    let fields = probe.outputs.iter().map_while(|(name, field)| {
        let bytes = event.split_off(..field.bytes())?;
        Some(match field {
            Field::Comm => format!("{name}={}", bytes.split(|&b| b == 0).next()?.escape_ascii()),
            Field::Number(_) => format!("{name}={}", i64::from_ne_bytes(*bytes.first_chunk()?)),
        })
    });
    fields.collect::<Vec<_>>().join(" ")
}
