//! Warnings and errors, each with the text of its source line.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};

use cranelift_bpf::{SourceLine, Warning};

pub fn warning(warning: &Warning) {
    let line = warning.source_line.as_ref().and_then(excerpt);
    show("warning", warning, line);
}

pub fn error(error: &anyhow::Error) {
    let line = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(cranelift_bpf::Error::Compile { source_line, .. }), _) => {
            source_line.as_ref().and_then(excerpt)
        }
        (_, Some(cranelift_bpf_bitcode::Error { source, .. })) => {
            source.as_deref().and_then(excerpt_at)
        }
        _ => None,
    };
    show("error", format_args!("{error:#}"), line);
}

fn show(level: &str, message: impl Display, line: Option<(u32, String)>) {
    let line = line.map(|(number, text)| format!("\n{number:>5} | {}", text.trim()));
    // A failure here has nowhere to be told.
    let _ = writeln!(
        io::stderr(),
        "{level}: {message}{}",
        line.unwrap_or_default()
    );
}

fn excerpt(place: &SourceLine) -> Option<(u32, String)> {
    match place.text.trim() {
        "" => read_line(&place.file, place.line),
        text => Some((place.line, text.into())),
    }
}

/// `place` is `FILE:LINE:COLUMN`.
fn excerpt_at(place: &str) -> Option<(u32, String)> {
    let (file, line) = place.rsplit_once(':')?.0.rsplit_once(':')?;
    read_line(file, line.parse().ok()?)
}

fn read_line(file: &str, number: u32) -> Option<(u32, String)> {
    /// The name comes from the input, and may be that of anything.
    const LARGEST_SOURCE: u64 = 1 << 24;

    let metadata = fs::metadata(file).ok()?;
    if !metadata.is_file() || !(1..LARGEST_SOURCE).contains(&metadata.len()) {
        return None;
    }
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().nth(number.checked_sub(1)? as usize)?;
    Some((number, line.into()))
}
