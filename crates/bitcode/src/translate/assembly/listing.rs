//! The statements of one piece of assembly, and where its jumps lead.

use rustc_hash::FxHashMap;

use super::operands::Operands;
use super::syntax::{Statement, Target, is_in_name};
use crate::error::{Cause, Outcome, unsupported};

/// The most characters of a statement that an error shows.
const LONGEST_QUOTE: usize = 120;

pub(super) struct Line<'t> {
    pub(super) statement: Statement<'t>,
    text: &'t str,
    /// The slots that precede it.
    slot: i64,
}

impl Line<'_> {
    /// `why` goes on from the statement.
    pub(super) fn refusal(&self, why: &str) -> Cause {
        refusal(self.text, why)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    /// The line with this index. After the last comes the code that follows the assembly.
    Line(usize),
    /// A label of an `asm goto`, from 1.
    Label(usize),
}

#[derive(Default)]
pub(super) struct Listing<'t> {
    pub(super) lines: Vec<Line<'t>>,
    /// The lines that each name stands before, in order. A number may name several.
    names: FxHashMap<&'t str, Vec<usize>>,
    slots: i64,
}

impl<'t> Listing<'t> {
    /// `text` is [expanded](Operands::expand), and [without comments](without_comments).
    pub(super) fn parse(text: &'t str) -> Outcome<Self> {
        let mut listing = Self::default();
        for mut text in text.split(['\n', ';']).map(str::trim) {
            while let Some((name, rest)) = text.split_once(':')
                && name.trim_end().chars().all(is_in_name)
            {
                let places = listing.names.entry(name.trim_end()).or_default();
                places.push(listing.lines.len());
                text = rest.trim_start();
            }
            if !text.is_empty() {
                let (statement, slots) = Statement::parse(text).ok_or_else(|| refusal(text, ""))?;
                listing.lines.push(Line {
                    statement,
                    text,
                    slot: listing.slots,
                });
                listing.slots += slots;
            }
        }
        Ok(listing)
    }

    /// Where the jump in the line with the index `from` leads.
    pub(super) fn destination(
        &self,
        from: usize,
        target: Target,
        operands: &Operands,
    ) -> Outcome<Destination> {
        let found = match target {
            Target::Label(label @ 1..) if label <= operands.labels => {
                return Ok(Destination::Label(label));
            }
            Target::Label(_) => None,
            Target::Offset(offset) => match offset.saturating_add(self.lines[from].slot + 1) {
                slot if slot == self.slots => Some(self.lines.len()),
                slot => self
                    .lines
                    .binary_search_by_key(&slot, |line| line.slot)
                    .ok(),
            },
            Target::Name(name) => self.named(from, name),
        };
        let outside = || self.lines[from].refusal(", which jumps to none of its statements,");
        found.map(Destination::Line).ok_or_else(outside)
    }

    /// `1f` is the next `1:`, and `1b` the last one.
    fn named(&self, from: usize, name: &str) -> Option<usize> {
        if !name.starts_with(|it: char| it.is_ascii_digit()) {
            return self.names.get(name)?.first().copied();
        }
        let (number, direction) = name.split_at(name.len() - 1);
        let places = self.names.get(number)?;
        let (before, after) = places.split_at(places.partition_point(|&place| place <= from));
        match direction {
            "b" => before.last().copied(),
            "f" => after.first().copied(),
            _ => None,
        }
    }
}

pub(super) fn without_comments(mut text: &str) -> String {
    let mut code = String::new();
    while let Some(letter) = text.chars().next() {
        if let Some(rest) = text.strip_prefix("/*") {
            text = rest.split_once("*/").map_or("", |(_, after)| after);
        } else if letter == '#' || text.starts_with("//") {
            text = &text[text.find('\n').unwrap_or(text.len())..];
        } else {
            code.push(letter);
            text = &text[letter.len_utf8()..];
        }
    }
    code
}

fn refusal(statement: &str, why: &str) -> Cause {
    let words: Vec<_> = statement.split_whitespace().collect();
    let quote: String = words.join(" ").chars().take(LONGEST_QUOTE).collect();
    unsupported(format_args!("the inline assembly `{quote}`{why}"))
}
