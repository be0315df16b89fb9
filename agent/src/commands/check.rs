//! `twinat check`.

use std::process::ExitCode;

/// Validate Gardener manifests offline
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this command is not built yet")
}
