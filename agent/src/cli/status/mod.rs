//! `twinat status`: what the running agent says, on one screen.

mod sites;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use nat_core::Class;
use twinat_gardener::wording::count;

use super::subject::{explain, listener, not_programmed};
use crate::cli::client::{AgentArgs, Answer};
use crate::cli::output::{self, Format, Labelled};
use crate::config::SettingsArgs;
use crate::doctor::Grade;
use crate::kube::node::api::{Mode, NodeStatus, PodStatus, PodSummary};
use crate::status::{
    FastPathReport, LockMode, PeerState, Protection, Reachability, ReachabilityState, SiteReport, Status,
};
use crate::text::{ago, escape, timestamp};

const EXAMPLES: &str = "\
Examples:
  twinat status
  twinat status --agent http://10.100.23.42:9470 -o json
  twinat status --pod kube-system/vpn-shoot-0

The exit status is 1 if the agent is silent or unready, a peer or site is lost, or two agents' plans mismatch.";

/// Without `--all`, no more mappings, ranges or sites are listed.
const MAX_ROWS: usize = 12;

/// Show what the running agent does: plan, tunnel, peer, repairs and drops
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArgs,
    /// List every mapping, every site and every sampled drop
    #[arg(short, long)]
    all: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let answer = args.agent.ask(listener(&SettingsArgs::default().raw())).map_err(explain)?;
    let rows = if args.all { usize::MAX } else { MAX_ROWS };
    let mut screen = Labelled::new(output::stdout(), 11);
    let (printed, fine) = match (&answer, args.output) {
        (Answer::End(end), Format::Json) => (output::print_json(end), end_is_fine(end)),
        (Answer::End(end), Format::Table) => (show_end(&mut screen, end, rows), end_is_fine(end)),
        (Answer::Pod(pod), Format::Json) => (output::print_json(pod), pod.summary.is_fine()),
        (Answer::Pod(pod), Format::Table) => (show_pod(&mut screen, pod, rows), pod.summary.is_fine()),
        (Answer::Node(node), Format::Json) => (output::print_json(node), node_is_fine(node)),
        (Answer::Node(node), Format::Table) => (show_node(&mut screen, node), node_is_fine(node)),
    };
    output::unless_closed(printed)?;
    Ok(ExitCode::from(u8::from(!fine)))
}

fn end_is_fine(status: &Status) -> bool {
    if status.site.is_some() {
        // Aliases are also refused for a moment after they change, which is no fault.
        return status.ready && !status.sites.iter().any(SiteReport::is_troubled);
    }
    let has_lost_a_peer = status.reachability.iter().any(Reachability::is_lost);
    status.ready && !has_lost_a_peer && status.peer.state != PeerState::Mismatch && status.peer.refused.is_empty()
}

fn node_is_fine(node: &NodeStatus) -> bool {
    node.faults.is_empty() && node.pods.iter().all(PodSummary::is_fine)
}

fn show_node(screen: &mut Labelled<impl Write>, node: &NodeStatus) -> io::Result<()> {
    let mode = match node.mode {
        Mode::Program => "",
        Mode::DryRun => ", in a dry run",
    };
    screen.plain("Node", [format!("{}, twinat {}{mode}", node.node, node.version)])?;
    show_readiness(screen, node.faults.is_empty(), &node.faults)?;
    screen.graded("API server", node.api_error.iter().map(|error| (Grade::Warn, error)))?;
    let programmed = node.pods.iter().filter(|pod| pod.programmed).count();
    screen.plain("Pods", [format!("{programmed} of {} programmed", node.pods.len())])?;
    if node.pods.is_empty() {
        return Ok(());
    }
    let rows = node.pods.iter().map(|pod| {
        let peer = if pod.peer_lost { Some("lost") } else { pod.peer.map(PeerState::name) };
        let (side, peer) = (pod.side.map(|side| side.to_string()), peer.map(String::from));
        let [side, plan, peer] = [side, pod.plan_id.clone(), peer].map(|cell| cell.unwrap_or("-".into()));
        [pod.pod.to_string(), pod.reason.to_string(), side, plan, peer, pod.message.clone()]
            .map(|cell| escape(&cell).into())
    });
    screen.below(&output::table(["POD", "STATE", "SIDE", "PLAN", "PEER", "MESSAGE"], rows))
}

fn show_pod(screen: &mut Labelled<impl Write>, pod: &PodStatus, rows: usize) -> io::Result<()> {
    let summary = &pod.summary;
    match summary.programmed {
        true => screen.plain("Pod", [format!("{} ({})", summary.pod, summary.reason)])?,
        false => screen
            .graded("Pod", [(if summary.is_fine() { Grade::Warn } else { Grade::Fail }, not_programmed(summary))])?,
    }
    pod.status.as_ref().map_or(Ok(()), |status| show_end(screen, status, rows))
}

