//! `clif-bpf verify --libbpf`, for what aya cannot load.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use cranelift_bpf::CompiledModule;
use libbpf_rs::{ObjectBuilder, PrintLevel};

use super::log::Refusal;
use crate::cli::Input;

/// libbpf tells what went wrong only through its one printing function.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

/// Loads the programs in order, until one is refused. Gives what `describe` says of each.
pub fn load(
    file: &Input,
    module: &CompiledModule,
    describe: impl Fn(&str, BorrowedFd) -> String,
) -> Result<Vec<String>> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, warning| {
        if let Ok(mut warnings) = WARNINGS.lock() {
            warnings.push_str(&warning);
        }
    })));
    let opened = ObjectBuilder::default().open_memory(&file.emit(module)?);
    let error = match opened.and_then(|object| object.load()) {
        Ok(object) => {
            let loaded = object.progs().filter(|program| program.autoload());
            return Ok(loaded
                .map(|it| describe(&it.name().to_string_lossy(), it.as_fd()))
                .collect());
        }
        Err(error) => error,
    };
    let warnings = WARNINGS
        .lock()
        .map(|warnings| warnings.clone())
        .unwrap_or_default();
    Err(match refused_program(&warnings) {
        Some((program, log)) => Refusal::new(file, module, program, log.into(), &error).into(),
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
