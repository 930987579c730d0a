//! Shows on standard error that a long capture is getting on.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(2);
const ON_A_TERMINAL: Duration = Duration::from_millis(250);
const IN_A_LOG: Duration = Duration::from_secs(10);
const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    start: Instant,
    next: Duration,
    /// Whether a terminal has a line to erase.
    is_shown: bool,
}

impl Progress {
    pub fn start() -> Self {
        Self {
            start: Instant::now(),
            next: FIRST,
            is_shown: false,
        }
    }

    pub fn show(&mut self, capture: &str, packets: u64) {
        let elapsed = self.start.elapsed();
        if elapsed < self.next {
            return;
        }
        let text = format!("{capture}: {packets} packets in {} s", elapsed.as_secs());
        self.is_shown = io::stderr().is_terminal();
        let (text, pause) = match self.is_shown {
            true => (format!("{ERASE_LINE}{text}"), ON_A_TERMINAL),
            false => (text + "\n", IN_A_LOG),
        };
        self.next = elapsed + pause;
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