fn fast_path(FastPathReport { active, reason, flows, packets, .. }: &FastPathReport) -> String {
    let work = format!("{}, {}", count(*flows as usize, "flow"), count(*packets as usize, "packet"));
    match (active, reason) {
        (true, None) => format!("on: {work}"),
        (true, Some(reason)) => format!("on: {work}; {reason}"),
        (false, reason) => format!("off: {}", reason.as_deref().unwrap_or_default()),
    }
}

fn show_end(screen: &mut Labelled<impl Write>, status: &Status, rows: usize) -> io::Result<()> {
    let plan = &status.plan;
    if let (Some(side), Some(topology)) = (status.side, status.topology) {
        screen.plain("End", [format!("{side}, {topology}, twinat {}", status.version)])?;
    }
    screen.plain("Site", status.site.iter().map(|site| format!("{site}, twinat {}", status.version)))?;
    screen.plain("Networks", (!status.networks.is_empty()).then(|| sites::networks(&status.networks, rows)))?;
    show_readiness(screen, status.ready, &status.faults)?;
    let decision = if plan.translate { "translates" } else { "does not translate" };
    let overlaps = plan.overlaps.iter().take(rows / 4);
    let overlaps = overlaps.map(|overlap| format!("{} overlaps {}", overlap.seed, overlap.shoot));
    let decision = format!("{} {decision}, because {}", plan.id, plan.reason);
    screen.plain("Plan", [decision].into_iter().chain(overlaps))?;
    let reload = status.reload_error.iter().map(|error| format!("the latest settings are not in force: {error}"));
    let warnings = reload.chain(status.warnings.iter().chain(&plan.warnings).cloned());
    screen.graded("Warnings", warnings.take(rows).map(|warning| (Grade::Warn, warning)))?;
    show_routing(screen, status, rows)?;
    screen.graded("Reachable", status.reachability.iter().map(reachability))?;
    match status.site {
        Some(_) => screen.graded("Sites", sites::summary(status, rows))?,
        None => show_peer(screen, status)?,
    }

    let lock = match (status.lock.held, status.lock.mode) {
        (true, _) => "held: the kernel refuses other programs' changes",
        _ if status.lock.protection == Protection::Guard => {
            "guard: a protected copy of the rules holds until damage is repaired"
        }
        (false, LockMode::Off) => "off: damage is repaired",
        (false, _) => "not held: damage is repaired",
    };
    screen.plain("Lock", [lock])?;
    screen.plain("Fast path", status.readings.fast_path.iter().map(fast_path))?;
    match &status.last_repair {
        None => screen.plain("Last repair", ["none"])?,
        Some(repair) => screen.plain("Last repair", [&ago(repair.time)].into_iter().chain(&repair.damage))?,
    }
    let drops = status.readings.drops.iter().filter(|&(_, &count)| count > 0);
    let drops: Vec<_> = drops.map(|(reason, count)| format!("{count} {}", reason.name())).collect();
    let total = if drops.is_empty() { "none".into() } else { drops.join(", ") };
    let samples =
        status.dropped.iter().take(rows / 2).map(|dropped| format!("  {dropped}, {}", ago(dropped.last_seen)));
    screen.plain("Drops", [total].into_iter().chain(samples))?;
    let usage = status.readings.conntrack.map(|usage| format!("{} of {} entries", usage.entries, usage.limit));
    screen.plain("Conntrack", usage)?;
    match status.site {
        Some(_) if status.sites.is_empty() => Ok(()),
        Some(_) => screen.below(&sites::table(&status.sites, rows)),
        None => screen.below(&mappings(status, rows)),
    }
}

fn show_readiness(screen: &mut Labelled<impl Write>, ready: bool, faults: &[String]) -> io::Result<()> {
    let answer = if ready { (Grade::Ok, "yes") } else { (Grade::Fail, "no") };
    screen.graded("Ready", [answer].into_iter().chain(faults.iter().map(|fault| (Grade::Fail, fault.as_str()))))
}

