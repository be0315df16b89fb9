//! Where a caller sends its probes.

use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::route::{Address, Link, LinkIndex};

use crate::intent::{Host, MAX_PATHS, Peer, PeerAddresses, address_at, is_host_of};

/// The search covers the 256 addresses around each of this end's own.
const SEARCH_BITS: u8 = 8;
/// The most addresses that are searched, on all devices together.
const MAX_CANDIDATES: usize = 1024;

/// An address behind a tunnel device. A probe is tied to the device, so it never takes the default route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProbeTarget {
    pub address: IpAddr,
    pub link: LinkIndex,
    /// The index of the path that leads there.
    pub path: Option<usize>,
}

/// The addresses that are probed all the time.
pub(super) fn probe_targets(host: &Host<'_>, peer: &Peer) -> Vec<ProbeTarget> {
    let tunnels = || host.tunnels().filter(|link| link.up);
    let own_addresses = |link: LinkIndex| host.addresses_on(link);
    let target = |link: &Link, address: IpAddr| target(peer, link, address);
    let gateways = |link: &Link| gateways(peer, link);

    let mut targets = Vec::new();
    match &peer.probing.addresses {
        PeerAddresses::None => {}
        PeerAddresses::At(addresses) => {
            for address in addresses {
                let is_on_link = |link: &Link| {
                    gateways(link).contains(address)
                        || own_addresses(link.index).any(|own| own.net.contains(address) || own.peer == Some(*address))
                };
                // An address that is on no tunnel's subnet may be behind any of them.
                let try_all = !tunnels().any(is_on_link);
                targets.extend(tunnels().filter(|link| try_all || is_on_link(link)).map(|link| target(link, *address)));
            }
        }
        PeerAddresses::Guess => {
            for link in tunnels() {
                let mut addresses = gateways(link);
                if addresses.is_empty() {
                    addresses.extend(own_addresses(link.index).flat_map(|own| likely_peers(host, own)));
                }
                targets.extend(addresses.into_iter().map(|address| target(link, address)));
            }
        }
    }
    targets.retain(|target| !host.network.local_addresses().any(|own| own == target.address));
    // If there are too many, those on a path are kept.
    targets.sort_unstable_by_key(|&target| (target.path.is_none(), target));
    targets.dedup();
    targets.truncate(2 * MAX_PATHS);
    targets
}

/// The other addresses at which the peer may be. They are probed only while it is not heard.
pub(super) fn search_candidates(host: &Host<'_>, peer: &Peer) -> Vec<ProbeTarget> {
    if peer.probing.addresses != PeerAddresses::Guess {
        return Vec::new();
    }
    let mut candidates = Vec::new();
    for link in host.tunnels().filter(|link| link.up && gateways(peer, link).is_empty()) {
        // On vpn2's own network the likely addresses are the only ones, and its ends often have no agent to find.
        let is_vpn2s = |own: &Address| {
            IpNet::V6(host.intent.transfer_network).contains(&own.net.addr()) || is_on_the_bond(own.net.addr())
        };
        for own in host.addresses_on(link.index).filter(|own| !is_vpn2s(own)) {
            let Some(subnet) = subnet_of(host, own) else { continue };
            let block = IpNet::new_assert(own.net.addr(), own.net.max_prefix_len() - SEARCH_BITS);
            let addresses = (0..1 << SEARCH_BITS).map(|offset| address_at(block, offset));
            let hosts = addresses.filter(|&address| is_host_of(subnet, address));
            candidates.extend(hosts.map(|address| target(peer, link, address)));
        }
    }
    candidates.retain(|candidate| !host.network.local_addresses().any(|own| own == candidate.address));
    candidates.truncate(MAX_CANDIDATES);
    candidates
}

fn target(peer: &Peer, link: &Link, address: IpAddr) -> ProbeTarget {
    let leads_there = |gateway: Option<IpAddr>| gateway.is_none_or(|gateway| gateway == address);
    let path = peer.paths().iter().position(|path| path.device.matches(&link.name) && leads_there(path.gateway));
    ProbeTarget { address, link: link.index, path }
}

/// The gateways that the paths name on a device.
fn gateways(peer: &Peer, link: &Link) -> Vec<IpAddr> {
    peer.paths().iter().filter(|path| path.device.matches(&link.name)).filter_map(|path| path.gateway).collect()
}

/// The addresses that OpenVPN hands out first, and the usual ones of a tunnel between just two hosts.
fn likely_peers(host: &Host<'_>, own: &Address) -> Vec<IpAddr> {
    let Some(subnet) = subnet_of(host, own) else { return own.peer.into_iter().collect() };
    let offsets: &[u32] = match own.net.addr() {
        // Under `topology net30`, each client gets the next /30.
        _ if own.peer.is_some() => &[6, 10, 14],
        address if is_on_the_bond(address) => &[0xb_0000, 0xb_0001],
        // In a large IPv6 subnet, OpenVPN's pool starts at ::1000.
        IpAddr::V6(_) if subnet.prefix_len() < 112 => &[1, 2, 0x1000, 0x1001, 0x1002, 0x1003],
        _ => &[0, 1, 2, 3, 4, 5],
    };
    let addresses = offsets.iter().map(|&offset| address_at(subnet, offset));
    own.peer.into_iter().chain(addresses.filter(|&address| is_host_of(subnet, address))).collect()
}

/// The subnet from which the VPN's hosts take their addresses. No probe goes outside it, because the far end would
/// forward that to its own network.
fn subnet_of(host: &Host<'_>, own: &Address) -> Option<IpNet> {
    match (own.net.addr(), own.peer) {
        (IpAddr::V6(address), _) if address.is_unicast_link_local() => None,
        (_, None) => Some(own.net),
        // A server under `topology net30` has the first address of a subnet, of /16 at most, and routes that subnet to a
        // peer address that nobody holds.
        (address, Some(_)) => {
            let routes = host.network.foreign_routes.iter();
            let routes = routes.filter(|route| route.next_hop().is_some_and(|hop| hop.link == own.link));
            let mut subnets = routes.map(|route| route.destination);
            subnets.find(|&subnet| address.is_ipv4() && subnet.prefix_len() >= 16 && address_at(subnet, 1) == address)
        }
    }
}

/// On vpn2's bond, the calling ends hold ::a:N, and the two answering ends ::b:0 and ::b:1.
fn is_on_the_bond(own: IpAddr) -> bool {
    matches!(own, IpAddr::V6(address) if address.segments()[6] == 0xa)
}
