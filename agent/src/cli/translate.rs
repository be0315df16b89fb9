//! `twinat translate`: decodes what is seen inside the tunnel.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use anyhow::Context;
use clap::{ArgGroup, ValueHint};
use nat_core::{Alias, Class, Plan, Real, Side, Translator};
use serde::Serialize;

use super::subject::Subject;
use crate::cli::client::AgentArgs;
use crate::cli::output::{self, Format};
use crate::config::SettingsArgs;
use crate::input::BadInput;
use crate::text::escape;
use crate::translate::capture::{Capture, OpenError};
use crate::translate::files::{Input, StreamPath};
use crate::translate::progress::Progress;
use crate::translate::text;

const EXAMPLES: &str = "\
Examples:
  twinat translate 244.0.23.42 10.100.0.7
  tcpdump -lni tun0 | twinat translate --text
  twinat translate --pcap tunnel.pcap --write real.pcap
  twinat translate --pod kube-system/vpn-shoot-0 244.0.23.42";

/// Turn aliases into real addresses and back: single ones, in text, or in a packet capture
///
/// The plan comes from the settings or, if they give no ranges, from the running agent.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("work").required(true), after_help = EXAMPLES)]
pub struct Args {
    /// Aliases or real addresses, with or without a port
    #[arg(value_name = "ADDR", group = "work")]
    addresses: Vec<String>,
    /// Copy standard input to standard output, with real addresses in place of aliases
    #[arg(long, group = "work", conflicts_with = "output")]
    text: bool,
    /// Rewrite this pcap or pcapng file, or - for standard input
    #[arg(long, value_name = "IN", value_hint = ValueHint::FilePath, group = "work", requires = "write")]
    pcap: Option<StreamPath>,
    /// Where the rewritten capture goes, or - for standard output
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath, conflicts_with_all = ["addresses", "text"])]
    write: Option<StreamPath>,
    /// How to print addresses, or a capture's summary
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    settings: SettingsArgs,
}

/// One meaning of an address. An address with no mapping has one row with only `input`.
#[derive(Serialize)]
struct AddressRow<'a> {
    input: &'a str,
    class: Option<Class>,
    real: Option<Real>,
    alias: Option<Alias>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (addresses, plan) = match (parse_addresses(&args.addresses), plan(&args)) {
        (Ok(addresses), plan) => (addresses, plan?),
        (Err(BadInput(mut faults)), plan) => {
            // Report faults in the settings too, so that the user can correct everything at once.
            if let Err(error) = plan
                && let Ok(BadInput(settings_faults)) = error.downcast()
            {
                faults.extend(settings_faults);
            }
            return Err(BadInput(faults).into());
        }
    };
    if !plan.translates() {
        note(format_args!("warning: this plan has no aliases, since {}", plan.reason()));
    }
    let translator = Translator::new(&plan);
    if let (Some(input), Some(output)) = (args.pcap, args.write) {
        rewrite_capture(&translator, input, &output, args.output)
    } else if args.text {
        filter_text(&translator)
    } else {
        look_up(&translator, &addresses, args.output)
    }
}

fn plan(args: &Args) -> anyhow::Result<Plan> {
    let raw = args.settings.raw();
    if raw.has_ranges() && args.agent.pod.is_none() {
        return Ok(raw.plan()?.plan);
    }
    Ok(Subject::find(&args.agent, &raw)?.required_config(&args.settings)?.raw.plan()?.plan)
}

/// Each argument may be a list, separated by commas or white space.
fn parse_addresses(arguments: &[String]) -> Result<Vec<(&str, IpAddr)>, BadInput> {
    let words = arguments.iter().flat_map(|argument| argument.split(|c: char| c == ',' || c.is_whitespace()));
    let mut addresses = Vec::new();
    let mut faults = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        match parse_address(word) {
            Some(address) => addresses.push((word, address.to_canonical())),
            None if word.contains('/') => {
                faults.push(format!("{word} is not a single address; `twinat plan` shows the aliases of ranges"));
            }
            None => faults.push(format!("{word} is not an IP address; write one like 244.0.23.42")),
        }
    }
    if !arguments.is_empty() && addresses.is_empty() && faults.is_empty() {
        faults.push("the address is empty; write one like 244.0.23.42".into());
    }
    if faults.is_empty() { Ok(addresses) } else { Err(BadInput(faults)) }
}

