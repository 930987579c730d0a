//! The results of loading and running the corpus, as Markdown.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::check::{Row, Verdict};
use crate::page::{table, table_of};
use crate::selftests;
use crate::totals::Totals;

/// The counts for one form of the selftests, and each module that is left out or fails.
pub fn markdown(rows: &[Row]) -> Result<String> {
    let kernels = Vec::from_iter(
        rows.iter()
            .take(1)
            .flat_map(|row| &row.verdicts)
            .map(|it| it.0),
    );
    let totals = Vec::from_iter(kernels.iter().map(|&kernel| Totals::of(rows, kernel)));
    let line = |name: &str, count: fn(&Totals) -> usize| {
        let counts = totals.iter().map(|it| count(it).to_string());
        [name.into()].into_iter().chain(counts).collect()
    };
    let counts = [
        line("Modules that load from llc", |totals| totals.from_llc),
        line("Of those, imported", |totals| totals.imported),
        line(
            "Of those, loaded from the backend with the same results",
            |totals| totals.agree,
        ),
        line(
            "Of those, with types or subprograms but no program",
            |totals| totals.without_programs,
        ),
        line("Programs run", |totals| totals.programs_run),
        line("Runs", |totals| totals.runs),
        line("Results noted: runs, map entries and variables", |totals| {
            totals.results
        }),
        line("Of those, not compared because they vary", |totals| {
            totals.varying
        }),
    ];

    let mut left_out = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let reason = row.verdicts.iter().find_map(|(_, verdict)| match verdict {
            Verdict::LeftOut(reason) => Some(reason),
            _ => None,
        });
        if let Some(reason) = reason {
            left_out
                .entry(reason.clone())
                .or_default()
                .push(row.name.as_str());
        }
    }
    let names = Vec::from_iter(kernels.iter().map(|kernel| kernel.to_string()));
    let heading = Vec::from_iter(
        ["Linux"]
            .into_iter()
            .chain(names.iter().map(String::as_str)),
    );
    let mut text = format!(
        "The selftests of `linux-source-6.12` {} give {} modules.\n\n{}",
        selftests::version()?,
        rows.len(),
        table_of(&heading, counts),
    );
    if !left_out.is_empty() {
        let reasons = left_out
            .into_iter()
            .map(|(reason, names)| [reason, names.join(", ")]);
        text += &format!("\n{}", table(["Left out for", "Modules"], reasons));
    }
    let failures: String = rows
        .iter()
        .flat_map(Row::failures)
        .map(|failure| format!("- {failure}\n"))
        .collect();
    if !failures.is_empty() {
        text += &format!("\nThese load from llc and fail with the backend:\n\n{failures}");
    }
    Ok(text)
}
