//! The routes that the Intent calls for, given the devices that exist now.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::nft::DevicePattern;
use twinat_netlink::route::{NextHop, Route, RouteKind};

use crate::intent::{Host, Peer, Reach, RouteChoice, RouteChoices, RouteOwner, Site};

/// The protocol number of twinat's routes.
pub const ROUTE_PROTOCOL: u8 = 241;
/// The metric of routes into the tunnel.
pub(super) const ROUTE_METRIC: u32 = 241;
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
    for class in intent.classes() {
        desired.add_fallback(class.pool.into());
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
                desired.add_site(host, site, peer, first_up);
            }
            Reach::Paths(paths) => {
                let active = choice.active_path.and_then(|index| paths.get(index));
                desired.add_site(host, site, peer, active.and_then(|path| next_hop(host, &path.device, path.gateway)));
            }
            Reach::HostRoutes { .. } => desired.add_learned(host, choice),
        }
    }
    desired.warnings.dedup();
    desired
}

impl DesiredRoutes {
    /// Routes all of a peer's addresses over `hop`. Without one, they are unreachable.
    fn add_site(&mut self, host: &Host<'_>, site: &Site, peer: &Peer, hop: Option<NextHop>) {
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
        let pools = site.pools().filter(|_| host.intent.translates).map(IpNet::V4);
        for destination in pools.chain(untranslated) {
            self.add(destination, hop, if destination.addr().is_ipv6() { ipv6_source } else { ipv4_source });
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

/// `None` while the device is missing or switched off, since it can hold no route then.
fn next_hop(host: &Host<'_>, device: &DevicePattern, gateway: Option<IpAddr>) -> Option<NextHop> {
    let link = host.network.link_named(device.stem()).filter(|link| link.up)?;
    Some(NextHop { link: link.index, gateway })
}
