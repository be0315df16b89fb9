//! Ways to measure what an idle agent uses.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::time::ClockId;
use nix::unistd::Pid;
use twinat_lab::{Process, twinat_binary};

/// Long enough to include each agent's periodic comparison of all its rules and routes with the kernel's.
pub const IDLE_TIME: Duration = Duration::from_secs(30);

/// The kernel caches a file that was just written in pieces of up to 2 MiB, and counts each whole once a byte of it has run.
pub fn drop_the_binary_from_the_page_cache() {
    let binary = File::open(twinat_binary()).expect("open the binary");
    binary.sync_all().expect("write the binary to disk");
    posix_fadvise(&binary, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).expect("drop the binary's pages");
}

pub fn cpu_percent(agent: &Process, before: Duration, since: Instant) -> f64 {
    (cpu_time(agent) - before).as_secs_f64() / since.elapsed().as_secs_f64() * 100.0
}

/// The CPU time of the whole process, including threads that have ended.
pub fn cpu_time(agent: &Process) -> Duration {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(agent.pid().cast_signed()));
    clock.and_then(ClockId::now).expect("read the agent's CPU clock").into()
}
