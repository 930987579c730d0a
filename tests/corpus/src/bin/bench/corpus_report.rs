//! The results of loading and running the corpus, as Markdown.

use std::collections::BTreeMap;

use anyhow::Result;
use corpus::check::{KERNELS, Row, Verdict};
use corpus::selftests;
use corpus::totals::Totals;

use crate::report::table;

pub fn markdown(plain: &[Row], optimised: &[Row]) -> Result<String> {
    Ok(format!(
        "The selftests of `linux-source-6.12` {} give {} modules.\n\n### Plain\n\n{}\n### Optimised\n\n{}",
        selftests::version()?,
        optimised.len(),
        results(plain),
        results(optimised),
    ))
}

fn results(rows: &[Row]) -> String {
    let totals = KERNELS.map(|kernel| Totals::of(rows, kernel));
    let line = |name: &str, count: fn(&Totals) -> usize| {
        [
            name.into(),
            count(&totals[0]).to_string(),
            count(&totals[1]).to_string(),
        ]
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
    let [newer, older] = KERNELS.map(|kernel| format!("Linux {kernel}"));
    let mut text = format!(
        "{}\n{}",
        table(["", &newer, &older], counts),
        table(
            ["Left out for", "Modules"],
            left_out
                .into_iter()
                .map(|(reason, names)| [reason, names.join(", ")])
        ),
    );
    let failures: String = rows
        .iter()
        .flat_map(Row::failures)
        .map(|failure| format!("- {failure}\n"))
        .collect();
    if !failures.is_empty() {
        text += &format!("\nThese load from llc and fail with the backend:\n\n{failures}");
    }
    text
}
