//! Splits a file into its code, its header and its comments.

use std::iter::repeat_n;

use super::limits::{self, Budget};
use crate::error::{AtLine, Fault};

/// The commands to Cranelift's own test runner, which come before the first function.
const COMMANDS: [&str; 4] = ["test", "set", "target", "feature"];

/// The bytes that CLIF has outside its strings and comments.
const IS_PLAIN: [bool; 256] = {
    const PUNCTUATION: &[u8] = b" \t\x0c(){}[]<>,.:=!+-*%#@_";
    let mut table = [false; 256];
    let mut index = 0;
    while index < 128 {
        table[index] |= (index as u8).is_ascii_alphanumeric();
        if index < PUNCTUATION.len() {
            table[PUNCTUATION[index] as usize] = true;
        }
        index += 1;
    }
    table
};

/// The parts of a file. Code and header keep the file's line numbers.
#[derive(Default)]
pub struct Parts<'a> {
    pub code: Code,
    pub header: String,
    /// The line and the text after the semicolons.
    pub comments: Vec<(usize, &'a str)>,
    /// The triple of each `target` line.
    pub targets: Vec<&'a str>,
    /// There is a `test run` line.
    pub has_test_run: bool,
    pub has_test_interpret: bool,
}

/// Each line of a file without its comment and its indentation.
#[derive(Default)]
pub struct Code {
    /// The lines, with a line feed after each.
    text: String,
    /// Where each line's line feed is.
    ends: Vec<u32>,
}

impl Code {
    fn push(&mut self, line: &str) {
        self.text.push_str(line);
        self.ends.push(self.text.len() as u32);
        self.text.push('\n');
    }

    pub fn lines(&self) -> usize {
        self.ends.len()
    }

    /// The first `count` lines, without the last line feed.
    pub fn first(&self, count: usize) -> &str {
        &self.text[..self.ends[..count].last().map_or(0, |&end| end as usize)]
    }

    /// A line, counted from 1. One that the file lacks is empty.
    pub fn line(&self, number: usize) -> &str {
        match number {
            _ if !(1..=self.lines()).contains(&number) => "",
            1 => self.first(1),
            _ => &self.first(number)[self.first(number - 1).len() + 1..],
        }
    }
}

pub fn split(text: &str) -> Result<Parts<'_>, Fault> {
    let mut parts = Parts::default();
    parts.code.text.reserve(text.len() + 1);
    let (mut header_lines, mut header_bytes) = (1, 0);
    let mut budget = Budget::default();
    let mut before_functions = true;
    let has_stray_bytes = text.contains('\0') || text.contains('\r');
    for (number, line) in (1..).zip(text.lines()) {
        if number > limits::LINES {
            return Err(Fault::at(
                number,
                format!("the file goes beyond the limit of {} lines", limits::LINES),
            ));
        }
        let line = line.trim_end_matches('\r');
        if has_stray_bytes && line.contains('\0') {
            return Err(Fault::at(
                number,
                "this is not UTF-8 text: it holds a zero byte, as UTF-16 does",
            ));
        }
        if has_stray_bytes && line.contains('\r') {
            let cause = "a carriage return stands alone: end lines with LF or CRLF";
            return Err(Fault::at(number, cause));
        }
        let (code, comment) = split_comment(line).at(number)?;
        let mut code = code.trim();
        match comment.strip_prefix(";;!") {
            Some(toml) if code.is_empty() => {
                parts.header.extend(repeat_n('\n', number - header_lines));
                parts.header.push_str(toml);
                (header_lines, header_bytes) = (number, header_bytes + toml.len());
            }
            _ if comment.is_empty() => {}
            _ => parts
                .comments
                .push((number, comment.trim_start_matches(';').trim())),
        }

        if before_functions {
            let mut words = code.split_whitespace();
            match words.next() {
                Some(command) if COMMANDS.contains(&command) => {
                    let subject = words.next();
                    parts
                        .targets
                        .extend(subject.filter(|_| command == "target"));
                    parts.has_test_run |= (command, subject) == ("test", Some("run"));
                    parts.has_test_interpret |= (command, subject) == ("test", Some("interpret"));
                    code = "";
                }
                Some(_) => before_functions = false,
                None => {}
            }
        }
        budget.spend(code).at(number)?;
        parts.code.push(code);
    }
    parts.header.push('\n');
    if header_bytes > limits::HEADER_BYTES {
        let limit = limits::HEADER_BYTES >> 20;
        return Err(Fault::in_file(format!(
            "the header is larger than the limit of {limit} MiB"
        )));
    }
    Ok(parts)
}

/// Also refuses the characters that CLIF lacks, for which its parser blames something else.
fn split_comment(line: &str) -> Result<(&str, &str), String> {
    let indentation = line.len() - line.trim_start().len();
    let is_plain = |&byte: &u8| IS_PLAIN[usize::from(byte)];
    let plain = indentation + line[indentation..].bytes().take_while(is_plain).count();
    let mut in_string = false;
    for (index, c) in line[plain..]
        .char_indices()
        .map(|(index, c)| (plain + index, c))
    {
        match c {
            '"' => in_string = !in_string,
            _ if in_string => {}
            ';' => return Ok(line.split_at(index)),
            _ if IS_PLAIN.get(c as usize) == Some(&true) => {}
            _ => {
                return Err(format!(
                    "unexpected character {c:?} (U+{:04X})",
                    u32::from(c)
                ));
            }
        }
    }
    if in_string {
        return Err("a string has no closing quote on its line".into());
    }
    Ok((line, ""))
}
