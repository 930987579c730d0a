//! `clif-bpf verify --libbpf`, for what aya cannot load.

use std::sync::Mutex;

use anyhow::{Result, anyhow};
use libbpf_rs::{ObjectBuilder, PrintLevel};

use super::log::Refusal;
use crate::ClifFile;

/// libbpf tells what went wrong only through its one printing function.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

/// Loads the programs in order, until one is refused.
pub fn load(file: &ClifFile, elf: &[u8]) -> Result<()> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, warning| {
        if let Ok(mut warnings) = WARNINGS.lock() {
            warnings.push_str(&warning);
        }
    })));
    let Err(error) = ObjectBuilder::default()
        .open_memory(elf)
        .and_then(|object| object.load())
    else {
        return Ok(());
    };
    let warnings = WARNINGS
        .lock()
        .map(|warnings| warnings.clone())
        .unwrap_or_default();
    Err(match refused_program(&warnings) {
        Some((program, log)) => Refusal::new(file, program, log.into(), &error).into(),
        None => anyhow!(
            "{}: libbpf cannot load this: {error}\n{}",
            file.name(),
            warnings.trim_end()
        ),
    })
}

fn refused_program(warnings: &str) -> Option<(&str, &str)> {
    let (before, after) = warnings.split_once("': -- BEGIN PROG LOAD LOG --\n")?;
    Some((
        before.rsplit_once('\'')?.1,
        after.split_once("-- END PROG LOAD LOG --")?.0,
    ))
}
