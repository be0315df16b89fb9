//! `twinat man`: the manual pages, from the command line's own definition.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Command, ValueHint};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::input::BadInput;

const EXAMPLES: &str = "\
Examples:
  twinat man doctor | man -l -
  twinat man --dir /usr/local/share/man/man1";

/// Print a manual page, or write all of them to a folder
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The command whose page to print [default: twinat itself]
    #[arg(value_name = "COMMAND")]
    page: Option<String>,
    /// Write twinat.1 and each twinat-COMMAND.1 to this folder, which is made if need be
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, conflicts_with = "page")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args, cli: Command) -> anyhow::Result<ExitCode> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    if let Some(dir) = args.dir {
        fs::create_dir_all(&dir).with_context(|| format!("cannot make the folder {}", dir.display()))?;
        for command in cli.get_subcommands().chain([&cli]) {
            let path = dir.join(Man::new(command.clone()).get_filename());
            fs::write(&path, page(command)?).with_context(|| format!("cannot write {}", path.display()))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let command = match &args.page {
        None => &cli,
        Some(name) => cli.find_subcommand(name).ok_or_else(|| {
            let names: Vec<_> = cli.get_subcommands().map(Command::get_name).collect();
            BadInput::new(format!("there is no command {name}; choose one of {}", names.join(", ")))
        })?,
    };
    io::stdout().write_all(&page(command)?)?;
    Ok(ExitCode::SUCCESS)
}

/// One command's page. The generator would join the examples into one paragraph, so they get a section of their own.
fn page(command: &Command) -> io::Result<Vec<u8>> {
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut page = Vec::new();
    let man = Man::new(command.clone().after_help(None::<&str>));
    man.source(concat!("twinat ", env!("CARGO_PKG_VERSION"))).render(&mut page)?;
    let mut roff = Roff::new();
    // `nf` turns off the joining of lines, and `fi` turns it on again.
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.lines().filter(|&line| line != "Examples:") {
        roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
    }
    roff.control("fi", []).to_writer(&mut page)?;
    Ok(page)
}
