//! Cranelift's own execution tests, from the directory `$CLIF_BPF_SUITES/runtests`.
//! None of them assumes little-endian memory, so none is excused for `bpfeb`.

use std::path::{Path, PathBuf};

use clif_bpf::{ClifFile, Config};
use libtest_mimic::{Arguments, Failed, Trial};

const LEAST_PASSES: usize = 10_200;

fn main() {
    let suites = std::env::var_os("CLIF_BPF_SUITES");
    if suites.is_none() {
        eprintln!("Left out: Cranelift's runtests, since CLIF_BPF_SUITES is not set.");
    }
    let directory = PathBuf::from(suites.clone().unwrap_or_default()).join("runtests");
    let trial = |config: Config| {
        let directory = directory.clone();
        Trial::test(config.to_string(), move || run(&directory, config))
            .with_ignored_flag(suites.is_none())
    };
    libtest_mimic::run(
        &Arguments::from_args(),
        Config::every_level().into_iter().map(trial).collect(),
    )
    .exit();
}

fn run(directory: &Path, config: Config) -> Result<(), Failed> {
    let mut failures = Vec::new();
    let mut passed = 0;
    for entry in directory
        .read_dir()
        .map_err(|error| format!("{}: {error}", directory.display()))?
    {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "clif") {
            continue;
        }
        let report = ClifFile::read(&path)?.test(config);
        passed += report.passed;
        failures.extend(report.failed.iter().map(ToString::to_string));
    }
    if passed < LEAST_PASSES {
        failures.push(format!("only {passed} run lines passed"));
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures.join("\n").into())
    }
}
