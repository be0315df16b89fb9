//! vpn2's own NETMAP rules against the plan. They come after twinat's, and take over whatever those leave.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use nat_core::Class;

use super::check::Findings;
use super::context::Context;
use super::foreign::unread;
use crate::dataplane::firewall::{Firewalls, NETMAP_REMEDY, Netmap, netmaps};
use crate::intent::Site;
use crate::text::few;

pub fn vpn2(context: &Context<'_>, firewalls: &Firewalls) -> Findings {
    let mut findings = unread(firewalls);
    let mut count = 0;
    let mut tables = Vec::new();
    let is_alias =
        |net: &Ipv4Net| Class::ALL.iter().filter_map(|class| class.default_pool()).any(|pool| pool.contains(net));
    for table in &firewalls.tables {
        for netmap in netmaps(table) {
            let difference = match netmap {
                Netmap { to, .. } if is_alias(&to) => outbound_difference(context, &netmap),
                Netmap { from, .. } if is_alias(&from) => inbound_difference(context, &netmap),
                _ => continue,
            };
            if let Some(difference) = difference {
                findings.fail(format!("{} {difference}", netmap.rule), NETMAP_REMEDY);
            }
            count += 1;
            tables.push(table.to_string());
        }
    }
    tables.dedup();
    match count {
        0 => findings.or_ok("none of its mapping rules is here"),
        count => findings.or_ok(format!("its {count} rules in the {} map as twinat does", few(tables))),
    }
}

fn outbound_difference(context: &Context<'_>, netmap: &Netmap) -> Option<String> {
    [netmap.from.network(), netmap.from.broadcast()].into_iter().find_map(|real| {
        let alias = netmap.apply(real);
        disagreement(context, alias, real).map(|ours| format!("turns {real} into {alias}, {ours}"))
    })
}

/// vpn2 matches the whole pool of seed aliases, so only the parts that twinat maps are compared.
fn inbound_difference(context: &Context<'_>, netmap: &Netmap) -> Option<String> {
    let aliases = netmap.from;
    let mut shared: Vec<_> = (context.intent.sites.iter().flat_map(Site::mappings).map(|mapping| mapping.alias))
        .filter_map(
            |ours| if aliases.contains(&ours) { Some(ours) } else { ours.contains(&aliases).then_some(aliases) },
        )
        .collect();
    if shared.is_empty() {
        shared.push(aliases);
    }
    shared.iter().flat_map(|part| [part.network(), part.broadcast()]).find_map(|alias| {
        let real = netmap.apply(alias);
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
