//! Finds the verifier's reason, and the line of CLIF that it was looking at.

use std::fmt;

use crate::ClifFile;

const STATISTICS: [&str; 3] = ["processed ", "verification time ", "stack depth "];

#[derive(Debug)]
pub struct Refusal {
    message: String,
    pub log: String,
}

impl Refusal {
    pub fn new(file: &ClifFile, program: &str, log: String, error: &dyn fmt::Display) -> Self {
        let (line, reason) = read(&log);
        let reason = if reason.is_empty() {
            error.to_string()
        } else {
            reason.join("\n    ")
        };
        let place = line
            .or_else(|| file.line_of(program))
            .map_or(String::new(), |line| format!(":{line}"));
        let mut message = format!(
            "{}{place}: the verifier refused `%{program}`: {reason}",
            file.name
        );
        if let Some(line) = line {
            message += &format!("\n{line:5} | {}", file.code_at(line));
        }
        Self { message, log }
    }
}

/// The verifier stops at the fault, so it is at the last source line that the log shows. Older
/// kernels print only that line's text, which therefore begins with its number.
fn read(log: &str) -> (Option<usize>, Vec<&str>) {
    let mut source = None;
    let mut reason = Vec::new();
    for line in log.lines() {
        let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
        if let Some((_, rest)) = line.split_once("; line ") {
            source = rest
                .split(':')
                .next()
                .and_then(|number| number.parse().ok());
            reason.clear();
        } else if after_number.starts_with(": ") || line.starts_with("from ") {
            reason.clear();
        } else if !line.is_empty() && !STATISTICS.iter().any(|start| line.starts_with(start)) {
            reason.push(line);
        }
    }
    (source, reason)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}
