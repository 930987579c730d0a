//! Finds the verifier's reason, and the source line that it was looking at.

use std::fmt;

use cranelift_bpf::CompiledModule;

use crate::cli::Input;

#[derive(Debug)]
pub struct Refusal {
    message: String,
    pub log: String,
}

impl Refusal {
    pub fn new(
        file: &Input,
        module: &CompiledModule,
        program: &str,
        log: String,
        error: &dyn fmt::Display,
    ) -> Self {
        let read = module.read_log(program, &log);
        let reason = if read.reason.is_empty() {
            error.to_string()
        } else {
            read.reason.replace('\n', "\n    ")
        };
        let (place, shown) = match (file.as_clif(), &read.source_line) {
            (Some(file), _) => {
                let shown = last_line(&log);
                let line = shown.or_else(|| file.line_of(program));
                let line = line.map_or(String::new(), |line| format!(":{line}"));
                (
                    format!("{}{line}", file.name),
                    shown.map(|line| (line, file.code_at(line))),
                )
            }
            (None, Some(it)) => (
                format!("{}:{}", it.file, it.line),
                Some((it.line as usize, &*it.text)),
            ),
            (None, None) => (file.name().into(), None),
        };
        let mut message = format!("{place}: the verifier refused `%{program}`: {reason}");
        if let Some((line, text)) = shown {
            message += &format!("\n{line:5} | {text}");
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
