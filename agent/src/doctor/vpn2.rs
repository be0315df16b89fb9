//! vpn2's own NETMAP rules against the plan. They come after twinat's, and take over whatever those leave.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use nat_core::Class;
use twinat_netlink::nft::{Field, HookPoint};

use super::check::Findings;
use super::context::Context;
use super::firewall::{Action, Rewrite, RuleRef};
use super::foreign::Firewalls;
use crate::intent::Site;
use crate::text::few;

const REMEDY: &str = "give twinat the ranges of vpn2's variables in their order, with --compat vpn2 and no pins; if vpn2's \
                      rules are the stale ones, restart the pod";

pub fn vpn2(context: &Context<'_>, firewalls: &Firewalls) -> Findings {
    let mut findings = firewalls.findings();
    let mut count = 0;
    let mut tables = Vec::new();
    let is_alias =
        |net: &Ipv4Net| Class::ALL.iter().filter_map(|class| class.default_pool()).any(|pool| pool.contains(net));
    for table in &firewalls.tables {
        for (name, chain) in &table.chains {
            let on_the_way_out = chain.hook.is_some_and(|hook| hook.point == HookPoint::Postrouting);
            for rule in &chain.rules {
                let Action::Rewrite(Rewrite::Netmap(to)) = rule.action else { continue };
                let from = rule.prefix(if on_the_way_out { Field::Source } else { Field::Destination });
                let difference = match from.or(rule.prefix(Field::Source)) {
                    Some(real) if is_alias(&to) => outbound_difference(context, real, to),
                    Some(alias) if is_alias(&alias) => inbound_difference(context, alias, to),
                    _ => continue,
                };
                if let Some(difference) = difference {
                    let culprit = RuleRef { table, chain: name, rule: Some(rule.number) };
                    findings.fail(format!("{culprit} {difference}"), REMEDY);
                }
                count += 1;
                tables.push(table.to_string());
            }
        }
    }
    tables.dedup();
    match count {
        0 => findings.or_ok("none of its mapping rules is here"),
        count => findings.or_ok(format!("its {count} rules in the {} map as twinat does", few(tables))),
    }
}

fn outbound_difference(context: &Context<'_>, real: Ipv4Net, to: Ipv4Net) -> Option<String> {
    [real.network(), real.broadcast()].into_iter().find_map(|real| {
        let alias = netmap(real, to);
        disagreement(context, alias, real).map(|ours| format!("turns {real} into {alias}, {ours}"))
    })
}

/// vpn2 matches the whole pool of seed aliases, so only the parts that twinat maps are compared.
fn inbound_difference(context: &Context<'_>, aliases: Ipv4Net, to: Ipv4Net) -> Option<String> {
    let mut shared: Vec<_> = (context.intent.sites.iter().flat_map(Site::mappings).map(|mapping| mapping.alias))
        .filter_map(
            |ours| if aliases.contains(&ours) { Some(ours) } else { ours.contains(&aliases).then_some(aliases) },
        )
        .collect();
    if shared.is_empty() {
        shared.push(aliases);
    }
    shared.iter().flat_map(|part| [part.network(), part.broadcast()]).find_map(|alias| {
        let real = netmap(alias, to);
        disagreement(context, alias, real).map(|ours| format!("makes {real} of {alias}, {ours}"))
    })
}

fn disagreement(context: &Context<'_>, alias: Ipv4Addr, real: Ipv4Addr) -> Option<String> {
    match context.classifier.resolve(alias.into()) {
        Some((_, ours)) if ours == real => None,
        Some((_, ours)) => Some(format!("which twinat takes for {ours}")),
        None => Some("which twinat does not map".into()),
    }
}

fn netmap(address: Ipv4Addr, to: Ipv4Net) -> Ipv4Addr {
    to.network() | address & to.hostmask()
}
