//! Runs one of the three tools with libbpf-rs.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::Parser;
use cranelift_bpf::CompiledModule;
use cranelift_bpf::btf::{Btf, Datum};
use libbpf_rs::{MapCore, MapFlags, Object, ObjectBuilder, RingBufferBuilder};

/// Traces until it is interrupted.
#[derive(Clone, Copy, Parser)]
enum Tool {
    /// Print each file that is opened
    Opensnoop,
    /// Print each program that is started, with its arguments
    Execsnoop,
    /// Print a histogram, each second, of how long tasks have waited for a CPU
    Runqlat,
}

fn main() -> Result<()> {
    let tool = Tool::parse();
    let kernel = fs::read("/sys/kernel/btf/vmlinux").context("the kernel has no BTF")?;
    let programs = match tool {
        Tool::Opensnoop => snoop::opensnoop::tool,
        Tool::Execsnoop => snoop::execsnoop::tool,
        Tool::Runqlat => snoop::runqlat::tool,
    };
    let compiled = snoop::compile(programs, Btf::parse(&kernel)?)?;
    let object = ObjectBuilder::default()
        .open_memory(&compiled.emit()?)?
        .load()?;
    // Some machines have `openat` and no `open`.
    let (links, failures): (Vec<_>, Vec<_>) =
        (object.progs_mut().map(|it| it.attach())).partition(Result::is_ok);
    if let (true, Some(Err(error))) = (links.is_empty(), failures.into_iter().next()) {
        return Err(error.into());
    }
    println!("tracing");
    match tool {
        Tool::Opensnoop => print_events(&compiled, &object, |event| Some(event.to_string())),
        Tool::Execsnoop => print_events(&compiled, &object, command_line),
        Tool::Runqlat => print_histograms(&object),
    }
}

fn print_events(
    compiled: &CompiledModule,
    object: &Object,
    describe: fn(&Datum) -> Option<String>,
) -> Result<()> {
    let events = object.maps().find(|map| map.name() == "events");
    let (events, mut ring) = (
        events.context("there is no ring buffer")?,
        RingBufferBuilder::new(),
    );
    ring.add(&events, |bytes| {
        let line = compiled
            .decode("event", bytes)
            .ok()
            .as_ref()
            .and_then(describe);
        println!("{}", line.as_deref().unwrap_or("a malformed event"));
        0
    })?;
    let ring = ring.build()?;
    loop {
        ring.poll(Duration::from_secs(1))?;
    }
}

fn command_line(event: &Datum) -> Option<String> {
    let Datum::List(arguments) = event.get("arguments")? else {
        return None;
    };
    let count = usize::try_from(event.get("count")?.as_int()?).ok()?;
    let words = Vec::from_iter(arguments.iter().take(count).map(Datum::to_string));
    let [pid, parent, path] = ["pid", "parent", "path"].map(|name| event.get(name));
    Some(format!(
        "pid {} parent {} {} {}",
        pid?,
        parent?,
        path?,
        words.join(" ")
    ))
}

fn print_histograms(object: &Object) -> Result<()> {
    let mut maps = object.maps();
    let data = maps.find(|map| map.name().to_string_lossy().ends_with(".bss"));
    let data = data.context("there is no global data")?;
    loop {
        thread::sleep(Duration::from_secs(1));
        let bytes = data.lookup(&[0; 4], MapFlags::ANY)?.unwrap_or_default();
        let counts = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u64::from_ne_bytes(word));
        for (slot, count) in counts.enumerate().filter(|&(_, count)| count > 0) {
            println!("under {:>9} us: {count}", 2u64 << slot);
        }
        println!();
    }
}
