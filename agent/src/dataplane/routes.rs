//! The routes that the Intent calls for, given the devices that exist now.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use nat_core::SiteNetwork;
use twinat_netlink::nft::{DevicePattern, IpVersion};
use twinat_netlink::route::{NextHop, Route, RouteKind};

use crate::intent::{Host, Mutual, Peer, Reach, RouteChoice, RouteChoices, RouteOwner, Site};

/// The protocol number of twinat's routes.
pub const ROUTE_PROTOCOL: u8 = 241;
/// The metric of routes into the tunnel.
pub(super) const ROUTE_METRIC: u32 = 241;
/// With data channel offload (DCO), OpenVPN adds each `iroute` to the kernel at this metric, which beats twinat's.
pub const OFFLOAD_METRIC: u32 = 100;
/// The metric of the fallbacks: `unreachable` routes, which apply only while no other route does.
pub(super) const FALLBACK_METRIC: u32 = 4_241_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredRoutes {
    pub routes: BTreeSet<Route>,
    /// What could not be routed, and why.
    pub warnings: Vec<String>,
}

pub fn desired(host: &Host<'_>, choices: &RouteChoices) -> DesiredRoutes {
    let intent = host.intent;
    let mut desired = DesiredRoutes::default();
    if intent.route_owner == RouteOwner::Operator {
        return desired;
    }
    // Without these, aliases would follow the default route whenever the tunnel is gone.
    for pool in intent.sites.iter().flat_map(Site::pools) {
        desired.add_fallback(pool.into());
    }
    if let Some(mutual) = intent.mutual() {
        desired.add_other_sites(host, mutual);
    }
    if intent.route_owner == RouteOwner::PathController {
        return desired;
    }
    let undecided = RouteChoice::default();
    for (site, peer) in intent.peers() {
        let choice = choices.get(&site.id).unwrap_or(&undecided);
        match &peer.reach {
            Reach::Tunnel => {
                let first_up = intent.tunnels.iter().find_map(|tunnel| next_hop(host, tunnel, None));
                desired.add_site(host, site, peer, choice, first_up);
            }
            Reach::Paths(paths) => {
                let active = choice.active_path.and_then(|index| paths.get(index));
                let hop = active.and_then(|path| next_hop(host, &path.device, path.gateway));
                desired.add_site(host, site, peer, choice, hop);
            }
            Reach::HostRoutes { .. } => desired.add_learned(host, choice),
        }
    }
    desired.warnings.dedup();
    desired
}

impl DesiredRoutes {
    /// Routes all of a peer's addresses over `hop`. Without one, they are unreachable.
    fn add_site(&mut self, host: &Host<'_>, site: &Site, peer: &Peer, choice: &RouteChoice, hop: Option<NextHop>) {
        let (untranslated, withheld) = host.routed_ranges(site);
        self.warnings.extend(withheld.iter().map(ToString::to_string));
        for &range in &untranslated {
            self.add_fallback(range);
        }
        let Some(hop) = hop else { return };

        let own_addresses = host.caller_addresses();
        let ipv4_source = own_addresses.iter().copied().find(IpAddr::is_ipv4);
        // Over a single tunnel, IPv6 keeps the tunnel's own address as its source, which any far end can answer.
        let ipv6_source = own_addresses.iter().copied().find(IpAddr::is_ipv6).filter(|_| peer.replicated);
        let [ipv4_hop, ipv6_hop] =
            [IpVersion::V4, IpVersion::V6].map(|version| host.with_gateway(hop, peer, choice, version));
        let offloaded: Vec<_> = offload_routes(host).filter(|(_, theirs)| theirs.link == hop.link).collect();
        let pools = site.pools().filter(|_| host.intent.translates).map(IpNet::V4);
        for destination in pools.chain(untranslated) {
            let (found, source) =
                if destination.addr().is_ipv6() { (ipv6_hop, ipv6_source) } else { (ipv4_hop, ipv4_source) };
            if found.is_none() {
                self.warnings.push(no_gateway(host, site, hop, destination));
            }
            // Without a gateway, the route still works where the far end answers ARP for all of its addresses.
            self.add(destination, found.unwrap_or(hop), source);
            if source.is_some() {
                // OpenVPN's routes lack the source address, and their gateway tells it which client is meant. So each
                // gets a copy that has both, and wins.
                let rivals = offloaded.iter().filter(|(route, _)| destination.contains(&route.destination));
                self.routes.extend(rivals.map(|&(route, _)| Route { metric: OFFLOAD_METRIC - 1, source, ..route }));
            }
        }
    }

