//! `twinat translate`.

use std::process::ExitCode;

/// Turn aliases into real addresses and back
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this command is not built yet")
}
