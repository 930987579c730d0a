//! Limits how many values are kept in registers only so that they need not be computed again.

/// With the few values that a function has in use anyway, these still fit in the registers.
const MOST_KEPT: usize = 3;

/// A use within this many instructions of the last is too close to cause a spill.
const CLOSE: u32 = 12;

/// The times until which the latest values were kept, the earliest first.
#[derive(Default)]
pub(crate) struct Sharing([u32; MOST_KEPT]);

impl Sharing {
    /// Lengthens a life that would end at `last_use`, if few others were lengthened past that time.
    pub(crate) fn extends(&mut self, last_use: u32, now: u32) -> bool {
        if now - last_use <= CLOSE {
            return true;
        }
        // The one that ended last is taken, which leaves the others to longer lives.
        let Some(free) = self.0.iter().rposition(|&end| end <= last_use) else {
            return false;
        };
        self.0[free..].rotate_left(1);
        self.0[MOST_KEPT - 1] = now;
        true
    }
}
