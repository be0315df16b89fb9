//! Standard error for a process that must never wait for it, because whoever reads it may have stalled.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

/// An empty place in the queue takes 32 bytes.
const MAX_QUEUED_LINES: usize = 2048;
/// How long an exit waits for the lines that are still queued.
const FLUSH_TIME: Duration = Duration::from_secs(2);

/// The guard is never dropped. With a full queue, dropping it prints to standard output, which may be the same pipe.
static QUEUE: OnceLock<(NonBlocking, WorkerGuard)> = OnceLock::new();
static SUBMITTED: AtomicUsize = AtomicUsize::new(0);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
static FAILED: AtomicUsize = AtomicUsize::new(0);

/// Standard error. Once [`start_queue`] was called, each write is one line, which is queued, or lost if the queue is full.
pub struct Stderr;

/// Waits a short while for the queued lines when it is dropped.
pub struct FlushOnDrop;

/// Where the queue's thread writes.
struct Sink;

pub fn start_queue() {
    let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(MAX_QUEUED_LINES);
    QUEUE.get_or_init(|| builder.thread_name("log").finish(Sink));
}

/// The lines that found the queue full, or could not be written.
pub fn lost_lines() -> usize {
    QUEUE.get().map_or(0, |(queue, _)| queue.error_counter().dropped_lines()) + FAILED.load(Ordering::SeqCst)
}

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some((queue, _)) = QUEUE.get() else { return io::stderr().write(line) };
        SUBMITTED.fetch_add(1, Ordering::SeqCst);
        queue.clone().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let counter = if io::stderr().write_all(line).is_ok() { &WRITTEN } else { &FAILED };
        counter.fetch_add(1, Ordering::SeqCst);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_TIME;
        let has_queued_lines = || WRITTEN.load(Ordering::SeqCst) + lost_lines() < SUBMITTED.load(Ordering::SeqCst);
        while has_queued_lines() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
