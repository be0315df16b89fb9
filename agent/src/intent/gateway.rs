//! The gateway to a peer on a shared link, such as a tap device, where the settings name no path to it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use twinat_netlink::nft::IpVersion;
use twinat_netlink::route::{Address, LinkIndex, NextHop, Route};

use super::host::Host;
use super::peer::{Peer, PeerAddresses, RouteChoice};

impl Host<'_> {
    /// `hop`, with a gateway for destinations of this IP version if it needs one. `None` if that is not known.
    pub fn with_gateway(&self, hop: NextHop, peer: &Peer, choice: &RouteChoice, version: IpVersion) -> Option<NextHop> {
        let is_shared = self.network.link(hop.link).is_some_and(|link| link.uses_arp);
        if hop.gateway.is_some() || !is_shared || peer.replicated {
            return Some(hop);
        }
        let given = match &peer.probing.addresses {
            PeerAddresses::At(addresses) => self.neighbours_among(hop.link, addresses.iter().copied()),
            PeerAddresses::Guess | PeerAddresses::None => Vec::new(),
        };
        let mut chosen = self.neighbours_among(hop.link, choice.gateways.iter().copied());
        chosen.retain(|gateway| given.is_empty() || given.contains(gateway));
        let known = [chosen, given].concat();
        let gateway = pick(&known, version).or_else(|| pick(&self.evident_gateways(hop.link), version))?;
        Some(NextHop { gateway: Some(gateway), ..hop })
    }

    /// This host's addresses on a device.
    pub fn addresses_on(&self, link: LinkIndex) -> impl Iterator<Item = &Address> {
        self.network.addresses.iter().filter(move |address| address.link == link)
    }

    /// What can be taken for the peer before it is heard: the gateway of the VPN's own routes, the only other host of
    /// the subnet, or the VPN's server, which has the first address. A server never guesses among its clients, since
    /// the wrong one would get the peer's traffic.
    fn evident_gateways(&self, link: LinkIndex) -> Vec<IpAddr> {
        let routes = self.network.foreign_routes.iter().filter_map(Route::next_hop).filter(|hop| hop.link == link);
        let mut in_routes: Vec<_> = routes.filter_map(|hop| hop.gateway).collect();
        in_routes.sort_unstable();
        in_routes.dedup();
        let is_unambiguous =
            |gateway: &IpAddr| in_routes.iter().all(|other| other == gateway || other.is_ipv4() != gateway.is_ipv4());
        let in_subnets = self.addresses_on(link).flat_map(|own| {
            let offsets: &[u32] = match own.net.max_prefix_len() - own.net.prefix_len() {
                1 => &[0, 1],
                2 if own.net.addr().is_ipv4() => &[1, 2],
                _ => &[1],
            };
            own.peer.into_iter().chain(offsets.iter().map(|&offset| address_at(own.net, offset)))
        });
        self.neighbours_among(link, in_routes.iter().copied().filter(is_unambiguous).chain(in_subnets))
    }

    /// Those addresses that other hosts on the device's subnets may have. Every link has the link-local subnet, so that
    /// one says nothing.
    fn neighbours_among(&self, link: LinkIndex, addresses: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
        let is_neighbour = |&address: &IpAddr| {
            self.addresses_on(link).any(|own| is_host_of(own.net, address) || own.peer == Some(address))
                && self.network.local_addresses().all(|own| own != address)
                && !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
        };
        addresses.filter(is_neighbour).collect()
    }
}

/// The address that lies `offset` after the start of a subnet, if the subnet is that large.
pub fn address_at(subnet: IpNet, offset: u32) -> IpAddr {
    match subnet.network() {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits().wrapping_add(offset)).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits().wrapping_add(offset.into())).into(),
    }
}

/// Whether a host of the subnet may have this address. A subnet of two addresses reserves neither.
pub fn is_host_of(subnet: IpNet, address: IpAddr) -> bool {
    let is_reserved = address == subnet.network() || address.is_ipv4() && address == subnet.broadcast();
    subnet.contains(&address) && (!is_reserved || subnet.max_prefix_len() - subnet.prefix_len() == 1)
}

/// The first gateway of that IP version. One of IPv6 carries IPv4 too.
fn pick(gateways: &[IpAddr], version: IpVersion) -> Option<IpAddr> {
    let first_of = |version| gateways.iter().copied().find(|&gateway| IpVersion::of(gateway) == version);
    first_of(version).or_else(|| first_of(IpVersion::V6))
}
