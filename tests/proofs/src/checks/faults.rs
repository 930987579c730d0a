//! Planted faults are found. The backend has no switch for them: a case's `;! fault` line says how
//! a faulty backend would have misread it, and the real one compiles that reading.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clif_bpf::Config;

use crate::case::Case;
use crate::filetest::{failures, filetest};
use crate::goal::Meaning;
use crate::jobs;
use crate::solver::Solver;
use crate::validate::{encoded, refute};

pub fn faults(solver: &Path, cases: &[String]) -> Result<String> {
    let planted = cases.iter().filter(|text| text.contains(";! fault "));
    let found = jobs::run(solver, planted, |text, solver| {
        find(text, solver).with_context(|| text.clone())
    })?;
    ensure!(!found.is_empty(), "no fault is planted");
    let shown = found.iter().filter(|&&has_filetest| has_filetest).count();
    Ok(format!(
        "{} planted faults are found on every target, {shown} with a failing filetest",
        found.len()
    ))
}

fn misread(text: &str) -> Result<String> {
    let mut faulty = text.to_owned();
    for edit in text
        .lines()
        .filter_map(|line| line.strip_prefix(";! fault "))
    {
        let (right, wrong) = edit
            .split_once(" => ")
            .context("a fault is `RIGHT => WRONG`")?;
        let (right, wrong) = (
            format!(" {right}\n"),
            format!(" {}\n", wrong.replace("; ", "\n    ")),
        );
        ensure!(
            faulty.contains(&right),
            "no line ends with `{}`",
            right.trim()
        );
        faulty = faulty.replacen(&right, &wrong, 1);
    }
    Ok(faulty)
}

/// Gives whether the fault has a filetest.
fn find(text: &str, solver: &mut Solver) -> Result<bool> {
    let (case, faulty) = (Case::parse(text)?, Case::parse(&misread(text)?)?);
    let has_filetest = !text.contains(";! no filetest");
    for config in Config::every_level() {
        let meaning = Meaning::of(&case, config.endianness)?;
        let code = encoded(&faulty.compile(config)?, config);
        let found = refute(&case, &meaning, &code, solver)?;
        let found = found.with_context(|| format!("the fault was proved right for {config}"))?;
        if has_filetest {
            let test = filetest(&case, config, &meaning, &found.inputs).context("no filetest")?;
            ensure!(
                failures(&test, config)?.is_empty(),
                "right code fails:\n{test}"
            );
            let failed = failures(&test.replace(&case.text, &faulty.text), config)?;
            ensure!(!failed.is_empty(), "the faulty code passes:\n{test}");
        }
    }
    Ok(has_filetest)
}
