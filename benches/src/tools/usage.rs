//! `usage RESULT PROGRAM [ARG...]` runs a program and writes its time and peak memory to the file RESULT.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use twinat_bench::Usage;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args_os().collect();
    let [_, result, program, args @ ..] = &args[..] else {
        bail!("usage: usage RESULT PROGRAM [ARG...]");
    };
    let start = Instant::now();
    let status = Command::new(program).args(args).status().with_context(|| format!("start {}", program.display()))?;
    let wall_seconds = start.elapsed().as_secs_f64();
    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let usage = Usage {
        wall_seconds,
        cpu_seconds: (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6,
        peak_rss_mib: used.max_rss() as f64 / 1024.0,
        exit_code: status.code(),
    };
    Ok(std::fs::write(result, serde_json::to_vec(&usage)?)?)
}
