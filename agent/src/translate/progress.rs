//! A line on the terminal that says how much of a large file is done. One line needs no progress bar crate.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// A smaller file is done before anyone could read the line.
const MIN_BYTES: u64 = 16 << 20;
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const ERASE_LINE: &str = "\r\x1b[K";

/// Draws on standard error if that is a terminal, and erases its line when dropped.
pub struct Progress {
    total: Option<u64>,
    enabled: bool,
    drawn: Option<Instant>,
}

impl Progress {
    /// `total` is the input's length, which a pipe does not have.
    pub fn new(total: Option<u64>) -> Progress {
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Progress { total, enabled: io::stderr().is_terminal() && !dumb, drawn: None }
    }

    pub fn update(&mut self, bytes: u64, packets: u64) {
        let is_small = self.total.unwrap_or(bytes) < MIN_BYTES;
        if !self.enabled || is_small || self.drawn.is_some_and(|at| at.elapsed() < REDRAW_INTERVAL) {
            return;
        }
        self.drawn = Some(Instant::now());
        // A file that is still being written outgrows its total.
        let total = self.total.map(|total| total.max(bytes));
        let share =
            total.map(|total| format!(" of {} MiB ({}%)", total >> 20, bytes * 100 / total)).unwrap_or_default();
        _ = io::stderr().write_all(format!("{ERASE_LINE}{} MiB{share}, {packets} packets", bytes >> 20).as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn.is_some() {
            _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
