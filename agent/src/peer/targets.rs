//! Where the seed end sends its probes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::config::{MAX_PATHS, Peers, Settings};
use crate::network::{Address, Link, LinkIndex, Network};

/// An address behind a tunnel device. A probe is tied to the device, so it never takes the default route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub address: IpAddr,
    pub link: LinkIndex,
    /// The index of the path that leads there.
    pub path: Option<usize>,
}

pub fn targets(settings: &Settings, network: &Network) -> Vec<Target> {
    let tunnels = || network.links.iter().filter(|link| link.up && settings.is_tunnel(&link.name));
    let addresses = |link: LinkIndex| network.addresses.iter().filter(move |address| address.link == link);
    let target = |link: &Link, address: IpAddr| {
        let leads_there = |hop: Option<IpAddr>| hop.is_none_or(|hop| hop == address);
        let path = settings.paths.iter().position(|path| path.device.matches(&link.name) && leads_there(path.next_hop));
        Target { address, link: link.index, path }
    };
    let next_hops = |link: &Link| -> Vec<IpAddr> {
        settings.paths.iter().filter(|path| path.device.matches(&link.name)).filter_map(|path| path.next_hop).collect()
    };

    let mut targets = Vec::new();
    match &settings.peers {
        Peers::None => {}
        Peers::At(peers) => {
            for peer in peers {
                let on_link = |link: &Link| {
                    next_hops(link).contains(peer)
                        || addresses(link.index).any(|own| own.net.contains(peer) || own.peer == Some(*peer))
                };
                let anywhere = !tunnels().any(on_link);
                targets.extend(tunnels().filter(|link| anywhere || on_link(link)).map(|link| target(link, *peer)));
            }
        }
        Peers::Guess => {
            for link in tunnels() {
                let mut peers = next_hops(link);
                if peers.is_empty() {
                    peers.extend(addresses(link.index).flat_map(likely_peers));
                }
                targets.extend(peers.into_iter().map(|peer| target(link, peer)));
            }
        }
    }
    targets.retain(|target| !network.local_addresses().any(|own| own == target.address));
    targets.sort_unstable_by_key(|&target| (target.path.is_none(), target));
    targets.dedup();
    targets.truncate(2 * MAX_PATHS);
    targets
}

/// The server's address and those of its first few clients, as OpenVPN hands them out.
fn likely_peers(own: &Address) -> Vec<IpAddr> {
    // A server under `topology net30` has a peer that nobody holds, and gives each client the next /30.
    if let (IpAddr::V4(server), Some(IpAddr::V4(peer))) = (own.net.addr(), own.peer)
        && (server.to_bits() % 4, peer.to_bits()) == (1, server.to_bits().wrapping_add(1))
    {
        return [1, 5, 9, 13].map(|offset| Ipv4Addr::from_bits(server.to_bits().wrapping_add(offset)).into()).into();
    }
    let (offsets, network): (&[u32], _) = match own.net.network() {
        _ if own.peer.is_some() => return own.peer.into_iter().collect(),
        IpAddr::V6(network) if network.is_unicast_link_local() => return Vec::new(),
        // Gardener's bond holds ::a:N at the seed end, and ::b:N at the shoot end.
        IpAddr::V6(network) if matches!(own.net.addr(), IpAddr::V6(own) if own.segments()[6] == 0xa) => {
            (&[0xb_0000, 0xb_0001], network.into())
        }
        IpAddr::V6(network) if own.net.prefix_len() < 112 => (&[1, 0x1000, 0x1001, 0x1002, 0x1003], network.into()),
        network => (&[1, 2, 3, 4, 5], network),
    };
    let at = |&offset: &u32| match network {
        IpAddr::V4(network) => IpAddr::from(Ipv4Addr::from_bits(network.to_bits() | offset)),
        IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() | u128::from(offset)).into(),
    };
    offsets.iter().map(at).filter(|peer| own.net.contains(peer) && *peer != own.net.broadcast()).collect()
}