/// Takes `244.0.1.2`, `244.0.1.2:443`, and tcpdump's `244.0.1.2.443`.
fn parse_address(word: &str) -> Option<IpAddr> {
    let with_port = |text: &str| text.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    let dotted = || word.rsplit_once('.').and_then(|(address, port)| with_port(&format!("{address}:{port}")));
    word.parse().ok().or_else(|| with_port(word)).or_else(dotted)
}

/// An address can be a real one of the seed, a real one of the shoot, or an alias. There is a row for each that
/// applies.
fn meanings<'a>(translator: &Translator, input: &'a str, address: IpAddr) -> Vec<AddressRow<'a>> {
    let IpAddr::V4(address) = address else { return Vec::new() };
    let aliases = [
        translator.to_alias(Side::Seed, Real(address)),
        translator.to_alias(Side::Shoot, Real(address)),
        Some(Alias(address)),
    ];
    let rows = aliases.into_iter().flatten().filter_map(|alias| {
        let class = translator.mapping_of_alias(alias)?.class;
        Some(AddressRow { input, class: Some(class), real: translator.to_real(alias), alias: Some(alias) })
    });
    rows.collect()
}

fn look_up(translator: &Translator, addresses: &[(&str, IpAddr)], format: Format) -> anyhow::Result<ExitCode> {
    let mut rows = Vec::new();
    let mut unmapped = Vec::new();
    for &(input, address) in addresses {
        let found = meanings(translator, input, address);
        if found.is_empty() {
            rows.push(AddressRow { input, class: None, real: None, alias: None });
            unmapped.push((input, address));
        }
        rows.extend(found);
    }
    match format {
        Format::Json => output::print_json(&rows)?,
        Format::Table => {
            fn cell(value: Option<impl ToString>) -> String {
                value.map_or("-".into(), |value| value.to_string())
            }
            let rows = rows.iter().map(|row| [row.input.into(), cell(row.class), cell(row.real), cell(row.alias)]);
            writeln!(output::stdout(), "{}", output::table(["INPUT", "CLASS", "REAL", "ALIAS"], rows))?;
        }
    }
    for (input, address) in &unmapped {
        let why = if address.is_ipv6() { "IPv6 is never translated" } else { "`twinat plan` shows what is mapped" };
        note(format_args!("error: {input} has no mapping; {why}"));
    }
    Ok(if unmapped.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn filter_text(translator: &Translator) -> anyhow::Result<ExitCode> {
    let input = Input::open(StreamPath::Standard)?;
    input.ensure_differs_from(&StreamPath::Standard)?;
    let filtered = text::filter(translator, &input.file, StreamPath::Standard.create()?)?;
    if filtered.looks_like_utf16 {
        note(
            "warning: the input looks like UTF-16, in which no alias is found; pipe it through `iconv -f utf-16 -t utf-8`",
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn rewrite_capture(
    translator: &Translator,
    input: StreamPath,
    output: &StreamPath,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let input = Input::open(input)?;
    input.ensure_differs_from(output)?;
    if output.is_terminal_output() {
        return Err(BadInput::new("a capture is not written to a terminal; give --write a file, or add a pipe").into());
    }
    let capture = Capture::open(&input.file).map_err(|error| match error {
        OpenError::Unreadable(why) => BadInput::new(format!("cannot rewrite {input}: {why}")).into(),
        OpenError::Stream(error) => anyhow::Error::new(error).context(input.to_string()),
    })?;
    let mut progress = Progress::new(input.length());
    let summary = capture.rewrite(translator, output.create()?, |so_far| progress.update(so_far.bytes, so_far.packets));
    // This erases the progress line before anything else is printed.
    drop(progress);
    let summary = summary.with_context(|| format!("the rewrite of {input} is incomplete"))?;

    match format {
        Format::Table => note(&summary),
        // Standard output holds the capture, so the summary goes to standard error.
        Format::Json if output.is_standard_output() => {
            _ = writeln!(io::stderr(), "{}", serde_json::to_string(&summary)?)
        }
        Format::Json => output::print_json(&summary)?,
    }
    match summary.damage {
        None => Ok(ExitCode::SUCCESS),
        Some(damage) => {
            let (packets, bytes) = (summary.packets, summary.bytes);
            anyhow::bail!("{input}: {damage}; the packets before byte {bytes} were kept, {packets} in all")
        }
    }
}

fn note(message: impl ToString) {
    _ = writeln!(io::stderr(), "{}", escape(&message.to_string()));
}