fn show_routing(screen: &mut Labelled<impl Write>, status: &Status, rows: usize) -> io::Result<()> {
    // A hub may have a device for each site.
    let mut tunnels: Vec<_> = status.readings.tunnels.iter().collect();
    let more = if status.site.is_some() { tunnels.len().saturating_sub(rows) } else { 0 };
    if more > 0 {
        tunnels.sort_by_key(|tunnel| tunnel.up);
        tunnels.truncate(rows);
    }
    let tunnels = tunnels.into_iter().map(|tunnel| match tunnel.up {
        true => {
            let (received, sent) = (ByteSize(tunnel.received_bytes), ByteSize(tunnel.sent_bytes));
            (Grade::Ok, format!("{} up, MTU {}, {received} in, {sent} out", tunnel.device, tunnel.mtu))
        }
        false => (Grade::Fail, format!("{} {}", tunnel.device, if tunnel.mtu == 0 { "missing" } else { "down" })),
    });
    screen.graded("Tunnel", tunnels)?;
    screen.plain("", (more > 0).then(|| format!("and {more} more; --all lists them")))?;
    let paths = status.paths.iter().map(|path| {
        let mut line = format!("{} {}", path.path, if path.up { "up" } else { "down" });
        line.extend(path.rtt_seconds.filter(|_| path.up).map(|rtt| format!(", round trip {:.2} ms", rtt * 1e3)));
        line.extend(path.active.then_some(", active"));
        line.extend((path.failovers > 0).then(|| format!(", failovers to it: {}", path.failovers)));
        (if path.up { Grade::Ok } else { Grade::Fail }, line)
    });
    screen.graded("Paths", paths)?;
    let learned = status.learned.iter().take(rows).map(|route| {
        let via = route.next_hop.map(|hop| format!(" via {hop}")).unwrap_or_default();
        format!("{}{via} dev {}", route.address, route.device)
    });
    screen.plain("Ways back", learned)
}

fn reachability(Reachability { peer, state, since, detail, .. }: &Reachability) -> (Grade, String) {
    let since = since.map(|since| format!(" since {} ({})", timestamp(since), ago(since))).unwrap_or_default();
    match state {
        ReachabilityState::Reachable => (Grade::Ok, format!("{peer}: yes{since}: {detail}")),
        ReachabilityState::Lost => (Grade::Fail, format!("{peer}: no, lost{since}: {detail}")),
        ReachabilityState::NeverHeard => (Grade::Warn, format!("{peer}: unknown: {detail}")),
    }
}

fn show_peer(screen: &mut Labelled<impl Write>, status: &Status) -> io::Result<()> {
    let mut lines = Vec::new();
    for peer in &status.peer.peers {
        let grade = if peer.state == PeerState::Mismatch { Grade::Fail } else { Grade::Ok };
        lines.push((grade, format!("{}: {}, plan {}", peer.state.name(), peer.address, peer.plan_id)));
        lines.extend(peer.unready.iter().map(|reason| (Grade::Fail, format!("  it is unready, and says: {reason}"))));
        if peer.translate != status.plan.translate {
            lines.push((Grade::Fail, "  only one end translates".into()));
        }
        lines.extend(peer.conflicts.iter().map(|conflict| (Grade::Fail, format!("  {conflict}"))));
    }
    if lines.is_empty() {
        lines.push((Grade::Warn, "silent: no agent is heard from the other end".into()));
    }
    if !status.peer.refused.is_empty() {
        lines.push((Grade::Fail, format!("new connections are refused to {}", crate::text::few(&status.peer.refused))));
    }
    screen.graded("Peer", lines)
}

/// The mappings with their connections or, where nothing is translated, the ranges.
fn mappings(status: &Status, most: usize) -> String {
    let counts = &status.readings.connections;
    let totals: BTreeMap<_, _> = counts.iter().map(|count| ((count.class.as_str(), count.real), count.total)).collect();
    let (table, all) = if status.plan.translate {
        let mut mappings: Vec<_> = status
            .plan
            .mappings
            .iter()
            .map(|mapping| (mapping, totals.get(&(mapping.class.name(), Some(mapping.real)))))
            .collect();
        if mappings.len() > most {
            mappings.sort_by_key(|&(mapping, total)| (mapping.class != Class::SeedPods, Reverse(total)));
        }
        let rows = mappings.iter().take(most).map(|(mapping, total)| {
            let total = total.map_or("-".into(), u64::to_string);
            [mapping.class.to_string(), mapping.real.to_string(), mapping.alias.to_string(), total]
        });
        // A large plan counts connections by class.
        let classes = counts.iter().filter(|count| count.real.is_none()).map(|count| {
            let pool = status.plan.pools.iter().find(|(class, _)| class.name() == count.class);
            let pool = pool.map(|(_, pool)| pool.to_string()).unwrap_or_default();
            [count.class.clone(), "all".into(), pool, count.total.to_string()]
        });
        (output::table(["CLASS", "REAL", "ALIAS", "CONNECTIONS"], rows.chain(classes)), mappings.len())
    } else {
        let rows = status.plan.ranges.iter().take(most).map(|range| [range.class.to_string(), range.cidr.to_string()]);
        (output::table(["CLASS", "RANGE"], rows), status.plan.ranges.len())
    };
    match all.saturating_sub(most) {
        0 => table,
        more => format!("{table}\nand {more} more; --all lists them"),
    }
}
