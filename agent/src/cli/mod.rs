//! The command line: one file per command.

mod arguments;
mod check;
mod cleanup;
mod client;
mod completions;
mod controller;
mod doctor;
mod fleet;
mod flows;
mod inject;
mod logging;
mod man;
mod manifests;
mod node;
mod output;
mod plan;
mod run;
mod status;
mod subject;
mod supervisor;
mod translate;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::input::BadInput;
use crate::stderr::{FlushOnDrop, Stderr};
use crate::text::escape;

const EXAMPLES: &str = "\
Examples:
  twinat plan --seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16
  twinat run --config /etc/twinat/twinat.yaml
  twinat status
  twinat doctor --target 10.100.0.7:10250

The exit status is 0 if all is well, 1 for a failure or a finding, and 2 for bad input.";

/// Double NAT across a VPN, for two networks that use the same IPv4 addresses
#[derive(Parser)]
#[command(name = "twinat", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Plan(plan::Args),
    Cleanup(cleanup::Args),
    Status(status::Args),
    Doctor(doctor::Args),
    Flows(flows::Args),
    Translate(translate::Args),
    Check(check::Args),
    Inject(inject::Args),
    Controller(controller::Args),
    Node(node::Args),
    Wait(wait::Args),
    Fleet(fleet::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Run(args) => run::run(args),
            Command::Cleanup(args) => cleanup::run(args),
            Command::Plan(args) => plan::run(args),
            Command::Status(args) => status::run(args),
            Command::Doctor(args) => doctor::run(args),
            Command::Flows(args) => flows::run(args),
            Command::Translate(args) => translate::run(args),
            Command::Check(args) => check::run(args),
            Command::Inject(args) => inject::run(args),
            Command::Controller(args) => controller::run(args),
            Command::Node(args) => node::run(args),
            Command::Wait(args) => wait::run(args),
            Command::Fleet(args) => fleet::run(args),
            Command::Completions(args) => completions::run(args, Cli::command()),
            Command::Man(args) => man::run(args, Cli::command()),
        }
    }
}

/// Runs the command line. The status is 0 if all is well, 1 for a failure or a finding, and 2 for bad input.
pub fn main() -> ExitCode {
    let _flush = FlushOnDrop;
    Cli::parse().command.run().unwrap_or_else(|error| report(&error))
}

fn report(error: &anyhow::Error) -> ExitCode {
    let closed_pipe = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    if error.chain().filter_map(|cause| cause.downcast_ref()).any(closed_pipe) {
        return ExitCode::SUCCESS;
    }
    let (faults, status) = match error.downcast_ref() {
        Some(BadInput(faults)) => (faults.clone(), 2),
        None => (vec![format!("{error:#}")], 1),
    };
    for fault in faults {
        _ = Stderr.write_all(format!("error: {}\n", escape(&fault)).as_bytes());
    }
    ExitCode::from(status)
}
