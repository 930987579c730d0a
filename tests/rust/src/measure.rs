//! Time, memory and slots, beside the peer's.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::complete;
use crate::link::{Linker, Program};

const RUNS: usize = 2;

/// Each figure's name, and the most that ours may be of the peer's.
const FIGURES: [(&str, f64); 3] = [("time", 1. / 20.), ("memory", 0.25), ("slots", 0.95)];

/// Prints a table, and gives the goals that are missed.
pub fn compare(programs: &[Program], ours: &Linker, peer: &Linker) -> Result<Vec<String>> {
    let print = |name: &str, ours: [f64; 3], peers: [f64; 3]| {
        let ([time, memory, slots], [t, m, s]) = (ours, peers);
        println!("{name:20} {time:7.1} {t:7.0} {memory:7.1} {m:7.1} {slots:7.0} {s:7.0}");
    };
    println!(
        "\n{:20} {:>15} {:>15} {:>15}",
        "ours and the peer's", "ms", "MiB", "slots"
    );
    let (mut rows, mut totals) = (Vec::new(), [[0.; 3]; 2]);
    for program in programs.iter().filter(|it| !it.is_beyond_peer()) {
        let row = [figures(program, ours)?, figures(program, peer)?];
        print(&program.name, row[0], row[1]);
        for (total, figure) in totals.as_flattened_mut().iter_mut().zip(row.as_flattened()) {
            *total += figure;
        }
        rows.push(row);
    }
    print("total", totals[0], totals[1]);

    let mut misses = Vec::new();
    for (index, (name, goal)) in FIGURES.into_iter().enumerate() {
        let ratios = rows.iter().map(|[ours, peers]| ours[index] / peers[index]);
        let mean = (ratios.clone().map(f64::ln).sum::<f64>() / rows.len() as f64).exp();
        let (total, worst) = (
            totals[0][index] / totals[1][index],
            ratios.fold(0., f64::max),
        );
        let line = format!(
            "{name}: {total:.3} in total, {mean:.3} by geometric mean, {worst:.3} at worst; the goal is {goal}"
        );
        println!("{line}");
        misses.extend((total.max(mean) > goal).then_some(line));
    }
    Ok(misses)
}

fn figures(program: &Program, linker: &Linker) -> Result<[f64; 3]> {
    let mut command = linker.command(program)?;
    let mut milliseconds = f64::MAX;
    for _ in 0..RUNS {
        let start = Instant::now();
        complete(&mut command)?;
        milliseconds = milliseconds.min(start.elapsed().as_secs_f64() * 1e3);
    }
    // A child's peak includes its parent's, so a small process must start it.
    let mut timed = Command::new("/usr/bin/time");
    timed
        .args(["-f", "%M"])
        .arg(command.get_program())
        .args(command.get_args());
    let messages = complete(&mut timed)?;
    let kibibytes: f64 = messages.lines().last().context("no figure")?.parse()?;
    let slots = slots(&std::fs::read(linker.object(program)?)?)?;
    Ok([milliseconds, kibibytes / 1024., slots as f64])
}

/// What aya gives the kernel: each program with the functions that it reaches. bpf-linker's
/// objects also hold functions that nothing calls.
fn slots(elf: &[u8]) -> Result<usize> {
    let mut object = aya_obj::Object::parse(elf)?;
    let sections = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    object.relocate_calls(&sections)?;
    let functions = object
        .programs
        .values()
        .map(|it| &object.functions[&it.function_key()]);
    Ok(functions.map(|it| it.instructions.len()).sum())
}
