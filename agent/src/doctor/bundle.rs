//! `doctor --bundle`: what a bug report needs, in one archive.
//!
//! Only twinat's own settings and the kernel's network state go in. No file, variable or command line is read for it, so
//! it cannot hold a key, a token or a password.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use twinat_netlink::conntrack::Conntrack;
use twinat_netlink::nft::IpVersion;
use twinat_netlink::route::Rtnl;

use super::check::shell_quoted;
use super::context::Request;
use super::examine::Report;
use crate::dataplane::firewall::Firewalls;
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::dataplane::rules::{self, HostInputs, RuleInputs};
use crate::dataplane::{Sysctl, TableClient};
use crate::intent::{Classifier, Host, Intent, TUNNEL_MARK};
use crate::text::escape;

const FOLDER: &str = "twinat-bundle";
const MAX_FLOWS: usize = 1000;
/// A longer listing is cut, and says so.
const MAX_LINES: usize = 20_000;

const PREFACE: &str = "\
This archive was written by `twinat doctor --bundle`, for a bug report.

It holds no key, certificate, token, environment variable or packet content. It does hold the addresses, ports and device
names of this network, so share it as you would share a routing table.
";

type Contents = anyhow::Result<String>;

/// Writes a .tar.gz about the calling thread's network namespace. A part that cannot be read says why, in its place.
pub fn write_bundle(
    out: impl Write,
    request: &Request<'_>,
    settings: Option<&serde_json::Value>,
    report: &Report,
) -> io::Result<()> {
    let intent = || request.intent.ok_or_else(|| anyhow::anyhow!("there are no settings"));
    let parts: [(&str, &str, Contents); 9] = [
        ("versions.txt", "of twinat, its agent and the kernel", versions(request)),
        ("settings.json", "the settings that doctor went by", intent().and_then(|_| json(&settings))),
        (
            "status.json",
            "as `twinat status -o json` prints it",
            request.status.map_err(|cause| anyhow::anyhow!("{cause}")).and_then(json),
        ),
        ("checks.json", "as `twinat doctor -o json` prints them", json(report)),
        (
            "rules.nft",
            "twinat's table as it should be; the check `rules` lists any difference",
            intent().and_then(|intent| own_rules(request, intent)),
        ),
        ("other-rules.txt", "other programs' rules as doctor understands them, without their comments", other_rules()),
        ("routes.txt", "devices, addresses, routing rules and the routes of all tables", routes()),
        ("sysctls.txt", "those that bear on forwarding", sysctls()),
        (
            "flows.json",
            "up to 1,000 connections through the tunnel",
            intent().and_then(|intent| flows(request, intent)),
        ),
    ];
    let mut readme = format!("{PREFACE}\n");
    for (name, description, contents) in &parts {
        _ = match contents {
            Ok(_) => writeln!(readme, "{name:16} {description}"),
            Err(error) => writeln!(readme, "{name:16} left out: {}", escape(&error.to_string())),
        };
    }

    let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::default()));
    let files = parts.into_iter().filter_map(|(name, _, contents)| Some((name, contents.ok()?)));
    for (name, text) in [("README.txt", readme)].into_iter().chain(files) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        archive.append_data(&mut header, format!("{FOLDER}/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()?.flush()
}

fn versions(request: &Request<'_>) -> Contents {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(listing([
        format!("twinat {} for {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH),
        format!("agent {}", request.status.map_or("unknown", |status| &status.version)),
        format!("Linux {}", kernel.trim()),
    ]))
}

fn own_rules(request: &Request<'_>, intent: &Intent) -> Contents {
    let network = Rtnl::open(ROUTE_PROTOCOL)?.network()?;
    let host = HostInputs::of(&Host::new(intent, &network, request.essential));
    let inputs = RuleInputs { host, ..TableClient::open()?.recover(intent)?.inputs };
    Ok(rules::desired(intent, &inputs).to_string())
}

fn other_rules() -> Contents {
    let mut table = TableClient::open()?;
    table.exists()?;
    let firewalls = Firewalls::read(table.nftables());
    let unread = firewalls.unread.iter().map(|error| format!("not read: {error}"));
    Ok(listing(unread.chain(firewalls.tables.iter().flat_map(|table| table.listing()))))
}

fn routes() -> Contents {
    let mut rtnl = Rtnl::open(ROUTE_PROTOCOL)?;
    let (network, policy) = (rtnl.network()?, rtnl.policy()?);
    let links = network.links.iter().map(|link| {
        let state = if link.running {
            "up"
        } else if link.up {
            "no-carrier"
        } else {
            "down"
        };
        format!("link {} {state} mtu {} type {}", link.name, link.mtu, link.kind.as_deref().unwrap_or("-"))
    });
    let addresses = network
        .addresses
        .iter()
        .map(|address| format!("address {} dev {}", address.net, network.name_of(address.link)));
    let rules = policy.rules.iter().map(|rule| format!("rule{} {rule}", if rule.is_ipv6 { "6" } else { "" }));
    let routes = policy.routes.iter().map(|route| format!("route {}", route.describe(&network, shell_quoted)));
    Ok(listing(links.chain(addresses).chain(rules).chain(routes)))
}

fn sysctls() -> Contents {
    let links = Rtnl::open(ROUTE_PROTOCOL)?.links()?;
    let devices = ["all", "default"].into_iter().chain(links.iter().map(|link| link.name.as_str()));
    let per_device = devices.flat_map(|device| ["forwarding", "rp_filter"].map(|name| Sysctl::ipv4_conf(device, name)));
    let general = IpVersion::ALL.map(Sysctl::forwarding).into_iter().chain([Sysctl::default_ttl()]);
    let conntrack = ["max", "count", "events", "tcp_loose", "tcp_be_liberal"].map(Sysctl::conntrack);
    let all = general.chain(conntrack).chain(per_device);
    Ok(listing(all.filter_map(|sysctl| Some(format!("{sysctl} = {}", sysctl.read().ok()?)))))
}

fn flows(request: &Request<'_>, intent: &Intent) -> Contents {
    let network = Rtnl::open(ROUTE_PROTOCOL)?.network()?;
    let classifier = Classifier::new(&Host::new(intent, &network, request.essential));
    let mut crossings = Vec::new();
    Conntrack::open()?.for_each(TUNNEL_MARK, |entry| {
        if crossings.len() < MAX_FLOWS {
            crossings.push(classifier.crossing(&entry.flow));
        }
    })?;
    json(&crossings)
}

fn json(value: &impl Serialize) -> Contents {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// One escaped line for each item.
fn listing(lines: impl IntoIterator<Item = String>) -> String {
    let mut lines = lines.into_iter();
    let mut text: String = lines.by_ref().take(MAX_LINES).map(|line| escape(&line).into_owned() + "\n").collect();
    if let more @ 1.. = lines.count() {
        _ = writeln!(text, "and {more} more lines");
    }
    text
}
