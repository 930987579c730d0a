//! Every figure beside its target, as Markdown.

use std::fs;
use std::process::Command;

use anyhow::Result;
use corpus::check::KERNELS;
use corpus::run;
use corpus::size::{SMALL_MODULE, WORST_RATIO};
use corpus::totals::Totals;

use self::Target::{AtLeast, AtMost};
use crate::growth::Growth;
use crate::modules::{Corpus, llvm_fixed_cost};
use crate::processes::{RULES, RuleChain};
use crate::report::{self, Code, speedup, ten_largest};
use corpus::page::table;

pub struct Figures {
    pub plain: Corpus,
    pub optimised: Corpus,
    pub growth: Growth,
    pub rule_chain: RuleChain,
    pub embedded_bytes: u64,
}

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    fn judge(self, figure: f64) -> String {
        let (target, holds) = match self {
            AtLeast(least) => (format!("{least} or more"), figure >= least),
            AtMost(most) => (format!("{most} or less"), figure <= most),
        };
        let digits = if figure < 2.0 { 3 } else { 1 };
        let verdict = if holds { "" } else { "**missed:** " };
        format!("{figure:.digits$} ({verdict}{target})")
    }
}

impl Figures {
    pub fn markdown(&self) -> Result<String> {
        let section = |name: &str, corpus: &Corpus| {
            let (times, code) = (
                report::times(&corpus.modules),
                report::code(&corpus.modules),
            );
            format!("### {name}\n\n{times}\n{code}")
        };
        Ok(format!(
            "{}\n{}\n{}LLVM's code generator takes {:.0} µs for a function that only returns, which weighs most in the small modules.\n\n{}\n{}\n### Growth\n\n{}",
            self.of_corpus(),
            self.of_generated_programs(),
            machine()?,
            llvm_fixed_cost()?,
            section(
                "Plain IR, against LLVM's passes and code generator",
                &self.plain
            ),
            section(
                "Optimised IR, against LLVM's code generator",
                &self.optimised
            ),
            report::growth(&self.growth),
        ))
    }

    fn of_corpus(&self) -> String {
        let forms =
            [&self.plain, &self.optimised].map(|corpus| (corpus, Code::of(&corpus.modules)));
        let row = |name: &str, targets: [Target; 2], figure: fn(&Corpus, &Code) -> f64| {
            let cell = |form: usize| targets[form].judge(figure(forms[form].0, &forms[form].1));
            [name.into(), cell(0), cell(1)]
        };
        let rows = [
            row(
                "Of the modules that load from LLVM on 6.12, those that load and agree. The optimised count leaves out what is not imported",
                [AtLeast(0.97), AtLeast(1.0)],
                |corpus, _| {
                    let totals = Totals::of(&corpus.rows, KERNELS[0]);

                    totals.agree as f64
                        / if corpus.is_plain {
                            totals.from_llc
                        } else {
                            totals.imported
                        } as f64
                },
            ),
            row(
                "Times faster than LLVM at -O2",
                [AtLeast(25.0), AtLeast(15.0)],
                |corpus, _| speedup(&corpus.modules).mean(),
            ),
            row(
                "The same, on the ten largest modules",
                [AtLeast(5.0); 2],
                |corpus, _| speedup(ten_largest(&corpus.modules)).mean(),
            ),
            row("Slots, v3", [AtMost(0.97), AtMost(0.87)], |_, code| {
                code.v3.slots.mean()
            }),
            row("Slots, v4", [AtMost(0.97), AtMost(0.95)], |_, code| {
                code.v4.slots.mean()
            }),
            row(
                &format!("The worst module of over {SMALL_MODULE} slots, v3 or v4"),
                [AtMost(1.3), AtMost(WORST_RATIO)],
                |_, code| code.v3.larger_slots.max().max(code.v4.larger_slots.max()),
            ),
            row(
                "Instructions that the verifier processes",
                [AtMost(1.0), AtMost(0.9)],
                |_, code| code.processed.mean(),
            ),
            row("The same, the worst module", [AtMost(1.5); 2], |_, code| {
                code.processed.max()
            }),
            row("Stack depth", [AtMost(1.0), AtMost(0.9)], |_, code| {
                code.depth.mean()
            }),
            row(
                "Instructions executed",
                [AtMost(1.0), AtMost(0.9)],
                |_, code| code.executed.mean(),
            ),
        ];
        table(
            ["Against LLVM (and the target)", "Plain IR", "Optimised IR"],
            rows,
        )
    }

    fn of_generated_programs(&self) -> String {
        let RuleChain { ours, llc } = self.rule_chain;
        let rows = [
            (
                "Growth of time for ten times the code, worst step".into(),
                self.growth.worst_step(|cost| cost.microseconds),
                AtMost(13.0),
            ),
            (
                "Growth of memory, worst step".into(),
                self.growth.worst_step(|cost| cost.peak_bytes as f64),
                AtMost(13.0),
            ),
            (
                "Shapes that fail at some size".into(),
                self.growth.failures() as f64,
                AtMost(0.0),
            ),
            (
                format!(
                    "Times faster than llc on {RULES} rules, whole processes ({ours:.0} ms and {llc:.0} ms)"
                ),
                llc / ours,
                AtLeast(5.0),
            ),
            (
                "A stripped program that embeds the library, in MB".into(),
                self.embedded_bytes as f64 / 1e6,
                AtMost(3.0),
            ),
        ];
        table(
            ["Measure", "Figure (and the target)"],
            rows.map(|(name, figure, target)| [name, target.judge(figure)]),
        )
    }
}

fn machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let version = |tool| -> Result<String> {
        Ok(String::from_utf8(
            run(Command::new(tool).arg("--version"))?,
        )?)
    };
    Ok(format!(
        "Measured on {} cores of {}, with Rust {} and LLVM {}.\n",
        std::thread::available_parallelism()?,
        model.map_or("an unknown processor", |(_, model)| model),
        version("rustc")?.split(' ').nth(1).unwrap_or_default(),
        version("llvm-config-22")?.trim(),
    ))
}
