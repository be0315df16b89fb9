//! vpn2's own NETMAP rules against the plan. They come after twinat's, and take over whatever those leave.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use nat_core::{Alias, Class, Real};

use super::foreign::Firewalls;
use super::{End, Findings};
use crate::desired::{Field, HookPoint};
use crate::firewall::{Action, Place, Rewrite};
use crate::text::few;

const REMEDY: &str = "give twinat the ranges of vpn2's variables in their order, with --compat vpn2 and no pins; if vpn2's \
                      rules are the stale ones, restart the pod";

pub fn vpn2(end: &End<'_>, firewalls: &Firewalls) -> Findings {
    let (mut findings, mut count, mut tables) = (firewalls.findings(), 0, Vec::new());
    let is_alias =
        |net: &Ipv4Net| Class::ALL.iter().filter_map(|class| class.default_pool()).any(|pool| pool.contains(net));
    for table in &firewalls.tables {
        for (name, chain) in &table.chains {
            let on_the_way_out = chain.hook.is_some_and(|hook| hook.point == HookPoint::Postrouting);
            for rule in &chain.rules {
                let Action::Rewrite(Rewrite::Netmap(to)) = rule.action else { continue };
                let from = rule.prefix(if on_the_way_out { Field::Source } else { Field::Destination });
                let difference = match from.or(rule.prefix(Field::Source)) {
                    Some(real) if is_alias(&to) => outbound_difference(end, real, to),
                    Some(alias) if is_alias(&alias) => inbound_difference(end, alias, to),
                    _ => continue,
                };
                if let Some(difference) = difference {
                    let place = Place { table, chain: name, rule: Some(rule.number) };
                    findings.fail(format!("{place} {difference}"), REMEDY);
                }
                count += 1;
                tables.push(table.to_string());
            }
        }
    }
    tables.dedup();
    match count {
        0 => findings.or("none of its mapping rules is here"),
        count => findings.or(format!("its {count} rules in the {} map as twinat does", few(tables))),
    }
}

fn outbound_difference(end: &End<'_>, real: Ipv4Net, to: Ipv4Net) -> Option<String> {
    [real.network(), real.broadcast()].into_iter().find_map(|real| {
        let alias = netmap(real, to);
        disagreement(end, alias, real).map(|ours| format!("turns {real} into {alias}, {ours}"))
    })
}

/// vpn2 matches the whole pool of seed aliases, so only the parts that twinat maps are compared.
fn inbound_difference(end: &End<'_>, aliases: Ipv4Net, to: Ipv4Net) -> Option<String> {
    let mut shared: Vec<_> = (end.settings.plan.mappings().iter().map(|mapping| mapping.alias))
        .filter_map(
            |ours| if aliases.contains(&ours) { Some(ours) } else { ours.contains(&aliases).then_some(aliases) },
        )
        .collect();
    if shared.is_empty() {
        shared.push(aliases);
    }
    shared.iter().flat_map(|part| [part.network(), part.broadcast()]).find_map(|alias| {
        let real = netmap(alias, to);
        disagreement(end, alias, real).map(|ours| format!("makes {real} of {alias}, {ours}"))
    })
}

fn disagreement(end: &End<'_>, alias: Ipv4Addr, real: Ipv4Addr) -> Option<String> {
    match end.translator.to_real(Alias(alias)) {
        Some(Real(ours)) if ours == real => None,
        Some(ours) => Some(format!("which twinat takes for {ours}")),
        None => Some("which twinat does not map".into()),
    }
}

fn netmap(address: Ipv4Addr, to: Ipv4Net) -> Ipv4Addr {
    to.network() | address & to.hostmask()
}
