//! The checks `firewall` and `foreign-nat`: what other programs' rules do to the sample connections.

use std::collections::BTreeSet;

use twinat_netlink::nft::HookPoint;

use super::gateway::Gateway;
use super::passages::{Basis, Passage};
use crate::dataplane::firewall::{Firewalls, Rewrite, Visit};
use crate::dataplane::rules::nat_priority;
use crate::doctor::check::{Fault, Findings, Grade};
use crate::doctor::exemption;
use crate::doctor::foreign::{self, Effect, IN_DOUBT, UNREMARKABLE_PORT};
use crate::intent::TUNNEL_MARK;

/// What the model says that one rule does to a connection.
struct Harm<'a> {
    rule: String,
    effect: Effect,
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
                let list = if matches!(harm.effect, Effect::Takes(_)) { &mut faults.nat } else { &mut faults.drops };
                list.push(Fault::new(grade, harm.describe(passage), remedy));
            }
        }
    }
    faults
}

fn harms<'a>(gateway: &Gateway<'a>, firewalls: &'a Firewalls, passage: &Passage<'a>) -> Vec<Harm<'a>> {
    let visits = firewalls.follow(&passage.stages(gateway)).into_iter();
    let (comes_from_afar, leaves_the_site) =
        (passage.caller.host.id != gateway.id, passage.callee.host.id != gateway.id);
    visits
        .flat_map(|visit| [drop_in(visit), rewrite_in(visit, leaves_the_site), mark_in(visit, comes_from_afar)])
        .flatten()
        .collect()
}

fn drop_in(visit: Visit<'_>) -> Option<Harm<'_>> {
    let rule = visit.prediction.dropped?.to_string();
    Some(Harm { rule, effect: Effect::Drops, is_sure: visit.surely_drops(), visit })
}

/// The first NAT chain to translate a connection decides.
fn rewrite_in(visit: Visit<'_>, leaves_the_site: bool) -> Option<Harm<'_>> {
    let (rule, rewrite) = visit.prediction.rewritten?;
    let is_first = visit.hook.priority <= nat_priority(visit.hook.point);
    let is_harmful = match rewrite {
        Rewrite::Untrack | Rewrite::Redirect => true,
        // twinat settles every source, even one that it keeps. A site may hide its callers from its own hosts.
        _ if matches!(visit.hook.point, HookPoint::Postrouting | HookPoint::Input) => is_first && leaves_the_site,
        // A site may pass an admitted connection on to another of its hosts.
        _ => is_first || leaves_the_site,
    };
    let is_sure = !visit.prediction.passes;
    is_harmful.then(|| Harm { rule: rule.to_string(), effect: Effect::Takes(rewrite), is_sure, visit })
}

/// Only a connection with the tunnel mark crosses. What this site's callers send is marked anew after it is routed.
fn mark_in(visit: Visit<'_>, comes_from_afar: bool) -> Option<Harm<'_>> {
    let rule = visit.prediction.marked?.to_string();
    let (before, after) = (visit.packet.marks.connection, visit.marks_after.connection);
    let is_marked_anew = !comes_from_afar
        && !visit.packet.is_reply
        && visit.hook.point != HookPoint::Postrouting
        && visit.hook.priority < 0;
    let is_cleared = before.value & TUNNEL_MARK != 0 && after.value & TUNNEL_MARK == 0;
    let is_sure = after.masked(TUNNEL_MARK).is_some();
    (is_cleared && !is_marked_anew).then_some(Harm { rule, effect: Effect::ClearsMark, is_sure, visit })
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
        let (verb, object, how) = match self.effect {
            Effect::Drops => ("drop", "", ""),
            Effect::ClearsMark | Effect::SetsMark => ("change", "twinat's conntrack mark on ", ", which stops it"),
            Effect::Takes(Rewrite::Untrack) => ("take", "", " out of conntrack, and so out of NAT"),
            Effect::Takes(Rewrite::Redirect) => ("redirect", "", " to this host"),
            Effect::Takes(_) => ("take", "", " with its own NAT"),
        };
        match self.is_sure && passage.basis != Basis::Approximate {
            true => format!("{} {verb}s {object}{what}{how}", self.rule),
            false => format!("{} may {verb} {object}{what}{how}{IN_DOUBT}", self.rule),
        }
    }

    fn remedy(&self, gateway: &Gateway<'_>, passage: &Passage<'_>) -> String {
        let intent = gateway.context.intent;
        if passage.basis == Basis::Probe && self.effect == Effect::Drops {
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
