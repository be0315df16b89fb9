//! The checks of routes and addresses.

use std::collections::BTreeSet;

use ipnet::IpNet;
use nat_core::{Class, Side, Topology};

use super::Grade;
use super::check::quoted;
use super::journey::host_in;
use super::rules::REAPPLY;
use super::{End, Findings};
use crate::config::RouteMode;
use crate::desired::{self, Routing, Steering, own_seed_addresses, pool_intruders, routed_ranges};
use crate::kernel::Rtnl;
use crate::network::Route;
use crate::text::few;

/// No more ranges are looked up in the kernel's routes.
const MAX_LOOKUPS: usize = 256;

pub fn routes(end: &End<'_>, rtnl: &mut Rtnl) -> Findings {
    let (mut findings, network) = (Findings::default(), &end.network);
    let present: BTreeSet<_> = network.own_routes.iter().copied().collect();
    let routing = nearest_routing(end, &present);
    for (these, those, verb) in
        [(&routing.routes, &present, "is missing"), (&present, &routing.routes, "does not belong")]
    {
        for route in these.difference(those) {
            findings.fail(format!("the route {} {verb}", network.describe(route)), REAPPLY);
        }
    }
    routing.warnings.iter().for_each(|warning| findings.quote(Grade::Fail, warning, REAPPLY));

    let summary = format!("twinat's {} routes are as the plan says", present.len());
    let Some(tunnel) = end.tunnels().find(|link| link.up) else {
        return findings.or(format!("{summary}, for a tunnel that is gone"));
    };
    let far = far_ranges(end);
    if (end.settings.side, end.settings.topology) == (Side::Shoot, Topology::Ha) {
        // This end routes single seed addresses, which only a probe or a path controller can tell it.
        let leads_back = |route: &&Route| {
            route.way().is_some_and(|way| end.settings.is_tunnel(network.name_of(way.link)))
                && far.iter().any(|range| range.contains(&route.destination) || route.destination.contains(range))
        };
        let back: Vec<_> = network.own_routes.iter().chain(&network.foreign_routes).filter(leads_back).collect();
        if back.is_empty() {
            let teacher = if end.settings.learns_routes() { "twinat" } else { "the path controller" };
            findings.warn(
                "no route leads back to a seed end",
                format!("see that {teacher} at the seed end reaches this one"),
            );
        }
        return findings
            .or(format!("{summary}, and the tunnel leads to {}", few(back.iter().map(|route| route.destination))));
    }

    // Whoever keeps the routes, another program's route or rule may win over them.
    for &range in far.iter().take(MAX_LOOKUPS) {
        let detail = match end.way_to(rtnl, host_in(range, network)) {
            Some(link) if end.settings.is_tunnel(&link.name) => continue,
            Some(link) => format!("{range} is routed over {}, not into the tunnel", link.name),
            None => format!("{range} has no route into the tunnel"),
        };
        let ours = |routes: &BTreeSet<Route>| {
            routes.iter().any(|route| route.way().is_some() && route.destination.contains(&range))
        };
        let remedy = match end.settings.routes {
            _ if ours(&present) => format!(
                "remove what wins over twinat's route: see `ip rule` and `ip route show table all match {range}`"
            ),
            _ if ours(&routing.routes) => REAPPLY.into(),
            RouteMode::Leave => {
                format!("ip route replace {range} dev {}, or give --routes manage", quoted(&tunnel.name))
            }
            RouteMode::Manage if end.settings.others_route() => {
                "see to the path controller, which keeps these routes, or give --path".into()
            }
            RouteMode::Manage => "bring up a path, so that the agent can route over it".into(),
        };
        findings.fail(detail, remedy);
    }
    findings.or(format!("{summary}, and the tunnel leads to {}", few(&far)))
}

pub fn pools(end: &End<'_>) -> Findings {
    let mut findings = Findings::default();
    for intruder in pool_intruders(end.settings, &end.network) {
        findings.quote(Grade::Fail, &intruder, "move the pool on both ends with --pool");
    }
    match few(end.settings.plan.pools().map(|(_, pool)| pool)) {
        pools if pools.is_empty() => findings.or("this plan uses no pool"),
        pools => findings.or(format!("no foreign address or route lies in {pools}")),
    }
}

pub fn seed_address(end: &End<'_>) -> Findings {
    let (settings, mut findings) = (end.settings, Findings::default());
    if settings.side == Side::Shoot {
        return Findings::fine("only the seed end needs one");
    }
    let own = own_seed_addresses(settings, &end.network);
    // With a single tunnel, IPv6 leaves from the address on the transfer network.
    for ipv6 in [false, true].into_iter().filter(|&ipv6| !ipv6 || settings.topology == Topology::Ha) {
        let ranges = || settings.plan.ranges().iter().filter(|range| range.cidr.addr().is_ipv6() == ipv6);
        if ranges().any(|range| range.class.side() == Side::Shoot) && !own.iter().any(|own| own.is_ipv6() == ipv6) {
            let pods = few(ranges().filter(|range| range.class == Class::SeedPods).map(|range| range.cidr));
            let local = end.network.addresses.iter().filter(|address| {
                let (ip, device) = (address.net.addr(), end.network.name_of(address.link));
                ip.is_ipv6() == ipv6 && !ip.is_loopback() && !settings.is_tunnel(device)
            });
            findings.fail(
                format!(
                    "none of this host's addresses ({}) is in the seed's pod ranges ({pods}), so its own connections cannot cross",
                    few(local.map(|address| address.net.addr()))
                ),
                "add the range that holds this host's address to --seed-pods, on both ends",
            );
        }
    }
    let seen = own.iter().map(|&own| match end.alias(Side::Seed, own) {
        alias if alias == own => own.to_string(),
        alias => format!("{own} (alias {alias})"),
    });
    match own.is_empty() {
        true => findings.or("none is needed, since IPv6 leaves from the tunnel's own address"),
        false => findings.or(format!("the seed's pod ranges hold {}", few(seen))),
    }
}

/// The other side's addresses as they appear in the tunnel.
pub fn far_ranges(end: &End<'_>) -> Vec<IpNet> {
    let aliases = end.settings.plan.mappings().iter().filter(|mapping| mapping.class.side() != end.settings.side);
    aliases
        .map(|mapping| mapping.alias.into())
        .chain(routed_ranges(end.settings, &end.network, end.essential).0)
        .collect()
}

/// Which path is in use, and which seed ends are known, is the agent's choice. Any such choice is right.
fn nearest_routing(end: &End<'_>, present: &BTreeSet<Route>) -> Routing {
    let single = present.iter().filter(|route| route.destination == route.destination.addr().into());
    let learned = single.filter_map(|route| Some((route.destination.addr(), route.way()?))).collect();
    let mut steering = Steering { active_path: None, learned };
    let routings = [None].into_iter().chain((0..end.settings.paths.len()).map(Some)).map(|path| {
        steering.active_path = path;
        desired::routes(end.settings, &end.network, &steering, end.essential)
    });
    routings.min_by_key(|routing| routing.routes.symmetric_difference(present).count()).unwrap_or_default()
}
