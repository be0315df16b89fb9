//! The checks `firewall` and `foreign-nat`: what other programs' rules do to the sample connections.

use std::collections::BTreeSet;

use twinat_netlink::nft::HookPoint;

use super::gateway::Gateway;
use super::passages::{Basis, Passage};
use crate::dataplane::firewall::{Firewalls, Rewrite, Visit};
use crate::doctor::check::{Fault, Findings, Grade};
use crate::doctor::exemption;
use crate::doctor::foreign::{self, IN_DOUBT, UNREMARKABLE_PORT};

/// What the model says that one rule does to a connection.
struct Harm<'a> {
    rule: String,
    /// `None` if it drops.
    rewrite: Option<Rewrite>,
    is_sure: bool,
    visit: Visit<'a>,
}

/// The faults that stand in the way of some connections.
#[derive(Default)]
pub struct Faults {
    pub drops: Vec<Fault>,
    pub nat: Vec<Fault>,
}

/// The checks `firewall` and `foreign-nat`.
pub fn checks<'a>(gateway: &Gateway<'a>, firewalls: &'a Firewalls, passages: &[Passage<'a>]) -> (Findings, Findings) {
    let Faults { drops, nat } = faults(gateway, firewalls, passages);
    let check = |faults, effect| {
        let mut findings = foreign::report(firewalls, &[], effect);
        findings.extend(faults);
        findings
    };
    (check(drops, "drops the connections between sites"), check(nat, "translates the connections between sites"))
}

pub fn faults<'a>(gateway: &Gateway<'a>, firewalls: &'a Firewalls, passages: &[Passage<'a>]) -> Faults {
    let (mut faults, mut reported) = (Faults::default(), BTreeSet::new());
    for passage in passages {
        // A rule that spares another port is about certain services, and not about the path.
        let control = harms(gateway, firewalls, &Passage { port: UNREMARKABLE_PORT, ..*passage });
        for harm in harms(gateway, firewalls, passage) {
            let is_general = control.iter().any(|other| other.is_sure && other.rule == harm.rule);
            let grade = match passage.basis {
                Basis::Answered | Basis::Probe if !harm.is_sure => continue,
                Basis::Approximate if !is_general => continue,
                Basis::Probe | Basis::Approximate => Grade::Warn,
                _ if !harm.is_sure => Grade::Warn,
                Basis::Typical if !is_general => Grade::Warn,
                Basis::Typical | Basis::Answered | Basis::Requested => Grade::Fail,
            };
            // One example is enough for each rule and remedy.
            let remedy = harm.remedy(gateway, passage);
            if reported.insert((harm.rule.clone(), remedy.clone(), grade)) {
                let list = if harm.rewrite.is_some() { &mut faults.nat } else { &mut faults.drops };
                list.push(Fault::new(grade, harm.describe(passage), remedy));
            }
        }
    }
    faults
}

fn harms<'a>(gateway: &Gateway<'a>, firewalls: &'a Firewalls, passage: &Passage<'a>) -> Vec<Harm<'a>> {
    let mut harms = Vec::new();
    for visit in firewalls.follow(&passage.stages(gateway)) {
        if let Some(rule) = visit.prediction.dropped {
            harms.push(Harm { rule: rule.to_string(), rewrite: None, is_sure: visit.surely_drops(), visit });
        }
        let Some((rule, rewrite)) = visit.prediction.rewritten else { continue };
        let leaves_the_site = passage.callee.host.id != gateway.id;
        let is_harmful = match rewrite {
            Rewrite::Untrack | Rewrite::Redirect => true,
            // This site may hide its callers, and may pass a connection on to another of its hosts.
            _ if visit.hook.point == HookPoint::Postrouting => leaves_the_site,
            _ => leaves_the_site || visit.stage.translates(),
        };
        if is_harmful {
            harms.push(Harm {
                rule: rule.to_string(),
                rewrite: Some(rewrite),
                is_sure: !visit.prediction.passes,
                visit,
            });
        }
    }
    harms
}

impl Harm<'_> {
    fn describe(&self, passage: &Passage<'_>) -> String {
        let (caller, callee) = (passage.caller.host, passage.callee.host);
        let protocol = if passage.is_udp { "udp" } else { "tcp" };
        let connection = match passage.basis {
            Basis::Probe => format!("the probes from {} to {}", caller.site.name, callee.site.name),
            Basis::Approximate => format!("what {caller} sends to {callee}"),
            _ => format!("a connection from {caller} to {callee} ({protocol}/{})", passage.port),
        };
        let what = if self.visit.packet.is_reply { format!("the answer to {connection}") } else { connection };
        let (verb, how) = match self.rewrite {
            None => ("drop", ""),
            Some(Rewrite::Untrack) => ("take", " out of conntrack, and so out of NAT"),
            Some(Rewrite::Redirect) => ("redirect", " to this host"),
            Some(_) => ("take", " with its own NAT"),
        };
        match self.is_sure && passage.basis != Basis::Approximate {
            true => format!("{} {verb}s {what}{how}", self.rule),
            false => format!("{} may {verb} {what}{how}{IN_DOUBT}", self.rule),
        }
    }

    fn remedy(&self, gateway: &Gateway<'_>, passage: &Passage<'_>) -> String {
        let intent = gateway.context.intent;
        if passage.basis == Basis::Probe && self.rewrite.is_none() {
            return exemption::for_canaries(intent, &self.visit);
        }
        // The chain may see the callee by its alias or by its real address.
        let packet = self.visit.packet;
        let callee = if packet.is_reply { packet.source.ip() } else { packet.destination.ip() };
        let mut networks =
            passage.callee.host.site.networks.iter().flat_map(|network| [network.in_tunnel(), network.real]);
        let network = networks.find(|network| network.contains(&callee)).unwrap_or(callee.into());
        exemption::for_network(intent, &self.visit, network)
    }
}
