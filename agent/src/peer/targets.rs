//! Where a caller sends its probes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use twinat_netlink::route::{Address, Link, LinkIndex};

use crate::intent::{Host, MAX_PATHS, Peer, PeerAddresses};

/// An address behind a tunnel device. A probe is tied to the device, so it never takes the default route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProbeTarget {
    pub address: IpAddr,
    pub link: LinkIndex,
    /// The index of the path that leads there.
    pub path: Option<usize>,
}

pub(super) fn probe_targets(host: &Host<'_>, peer: &Peer) -> Vec<ProbeTarget> {
    let tunnels = || host.tunnels().filter(|link| link.up);
    let own_addresses = |link: LinkIndex| host.network.addresses.iter().filter(move |address| address.link == link);
    let target = |link: &Link, address: IpAddr| {
        let leads_there = |gateway: Option<IpAddr>| gateway.is_none_or(|gateway| gateway == address);
        let path = peer.paths().iter().position(|path| path.device.matches(&link.name) && leads_there(path.gateway));
        ProbeTarget { address, link: link.index, path }
    };
    let gateways = |link: &Link| -> Vec<IpAddr> {
        peer.paths().iter().filter(|path| path.device.matches(&link.name)).filter_map(|path| path.gateway).collect()
    };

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
                    addresses.extend(own_addresses(link.index).flat_map(likely_peers));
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

/// The server's address and those of its first few clients, as OpenVPN hands them out.
fn likely_peers(own: &Address) -> Vec<IpAddr> {
    // A server under `topology net30` has a peer address that nobody holds, and gives each client the next /30.
    if let (IpAddr::V4(server), Some(IpAddr::V4(peer))) = (own.net.addr(), own.peer)
        && server.to_bits() % 4 == 1
        && peer.to_bits() == server.to_bits().wrapping_add(1)
    {
        return [1, 5, 9, 13].map(|offset| Ipv4Addr::from_bits(server.to_bits().wrapping_add(offset)).into()).into();
    }
    if let Some(peer) = own.peer {
        return vec![peer];
    }
    let offsets: &[u32] = match own.net.addr() {
        IpAddr::V6(address) if address.is_unicast_link_local() => &[],
        // On vpn2's bond, the calling ends hold ::a:N, and the two answering ends ::b:0 and ::b:1.
        IpAddr::V6(address) if address.segments()[6] == 0xa => &[0xb_0000, 0xb_0001],
        // In a large IPv6 subnet, OpenVPN's pool starts at ::1000.
        IpAddr::V6(_) if own.net.prefix_len() < 112 => &[1, 0x1000, 0x1001, 0x1002, 0x1003],
        _ => &[1, 2, 3, 4, 5],
    };
    let at = |&offset: &u32| match own.net.network() {
        IpAddr::V4(network) => IpAddr::from(Ipv4Addr::from_bits(network.to_bits() | offset)),
        IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() | u128::from(offset)).into(),
    };
    offsets.iter().map(at).filter(|peer| own.net.contains(peer) && *peer != own.net.broadcast()).collect()
}
