//! The user's source lines, behind Cranelift's source locations.

use std::fmt;

use cranelift_codegen::ir::SourceLoc;

use crate::CompiledFunction;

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

#[derive(Debug, Default)]
pub(crate) struct SourceLines(Vec<SourceLine>);

impl SourceLines {
    pub fn add(&mut self, line: SourceLine) -> SourceLoc {
        if self.0.last() != Some(&line) {
            self.0.push(line);
        }
        u32::try_from(2 * (self.0.len() - 1))
            .ok()
            .and_then(|distance| FIRST_LOCATION.checked_add(distance))
            .map_or_else(SourceLoc::default, SourceLoc::new)
    }

    pub fn get(&self, location: SourceLoc) -> Option<&SourceLine> {
        let distance = location.bits().checked_sub(FIRST_LOCATION)?;
        self.0
            .get(distance as usize / 2)
            .filter(|_| distance % 2 == 0)
    }

    /// The slots of `function` at which the line changes. The first line also covers the prologue.
    pub fn changes<'a>(
        &'a self,
        function: &'a CompiledFunction,
    ) -> impl Iterator<Item = (u32, &'a SourceLine)> {
        let mut previous = None;
        function.source_locations.iter().filter_map(move |run| {
            let line = self.get(run.location)?;
            match previous.replace(line) {
                None => Some((0, line)),
                Some(previous) => (previous != line).then_some((run.slot, line)),
            }
        })
    }
}
