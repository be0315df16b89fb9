//! `twinat doctor`: what blocks the tunnel's connections, and the remedy.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use super::subject::{Subject, not_programmed};
use crate::cli::client::AgentArgs;
use crate::cli::output::{self, Format};
use crate::config::SettingsArgs;
use crate::doctor::Grade;
use crate::doctor::{self, Check, Report, Request};
use crate::kube::node::api::Reason;

const EXAMPLES: &str = "\
Examples:
  twinat doctor
  twinat doctor --target 10.250.9.1:10250
  twinat doctor --pod kube-system/vpn-shoot-0 -o json
  twinat doctor --config /etc/twinat/twinat.yaml

The exit status is 1 if any check fails.";

const MAX_TIMEOUT: Duration = Duration::from_secs(60);

/// Check this end for all that can keep connections from crossing, and say how to fix it
///
/// It changes nothing. It goes by the running agent's settings, and without an agent by those that are given.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also open a TCP connection to this shoot address or alias, as the proxy would, and say how far it gets
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_target)]
    target: Option<SocketAddr>,
    /// How long to wait for the target
    #[arg(long, value_name = "DURATION", default_value = "3s", requires = "target", value_parser = parse_timeout)]
    timeout: Duration,
    /// How to print the checks
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let subject = Subject::find(&args.agent, &args.settings.raw())?;
    let config = subject.config(&args.settings)?;
    let overlaid = subject.overlaid_config(&args.settings)?;
    subject.enter()?;
    let at_fault = |reason| !matches!(reason, Reason::Programmed | Reason::GracePeriod);
    let report = doctor::examine(&Request {
        status: subject.status.as_ref().map_err(String::as_str),
        pod_fault: subject.pod.as_ref().filter(|pod| at_fault(pod.reason)).map(not_programmed),
        intent: config.as_ref().map(|config| &*config.intent),
        overlaid: overlaid.as_ref().map(|config| &*config.intent),
        essential: &subject.essential,
        target: args.target.map(|target| (target, args.timeout)),
    })?;
    output::unless_closed(match args.output {
        Format::Json => output::print_json(&report),
        Format::Table => print(&mut output::stdout(), &report),
    })?;
    Ok(ExitCode::from(u8::from(report.count(Grade::Fail) > 0)))
}

fn print(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let width = report.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    for Check { name, status, detail, remedy } in &report.checks {
        let style = output::style(*status);
        // Only the first line has the status and the name beside it.
        let mut labels = (status.name(), name.as_str());
        for line in detail.lines() {
            let (status, name) = std::mem::take(&mut labels);
            writeln!(out, "{style}{status:4}{style:#}  {name:width$}  {line}")?;
        }
        for line in remedy.iter().flat_map(|remedy| remedy.lines()) {
            writeln!(out, "      {style}{:>width$}{style:#}  {line}", "fix:")?;
        }
    }
    let [ok, warn, fail] = [Grade::Ok, Grade::Warn, Grade::Fail].map(|grade| report.count(grade));
    writeln!(out, "\n{ok} ok, {warn} warn, {fail} fail")
}

fn parse_target(text: &str) -> Result<SocketAddr, &'static str> {
    let target = text.trim().parse().ok().filter(|target: &SocketAddr| target.port() != 0);
    let target = target.ok_or("write an IP address and a TCP port, such as 10.250.9.1:10250 or [2001:db8::1]:443")?;
    Ok(SocketAddr::new(target.ip().to_canonical(), target.port()))
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = humantime::parse_duration(text).ok().filter(|timeout| !timeout.is_zero() && *timeout <= MAX_TIMEOUT);
    timeout.ok_or("write a time of up to a minute with its unit, such as 500ms or 10s")
}
