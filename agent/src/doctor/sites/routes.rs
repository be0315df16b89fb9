//! The check `routes`: twinat's own routes, and the kernel's lookups for each site's networks.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::route::{Delivery, Query};

use super::gateway::{Gateway, SiteHost};
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::doctor::check::{Fault, Findings, Grade};
use crate::doctor::lookups::obstruction;
use crate::doctor::routes::{desired_routes, differences, missing_route_remedy};

/// No more parts of networks are looked up that another program's route or rule singles out.
const MAX_PARTS: usize = 256;
/// The search for a cause reads all routes, so it ends after this many faults.
const MAX_FAULTS: usize = 64;

pub fn routes(gateway: &Gateway<'_>) -> Findings {
    let context = gateway.context;
    let mut findings = differences(context, &desired_routes(context));
    let lan_hosts =
        gateway.site.networks.iter().filter_map(|network| gateway.host(context.sample_address(network.real)));
    let lan_hosts: Vec<_> = lan_hosts.collect();
    let far_hosts = far_hosts(gateway);
    let parts = singled_out(gateway).filter_map(|address| gateway.host(address)).take(MAX_PARTS);
    let parts = parts.filter(|host| host.id == gateway.id || gateway.others.contains(&host.id));

    // A routing rule may tell forwarded packets from this host's own, so each lookup is made for both.
    let faults = lan_hosts.iter().chain(&far_hosts).copied().chain(parts).filter_map(|to| {
        let senders = if to.id == gateway.id { &far_hosts } else { &lan_hosts };
        let sender = senders.iter().copied().find(|sender| sender.real.is_ipv6() == to.real.is_ipv6());
        judge(gateway, None, to).or_else(|| judge(gateway, Some(sender?), to))
    });
    findings.extend(faults.take(MAX_FAULTS));

    let count = context.network.own_routes.len();
    let routed = gateway.names(gateway.others.iter().copied().filter(|&site| gateway.tunnel_to(site).is_some()));
    findings.or_ok(match routed.is_empty() {
        true => format!("twinat's {count} routes are as the plan says, and no tunnel leads to a partner"),
        false => format!("twinat's {count} routes are as the plan says, and the tunnel leads to {routed}"),
    })
}

/// A host in each network of each site whose traffic passes here.
pub fn far_hosts<'a>(gateway: &Gateway<'a>) -> Vec<SiteHost<'a>> {
    let networks = gateway.others.iter().flat_map(|&site| &gateway.plan.site(site).networks);
    networks.filter_map(|network| gateway.locate(gateway.context.sample_address(network.in_tunnel()))).collect()
}

/// An address in each prefix that another program's route or rule names.
fn singled_out<'a>(gateway: &Gateway<'a>) -> impl Iterator<Item = IpAddr> + use<'a> {
    let context = gateway.context;
    let routes = context.policy.routes.iter().filter(|listed| !listed.belongs_to(ROUTE_PROTOCOL));
    let rules = context.policy.rules.iter().filter_map(|rule| rule.to);
    let prefixes: BTreeSet<_> = routes.map(|listed| listed.route.destination).chain(rules).collect();
    prefixes.into_iter().map(|prefix| context.sample_address(prefix))
}

/// Asks the kernel the way of a packet to a host: from this gateway, or passed on for `sender`. A site whose tunnel is
/// down is left to the check `tunnel`.
pub fn judge(gateway: &Gateway<'_>, sender: Option<SiteHost<'_>>, to: SiteHost<'_>) -> Option<Fault> {
    let context = gateway.context;
    let is_far = to.id != gateway.id;
    let tunnel = if is_far { Some(gateway.tunnel_to(to.id)?) } else { None };
    let mut query = Query::to(if is_far { to.in_tunnel } else { to.real });
    if let Some(sender) = sender {
        let (source, input) = match sender.id == gateway.id {
            true => (sender.real, context.device_to(sender.real)?),
            false => (sender.in_tunnel, gateway.tunnel_to(sender.id)?),
        };
        (query.source, query.input) = (Some(source), Some(input.index));
    }

    let decide = || context.policy.decide(&query, context.network);
    // The kernel also refuses a packet that has a route, if forwarding is off. Another check names that.
    let delivery = context.look_up(&query).ok().map(|lookup| lookup.delivery);
    let delivery = delivery.or_else(|| decide()?.route?.route.next_hop().map(Delivery::Via));
    let problem = match (delivery, tunnel) {
        (Some(Delivery::Via(hop)), Some(_)) if gateway.tunnels_to(to.id).any(|link| link.index == hop.link) => {
            return None;
        }
        (Some(Delivery::Via(hop)), Some(tunnel)) => {
            format!("is routed over {}, not into {}", context.network.name_of(hop.link), tunnel.name)
        }
        (Some(Delivery::Via(hop)), None) if context.host.is_tunnel(hop) => "is routed into the tunnel".into(),
        // If that is an address of another site, the check `aliases` says so.
        (Some(_), _) => return None,
        (None, Some(tunnel)) => format!("has no route into {}", tunnel.name),
        (None, None) => "has no route".into(),
    };

    let decision = decide();
    let networks = to.site.networks.iter().map(|network| if is_far { network.in_tunnel() } else { network.real });
    let parts = decision.iter().flat_map(|found| [found.rule.to, found.route.map(|listed| listed.route.destination)]);
    let ranges = networks.chain(parts.flatten()).filter(|range| range.contains(&query.destination));
    let range = ranges.max_by_key(IpNet::prefix_len)?;
    let detail = format!("{range} ({}) {problem}", to.site.name);
    Some(match (obstruction(context, range, is_far, decision), tunnel) {
        (Some((cause, remedy)), _) => Fault::new(Grade::Fail, format!("{detail}, because of {cause}"), remedy),
        (None, Some(tunnel)) => Fault::new(Grade::Fail, detail, missing_route_remedy(context, range, tunnel)),
        (None, None) => Fault::new(Grade::Fail, detail, format!("add a route to {range}")),
    })
}
