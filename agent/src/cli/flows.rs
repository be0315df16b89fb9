//! `twinat flows`: the connections that cross the tunnel, streamed from conntrack.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ipnet::IpNet;
use nat_core::{Class, Range};
use twinat_netlink::conntrack::Conntrack;
use twinat_netlink::route::Network;

use super::subject::{Subject, listener};
use crate::cli::client::AgentArgs;
use crate::cli::output::Format;
use crate::config::{Key, SettingsArgs};
use crate::input::BadInput;
use crate::intent::{Classifier, Crossing, Host, Intent, SiteName, TUNNEL_MARK};

const EXAMPLES: &str = "\
Examples:
  twinat flows
  twinat flows --address 10.250.9.1
  twinat flows --site acme
  twinat flows --class shoot-nodes -o json | jq -r '.[].destination.real' | sort | uniq -c";

const CLASSES: [Class; 3] = [Class::ShootPods, Class::ShootServices, Class::ShootNodes];

/// List the connections that cross the tunnel, with their real addresses and aliases
///
/// The plan is the running agent's, and --site then picks the connections with one site. Without an agent, the plan
/// comes from the settings. The state `cached` is that of an established connection on the fast path.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only connections with a real address or an alias, at either end, in one of these
    #[arg(long, value_name = "ADDR|CIDR", value_delimiter = ',', value_parser = parse_range)]
    address: Vec<IpNet>,
    /// Only connections to these classes
    #[arg(long, value_delimiter = ',', value_parser = class_parser())]
    class: Vec<Class>,
    /// Also the tunnel's own traffic, such as the agents' probes and canaries
    #[arg(short, long)]
    all: bool,
    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(serde::Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    crossing: Crossing<'a>,
    /// It is on the fast path.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cached: bool,
}

/// Writes each connection as it comes, so the columns are as wide as the plan's addresses can be.
struct Printer<W> {
    out: W,
    format: Format,
    width: usize,
    count: u64,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let subject = Subject::find(&args.agent, &args.settings.raw())?;
    let intent = subject.required_config(&args.settings)?.intent;
    let site = wanted_site(&args, &intent)?;
    let fast_path = subject.status.as_ref().ok().and_then(|status| status.readings.fast_path.as_ref());
    let cached = match fast_path.is_some_and(|fast_path| fast_path.flows > 0) {
        true => args.agent.cached_flows(listener(&args.settings.raw()))?,
        false => BTreeSet::new(),
    };
    subject.enter()?;
    // What an address stands for does not depend on the namespace's devices and routes.
    let classifier = Classifier::new(&Host::new(&intent, &Network::default(), &[]));
    let mut printer = Printer::new(BufWriter::with_capacity(64 << 10, io::stdout().lock()), args.output, &intent);
    let mut printed = Ok(());
    Conntrack::open()?.for_each(TUNNEL_MARK, |entry| {
        if printed.is_ok() {
            let crossing = classifier.crossing(&entry.flow);
            let is_with_the_site =
                site.is_none_or(|site| [crossing.source.site, crossing.destination.site].contains(&Some(site)));
            let is_selected =
                is_with_the_site && args.selects(&crossing) && (args.all || !classifier.may_be_canary(&entry.flow));
            printed = if is_selected {
                printer.print(&Row { crossing, cached: cached.contains(&entry.id()) })
            } else {
                Ok(())
            };
        }
    })?;
    printed.and_then(|()| printer.finish())?;
    Ok(ExitCode::SUCCESS)
}

/// Every connection at a gateway belongs to its own site, also one that only passes through.
fn wanted_site<'a>(args: &Args, intent: &'a Intent) -> Result<Option<&'a SiteName>, BadInput> {
    let raw = args.settings.raw();
    let Some(name) = raw.entries().find(|&(key, _)| key == Key::Site).and_then(|(_, values)| values.last()) else {
        return Ok(None);
    };
    let site = intent.mutual().and_then(|mutual| mutual.plan.find(name));
    let site =
        site.ok_or_else(|| BadInput::new(format!("--site: there is no site {name:?}; `twinat status` lists them")))?;
    Ok((site != intent.local).then(|| &intent.site(site).name))
}

impl Args {
    fn selects(&self, crossing: &Crossing<'_>) -> bool {
        let of_class = match crossing.class {
            Some(class) => self.class.is_empty() || self.class.iter().any(|wanted| wanted.name() == class),
            None => self.class.is_empty() && (self.all || !self.address.is_empty()),
        };
        of_class && (self.address.is_empty() || self.address.iter().any(|net| crossing.touches(net)))
    }
}

impl<W: Write> Printer<W> {
    fn new(out: W, format: Format, intent: &Intent) -> Self {
        Printer { out, format, width: if intent.has_ipv6() { 34 } else { "255.255.255.255:65535".len() }, count: 0 }
    }

    fn print(&mut self, row @ Row { crossing, cached }: &Row<'_>) -> io::Result<()> {
        self.count += 1;
        if self.format == Format::Json {
            self.out.write_all(if self.count == 1 { b"[\n" } else { b",\n" })?;
            return Ok(serde_json::to_writer(&mut self.out, row)?);
        }
        if self.count == 1 {
            self.row([
                "PROTO",
                "STATE",
                if crossing.source.site.is_some() { "SITES" } else { "CLASS" },
                "SOURCE",
                "DESTINATION",
                "SOURCE-ALIAS",
                "DESTINATION-ALIAS",
            ])?;
        }
        let Crossing { protocol, state, class, source: from, destination: to } = *crossing;
        let protocol = protocol.to_string();
        let class = match (from.site, to.site) {
            (Some(from), Some(to)) => format!("{from} > {to}"),
            _ => class.unwrap_or("-").into(),
        };
        let [from_real, to_real] = [from, to].map(|end| cell(end.real, end.port));
        let [from_alias, to_alias] = [from, to].map(|end| cell(end.alias, end.alias_port));
        let state = if *cached { "cached" } else { state };
        self.row([&protocol, state, &class, &from_real, &to_real, &from_alias, &to_alias])
    }

    fn row(&mut self, [protocol, state, class, from, to, from_alias, to_alias]: [&str; 7]) -> io::Result<()> {
        let width = self.width;
        writeln!(self.out, "{protocol:5} {state:12} {class:14} {from:width$} {to:width$} {from_alias:21} {to_alias}")
    }

    fn finish(mut self) -> io::Result<()> {
        match (self.format, self.count) {
            (Format::Json, 0) => writeln!(self.out, "[]")?,
            (Format::Json, _) => writeln!(self.out, "\n]")?,
            (Format::Table, 0) => _ = writeln!(io::stderr(), "No such connection crosses the tunnel."),
            (Format::Table, _) => {}
        }
        self.out.flush()
    }
}

fn cell(address: Option<IpAddr>, port: Option<u16>) -> String {
    match (address, port) {
        (Some(address), Some(port)) => SocketAddr::new(address, port).to_string(),
        (Some(address), None) => address.to_string(),
        (None, _) => "-".into(),
    }
}

fn parse_range(text: &str) -> Result<IpNet, String> {
    const REMEDY: &str = "write an address or a range with no port, such as 10.250.0.0/16";
    let net = text.parse::<Range>().map_err(|cause| cause.explain(text, REMEDY))?.net();
    Ok(if net.prefix_len() == net.max_prefix_len() { net.addr().to_canonical().into() } else { net })
}

fn class_parser() -> impl TypedValueParser<Value = Class> {
    let class = |name: String| CLASSES.into_iter().find(|class| class.name() == name).ok_or("no such class");
    PossibleValuesParser::new(CLASSES.map(Class::name)).try_map(class)
}
