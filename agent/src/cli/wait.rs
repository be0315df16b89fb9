//! `twinat wait`: holds a pod back until its rules are in force.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::arguments::period;
use crate::dataplane::rules_are_in_force;

const EXAMPLES: &str = "\
Examples:
  twinat wait
  twinat wait --timeout 30s && start-the-proxy

Run it as the first init container of a pod that a node agent programs. It tests the rules themselves, with a datagram on \
loopback, and needs no capability.";

/// After this long, it says what it is waiting for.
const PATIENCE: Duration = Duration::from_secs(3);
/// The pause between two tests starts short, and grows to this.
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// Wait until twinat's rules are in force in this network namespace
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Exit with 1 after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    timeout: Option<Duration>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    const ADVICE: &str = "see that a node agent runs on this node and selects this pod, and the pod's Events";
    let (start, mut has_spoken) = (Instant::now(), false);
    while !rules_are_in_force().context("cannot use loopback")? {
        if let Some(timeout) = args.timeout.filter(|&timeout| start.elapsed() >= timeout) {
            bail!("twinat's rules are not in force after {timeout:?}; {ADVICE}");
        }
        if start.elapsed() >= PATIENCE && !std::mem::replace(&mut has_spoken, true) {
            _ = writeln!(io::stderr(), "Still waiting for twinat's rules; {ADVICE}.");
        }
        std::thread::sleep(MAX_PAUSE.min(start.elapsed() / 10));
    }
    Ok(ExitCode::SUCCESS)
}