    /// The routes name a source in this site's networks, so that the gateway's own connections have an alias.
    fn add_other_sites(&mut self, host: &Host<'_>, mutual: &Mutual) {
        let own_addresses = host.caller_addresses();
        let shared = mutual.shared_tunnels.iter().find_map(|tunnel| next_hop(host, tunnel, None));
        let missing = host.intent.needed_tunnels().filter(|tunnel| host.network.link_named(tunnel.stem()).is_none());
        self.warnings.extend(missing.map(|tunnel| {
            format!("the tunnel {tunnel} does not exist; start the VPN, or name its device with --tunnel")
        }));
        for (id, site) in mutual.other_sites(host.intent.local) {
            let hop = mutual.dedicated_tunnels.get(&id).map_or(shared, |tunnel| next_hop(host, tunnel, None));
            for destination in site.networks.iter().map(SiteNetwork::in_tunnel) {
                self.add_fallback(destination);
                if let Some(hop) = hop {
                    let source = own_addresses.iter().find(|own| own.is_ipv4() == destination.addr().is_ipv4());
                    self.add(destination, hop, source.copied());
                }
            }
        }
    }

    fn add_learned(&mut self, host: &Host<'_>, choice: &RouteChoice) {
        for (&address, &hop) in &choice.learned {
            if host.network.link(hop.link).is_some_and(|link| link.up) {
                match host.routable(address.into()) {
                    Ok(destination) => self.add(destination, hop, None),
                    Err(withheld) => self.warnings.push(withheld.to_string()),
                }
            }
        }
    }

    fn add(&mut self, destination: IpNet, hop: NextHop, source: Option<IpAddr>) {
        if matches!((destination, hop.gateway), (IpNet::V6(_), Some(IpAddr::V4(_)))) {
            self.warnings.push("IPv6 cannot be routed over an IPv4 next hop; give the paths IPv6 next hops".into());
        } else {
            self.routes.insert(Route { destination, metric: ROUTE_METRIC, kind: RouteKind::Via(hop), source });
        }
    }

    fn add_fallback(&mut self, destination: IpNet) {
        self.routes.insert(Route { destination, metric: FALLBACK_METRIC, kind: RouteKind::Unreachable, source: None });
    }
}

/// Other programs' routes into a tunnel that look like those of OpenVPN's data channel offload, with their next hops.
pub fn offload_routes<'a>(host: &'a Host<'_>) -> impl Iterator<Item = (Route, NextHop)> + 'a {
    let routes = host.network.foreign_routes.iter();
    let routes = routes.filter(|route| route.metric == OFFLOAD_METRIC && route.source.is_none());
    routes.filter_map(|route| Some((*route, route.next_hop().filter(|&hop| host.is_tunnel(hop))?)))
}

fn no_gateway(host: &Host<'_>, site: &Site, hop: NextHop, destination: IpNet) -> String {
    let (device, site) = (host.network.name_of(hop.link), &site.name);
    let address = if destination.addr().is_ipv6() { "IPv6 address" } else { "address" };
    format!(
        "the routes over {device} need the {site} end's {address} as their next hop, and it is not known yet; \
         run twinat at both ends, or give that address with --peer"
    )
}

/// `None` while the device is missing or switched off, since it can hold no route then.
fn next_hop(host: &Host<'_>, device: &DevicePattern, gateway: Option<IpAddr>) -> Option<NextHop> {
    let link = host.network.link_named(device.stem()).filter(|link| link.up)?;
    Some(NextHop { link: link.index, gateway })
}
