//! `twinat cleanup`: the uninstall.

use std::io::Write;
use std::process::ExitCode;

use crate::cli::output::{Format, print_json, stdout};
use crate::daemon::{self, Removed};
use crate::dataplane::Claim;

const EXAMPLES: &str = "\
Examples:
  systemctl stop twinat && twinat cleanup

It needs no settings and is safe to repeat. It does not undo --set-sysctls.";

/// Remove twinat's table and routes from this network namespace
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How to print what was removed
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match daemon::cleanup(&Claim::take()?)? {
        removed if args.output == Format::Json => print_json(&removed)?,
        Removed { table: false, routes: 0 } => writeln!(stdout(), "There was nothing to remove.")?,
        Removed { table: false, routes } => writeln!(stdout(), "Removed {routes} routes.")?,
        Removed { table: true, routes } => writeln!(stdout(), "Removed the table inet twinat and {routes} routes.")?,
    }
    Ok(ExitCode::SUCCESS)
}
