//! `twinat translate`: decodes what is seen inside the tunnel.

mod query;
mod seed_shoot;
mod sites;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::{ArgGroup, ValueHint};
use nat_core::{AddressPlan, Plan, SitePlan, Translator};

use self::query::{Query, parse_addresses};
use super::subject::Subject;
use crate::cli::client::AgentArgs;
use crate::cli::output::{self, Format};
use crate::config::SettingsArgs;
use crate::input::BadInput;
use crate::profile::Profile;
use crate::text::escape;
use crate::translate::capture::{Capture, OpenError};
use crate::translate::files::{Input, StreamPath};
use crate::translate::progress::Progress;
use crate::translate::text;

const EXAMPLES: &str = "\
Examples:
  twinat translate 244.0.23.42 10.100.0.7
  twinat translate --config sites.yaml 10.201.1.20 acme:192.168.1.20
  tcpdump -lni tun0 | twinat translate --text
  twinat translate --pcap tunnel.pcap --write real.pcap
  twinat translate --pod kube-system/vpn-shoot-0 244.0.23.42";

/// Turn aliases into real addresses and back: single ones, in text, or in a packet capture
///
/// The plan comes from the settings or, if they give no ranges or sites, from the running agent.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("work").required(true), after_help = EXAMPLES)]
pub struct Args {
    /// Aliases or real addresses, with or without a port. With sites, also SITE:ADDR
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

enum AnyPlan {
    SeedShoot(Plan),
    Sites(Arc<SitePlan>),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let plan = plan(&args);
    let may_name_sites = !matches!(plan, Ok(AnyPlan::SeedShoot(_)));
    let (queries, plan) = match (parse_addresses(&args.addresses, may_name_sites), plan) {
        (Ok(queries), plan) => (queries, plan?),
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
    if let Some(reason) = plan.why_no_aliases() {
        note(format_args!("warning: this plan has no aliases, since {reason}"));
    }
    if let (Some(input), Some(output)) = (args.pcap, args.write) {
        rewrite_capture(&plan.address_plan(), input, &output, args.output)
    } else if args.text {
        filter_text(&plan.address_plan())
    } else {
        look_up(&plan, &queries, args.output)
    }
}

impl AnyPlan {
    fn address_plan(&self) -> AddressPlan {
        match self {
            AnyPlan::SeedShoot(plan) => Translator::new(plan).address_plan().clone(),
            AnyPlan::Sites(plan) => plan.address_plan(),
        }
    }

    fn why_no_aliases(&self) -> Option<String> {
        match self {
            AnyPlan::SeedShoot(plan) => (!plan.translates()).then(|| plan.reason().to_string()),
            AnyPlan::Sites(plan) => plan.mappings().is_empty().then(|| "every network crosses as it is".into()),
        }
    }
}

fn plan(args: &Args) -> anyhow::Result<AnyPlan> {
    let raw = args.settings.raw();
    if raw.has_ranges() && args.agent.pod.is_none() {
        return Ok(match raw.is_sites() {
            true => AnyPlan::Sites(raw.site_plan()?.plan),
            false => AnyPlan::SeedShoot(raw.plan()?.plan),
        });
    }
    Ok(match Subject::find(&args.agent, &raw)?.required_config(&args.settings)?.profile {
        Profile::SeedShoot(settings) => AnyPlan::SeedShoot(settings.shared.plan.clone()),
        Profile::Sites(settings) => AnyPlan::Sites(settings.plan.clone()),
    })
}

fn look_up(plan: &AnyPlan, queries: &[Query], format: Format) -> anyhow::Result<ExitCode> {
    let unmapped = match plan {
        AnyPlan::SeedShoot(plan) => seed_shoot::look_up(&Translator::new(plan), queries, format)?,
        AnyPlan::Sites(plan) => sites::look_up(plan, queries, format)?,
    };
    for Query { input, address, .. } in &unmapped {
        let why = if address.is_ipv6() { "IPv6 is never translated" } else { "`twinat plan` shows what is mapped" };
        note(format_args!("error: {input} has no mapping; {why}"));
    }
    Ok(if unmapped.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn filter_text(plan: &AddressPlan) -> anyhow::Result<ExitCode> {
    let input = Input::open(StreamPath::Standard)?;
    input.ensure_differs_from(&StreamPath::Standard)?;
    let filtered = text::filter(plan, &input.file, StreamPath::Standard.create()?)?;
    if filtered.looks_like_utf16 {
        note(
            "warning: the input looks like UTF-16, in which no alias is found; pipe it through `iconv -f utf-16 -t utf-8`",
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn rewrite_capture(
    plan: &AddressPlan,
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
    let summary = capture.rewrite(plan, output.create()?, |so_far| progress.update(so_far.bytes, so_far.packets));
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
