//! The checks of routes and addresses.

use std::collections::BTreeSet;

use ipnet::IpNet;
use twinat_netlink::nft::IpVersion;
use twinat_netlink::route::{Link, Route};

use super::check::{Findings, Grade, shell_quoted};
use super::context::Context;
use super::rules::REAPPLY;
use super::samples::Obstacle;
use crate::dataplane;
use crate::dataplane::routes::{DesiredRoutes, OFFLOAD_METRIC, offload_routes};
use crate::intent::{RouteChoices, RouteOwner, Site};
use crate::text::few;

/// No more of OpenVPN's own routes are named.
const MAX_OFFLOAD_ROUTES: usize = 8;

/// `obstacles` are what the kernel's lookups have found.
pub fn routes(context: &Context<'_>, obstacles: &[Obstacle<'_>]) -> Findings {
    let desired = desired_routes(context);
    let mut findings = differences(context, &desired);
    findings.extend(obstacles.iter().map(|obstacle| obstacle.fault.clone()));

    let summary = format!("twinat's {} routes are as the plan says", context.network.own_routes.len());
    if !context.host.tunnels().any(|link| link.up) {
        return findings.or_ok(format!("{summary}, for a tunnel that is gone"));
    }
    let destinations = if context.has_host_routes() {
        check_routes_back(context, &mut findings)
    } else {
        check_offload(context, &context.peer_ranges, &desired.routes, &mut findings);
        context.peer_ranges.clone()
    };
    findings.or_ok(format!("{summary}, and the tunnel leads to {}", few(destinations)))
}

/// twinat's routes in the kernel against those that it should have.
pub fn differences(context: &Context<'_>, desired: &DesiredRoutes) -> Findings {
    let network = context.network;
    let mut findings = Findings::default();
    let present: BTreeSet<_> = network.own_routes.iter().copied().collect();
    for route in desired.routes.difference(&present) {
        findings.fail(format!("the route {} is missing", network.describe(route)), REAPPLY);
    }
    for route in present.difference(&desired.routes) {
        findings.fail(format!("the route {} does not belong", network.describe(route)), REAPPLY);
    }
    for warning in &desired.warnings {
        findings.add_message(Grade::Fail, warning, REAPPLY);
    }
    findings
}

/// Which path or gateway is in use, and which addresses are learned, is the agent's choice. Any such choice is right.
pub fn desired_routes(context: &Context<'_>) -> DesiredRoutes {
    let peers = context.intent.peers();
    let choices: RouteChoices = peers.map(|(site, peer)| (site.id, peer.choice_in(context.network))).collect();
    dataplane::routes::desired(&context.host, &choices)
}

/// Names the routes that OpenVPN adds under data channel offload, and says whose route wins.
fn check_offload(context: &Context<'_>, ranges: &[IpNet], desired: &BTreeSet<Route>, findings: &mut Findings) {
    const REMEDY: &str =
        "add disable-dco to OpenVPN's config, as `twinat plan -o openvpn` prints it, and restart OpenVPN";
    let is_to_a_peer = |route: &Route| {
        ranges.iter().any(|range| range.contains(&route.destination) || route.destination.contains(range))
    };
    let offloaded = offload_routes(&context.host).map(|(route, _)| route).filter(is_to_a_peer);
    for route in offloaded.take(MAX_OFFLOAD_ROUTES) {
        let beats_it = |ours: &Route| ours.destination == route.destination && ours.metric < route.metric;
        let (grade, result) = if context.network.own_routes.iter().any(beats_it) {
            (Grade::Warn, "is beaten by twinat's copy, which adds the source address")
        } else if desired.iter().any(beats_it) {
            (Grade::Fail, "wins over twinat's, so connections get a wrong source address")
        } else {
            (Grade::Warn, "wins")
        };
        let route = context.network.describe(&route);
        let detail = format!("the route {route} metric {OFFLOAD_METRIC}, as OpenVPN adds it with DCO, {result}");
        findings.add(grade, detail, REMEDY);
    }
}

