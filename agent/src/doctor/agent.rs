//! The checks that rest on what the agent says: itself, its settings, its peer and its paths.

use super::check::{Findings, Grade};
use super::context::Request;
use crate::dataplane::Claim;
use crate::intent::{Intent, Mutual, Peer, PeerAddresses, Site};
use crate::status::{PeerState, ReachabilityState, Status};
use crate::text::{ago, few, timestamp};

const SAME_RANGES: &str =
    "give both ends the same ranges in the same order, or pin the aliases with `twinat plan --pin`";
const AGENTS_LOG: &str = "see the agent's log";

pub fn agent(request: &Request<'_>) -> Findings {
    let mut findings = Findings::default();
    if let Some(fault) = &request.pod_fault {
        findings.fail(fault, "put right what the message names; the node agent then tries again");
    }
    let status = match (request.status, Claim::is_taken()) {
        (Err(_), _) if request.pod_fault.is_some() => return findings,
        (Err(cause), true) => {
            findings.warn(
                format!("an agent runs in this namespace, but {cause}"),
                "give its --listen address with --agent",
            );
            return findings;
        }
        (Err(cause), false) => {
            findings.warn(format!("nothing repairs the rules or follows the tunnel: {cause}"), "start `twinat run`");
            return findings;
        }
        (Ok(status), true) => status,
        (Ok(status), false) => {
            let detail = "the agent that answers keeps another network namespace, and the checks below are of this one";
            findings.warn(detail, "run doctor beside that agent");
            status
        }
    };
    status
        .faults
        .iter()
        .for_each(|fault| findings.add_message(Grade::Fail, &format!("it is unready: {fault}"), AGENTS_LOG));
    if let Some(error) = &status.reload_error {
        findings
            .warn(format!("its latest settings are not in force: {error}"), "correct them; it reloads them by itself");
    }
    findings.or_ok(format!("twinat {} is ready", status.version))
}

pub fn settings(request: &Request<'_>) -> Findings {
    let mut findings = Findings::default();
    let Some(intent) = request.intent else {
        let detail = "no agent answers and no ranges are given, so most checks are left out";
        findings.fail(detail, "give the flags or the --config that `twinat run` has");
        return findings;
    };
    for warning in &intent.description.warnings {
        findings.warn(format!("{}: {}", warning.subject, warning.cause), &warning.remedy);
    }
    let describe = |intent: &Intent| match intent.mutual() {
        Some(_) => format!("the site {} of plan {}", intent.local().name, intent.plan_id),
        None => format!("the {} end of plan {}", intent.local().name, intent.plan_id),
    };
    if let Some(given) = request.overlaid.map(describe).filter(|given| *given != describe(intent)) {
        findings.warn(
            format!("the settings given here make {given}, but the agent keeps {}", describe(intent)),
            "the checks go by the agent's; if those are out of date, restart it with the new ones",
        );
    }
    let source = if request.status.is_ok() { "the agent's" } else { "as given" };
    if let Some(Mutual { plan, .. }) = intent.mutual() {
        let shape = plan.hub().map_or("in a mesh".into(), |hub| format!("with the hub {}", plan.site(hub).name));
        return findings.or_ok(format!("{source}: {}, {} sites {shape}", describe(intent), plan.sites().len()));
    }
    let (name, topology, id) = (&intent.local().name, &intent.description.topology, intent.plan_id);
    findings.or_ok(format!("{source}: {name} end, {topology}, plan {id}, {}", intent.translation_summary()))
}

/// If the path `was_tested` just now, that counts for more than what the agent has seen.
pub fn peer(
    status: Option<&Status>,
    intent: &Intent,
    (site, Peer { probing, .. }): (&Site, &Peer),
    was_tested: bool,
) -> Findings {
    if probing.addresses == PeerAddresses::None {
        return Findings::ok("none is expected, by --peer none");
    }
    let Some(status) = status else { return Findings::skipped("only a running agent hears its peer") };
    let mut findings = Findings::default();
    let other = &site.name;
    for peer in &status.peer.peers {
        let who = format!("the {other} end at {}", peer.address);
        if peer.translate != status.plan.translate {
            let which = if peer.translate {
                "translates, and this end does not"
            } else {
                "does not translate, and this end does"
            };
            findings
                .fail(format!("{who} {which}"), "give both ends the same ranges, --topology, --translate and --compat");
        } else if peer.state == PeerState::Mismatch {
            findings.fail(format!("{who} maps aliases differently"), SAME_RANGES);
            peer.conflicts.iter().for_each(|conflict| findings.fail(conflict.to_string(), SAME_RANGES));
        } else if peer.plan_id != status.plan.id {
            let detail = format!("{who} has the plan {}, not {}: one end lacks a range", peer.plan_id, status.plan.id);
            findings.warn(detail, "give both ends the same ranges");
        }
        if let Some(reason) = &peer.unready {
            findings.fail(
                format!("{who} is unready, and says: {reason}"),
                format!("run `twinat doctor` at the {other} end"),
            );
        }
    }
    if !status.peer.refused.is_empty() {
        findings.fail(format!("new connections are refused to {}", few(&status.peer.refused)), SAME_RANGES);
    }
    if let Some(lost) = status.reachability.iter().find(|row| row.peer == other.to_string() && row.is_lost()) {
        // A callee that still hears its caller has only the caller's word for it.
        let is_hearsay = !intent.is_outbound() && !status.peer.peers.is_empty();
        let since = lost.since.map(|since| format!(" since {} ({})", timestamp(since), ago(since))).unwrap_or_default();
        let detail = format!("the agent finds the {other} end unreachable{since}: {}", lost.detail);
        match was_tested {
            true => findings.note(detail),
            false => findings.add(
                if is_hearsay { Grade::Warn } else { Grade::Fail },
                detail,
                format!("check that the VPN is connected, and run `twinat doctor` at the {other} end"),
            ),
        }
    }
    if status.peer.peers.is_empty() && status.reachability.iter().all(|row| row.state == ReachabilityState::NeverHeard)
    {
        let detail = format!("no agent is heard from the {other} end, so the two plans are not compared");
        let port = probing.port;
        let remedy = match intent.is_outbound() {
            true => format!("start twinat there with --probe-port {port}, or give its tunnel address with --peer"),
            false => format!("start twinat there with --probe-port {port}, and this end's tunnel address as --peer"),
        };
        let alone = intent.description.without_agent;
        findings.warn(detail, format!("{remedy}; if that end is to run {alone}, give --peer none here"));
    } else if status.peer.peers.is_empty() {
        findings.warn(
            format!("the {other} end's agent no longer answers"),
            "check that the VPN is connected, and that twinat runs there",
        );
    }
    findings.or_ok(format!("the {other} end agrees, at {}", few(status.peer.peers.iter().map(|peer| peer.address))))
}

pub fn paths(status: Option<&Status>, site: &Site) -> Findings {
    let Some(Status { paths, .. }) = status else { return Findings::skipped("only a running agent tries the paths") };
    let mut findings = Findings::default();
    let grade = if paths.iter().any(|path| path.up) { Grade::Warn } else { Grade::Fail };
    for path in paths.iter().filter(|path| !path.up) {
        findings.add(
            grade,
            format!("{} is down", path.path),
            format!("check the VPN server of that device, and the {} end at that next hop", site.name),
        );
    }
    let active = few(paths.iter().filter(|path| path.active).map(|path| &path.path));
    findings.or_ok(format!("all {} are up, and {active} is in use", paths.len()))
}
