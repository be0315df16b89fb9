//! The checks of other programs' rules: those that drop the tunnel's packets, and those that translate them first.

use std::collections::BTreeMap;

use ipnet::IpNet;
use twinat_netlink::Error;
use twinat_netlink::nft::{ChainKind, Hook, HookPoint, Nftables};
use twinat_netlink::route::Link;

use super::check::{Findings, Grade, shell_quoted};
use super::context::Context;
use super::samples::{SampleConnection, Stage};
use crate::dataplane::firewall::{Packet, Prediction, Rewrite, Table, legacy_tables, nftables_tables};
use crate::dataplane::rules;
use crate::intent::Site;
use crate::text::few;

const IN_DOUBT: &str = ", depending on something that doctor cannot tell";

/// Every table but twinat's.
pub struct Firewalls {
    pub tables: Vec<Table>,
    unread: Vec<Error>,
}

/// What one base chain does to a packet.
struct ChainVisit<'a> {
    table: &'a Table,
    chain: &'a str,
    hook: Hook,
    packet: &'a Packet<'a>,
    prediction: Prediction<'a>,
}

impl Firewalls {
    pub fn read(nftables: &mut Nftables) -> Self {
        let mut firewalls = Firewalls { tables: Vec::new(), unread: Vec::new() };
        for tables in [nftables_tables(nftables), legacy_tables()] {
            match tables {
                Ok(tables) => firewalls.tables.extend(tables),
                Err(error) => firewalls.unread.push(error),
            }
        }
        firewalls
    }

