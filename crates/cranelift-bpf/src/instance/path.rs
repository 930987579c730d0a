//! What the last run did, by source line.

use std::num::NonZeroU32;

use cranelift_codegen::ir::SourceLoc;

use super::Instance;
use crate::SourceLine;
use crate::source::Line;

impl Instance<'_> {
    /// How many instructions the last run executed.
    pub fn executed(&self) -> u64 {
        self.machine.executed()
    }

    /// The lines that the last run passed, in order and without consecutive repeats.
    ///
    /// It is empty without [`Settings::records_path`](crate::interpreter::Settings::records_path),
    /// and [ends early](crate::interpreter::Machine::is_path_cut) after 2^20 steps.
    pub fn path(&self) -> Vec<SourceLine> {
        let labels = self.machine.path().iter();
        let mut lines: Vec<_> = labels.filter_map(|&label| self.line(label)).collect();
        lines.dedup_by_key(|line| (line.line, line.file));
        lines.into_iter().map(Into::into).collect()
    }

    /// The line of the last instruction of the last run that has one. It needs no setting.
    pub fn last_line(&self) -> Option<SourceLine> {
        self.line(self.machine.last_label()?).map(Into::into)
    }

    fn line(&self, label: NonZeroU32) -> Option<Line<'_>> {
        self.module.lines.get(SourceLoc::new(label.get()))
    }

    /// The location of each slot. One that has no line does not borrow that of the slot before
    /// it, which the run may have jumped over.
    pub(super) fn line_labels(&self) -> Vec<Option<NonZeroU32>> {
        let mut labels = Vec::new();
        for (index, &start) in self.starts.iter().enumerate() {
            let function = self.module.code(index);
            let mut label = None;
            for run in &function.source_locations {
                labels.resize(start + run.slot as usize, label);
                label = NonZeroU32::new(run.location.bits()).filter(|&it| self.line(it).is_some());
            }
            labels.resize(start + function.slots(), label);
        }
        labels
    }
}
