//! The fixed part of the corpus, and the figures that it must not exceed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use guest::Kernel;

use crate::case::{Case, Form, Options};
use crate::check::{self, Row, Verdict};
use crate::size::{self, LEVELS};
use crate::workspace;

/// Slots and stack at v3, the same at v4, and the instructions that `MEASURED` processes.
type Figures = Vec<u64>;

/// The kernel whose verifier's work is limited.
const MEASURED: Kernel = Kernel::V6_12;

const HEADING: &str = "\
# The part of the corpus that CI checks, and the most that each module may take.
# `tests/run corpus --fixed --bless` rewrites the figures, with `--plain` for that form.
#                                    v3 slots  v3 stack  v4 slots  v4 stack processed
";

fn file(form: Form) -> &'static str {
    match form {
        Form::Optimised => "fixed.txt",
        Form::Plain => "fixed-plain.txt",
    }
}

fn path(form: Form) -> PathBuf {
    workspace().join("tests/corpus").join(file(form))
}

fn read(form: Form) -> Result<Vec<(String, Figures)>> {
    let text = fs::read_to_string(path(form))?;
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| {
            let mut words = line.split_whitespace();
            let name = words.next().context("an empty line")?;
            Ok((
                name.into(),
                words.map(str::parse).collect::<Result<_, _>>()?,
            ))
        })
        .collect()
}

/// The names of the fixed part.
pub fn names(form: Form) -> Result<Vec<String>> {
    Ok(read(form)?.into_iter().map(|(name, _)| name).collect())
}

/// It leaves out the verifier's work if the module did not load and agree on that kernel.
fn figures(case: &Case, row: &Row) -> Result<Figures> {
    let (bitcode, mut figures) = (case.input()?, Vec::new());
    for cpu in LEVELS {
        let sizes = size::measure(case, &bitcode, Options::new(cpu))?;
        let sizes = sizes.with_context(|| format!("{} is not imported", case.name))??;
        figures.extend([sizes.slots.0, sizes.stack.0]);
    }
    figures.extend(row.verdicts.iter().find_map(|verdict| match verdict {
        (MEASURED, Verdict::Agrees { ours, .. }) => Some(ours.processed),
        _ => None,
    }));
    Ok(figures)
}

/// A message for each module that has grown.
pub fn check(cases: &[Case], rows: &[Row], form: Form) -> Result<Vec<String>> {
    let mut messages = Vec::new();
    for (name, limits) in read(form)? {
        let Some((case, row)) = cases.iter().zip(rows).find(|(case, _)| case.name == name) else {
            continue;
        };
        let found = figures(case, row)?;
        if found.len() > limits.len()
            || found
                .iter()
                .zip(&limits)
                .any(|(found, limit)| found > limit)
        {
            messages.push(format!(
                "{name} takes {found:?}, and {} allows {limits:?}",
                file(form)
            ));
        }
    }
    Ok(messages)
}

/// Records today's figures as the limits.
pub fn bless(cases: &[Case], options: Options, form: Form) -> Result<()> {
    let mut text = HEADING.to_string();
    for (case, row) in cases.iter().zip(check::run(cases, options, &[MEASURED])?) {
        ensure!(row.loads(), "{} does not load and agree", case.name);
        let mut limits = figures(case, &row)?;
        // The guest has Debian's latest release of that kernel, whose verifier may differ a little.
        if let Some(processed) = limits.last_mut() {
            *processed += *processed / 10;
        }
        let columns: String = limits
            .iter()
            .map(|figure| format!("{figure:>10}"))
            .collect();
        text += &format!("{:<35}{columns}\n", case.name);
    }
    Ok(fs::write(path(form), text)?)
}
