//! The check `sites`: doctor sends its own probes to each partner that has an agent.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;
use nat_core::SiteId;

use super::gateway::Gateway;
use crate::doctor::check::{Findings, Grade, shell_quoted};
use crate::peer::{SiteAnswer, probe_sites};
use crate::text::few;

const SAME_FILE: &str =
    "give every site the same networks and aliases; `twinat plan --config FILE` shows what a file says";

#[derive(Default)]
pub struct Probed {
    pub findings: Findings,
    /// The sites that answered every probe.
    pub heard: BTreeSet<SiteId>,
}

pub fn probe(gateway: &Gateway<'_>, refused: &[Ipv4Net]) -> Probed {
    let (plan, mut findings) = (gateway.plan, Findings::default());
    let (with_agent, without): (Vec<_>, Vec<_>) =
        plan.partners(gateway.id).into_iter().partition(|&site| plan.site(site).has_agent);
    if gateway.site.agent_address().is_none() {
        return Probed {
            findings: Findings::ok("not probed, because this site has no IPv4 network"),
            ..Probed::default()
        };
    }
    let (probed, untested): (Vec<_>, Vec<_>) =
        with_agent.into_iter().partition(|&site| plan.site(site).agent_address().is_some());
    let answers = probe_sites(gateway.context.intent, &probed).unwrap_or_else(|error| {
        findings.add_message(Grade::Warn, &format!("not checked: {error}"), "run doctor as root");
        BTreeMap::new()
    });

    report_losses(gateway, &answers, &mut findings);
    for (&site, answer) in &answers {
        let name = &plan.site(site).name;
        if let Some(mismatch) = &answer.mismatch {
            findings.fail(format!("mismatch with {name}: {mismatch}"), SAME_FILE);
        }
        if let Some(reason) = &answer.unready {
            findings.fail(format!("{name} is unready, and says: {reason}"), format!("run `twinat doctor` at {name}"));
        }
    }
    if !refused.is_empty() {
        findings.fail(format!("new connections are refused to and from {}", few(refused)), SAME_FILE);
    }
    for (sites, lack) in [(without, "no agent"), (untested, "no IPv4 network")] {
        if !sites.is_empty() {
            findings.note(format!("with {lack} to probe, only --target can test {}", gateway.names(sites)));
        }
    }

    let heard = answers.iter().filter(|(_, answer)| answer.is_heard && answer.unanswered.is_empty());
    let findings = findings.or_ok(match probed.is_empty() {
        true => "no partner has an agent".into(),
        false => format!("full-sized probes are answered, and the plans agree: {}", gateway.names(probed)),
    });
    Probed { findings, heard: heard.map(|(&site, _)| site).collect() }
}

/// How a site's probes were lost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    All,
    Some,
    FullSized,
}

/// Sites that have lost their probes alike, and behind one device, share a line.
fn report_losses(gateway: &Gateway<'_>, answers: &BTreeMap<SiteId, SiteAnswer>, findings: &mut Findings) {
    let mut groups: BTreeMap<_, Vec<SiteId>> = BTreeMap::new();
    for (&site, answer) in answers {
        let loss = match answer {
            SiteAnswer { is_heard: false, .. } => Loss::All,
            SiteAnswer { unanswered, mismatch: None, .. } if !unanswered.is_empty() => Loss::Some,
            SiteAnswer { loses_full_sized: true, .. } => Loss::FullSized,
            _ => continue,
        };
        groups.entry((loss, gateway.tunnel_to(site).map(|link| link.index))).or_default().push(site);
    }
    for ((loss, tunnel), sites) in groups {
        let names = gateway.names(sites.iter().copied());
        let addresses = few(sites.iter().flat_map(|site| &answers[site].unanswered));
        let detail = match loss {
            Loss::All => format!("no probe to {names} is answered"),
            Loss::Some => format!("the probes to {addresses} are lost, though others to {names} are answered"),
            Loss::FullSized => format!("full-sized probes to {names} are lost, and small ones are answered"),
        };
        let there = format!("then run `twinat doctor` at {names}");
        let remedy = match tunnel.and_then(|index| gateway.context.network.link(index)).filter(|link| link.running) {
            None => "see the checks tunnel and routes".into(),
            Some(tunnel) if loss == Loss::FullSized => {
                format!("lower the MTU of {} on both ends; {there}", shell_quoted(&tunnel.name))
            }
            Some(tunnel) => format!("{}; {there}", gateway.vpn_advice(tunnel, &sites)),
        };
        findings.fail(detail, remedy);
    }
}
