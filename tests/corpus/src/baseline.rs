//! The fixed part of the corpus, and the sizes that it must not exceed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::case::{Case, Options};
use crate::size::{self, LEVELS};
use crate::workspace;

/// Slots and stack at v3, and then at v4.
type Figures = Vec<u64>;

const HEADING: &str = "\
# The part of the corpus that CI checks, and the most that each module may take.
# `tests/run corpus --fixed --bless` rewrites the figures.
#                                    v3 slots  v3 stack  v4 slots  v4 stack
";

fn path() -> PathBuf {
    workspace().join("tests/corpus/fixed.txt")
}

fn read() -> Result<Vec<(String, Figures)>> {
    let text = fs::read_to_string(path())?;
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| {
            let mut words = line.split_whitespace();
            let name = words.next().context("an empty line in fixed.txt")?;
            Ok((
                name.into(),
                words.map(str::parse).collect::<Result<_, _>>()?,
            ))
        })
        .collect()
}

/// The names of the fixed part.
pub fn names() -> Result<Vec<String>> {
    Ok(read()?.into_iter().map(|(name, _)| name).collect())
}

fn figures(case: &Case) -> Result<Figures> {
    let (ir, mut figures) = (case.ir()?, Vec::new());
    for cpu in LEVELS {
        let sizes = size::measure(case, &ir, Options::new(cpu))?;
        let sizes = sizes.with_context(|| format!("{} is not imported", case.name))??;
        figures.extend([sizes.slots.0, sizes.stack.0]);
    }
    Ok(figures)
}

/// A message for each module that has grown.
pub fn check(cases: &[Case]) -> Result<Vec<String>> {
    let mut messages = Vec::new();
    for (name, limits) in read()? {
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
                "{name} takes {found:?}, and fixed.txt allows {limits:?}"
            ));
        }
    }
    Ok(messages)
}

/// Records today's sizes.
pub fn bless(cases: &[Case]) -> Result<()> {
    let mut text = HEADING.to_string();
    for case in cases {
        let columns: String = figures(case)?
            .iter()
            .map(|figure| format!("{figure:>10}"))
            .collect();
        text += &format!("{:<35}{columns}\n", case.name);
    }
    Ok(fs::write(path(), text)?)
}
