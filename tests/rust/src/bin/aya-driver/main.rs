//! Runs in a guest: `aya-driver SCRIPT OBJECT [SCRIPT OBJECT]...`
//!
//! For each pair it loads the object with aya, obeys the script's lines that begin with `>`, and
//! writes the commands and all that they caused to `OBJECT.txt`.

mod events;
mod maps;
mod packets;
mod programs;

use std::fmt::Write;
use std::sync::{Arc, Mutex};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use aya::{Btf, EbpfLoader};
use aya_log::EbpfLogger;

use crate::maps::Maps;

fn main() -> Result<()> {
    // It must never load a program into the kernel of the machine that runs the tests.
    ensure!(
        env::var_os("BPF_GUEST").is_some(),
        "this runs only in a guest"
    );

    let kernel = Btf::from_sys_fs()?;
    let paths: Vec<_> = env::args().skip(1).collect();
    let scripts = paths.iter().step_by(2).map(fs::read_to_string);
    let scripts = scripts.collect::<Result<Vec<_>, _>>()?;
    // A new loader reads the kernel's types, which takes long under emulation.
    let mut plain = EbpfLoader::new();
    for (script, object) in scripts.iter().zip(paths.iter().skip(1).step_by(2)) {
        let commands = script.lines().filter_map(|line| line.strip_prefix("> "));
        let commands: Vec<Vec<_>> = commands.map(|line| line.split(' ').collect()).collect();
        let mut transcript = String::new();
        let outcome = load(&commands, &fs::read(object)?, &mut plain)
            .and_then(|ebpf| obey(&commands, ebpf, &kernel, &mut transcript));
        if let Err(error) = outcome {
            writeln!(transcript, "error: {error:#}")?;
        }
        fs::write(format!("{object}.txt"), transcript)?;
    }
    Ok(())
}

fn load(commands: &[Vec<&str>], object: &[u8], plain: &mut EbpfLoader) -> Result<aya::Ebpf> {
    let (mut globals, mut sizes) = (Vec::new(), Vec::new());
    for command in commands {
        match command[..] {
            ["global", name, value] => globals.push((name, bytes(value)?)),
            ["entries", map, count] => sizes.push((map, count.parse()?)),
            _ => {}
        }
    }
    if globals.is_empty() && sizes.is_empty() {
        return Ok(plain.load(object)?);
    }
    let mut loader = EbpfLoader::new();
    for (name, value) in &globals {
        loader.override_global(name, &value[..], true);
    }
    for (map, count) in sizes {
        loader.map_max_entries(map, count);
    }
    Ok(loader.load(object)?)
}

fn obey(commands: &[Vec<&str>], mut ebpf: aya::Ebpf, kernel: &Btf, out: &mut String) -> Result<()> {
    programs::load_untyped(&mut ebpf)?;
    let maps = Maps::of(&ebpf)?;
    let records = Lines::default();
    let readers = maps.readers(&records)?;
    let logger = (ebpf.map("AYA_LOGS").is_some())
        .then(|| EbpfLogger::init_with_logger(&mut ebpf, records.clone()));
    let mut logger = logger.transpose()?;

    for command in commands {
        writeln!(out, "> {}", command.join(" "))?;
        match command[..] {
            ["global" | "entries", ..] => {}
            ["set", map, key, value] => maps.set(map, &bytes(key)?, &bytes(value)?)?,
            ["link", map, key, target] => maps.link(map, &bytes(key)?, target, &ebpf)?,
            ["unpin", map] => fs::remove_file(format!("/sys/fs/bpf/{map}"))?,
            ["attach", name] => programs::attach(&mut ebpf, name, "", kernel)?,
            ["attach", name, target] => programs::attach(&mut ebpf, name, target, kernel)?,
            ["run", name] => programs::run(&ebpf, name, out)?,
            ["trace"] => events::read_trace(out)?,
            _ => writeln!(out, "{}", events::cause(command)?)?,
        }
        readers.iter().try_for_each(|read| read())?;
        logger.iter_mut().for_each(EbpfLogger::flush);
        out.push_str(&records.take());
    }
    drop(ebpf);
    maps.describe(out)
}

/// Records and log messages, in the order in which they were read.
#[derive(Clone, Default)]
struct Lines(Arc<Mutex<String>>);

impl Lines {
    fn push(&self, line: String) {
        *self.0.lock().unwrap() += &(line + "\n");
    }

    fn take(&self) -> String {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.push(format!(
            "{} {}: {}",
            record.level(),
            record.target(),
            record.args()
        ));
    }

    fn flush(&self) {}
}

fn bytes(digits: &str) -> Result<Vec<u8>> {
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else {
        bail!("`{digits}` has an odd number of digits");
    };
    let byte = |pair: &[u8; 2]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let bytes = pairs.iter().map(byte).collect::<Option<_>>();
    bytes.with_context(|| format!("`{digits}` is not hexadecimal"))
}

/// A long run of zeros at the end is counted.
fn hex(bytes: &[u8]) -> String {
    let zeros = bytes.iter().rev().take_while(|&&byte| byte == 0).count();
    let digits = |bytes: &[u8]| String::from_iter(bytes.iter().map(|it| format!("{it:02x}")));
    match zeros {
        ..16 => digits(bytes),
        _ => digits(&bytes[..bytes.len() - zeros]) + &format!(" and {zeros} zeros"),
    }
}