/// This end routes single addresses of its callers, which only a probe or a path controller can tell it. Returns the
/// destinations that have a route.
fn check_routes_back(context: &Context<'_>, findings: &mut Findings) -> Vec<IpNet> {
    let ranges = &context.peer_ranges;
    let leads_back = |route: &&Route| {
        route.next_hop().is_some_and(|hop| context.host.is_tunnel(hop))
            && ranges.iter().any(|range| range.contains(&route.destination) || route.destination.contains(range))
    };
    let routes = context.network.own_routes.iter().chain(&context.network.foreign_routes);
    let destinations: Vec<_> = routes.filter(leads_back).map(|route| route.destination).collect();
    if destinations.is_empty() {
        let caller = context.callers();
        let announcer = if context.intent.route_owner == RouteOwner::Agent { "twinat" } else { "the path controller" };
        findings.warn(
            format!("no route leads back to a {caller} end"),
            format!("see that {announcer} at the {caller} end reaches this one"),
        );
    }
    destinations
}

/// What to do about a range that has no route into the tunnel.
pub fn missing_route_remedy(context: &Context<'_>, range: IpNet, tunnel: &Link) -> String {
    let covers = |route: &Route| route.next_hop().is_some() && route.destination.contains(&range);
    if desired_routes(context).routes.iter().any(covers) {
        return REAPPLY.into();
    }
    match context.intent.route_owner {
        RouteOwner::Operator => {
            format!("ip route replace {range} dev {}  # or give --routes manage", shell_quoted(&tunnel.name))
        }
        RouteOwner::PathController => "see to the path controller, which keeps these routes, or give --path".into(),
        RouteOwner::Agent => "bring up a path, so that the agent can route over it".into(),
    }
}

pub fn pools(context: &Context<'_>) -> Findings {
    let mut findings = Findings::default();
    for conflict in context.host.pool_faults().into_iter().chain(context.host.pool_warnings()) {
        findings.add_message(Grade::Fail, &conflict, "move the pool on both ends with --pool");
    }
    findings.or_ok(format!(
        "no foreign address or route lies in {}",
        few(context.intent.sites.iter().flat_map(Site::pools))
    ))
}

/// This host's own connections cross only from an address that has an alias, or that the callee can route back to.
pub fn caller_address(context: &Context<'_>) -> Findings {
    let intent = context.intent;
    if !intent.is_outbound() {
        return Findings::ok(format!("only the {} end needs one", context.callers()));
    }
    let mut findings = Findings::default();
    let site = intent.local();
    let ranges = format!("the {}'s {} ranges", site.name, site.host_noun);
    let own = context.host.caller_addresses();
    // Over a single tunnel, IPv6 leaves from the tunnel's own address.
    let versions: &[_] = if context.has_replicas() { &IpVersion::ALL } else { &[IpVersion::V4] };
    for &version in versions {
        let is_needed = intent.callees().any(|callee| callee.has_version(version));
        if is_needed && !site.has_version(version) {
            let other_works = IpVersion::ALL.into_iter().any(|other| {
                intent.peers().any(|(callee, peer)| callee.has_version(other) && intent.can_call(peer, other))
            });
            let name = if version == IpVersion::V4 { "IPv4" } else { "IPv6" };
            let only = if other_works { "only " } else { "" };
            findings.add(
                if other_works { Grade::Warn } else { Grade::Fail },
                format!("{only}{name} cannot cross, because none of {ranges} is an {name} one, so no caller has a source address for it"),
                format!("if {name} is needed, add such a range to {}, on both ends", site.range_flags()),
            );
        } else if is_needed && !own.iter().any(|&own| IpVersion::of(own) == version) {
            let candidates = context.network.addresses.iter().filter(|address| {
                let ip = address.net.addr();
                IpVersion::of(ip) == version
                    && !ip.is_loopback()
                    && !intent.is_tunnel(context.network.name_of(address.link))
            });
            findings.fail(
                format!(
                    "none of this host's addresses ({}) is in {ranges} ({}), so its own connections cannot cross",
                    few(candidates.map(|address| address.net.addr())),
                    few(site.ranges_of(version))
                ),
                format!("add the range that holds this host's address to {}, on both ends", site.range_flags()),
            );
        }
    }
    let with_aliases = own.iter().map(|&own| match context.classifier.in_tunnel(site.id, own) {
        alias if alias == own => own.to_string(),
        alias => format!("{own} (alias {alias})"),
    });
    match own.is_empty() {
        true => findings.or_ok("none is needed, since IPv6 leaves from the tunnel's own address"),
        false => findings.or_ok(format!("{ranges} hold {}", few(with_aliases))),
    }
}
