//! How far long work has got, on standard error: in place on a terminal, and a line now and then elsewhere.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::text::size;

const QUIET_START: Duration = Duration::from_millis(500);
const ON_TERMINAL: Duration = Duration::from_millis(100);
const ELSEWHERE: Duration = Duration::from_secs(5);

pub struct Progress {
    label: String,
    done: u64,
    total: u64,
    show_at: Instant,
    on_screen: bool,
}

impl Progress {
    pub fn new(label: String, total: u64) -> Self {
        Progress { label, done: 0, total, show_at: Instant::now() + QUIET_START, on_screen: false }
    }

    pub fn add(&mut self, bytes: usize) {
        self.done += bytes as u64;
        if Instant::now() < self.show_at {
            return;
        }
        let percent = (100 * self.done / self.total.max(1)).min(100);
        let text = format!("ringlogctl: {}: {percent}% of {}", self.label, size(self.total));
        self.on_screen = io::stderr().is_terminal();
        let _ = if self.on_screen { write!(io::stderr(), "\r{text}\x1b[K") } else { writeln!(io::stderr(), "{text}") };
        self.show_at = Instant::now() + if self.on_screen { ON_TERMINAL } else { ELSEWHERE };
    }

    /// Before something else is written to the terminal.
    pub fn hide(&mut self) {
        if std::mem::take(&mut self.on_screen) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.hide()
    }
}
