//! Compiles a file of rules to XDP, and loads it with aya.
//!
//! Frames that are not IP pass, and so do those with a VLAN tag. IPv6 extension headers are not
//! followed, so a packet that has one matches no protocol and no port.

mod compile;
mod rules;

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::PerCpuArray;
use aya::programs::{Xdp, XdpMode};
use clap::{Parser, Subcommand};
use cranelift_bpf::{Feature, Target};

use crate::compile::{COUNTERS, PROGRAM, compile};
use crate::rules::Rules;

/// Filters incoming packets by rules such as `drop udp from 10.0.0.0/8 port 53 count dns`.
#[derive(Parser)]
struct Arguments {
    /// The file of rules.
    rules: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Filter an interface until interrupted, and print each counter when it changes.
    Attach { interface: String },
    /// Print the program's assembly.
    Show,
}

fn main() -> Result<()> {
    let Arguments { rules, action } = Arguments::parse();
    let file = rules.display().to_string();
    let text = fs::read_to_string(rules).with_context(|| format!("cannot read {file}"))?;
    let rules = Rules::parse(&file, &text)?;
    match action {
        Action::Attach { interface } => attach(&rules, &interface),
        Action::Show => {
            let compiled = compile(&rules, Target::default())?;
            for function in compiled.functions() {
                println!("{}:\n{}", function.name, compiled.listing(function));
            }
            Ok(())
        }
    }
}

fn attach(rules: &Rules, interface: &str) -> Result<()> {
    let target = cranelift_bpf::probe_target().context("cannot load BPF programs")?;
    let features: Vec<_> = Feature::ALL.iter().filter(|&&f| target.has(f)).collect();
    eprintln!("the kernel has {features:?}");

    let mut object = Ebpf::load(&compile(rules, target)?.emit()?)?;
    let program: &mut Xdp = (object.program_mut(PROGRAM).context("no program")?).try_into()?;
    program.load()?;
    program.attach(interface, XdpMode::default())?;
    println!("filtering {interface}");

    let counters = PerCpuArray::<_, u64>::try_from(object.map(COUNTERS).context("no counters")?)?;
    let mut shown = vec![0; rules.counters.len()];
    loop {
        thread::sleep(Duration::from_millis(500));
        for ((name, shown), index) in rules.counters.iter().zip(&mut shown).zip(0..) {
            let total: u64 = counters.get(&index, 0)?.iter().sum();
            if std::mem::replace(shown, total) != total {
                println!("{name}: {total}");
            }
        }
    }
}
