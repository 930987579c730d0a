//! Prints what runs did, as text or as JSON.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};

use clap::Args;
use cranelift_bpf::SourceLine;
use serde_json::{Value, json};

use super::engine::Account;
use super::maps::Contents;
use super::verdict::Verdict;
use crate::Ending;
use crate::cli::output::Stream;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct Style {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Print nothing for each packet
    #[arg(short, long, conflicts_with_all = ["lines", "trace"])]
    quiet: bool,
    /// Show the line that ended each run
    #[arg(long, conflicts_with = "in_kernel")]
    lines: bool,
    /// Show each line that ran, and the count of instructions
    #[arg(long, conflicts_with = "in_kernel")]
    pub trace: bool,
}

/// One packet's run.
pub struct Outcome<'a> {
    pub capture: &'a str,
    pub result: u32,
    pub verdict: Verdict,
    /// Of the packet after the run.
    pub length: usize,
    /// Whether a socket filter kept only a part.
    pub is_trimmed: bool,
    pub account: Account,
}

/// A line's file, number and text.
type Place = (String, u32, String);

pub struct Report {
    style: Style,
    out: BufWriter<Stream<io::Stdout>>,
    /// Whether someone sees each packet's line as it is printed.
    pub is_watched: bool,
    pub packets: u64,
    counts: BTreeMap<Verdict, BTreeMap<Option<Place>, u64>>,
    /// What JSON has after the packets, which are not kept.
    document: Value,
    has_listed_packets: bool,
}

impl Report {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            out: BufWriter::with_capacity(1 << 16, Stream(io::stdout())),
            is_watched: !style.quiet && io::stdout().is_terminal(),
            packets: 0,
            counts: BTreeMap::new(),
            document: json!({}),
            has_listed_packets: false,
        }
    }

    /// Names the next of several captures.
    pub fn capture(&mut self, name: &str) -> io::Result<()> {
        if !self.style.json && !self.style.quiet {
            writeln!(self.out, "capture {name}:")?;
        }
        Ok(())
    }

    pub fn packet(&mut self, outcome: Outcome) -> io::Result<()> {
        self.packets += 1;
        let Outcome {
            verdict,
            length,
            account,
            ..
        } = outcome;
        match self.style {
            Style { quiet: true, .. } => {}
            Style { json: true, .. } => {
                let mut packet = json!({
                    "number": self.packets,
                    "capture": outcome.capture,
                    "verdict": verdict.to_string(),
                    "result": outcome.result as i32,
                    "length": length,
                });
                self.add_account(&account, &mut packet);
                let lead = if self.has_listed_packets {
                    ","
                } else {
                    "{\"packets\":["
                };
                self.has_listed_packets = true;
                write!(self.out, "{lead}\n{packet}")?;
            }
            _ => {
                write!(self.out, "packet {}: {verdict}", self.packets)?;
                if outcome.is_trimmed {
                    write!(self.out, " {length} bytes")?;
                }
                if let Some(line) = account.line.as_ref().filter(|_| self.style.lines) {
                    write!(self.out, " from {}", located(line))?;
                }
                writeln!(self.out)?;
                self.print_account(&account)?;
            }
        }
        let place = account.line.map(|line| (line.file, line.line, line.text));
        *self
            .counts
            .entry(verdict)
            .or_default()
            .entry(place)
            .or_default() += 1;
        if self.is_watched {
            self.out.flush()?;
        }
        Ok(())
    }

    /// Lets what goes to standard error next come after the packets so far.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Sums the packets up.
    pub fn summary(&mut self) -> io::Result<()> {
        let totals =
            (self.counts.iter()).map(|(verdict, lines)| (verdict, lines.values().sum::<u64>()));
        let lines = self.counts.iter().flat_map(|(verdict, lines)| {
            (lines.iter()).filter_map(move |(place, count)| Some((verdict, place.as_ref()?, count)))
        });
        if self.style.json {
            if self.packets == 0 && !self.style.quiet {
                self.document["packets"] = json!([]);
            }
            self.document["verdicts"] = totals.map(|(it, count)| (it.to_string(), count)).collect();
            let lines = lines.map(|(verdict, (file, line, text), count)| {
                let verdict = verdict.to_string();
                json!({"verdict": verdict, "count": count, "file": file, "line": line, "text": text})
            });
            self.document["lines"] = lines.collect();
            return Ok(());
        }
        let plural = if self.packets == 1 { "" } else { "s" };
        write!(self.out, "{} packet{plural}", self.packets)?;
        for (verdict, count) in totals {
            write!(self.out, ", {count} {verdict}")?;
        }
        writeln!(self.out)?;
        for (verdict, (file, line, text), count) in lines {
            writeln!(self.out, "  {count} {verdict} from {file}:{line}: {text}")?;
        }
        Ok(())
    }

    /// A run with arguments.
    pub fn call(&mut self, ending: &Ending, account: &Account) -> io::Result<()> {
        let results = match ending {
            Ending::Returned(values) => Some(values),
            _ => None,
        };
        if self.style.json {
            let number = |text: String| text.parse::<i64>().map_or(text.into(), Value::from);
            let values = results
                .into_iter()
                .flatten()
                .map(|it| number(it.to_string()));
            let mut document =
                json!({"results": Value::from_iter(values), "trapped": results.is_none()});
            self.add_account(account, &mut document);
            self.document = document;
            return Ok(());
        }
        if results.is_none_or(|values| !values.is_empty()) {
            writeln!(self.out, "{ending}")?;
        }
        if let Some(line) = account.line.as_ref().filter(|_| self.style.lines) {
            writeln!(self.out, "from {}", located(line))?;
        }
        self.print_account(account)
    }

    fn print_account(&mut self, account: &Account) -> io::Result<()> {
        for line in &account.path {
            writeln!(self.out, "  {}", located(line))?;
        }
        if account.is_path_cut {
            writeln!(self.out, "  the rest is too long to show")?;
        }
        if let Some(count) = account.instructions.filter(|_| self.style.trace) {
            writeln!(self.out, "  {count} instructions")?;
        }
        (account.printed.iter()).try_for_each(|line| writeln!(self.out, "trace: {line}"))
    }

    fn add_account(&self, account: &Account, object: &mut Value) {
        let place = |it: &SourceLine| json!({"file": it.file, "line": it.line, "text": it.text});
        object["line"] = account.line.as_ref().map(place).into();
        object["instructions"] = account.instructions.into();
        object["printed"] = account.printed.clone().into();
        if self.style.trace {
            object["path"] = account.path.iter().map(place).collect();
            object["path_is_cut"] = account.is_path_cut.into();
        }
    }

    pub fn finish(mut self, contents: &Contents) -> io::Result<()> {
        if self.style.json {
            contents.add_to_json(&mut self.document);
            let text = self.document.to_string();
            match self.has_listed_packets {
                true => writeln!(self.out, "\n],{}", &text[1..])?,
                false => writeln!(self.out, "{text}")?,
            }
        } else {
            contents.print(&mut self.out)?;
        }
        self.out.flush()
    }
}

fn located(line: &SourceLine) -> String {
    format!("{}:{}: {}", line.file, line.line, line.text)
}
