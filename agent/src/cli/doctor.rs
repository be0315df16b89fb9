//! `twinat doctor`: what blocks the tunnel's connections, and the remedy.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::ValueHint;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::subject::{Subject, not_programmed};
use crate::cli::client::{AgentArgs, DEFAULT_PORT};
use crate::cli::output::{self, Format};
use crate::config::SettingsArgs;
use crate::doctor::{self, Check, Grade, Report, Request, Target};
use crate::input::BadInput;
use crate::intent::{Intent, Mutual, SiteName};
use crate::kube::node::api::Reason;
use crate::text::few;
use crate::translate::files::StreamPath;

const EXAMPLES: &str = "\
Examples:
  twinat doctor
  twinat doctor --target 10.250.9.1:10250
  twinat doctor --from 10.100.7.7 --target 10.250.9.1
  twinat doctor --target acme:192.168.1.20:443
  twinat doctor --bundle twinat.tar.gz
  twinat doctor --pod kube-system/vpn-shoot-0 -o json
  twinat doctor --config /etc/twinat/twinat.yaml

The exit status is 1 if any check fails.";

const MAX_TIMEOUT: Duration = Duration::from_secs(60);

/// Check this end for all that can keep connections from crossing, and say how to fix it
///
/// It tests the path with its own packets, and leaves nothing behind. It goes by the running agent's settings, and without an agent by those that are given.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also connect to this shoot address or alias as the proxy would, and say how far that gets. Without a port, ping it. Between sites, give an alias or SITE:ADDR[:PORT]
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = parse_target)]
    target: Option<GivenTarget>,
    /// Also check that this end would forward the connections of this seed host, or of this host of a site
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    from: Option<IpAddr>,
    /// Also write what a bug report needs into this .tar.gz file. With -, it is written in place of the checks
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, value_parser = OsStringValueParser::new().map(StreamPath::from))]
    bundle: Option<StreamPath>,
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

/// A `--target`. With a site, its address is a real one there.
#[derive(Clone, Debug)]
struct GivenTarget {
    site: Option<SiteName>,
    target: Target,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let subject = Subject::find(&args.agent, &args.settings.raw())?;
    let config = subject.config(&args.settings)?;
    let overlaid = subject.overlaid_config(&args.settings)?;
    if args.bundle.as_ref().is_some_and(StreamPath::is_terminal_output) {
        return Err(BadInput::new(
            "--bundle - writes an archive, which is not for a terminal; redirect it, or name a file",
        )
        .into());
    }
    let intent = config.as_ref().map(|config| &*config.intent);
    let target = args.target.as_ref().map(|given| given.in_tunnel(intent)).transpose()?;
    subject.enter()?;
    let at_fault = |reason| !matches!(reason, Reason::Programmed | Reason::GracePeriod);
    let listen = config.as_ref().map_or(DEFAULT_PORT, |config| config.process.listen.port());
    let request = Request {
        status: subject.status.as_ref().map_err(String::as_str),
        pod_fault: subject.pod.as_ref().filter(|pod| at_fault(pod.reason)).map(not_programmed),
        intent,
        overlaid: overlaid.as_ref().map(|config| &*config.intent),
        essential: &subject.essential,
        listen_port: subject.pod.is_none().then_some(listen),
        target,
        timeout: args.timeout,
        from: args.from,
    };
    let report = doctor::examine(&request)?;
    if let Some(path) = &args.bundle {
        // It is packed first, so that a file that exists is not emptied for nothing.
        let (mut archive, settings) = (Vec::new(), config.as_ref().map(|config| config.raw.to_json()));
        doctor::write_bundle(&mut archive, &request, settings.as_ref(), &report)?;
        path.create()?.write_all(&archive).context("cannot write the bundle")?;
        _ = writeln!(
            io::stderr(),
            "The bundle is written. It holds addresses and no secret, and its README.txt lists its parts."
        );
    }
    output::unless_closed(match args.output {
        _ if args.bundle.as_ref().is_some_and(StreamPath::is_standard_output) => Ok(()),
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

impl GivenTarget {
    /// The target as the other sites know it. Without settings nothing is dialled, so it stays as it is.
    fn in_tunnel(&self, intent: Option<&Intent>) -> Result<Target, BadInput> {
        let (Some(name), Some(intent)) = (&self.site, intent) else { return Ok(self.target) };
        let bad = |problem: String| BadInput::new(format!("--target {name}:{}: {problem}", self.target));
        let Some(Mutual { plan, .. }) = intent.mutual() else {
            return Err(bad("these settings have no sites; write only an IP address and a TCP port".into()));
        };
        let site = plan.find(name.as_str()).map(|id| plan.site(id)).ok_or_else(|| {
            bad(format!("there is no site {name}; choose among {}", few(plan.sites().iter().map(|site| &site.name))))
        })?;
        let address = site.to_tunnel(self.target.address).ok_or_else(|| {
            let networks = few(site.networks.iter().map(|network| network.real));
            bad(format!("that is no address of {name}; give a real one, in {networks}"))
        })?;
        Ok(Target { address, ..self.target })
    }
}

/// What reads as an IPv6 address is one, even if its first group could be a site's name.
fn parse_target(text: &str) -> Result<GivenTarget, &'static str> {
    let at_a_site = || {
        let (site, target) = text.trim().split_once(':')?;
        Some(GivenTarget { site: Some(site.parse().ok()?), target: parse_address_and_port(target).ok()? })
    };
    parse_address_and_port(text)
        .map(|target| GivenTarget { site: None, target })
        .or_else(|error| at_a_site().ok_or(error))
}

fn parse_address_and_port(text: &str) -> Result<Target, &'static str> {
    let with_port = text.trim().parse().ok().filter(|target: &SocketAddr| target.port() != 0);
    match with_port {
        Some(target) => Ok(Target { address: target.ip().to_canonical(), port: Some(target.port()) }),
        None => parse_host(text).map(|address| Target { address, port: None }).map_err(|_| {
            "write an IP address and a TCP port, such as 10.250.9.1:10250 or [2001:db8::1]:443, or only the address to ping it. A site's name may come first, as in acme:192.168.1.20"
        }),
    }
}

fn parse_host(text: &str) -> Result<IpAddr, &'static str> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    bare.parse().map(|address: IpAddr| address.to_canonical()).map_err(|_| "write an IP address, such as 10.100.7.7")
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = humantime::parse_duration(text).ok().filter(|timeout| !timeout.is_zero() && *timeout <= MAX_TIMEOUT);
    timeout.ok_or("write a time of up to a minute with its unit, such as 500ms or 10s")
}
