//! The checks of other programs' rules: those that drop the tunnel's packets, and those that translate them first.

use std::collections::BTreeMap;

use ipnet::IpNet;
use nat_core::Side;

use super::Grade;
use super::check::quoted;
use super::journey::{Journey, Stage};
use super::{End, Findings};
use crate::desired::{ChainKind, Hook, HookPoint, Ruleset};
use crate::firewall::{Fate, Packet, Rewrite, Table};
use crate::kernel::Error;
use crate::kernel::foreign::{legacy_tables, nftables_tables};
use crate::kernel::nft::Nft;
use crate::network::Link;
use crate::text::few;

const IN_DOUBT: &str = ", depending on something that doctor cannot tell";

/// Every table but twinat's.
pub struct Firewalls {
    pub tables: Vec<Table>,
    unread: Vec<Error>,
}

/// What one base chain does to a packet.
struct Passage<'a> {
    table: &'a Table,
    chain: &'a str,
    hook: Hook,
    packet: &'a Packet<'a>,
    fate: Fate<'a>,
}

impl Firewalls {
    pub fn read(nft: &mut Nft) -> Self {
        let mut firewalls = Firewalls { tables: Vec::new(), unread: Vec::new() };
        for tables in [nftables_tables(nft), legacy_tables()] {
            tables.map(|tables| firewalls.tables.extend(tables)).unwrap_or_else(|error| firewalls.unread.push(error));
        }
        firewalls
    }

    /// A drop in any chain wins over an accept in another, so twinat's own rules cannot help.
    pub fn drops(&self, end: &End<'_>, journeys: &[Journey<'_>]) -> Findings {
        let (mut findings, mut examples) = (self.findings(), BTreeMap::new());
        for (journey, stage) in stages(journeys) {
            for passage in self.passages(stage, ChainKind::Filter) {
                let Some(place) = passage.fate.dropped else { continue };
                let surely = !passage.fate.passes && passage.fate.rewritten.is_none();
                let (verb, doubt) = if surely { ("drops", "") } else { ("may drop", IN_DOUBT) };
                let what = match (passage.packet.is_reply, stage.optional) {
                    (false, false) => "a connection to",
                    (true, false) => "the answer from",
                    (false, true) => "another seed pod's connection to",
                    (true, true) => "the answer to another seed pod from",
                };
                // One example is enough for each place and direction.
                let deed = format!("{place} {verb} {what}");
                let example = examples.entry(deed.clone()).or_insert(journey.target);
                let grade = if surely && !stage.optional { Grade::Fail } else { Grade::Warn };
                findings.add(grade, format!("{deed} {example}{doubt}"), passage.exemption(end));
            }
        }
        findings.or(self.summary("drops the tunnel's connections"))
    }

    /// The first NAT chain to translate a connection decides, and one that is not tracked is never translated.
    pub fn nat(&self, end: &End<'_>, journeys: &[Journey<'_>]) -> Findings {
        let (mut findings, mut examples) = (self.findings(), BTreeMap::new());
        let ours: Vec<_> = Ruleset::new(end.settings, &[]).chains.iter().filter_map(|chain| chain.hook).collect();
        for (journey, stage) in stages(journeys).filter(|(_, stage)| !stage.optional) {
            let translates =
                (stage.before.source, stage.before.destination) != (stage.after.source, stage.after.destination);
            let our_hook = ours.iter().find(|hook| (hook.kind, hook.point) == (ChainKind::Nat, stage.point));
            let ahead = our_hook.filter(|_| translates && !stage.before.is_reply).map(|hook| hook.priority);
            let nat = self.passages(stage, ChainKind::Nat).filter(|passage| Some(passage.hook.priority) <= ahead);
            for passage in nat.chain(self.passages(stage, ChainKind::Filter)) {
                let Some((place, rewrite)) = passage.fate.rewritten else { continue };
                // This is what twinat would do to the connection anyway.
                let masquerades_too = (end.settings.side, stage.point, rewrite)
                    == (Side::Shoot, HookPoint::Postrouting, Rewrite::Masquerade);
                if masquerades_too {
                    continue;
                }
                let (grade, verb, doubt) =
                    if passage.fate.passes { (Grade::Warn, "may take", IN_DOUBT) } else { (Grade::Fail, "takes", "") };
                let example = examples.entry(place.to_string()).or_insert(journey.target);
                let how = match rewrite {
                    Rewrite::Untrack => "out of conntrack, and so out of NAT".into(),
                    _ => format!("with its own NAT at the priority {}, ahead of twinat's", passage.hook.priority),
                };
                let remedy = match ahead.filter(|_| rewrite != Rewrite::Untrack) {
                    Some(ours) => format!(
                        "give the chain {} a priority above {ours}, such as the standard {}",
                        passage.chain,
                        ours + 1
                    ),
                    None => passage.exemption(end),
                };
                findings.add(grade, format!("{place} {verb} a connection to {example} {how}{doubt}"), remedy);
            }
        }
        findings.or(self.summary("takes the tunnel's connections before twinat's NAT"))
    }

    /// Findings that start by saying which tables could not be read.
    pub fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        for error in &self.unread {
            findings.quote(Grade::Warn, &format!("not all rules are checked: {error}"), "run doctor as root");
        }
        findings
    }

    fn summary(&self, deed: &str) -> String {
        match self.tables.is_empty() {
            true => "there is no other table, in nftables or iptables-legacy".into(),
            false => format!("no other rule {deed} (read: {})", few(&self.tables)),
        }
    }

    fn passages<'a>(&'a self, stage: &'a Stage<'a>, kind: ChainKind) -> impl Iterator<Item = Passage<'a>> {
        self.tables.iter().filter(|table| table.sees(&stage.before)).flat_map(move |table| {
            table.chains.iter().filter_map(move |(chain, contents)| {
                let hook = contents.hook.filter(|hook| (hook.kind, hook.point) == (kind, stage.point))?;
                let packet = if kind == ChainKind::Nat { &stage.before } else { stage.seen_at(hook.priority) };
                Some(Passage { table, chain, hook, packet, fate: table.fate(chain, packet) })
            })
        })
    }
}

