//! The routes of each end, given the devices that exist now.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use nat_core::{Class, Plan, Side, Topology};

use super::{FALLBACK_METRIC, ROUTE_METRIC};
use crate::config::{RouteMode, Settings};
use crate::network::{Network, Route, Target, Way};

/// What the routes depend on besides the settings and the devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steering {
    /// Seed end: the index of the path in use.
    pub active_path: Option<usize>,
    /// HA shoot end: the way back to each seed end.
    pub learned: BTreeMap<IpAddr, Way>,
}

/// An address that the namespace cannot do without, so that no route may take it into the tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EssentialAddress {
    pub address: IpAddr,
    /// A phrase such as "the resolver".
    pub role: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    pub routes: BTreeSet<Route>,
    /// What could not be routed, and why.
    pub warnings: Vec<String>,
}

pub fn routes(settings: &Settings, network: &Network, steering: &Steering, essential: &[EssentialAddress]) -> Routing {
    let mut routing = Routing::default();
    if settings.routes == RouteMode::Leave {
        return routing;
    }
    let plan = &settings.plan;
    // Without these, aliases would follow the default route whenever the tunnel is gone.
    plan.pools().for_each(|(_, pool)| routing.add_fallback(pool.into()));
    if settings.others_route() {
        return routing;
    }
    if settings.learns_routes() {
        let essential = all_essential(settings, network, essential);
        let is_up = |way: &Way| network.link(way.link).is_some_and(|link| link.up);
        for (&address, &way) in steering.learned.iter().filter(|(_, way)| is_up(way)) {
            match withheld(address.into(), &essential) {
                Some(warning) => routing.warnings.push(warning),
                None => routing.add(address.into(), way, None),
            }
        }
        return routing;
    }

    let (real, warnings) = routed_ranges(settings, network, essential);
    routing.warnings = warnings;
    real.iter().for_each(|&range| routing.add_fallback(range));
    let Some(way) = way_in(settings, network, steering) else { return routing };
    let sources = own_seed_addresses(settings, network);
    let pools = plan.pools().filter(|(class, _)| plan.translates() && class.side() != settings.side);
    for destination in pools.map(|(_, pool)| pool.into()).chain(real) {
        let ipv6 = matches!(destination, IpNet::V6(_));
        // With a single tunnel IPv6 keeps the transfer address as its source, which any far end can answer.
        let source = sources.iter().find(|source| source.is_ipv6() == ipv6);
        routing.add(destination, way, source.copied().filter(|_| !ipv6 || settings.topology == Topology::Ha));
    }
    routing.warnings.dedup();
    routing
}

/// The other side's ranges that cross the tunnel untranslated, and a warning for each that must not.
pub fn routed_ranges(
    settings: &Settings,
    network: &Network,
    essential: &[EssentialAddress],
) -> (BTreeSet<IpNet>, Vec<String>) {
    let essential = all_essential(settings, network, essential);
    let (mut ranges, mut warnings) = (BTreeSet::new(), Vec::new());
    for range in settings.plan.ranges() {
        let is_far = range.class.side() != settings.side && range.class.default_pool().is_some();
        if is_far && (range.cidr.addr().is_ipv6() || !settings.plan.translates()) {
            match withheld(range.cidr, &essential) {
                Some(warning) => warnings.push(warning),
                None => _ = ranges.insert(range.cidr),
            }
        }
    }
    (ranges, warnings)
}

/// The seed end's local addresses inside the seed pod ranges.
pub fn own_seed_addresses(settings: &Settings, network: &Network) -> Vec<IpAddr> {
    let pods = || settings.plan.ranges().iter().filter(|range| range.class == Class::SeedPods);
    let usable = network.addresses.iter().filter(|address| address.usable && settings.side == Side::Seed);
    usable.map(|address| address.net.addr()).filter(|ip| pods().any(|range| range.cidr.contains(ip))).collect()
}

/// Signs that something else uses a pool: a local address in it, or a foreign route that bypasses the tunnel.
pub fn pool_intruders(settings: &Settings, network: &Network) -> Vec<String> {
    let addresses = network.addresses.iter().filter_map(|address| {
        let name = network.name_of(address.link);
        intruder(&settings.plan, address.net.addr().into(), format_args!("the address {} on {name}", address.net))
    });
    let bypasses = |route: &&Route| route.way().is_none_or(|way| !settings.is_tunnel(network.name_of(way.link)));
    let routes = network.foreign_routes.iter().filter(bypasses).filter_map(|route| {
        intruder(&settings.plan, route.destination, format_args!("the route {}", network.describe(route)))
    });
    addresses.chain(routes).take(16).collect()
}

impl Routing {
    fn add(&mut self, destination: IpNet, way: Way, source: Option<IpAddr>) {
        if matches!((destination, way.next_hop), (IpNet::V6(_), Some(IpAddr::V4(_)))) {
            self.warnings.push("IPv6 cannot be routed over an IPv4 next hop; give the paths IPv6 next hops".into());
        } else {
            self.routes.insert(Route { destination, metric: ROUTE_METRIC, target: Target::Via(way), source });
        }
    }

    fn add_fallback(&mut self, destination: IpNet) {
        self.routes.insert(Route { destination, metric: FALLBACK_METRIC, target: Target::Unreachable, source: None });
    }
}

fn way_in(settings: &Settings, network: &Network, steering: &Steering) -> Option<Way> {
    let over = |name: &str, next_hop| {
        network.link_named(name).filter(|link| link.up).map(|link| Way { link: link.index, next_hop })
    };
    if settings.paths.is_empty() {
        return settings.tunnels.iter().find_map(|tunnel| over(tunnel.stem(), None));
    }
    let path = settings.paths.get(steering.active_path?)?;
    over(path.device.stem(), path.next_hop)
}

fn all_essential(settings: &Settings, network: &Network, raw: &[EssentialAddress]) -> Vec<EssentialAddress> {
    let local = network.local_addresses().map(|address| EssentialAddress { address, role: "the local address" });
    let ways = network.foreign_routes.iter().filter_map(Route::way);
    let gateways: BTreeSet<_> =
        ways.filter(|way| !settings.is_tunnel(network.name_of(way.link))).filter_map(|way| way.next_hop).collect();
    let gateways = gateways.into_iter().map(|address| EssentialAddress { address, role: "the gateway" });
    local.chain(gateways).chain(raw.iter().copied()).collect()
}

fn withheld(range: IpNet, essential: &[EssentialAddress]) -> Option<String> {
    let EssentialAddress { address, role } = essential.iter().find(|essential| range.contains(&essential.address))?;
    let remedy = if address.is_ipv4() { "use --translate always on both ends" } else { "use another IPv6 range" };
    Some(format!("{range} is not routed into the tunnel, because it holds {role} {address}; {remedy}"))
}

fn intruder(plan: &Plan, net: IpNet, what: std::fmt::Arguments<'_>) -> Option<String> {
    let (class, pool) = plan.pools().find(|&(_, pool)| IpNet::V4(pool).contains(&net))?;
    Some(format!("{what} lies in {pool}, the pool of {class} aliases; move that on both ends with --pool {class}=CIDR"))
}
