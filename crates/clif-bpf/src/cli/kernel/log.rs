//! Finds the verifier's reason, and the line of CLIF that it was looking at.

use std::fmt;

use cranelift_bpf::VerifierLog;

use crate::ClifFile;

#[derive(Debug)]
pub struct Refusal {
    message: String,
    pub log: String,
}

impl Refusal {
    pub fn new(file: &ClifFile, program: &str, log: String, error: &dyn fmt::Display) -> Self {
        let (line, read) = (last_line(&log), VerifierLog::parse(&log));
        let reason = if read.reason.is_empty() {
            error.to_string()
        } else {
            read.reason.replace('\n', "\n    ")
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
        if let Some(hint) = read.hint() {
            message += &format!("\nhint: {hint}");
        }
        Self { message, log }
    }
}

/// The verifier stops at the fault, so it is at the last source line that the log shows. Older
/// kernels print only that line's text, which therefore begins with its number.
fn last_line(log: &str) -> Option<usize> {
    let (_, rest) = log.rsplit_once("; line ")?;
    rest.split(':').next()?.parse().ok()
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}
