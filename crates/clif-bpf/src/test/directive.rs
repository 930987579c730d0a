//! The comments that ask for a test: `; NAME TARGET-WORDS: TEXT`.

use std::ops::Range;

use crate::ClifFile;
use crate::config::Selector;
use crate::error::{AtLine, Fault};
use crate::read::Function;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Run,
    Print,
    MaxSlots,
    MaxFrame,
    AsmHas,
    AsmLacks,
    CompileError,
}

pub struct Directive<'a> {
    pub line: usize,
    pub kind: Kind,
    pub selector: Selector,
    /// Empty for Cranelift's bare `; run` and `; print`.
    pub text: &'a str,
    /// The function that the comment is in or after.
    pub function: &'a Function,
}

pub fn directives(file: &ClifFile) -> impl Iterator<Item = Result<Directive<'_>, Fault>> {
    file.comments
        .iter()
        .filter_map(|(line, comment)| parse(file, *line, comment).transpose())
}

/// A warning for each comment such as `; RUN: llc %s`, which looks like a test and is none.
pub fn lookalikes(file: &ClifFile) -> impl Iterator<Item = Fault> {
    file.comments.iter().filter_map(|(line, comment)| {
        let name = comment.split(':').next()?.trim_end();
        let is_alike = ["run", "print"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name));
        let cause = || format!("this `{name}` line is not run: write `; run: %f(1) == 2`");
        (is_alike && matches!(parse(file, *line, comment), Ok(None)))
            .then(|| Fault::at(*line, cause()))
    })
}

/// Whether the text begins as `%f(` does.
fn starts_call(text: &str) -> bool {
    let name = text.strip_prefix('%').and_then(|rest| rest.split_once('('));
    name.is_some_and(|(name, _)| !name.trim_end().contains(char::is_whitespace))
}

/// Where those of `function` are, among directives in the order of the file.
pub fn range_of(directives: &[Directive], function: &Function) -> Range<usize> {
    let count_before = |line| directives.partition_point(|it| it.function.line < line);
    count_before(function.line)..count_before(function.line + 1)
}

fn parse<'a>(
    file: &'a ClifFile,
    line: usize,
    comment: &'a str,
) -> Result<Option<Directive<'a>>, Fault> {
    let (head, text) = comment.split_once(':').unwrap_or((comment, ""));
    let (name, words) = head.split_once(char::is_whitespace).unwrap_or((head, ""));
    let kind = match &*name.to_ascii_lowercase() {
        "run" => Kind::Run,
        "print" => Kind::Print,
        "max-slots" => Kind::MaxSlots,
        "max-frame" => Kind::MaxFrame,
        "asm-has" => Kind::AsmHas,
        "asm-lacks" => Kind::AsmLacks,
        "compile-error" => Kind::CompileError,
        _ => return Ok(None),
    };
    let text = text.trim();
    let is_call = matches!(kind, Kind::Run | Kind::Print);
    // In capitals, it may be prose or a command for LLVM's `lit`.
    let is_lower_case = !name.contains(char::is_uppercase);
    if is_call && !is_lower_case && !starts_call(text) && !starts_call(words) {
        return Ok(None);
    }
    if is_call && words.starts_with('%') && words.contains('(') {
        return Err(Fault::at(line, format!("`{name}` needs a colon after it")));
    }
    // A sentence may begin with "run" or "print".
    if is_call && !words.trim().is_empty() && !text.starts_with('%') {
        return Ok(None);
    }
    if !is_call && text.is_empty() {
        return Err(Fault::at(
            line,
            format!("`{name}` needs a colon and a value"),
        ));
    }
    let function = file
        .function_above(line)
        .ok_or(format!("`{name}` must follow a function"))
        .at(line)?;
    Ok(Some(Directive {
        line,
        kind,
        selector: words.parse().at(line)?,
        text,
        function,
    }))
}