    /// A drop in any chain wins over an accept in another, so twinat's own rules cannot help.
    pub fn drops(&self, context: &Context<'_>, samples: &[SampleConnection<'_>]) -> Findings {
        let mut findings = self.findings();
        let mut examples = BTreeMap::new();
        let local = context.intent.local();
        let other_host = format!("another {} {}", local.name, local.host_noun);
        for (sample, stage) in stages(samples) {
            for visit in self.visits(stage, ChainKind::Filter) {
                let Some(rule) = visit.prediction.dropped else { continue };
                let surely = !visit.prediction.passes && visit.prediction.rewritten.is_none();
                let (verb, doubt) = if surely { ("drops", "") } else { ("may drop", IN_DOUBT) };
                let what = match (visit.packet.is_reply, stage.optional) {
                    (false, false) => "a connection to".into(),
                    (true, false) => "the answer from".into(),
                    (false, true) => format!("{other_host}'s connection to"),
                    (true, true) => format!("the answer to {other_host} from"),
                };
                // One example is enough for each rule and direction.
                let effect = format!("{rule} {verb} {what}");
                let example = examples.entry(effect.clone()).or_insert(sample.target);
                let grade = if surely && !stage.optional { Grade::Fail } else { Grade::Warn };
                findings.add(grade, format!("{effect} {example}{doubt}"), visit.exemption(context));
            }
        }
        findings.or_ok(self.summary("drops the tunnel's connections"))
    }

    /// The first NAT chain to translate a connection decides, and one that is not tracked is never translated.
    pub fn nat(&self, context: &Context<'_>, samples: &[SampleConnection<'_>]) -> Findings {
        let mut findings = self.findings();
        let mut examples = BTreeMap::new();
        let ours: Vec<_> = rules::desired(context.intent, &rules::RuleInputs::default())
            .chains
            .iter()
            .filter_map(|chain| chain.hook)
            .collect();
        for (sample, stage) in stages(samples).filter(|(_, stage)| !stage.optional) {
            let our_hook = ours.iter().find(|hook| (hook.kind, hook.point) == (ChainKind::Nat, stage.point));
            // Foreign NAT matters only where twinat translates too, and only if it runs first.
            let our_priority =
                our_hook.filter(|_| stage.translates() && !stage.before.is_reply).map(|hook| hook.priority);
            let nat = self.visits(stage, ChainKind::Nat).filter(|visit| Some(visit.hook.priority) <= our_priority);
            for visit in nat.chain(self.visits(stage, ChainKind::Filter)) {
                let Some((rule, rewrite)) = visit.prediction.rewritten else { continue };
                // This is what twinat would do to the connection anyway.
                let masquerades_too = !context.intent.is_outbound()
                    && stage.point == HookPoint::Postrouting
                    && rewrite == Rewrite::Masquerade;
                if masquerades_too {
                    continue;
                }
                let (grade, verb, doubt) = if visit.prediction.passes {
                    (Grade::Warn, "may take", IN_DOUBT)
                } else {
                    (Grade::Fail, "takes", "")
                };
                let example = examples.entry(rule.to_string()).or_insert(sample.target);
                let how = match rewrite {
                    Rewrite::Untrack => "out of conntrack, and so out of NAT".into(),
                    _ => format!("with its own NAT at the priority {}, ahead of twinat's", visit.hook.priority),
                };
                let remedy = match our_priority.filter(|_| rewrite != Rewrite::Untrack) {
                    Some(ours) => format!(
                        "give the chain {} a priority above {ours}, such as the standard {}",
                        visit.chain,
                        ours + 1
                    ),
                    None => visit.exemption(context),
                };
                findings.add(grade, format!("{rule} {verb} a connection to {example} {how}{doubt}"), remedy);
            }
        }
        findings.or_ok(self.summary("takes the tunnel's connections before twinat's NAT"))
    }

    /// Findings that start by saying which tables could not be read.
    pub fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        for error in &self.unread {
            findings.add_message(Grade::Warn, &format!("not all rules are checked: {error}"), "run doctor as root");
        }
        findings
    }

    fn summary(&self, effect: &str) -> String {
        match self.tables.is_empty() {
            true => "there is no other table, in nftables or iptables-legacy".into(),
            false => format!("no other rule {effect} (read: {})", few(&self.tables)),
        }
    }

    fn visits<'a>(&'a self, stage: &'a Stage<'a>, kind: ChainKind) -> impl Iterator<Item = ChainVisit<'a>> {
        self.tables.iter().filter(|table| table.sees(&stage.before)).flat_map(move |table| {
            table.chains.iter().filter_map(move |(chain, contents)| {
                let hook = contents.hook.filter(|hook| (hook.kind, hook.point) == (kind, stage.point))?;
                let packet = if kind == ChainKind::Nat { &stage.before } else { stage.seen_at(hook.priority) };
                Some(ChainVisit { table, chain, hook, packet, prediction: table.predict(chain, packet) })
            })
        })
    }
}

impl ChainVisit<'_> {
    /// The command that lets such packets through the chain.
    fn exemption(&self, context: &Context<'_>) -> String {
        let Packet { input, output, source, destination, is_reply, .. } = *self.packet;
        let tunnel = |link: Option<&Link>| {
            context.intent.tunnels.iter().find(|tunnel| link.is_some_and(|link| tunnel.matches(&link.name)))
        };
        let (table, chain) = (shell_quoted(&self.table.name), shell_quoted(self.chain));
        // iptables' postrouting chains cannot ask where a packet came from.
        let input = tunnel(input).filter(|_| self.hook.point != HookPoint::Postrouting);
        let ip = if source.is_ipv6() { "ip6" } else { "ip" };
        let callee = if is_reply { source.ip() } else { destination.ip() };
        let pools = context.intent.classes().map(|class| IpNet::from(class.pool));
        let mut ranges = pools.chain(context.intent.callees().flat_map(Site::ranges));
        let range = ranges.find(|range| range.contains(&callee)).unwrap_or(callee.into());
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

fn stages<'a>(samples: &'a [SampleConnection<'a>]) -> impl Iterator<Item = (&'a SampleConnection<'a>, &'a Stage<'a>)> {
    samples.iter().flat_map(|sample| sample.stages.iter().map(move |stage| (sample, stage)))
}
