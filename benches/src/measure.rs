//! Ways to take one sample.

use std::ffi::OsStr;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

/// The least length of a sample. The cost of reading the clock is negligible against it.
const SAMPLE_TIME: Duration = Duration::from_millis(10);

/// What a child process used.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub wall_seconds: f64,
    /// User and system time.
    pub cpu_seconds: f64,
    pub peak_rss_mib: f64,
    /// `None` if a signal ended it.
    pub exit_code: Option<i32>,
}

/// This thread's CPU time in nanoseconds per item, where one call of `work` handles `items` items.
///
/// It calls `work` in batches that double in size, until at least 10 ms have been spent.
pub fn cpu_nanos_each<T>(items: usize, mut work: impl FnMut() -> T) -> f64 {
    let start = thread_cpu_time();
    let mut calls = 0u64;
    loop {
        let batch = calls + 1;
        for _ in 0..batch {
            black_box(work());
        }
        calls += batch;
        let spent = thread_cpu_time() - start;
        if spent >= SAMPLE_TIME {
            return spent.as_nanos() as f64 / (calls as f64 * items as f64);
        }
    }
}

/// User and system time so far.
pub fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock").into()
}

pub fn wall_seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64()
}

/// Runs `program` to its end. `configure` adds arguments, environment and redirections. The caller must
/// check the exit code.
///
/// A child inherits its parent's peak RSS, and a benchmark's is large. So the small `usage` program starts the child.
///
/// # Panics
///
/// If the program cannot be started.
pub fn child_usage(program: impl AsRef<OsStr>, configure: impl FnOnce(&mut Command) -> &mut Command) -> Usage {
    let result = tempfile::NamedTempFile::new().expect("create a temporary file");
    let mut command = Command::new(in_build_folder("usage"));
    let status = configure(command.arg(result.path()).arg(&program)).status().expect("start `usage`; use benches/run");
    assert!(status.success(), "could not run {}", program.as_ref().display());
    serde_json::from_reader(result).expect("`usage` writes JSON")
}

/// The `twinat` binary of this build.
pub fn twinat() -> PathBuf {
    in_build_folder("twinat")
}

/// The path of a file beside the running binary.
pub(crate) fn in_build_folder(file: &str) -> PathBuf {
    std::env::current_exe().expect("read /proc/self/exe").with_file_name(file)
}
