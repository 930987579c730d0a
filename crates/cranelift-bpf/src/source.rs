//! The user's source lines, behind Cranelift's source locations.

use std::fmt;
use std::sync::OnceLock;

use cranelift_codegen::ir::SourceLoc;

use crate::{CompileError, CompiledFunction, Error};

/// A place in the user's source, as the verifier's log and `bpftool prog dump` show it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file's name.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1, or 0 for none.
    pub column: u32,
    /// The text of the line.
    pub text: String,
}

/// Shows `file:line`.
impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Locations are even and start high. Cranelift loses a location that is one below a function's
/// first, and a front end's own locations, which are mostly small, must not match ours.
const FIRST_LOCATION: u32 = 0xc000_0000;

/// A [`SourceLine`] that borrows its strings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Line<'a> {
    // The numbers come first, since they are the cheapest to compare.
    pub line: u32,
    pub column: u32,
    pub file: &'a str,
    pub text: &'a str,
}

impl From<Line<'_>> for SourceLine {
    fn from(line: Line) -> Self {
        Self {
            file: line.file.into(),
            line: line.line,
            column: line.column,
            text: line.text.into(),
        }
    }
}

/// There may be a line for every instruction, so they share their storage.
#[derive(Debug, Default)]
pub(crate) struct SourceLines {
    entries: Vec<Entry>,
    /// One name for each run of entries in one file.
    files: Vec<String>,
    texts: String,
    /// Made when a user first asks for a line.
    owned: OnceLock<Vec<SourceLine>>,
}

#[derive(Debug)]
struct Entry {
    file: u32,
    line: u32,
    column: u32,
    text_end: usize,
}

impl SourceLines {
    /// The code generator's error, with its line.
    pub fn locate(&self, error: CompileError) -> Error {
        Error::Compile {
            source_line: self.get(error.location).map(Into::into),
            error: Box::new(error),
        }
    }

    pub fn add(&mut self, line: Line) -> SourceLoc {
        let last = self.entries.len().checked_sub(1);
        if last.is_none_or(|last| self.at(last) != line) {
            if self.files.last().is_none_or(|file| file != line.file) {
                self.files.push(line.file.into());
            }
            self.texts.push_str(line.text);
            self.entries.push(Entry {
                file: self.files.len() as u32 - 1,
                line: line.line,
                column: line.column,
                text_end: self.texts.len(),
            });
            self.owned.take();
        }
        u32::try_from(2 * (self.entries.len() - 1))
            .ok()
            .and_then(|distance| FIRST_LOCATION.checked_add(distance))
            .map_or_else(SourceLoc::default, SourceLoc::new)
    }

    fn at(&self, index: usize) -> Line<'_> {
        let entry = &self.entries[index];
        let before = self.entries[..index].last();
        Line {
            file: &self.files[entry.file as usize],
            line: entry.line,
            column: entry.column,
            text: &self.texts[before.map_or(0, |before| before.text_end)..entry.text_end],
        }
    }

    fn index(&self, location: SourceLoc) -> Option<usize> {
        let distance = location.bits().checked_sub(FIRST_LOCATION)? as usize;
        Some(distance / 2).filter(|&index| distance.is_multiple_of(2) && index < self.entries.len())
    }

    pub fn get(&self, location: SourceLoc) -> Option<Line<'_>> {
        self.index(location).map(|index| self.at(index))
    }

    pub fn get_owned(&self, location: SourceLoc) -> Option<&SourceLine> {
        let all = || (0..self.entries.len()).map(|index| self.at(index).into());
        let index = self.index(location)?;
        self.owned.get_or_init(|| all().collect()).get(index)
    }

    /// The first slot of each run of `function` that has a line. The first also covers the prologue.
    pub fn runs(&self, function: &CompiledFunction) -> impl Iterator<Item = (u32, SourceLoc)> {
        (function.source_locations.iter())
            .filter(|run| self.index(run.location).is_some())
            .enumerate()
            .map(|(count, run)| (if count == 0 { 0 } else { run.slot }, run.location))
    }

    /// The slots of `function` at which the line changes.
    pub fn changes<'a>(
        &'a self,
        function: &'a CompiledFunction,
    ) -> impl Iterator<Item = (u32, Line<'a>)> {
        let mut previous = None;
        self.runs(function).filter_map(move |(slot, location)| {
            let line = self.get(location)?;
            (previous.replace(line) != Some(line)).then_some((slot, line))
        })
    }
}
