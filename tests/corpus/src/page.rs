//! The figures in the manual's pages.

use std::fs;

use anyhow::{Context, Result};

use crate::workspace;

const END: &str = "<!-- End of the figures. -->\n";

/// A table in Markdown.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    table_of(&heading, rows.into_iter().map(Vec::from))
}

pub(crate) fn table_of(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut text = format!(
        "| {} |\n{}|\n",
        heading.join(" | "),
        "|---".repeat(heading.len())
    );
    for row in rows {
        text += &format!("| {} |\n", row.join(" | "));
    }
    text
}

/// Replaces what `command` last wrote in a page of `docs/internals`.
pub fn write_figures(name: &str, command: &str, figures: &str) -> Result<()> {
    let path = workspace().join("docs/internals").join(name);
    let (page, start) = (
        fs::read_to_string(&path)?,
        format!("<!-- Written by `tests/run {command} --write-docs`. -->\n"),
    );
    let parts = page
        .split_once(&start)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let (before, after) =
        parts.with_context(|| format!("{name} lacks the markers of `{command}`"))?;
    Ok(fs::write(
        path,
        format!("{before}{start}\n{figures}\n{END}{after}"),
    )?)
}
