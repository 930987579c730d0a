//! The helpers that describe the current task and the function that is traced.

use crate::Machine;
use crate::memory::MAX_OBJECT_BYTES;

impl Machine {
    pub(super) fn current_task(&mut self) -> u64 {
        let blank = || {
            self.memory
                .allocate_kernel(vec![0; MAX_OBJECT_BYTES as usize])
        };
        match self.environment.task {
            0 => *self.blank_task.get_or_insert_with(blank),
            task => task,
        }
    }
}
