//! The checks that rest on what the agent says: itself, its settings, its peer and its paths.

use nat_core::{Compat, Side};

use super::Grade;
use super::{Case, Findings};
use crate::config::{Peers, Settings};
use crate::kernel::Claim;
use crate::status::{PeerState, Status};
use crate::text::few;

const SAME_RANGES: &str =
    "give both ends the same ranges in the same order, or pin the aliases with `twinat plan --pin`";
const AGENTS_LOG: &str = "see the agent's log";

pub fn agent(case: &Case<'_>) -> Findings {
    let mut findings = Findings::default();
    if let Some(fault) = &case.pod_fault {
        findings.fail(fault, "put right what the message names; the node agent then tries again");
    }
    let status = match (case.status, Claim::is_taken()) {
        (Err(_), _) if case.pod_fault.is_some() => return findings,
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
    status.faults.iter().for_each(|fault| findings.quote(Grade::Fail, &format!("it is unready: {fault}"), AGENTS_LOG));
    if let Some(error) = &status.reload_error {
        findings
            .warn(format!("its latest settings are not in force: {error}"), "correct them; it reloads them by itself");
    }
    findings.or(format!("twinat {} is ready", status.version))
}

pub fn settings(case: &Case<'_>) -> Findings {
    let mut findings = Findings::default();
    let Some(settings) = case.settings else {
        let detail = "no agent answers and no ranges are given, so most checks are left out";
        findings.fail(detail, "give the flags or the --config that `twinat run` has");
        return findings;
    };
    let plan = &settings.plan;
    plan.warnings().iter().for_each(|warning| {
        findings.warn(format!("{} {}: {}", warning.subject, warning.value, warning.cause), warning.remedy.clone())
    });
    if let Some(raw) = case.overlaid.filter(|raw| (raw.side, raw.plan.id()) != (settings.side, plan.id())) {
        let (ours, theirs) = ((raw.side, raw.plan.id()), (settings.side, plan.id()));
        findings.warn(
            format!(
                "the settings given here make the {} end of plan {}, but the agent keeps the {} end of plan {}",
                ours.0, ours.1, theirs.0, theirs.1
            ),
            "the checks go by the agent's; if those are out of date, restart it with the new ones",
        );
    }
    let source = if case.status.is_ok() { "the agent's" } else { "as given" };
    let mappings =
        if plan.translates() { format!("{} mappings", plan.mappings().len()) } else { "no translation".into() };
    findings.or(format!("{source}: {} end, {}, plan {}, {mappings}", settings.side, settings.topology, plan.id()))
}

pub fn peer(status: Option<&Status>, settings: &Settings) -> Findings {
    if settings.peers == Peers::None {
        return Findings::fine("none is expected, by --peer none");
    }
    let Some(status) = status else { return Findings::skipped("only a running agent hears its peer") };
    let (mut findings, other) = (Findings::default(), settings.side.other());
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
            findings.fail(format!("{who} is unready, and says: {reason}"), "run `twinat doctor` at the shoot end");
        }
    }
    if !status.peer.refused.is_empty() {
        findings.fail(format!("new connections are refused to {}", few(&status.peer.refused)), SAME_RANGES);
    }
    if status.peer.peers.is_empty() {
        let detail = format!("no agent is heard from the {other} end, so the two plans are not compared");
        let port = settings.probe_port;
        let remedy = match settings.side {
            Side::Seed => {
                format!("start twinat there with --probe-port {port}, or give its tunnel address with --peer")
            }
            Side::Shoot => {
                format!("start twinat there with --probe-port {port}, and this end's tunnel address as --peer")
            }
        };
        let alone = if settings.compat == Compat::Vpn2 { "vpn2 alone" } else { "no twinat" };
        findings.warn(detail, format!("{remedy}; if that end is to run {alone}, give --peer none here"));
    }
    findings.or(format!("the {other} end agrees, at {}", few(status.peer.peers.iter().map(|peer| peer.address))))
}

pub fn paths(status: Option<&Status>) -> Findings {
    let Some(Status { paths, .. }) = status else { return Findings::skipped("only a running agent tries the paths") };
    let mut findings = Findings::default();
    let grade = if paths.iter().any(|path| path.up) { Grade::Warn } else { Grade::Fail };
    for path in paths.iter().filter(|path| !path.up) {
        findings.add(
            grade,
            format!("{} is down", path.path),
            "check the VPN server of that device, and the shoot end at that next hop",
        );
    }
    let active = few(paths.iter().filter(|path| path.active).map(|path| &path.path));
    findings.or(format!("all {} are up, and {active} is in use", paths.len()))
}
