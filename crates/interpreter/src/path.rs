//! The way that a run took through the code, in terms of labels that the host gives to slots.

use std::num::NonZeroU32;

use crate::{Fault, Machine, ProgramId};

const MAX_STEPS: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Path {
    steps: Vec<NonZeroU32>,
    last: Option<NonZeroU32>,
    is_cut: bool,
}

impl Path {
    #[inline]
    pub fn visit(&mut self, label: NonZeroU32, is_recorded: bool) {
        if self.last.replace(label) != Some(label) && is_recorded {
            match self.steps.len() {
                MAX_STEPS => self.is_cut = true,
                _ => self.steps.push(label),
            }
        }
    }
}

impl Machine {
    /// Gives each slot of `program` a label, such as its source line, or none. Entries that are
    /// [added](Self::add_entry) later have the same labels.
    pub fn label_slots(
        &mut self,
        program: ProgramId,
        labels: Vec<Option<NonZeroU32>>,
    ) -> Result<(), Fault> {
        self.program(program)?;
        self.programs[program.0].labels = labels.into();
        Ok(())
    }

    /// The labels that the last run passed, without consecutive repeats, up to the first 2^20.
    /// It is empty without [`Settings::records_path`](crate::Settings::records_path).
    pub fn path(&self) -> &[NonZeroU32] {
        &self.run.path.steps
    }

    /// Whether the last run went on past the end of its [`path`](Self::path).
    pub fn is_path_cut(&self) -> bool {
        self.run.path.is_cut
    }

    /// The last label that the last run passed, whether or not its path was recorded.
    pub fn last_label(&self) -> Option<NonZeroU32> {
        self.run.path.last
    }
}