impl Passage<'_> {
    /// The command that lets such packets through the chain.
    fn exemption(&self, end: &End<'_>) -> String {
        let Packet { input, output, source, destination, is_reply, .. } = *self.packet;
        let tunnel = |link: Option<&Link>| {
            end.settings.tunnels.iter().find(|tunnel| link.is_some_and(|link| tunnel.matches(&link.name)))
        };
        let (table, chain) = (quoted(&self.table.name), quoted(self.chain));
        // iptables' postrouting chains cannot ask where a packet came from.
        let input = tunnel(input).filter(|_| self.hook.point != HookPoint::Postrouting);
        let ip = if source.is_ipv6() { "ip6" } else { "ip" };
        let shoot = if is_reply { source.ip() } else { destination.ip() };
        let plan = &end.settings.plan;
        let shoots = plan.ranges().iter().filter(|range| range.class.side() == Side::Shoot).map(|range| range.cidr);
        let mut ranges = plan.pools().map(|(_, pool)| IpNet::from(pool)).chain(shoots);
        let range = ranges.find(|range| range.contains(&shoot)).unwrap_or(shoot.into());
        let (iptables, nft) = match (input, tunnel(output)) {
            (Some(name), _) => (format!("-i {}", name.to_string().replace('*', "+")), format!("iifname '\"{name}\"'")),
            (_, Some(name)) => (format!("-o {}", name.to_string().replace('*', "+")), format!("oifname '\"{name}\"'")),
            _ if is_reply => (format!("-s {range}"), format!("{ip} saddr {range}")),
            _ => (format!("-d {range}"), format!("{ip} daddr {range}")),
        };
        match self.table.iptables() {
            Some(program) => format!("{program} -t {table} -I {chain} {iptables} -j ACCEPT"),
            None => format!("nft insert rule {} {table} {chain} {nft} accept", self.table.family),
        }
    }
}

fn stages<'a>(journeys: &'a [Journey<'a>]) -> impl Iterator<Item = (&'a Journey<'a>, &'a Stage<'a>)> {
    journeys.iter().flat_map(|journey| journey.stages.iter().map(move |stage| (journey, stage)))
}
