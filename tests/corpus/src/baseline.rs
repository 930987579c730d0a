//! The fixed part of the corpus, and the sizes that it must not exceed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::case::{Case, Form, Options};
use crate::size::{self, LEVELS};
use crate::workspace;

/// Slots and stack at v3, and then at v4.
type Figures = Vec<u64>;

const HEADING: &str = "\
# The part of the corpus that CI checks, and the most that each module may take.
# `tests/run corpus --fixed --bless` rewrites the figures, with `--plain` for that form.
#                                    v3 slots  v3 stack  v4 slots  v4 stack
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

fn figures(case: &Case) -> Result<Figures> {
    let (bitcode, mut figures) = (case.input()?, Vec::new());
    for cpu in LEVELS {
        let sizes = size::measure(case, &bitcode, Options::new(cpu))?;
        let sizes = sizes.with_context(|| format!("{} is not imported", case.name))??;
        figures.extend([sizes.slots.0, sizes.stack.0]);
    }
    Ok(figures)
}

/// A message for each module that has grown.
pub fn check(cases: &[Case], form: Form) -> Result<Vec<String>> {
    let mut messages = Vec::new();
    for (name, limits) in read(form)? {
        let Some(case) = cases.iter().find(|case| case.name == name) else {
            continue;
        };
        let found = figures(case)?;
        if found.len() != limits.len()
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

/// Records today's sizes.
pub fn bless(cases: &[Case], form: Form) -> Result<()> {
    let mut text = HEADING.to_string();
    for case in cases {
        let columns: String = figures(case)?
            .iter()
            .map(|figure| format!("{figure:>10}"))
            .collect();
        text += &format!("{:<35}{columns}\n", case.name);
    }
    Ok(fs::write(path(form), text)?)
}
