//! Where canaries go: the addresses that a caller dials, and those at which a callee's agent takes them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::nft::IpVersion;
use twinat_netlink::route::Address;

use super::gateway::address_at;
use super::host::Host;
use super::model::Intent;
use super::peer::Peer;
use super::site::{AddressClass, Site};

/// No canary has a greater hop limit, so the VPN may have one router less than this between the two ends.
pub const MAX_CANARY_HOPS: u8 = 16;
/// No more ranges of a class and an IP version are searched for a target.
const MAX_RANGES: usize = 16;

/// An address in one of a callee's ranges. No host need have it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CanaryTarget {
    pub class: String,
    pub range: IpNet,
    pub real: IpAddr,
    /// Its alias, or the real address if that crosses as it is.
    pub in_tunnel: IpAddr,
    /// What the VPN has to route for it: the pool, or else the range.
    pub routed: IpNet,
}

impl Intent {
    /// The TCP ports to which this site's canaries go, or on which it answers others'.
    pub fn canary_ports(&self) -> BTreeSet<u16> {
        self.peers.values().filter(|peer| peer.probing.canary).map(|peer| peer.probing.port).collect()
    }

    /// Whether this site's own hosts can call a peer in this IP version. Over a single tunnel, IPv6 needs no range: it
    /// leaves from the tunnel's own address.
    pub fn can_call(&self, peer: &Peer, version: IpVersion) -> bool {
        self.local().has_version(version) || version == IpVersion::V6 && !peer.replicated
    }
}

impl Host<'_> {
    /// A target in each of the first few ranges of every class and IP version that this host can call.
    pub fn canary_targets(&self, site: &Site, peer: &Peer) -> Vec<CanaryTarget> {
        let bypasses = self.bypasses();
        let is_bypassed = |address| bypasses.iter().any(|bypass| bypass.part.contains(&address));
        let mut targets = Vec::new();
        for version in IpVersion::ALL.into_iter().filter(|&version| self.intent.can_call(peer, version)) {
            for class in &site.classes {
                let ranges = class.ranges.iter().filter(|range| IpVersion::of(range.addr()) == version);
                for &range in ranges.take(MAX_RANGES) {
                    let mut addresses = first_and_last_host(range).filter(|&address| !is_bypassed(address));
                    targets.extend(addresses.find_map(|real| self.canary_target(site, class, range, real)));
                }
            }
        }
        targets
    }

    /// At a callee, one of this host's addresses for each IP version. The tunnel device often has none in IPv4.
    pub fn canary_addresses(&self) -> Vec<IpAddr> {
        if self.intent.is_outbound() {
            return Vec::new();
        }
        let is_global = |address: &&Address| match address.net.addr() {
            IpAddr::V4(ip) => !ip.is_loopback(),
            IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local() && address.usable,
        };
        let address_of = |version| {
            let candidates = self.network.addresses.iter().filter(is_global);
            let candidates = candidates.filter(|address| IpVersion::of(address.net.addr()) == version);
            // A tunnel's address comes and goes with the VPN, and the rules would change each time.
            let best = candidates.min_by_key(|address| self.intent.is_tunnel(self.network.name_of(address.link)))?;
            Some(best.net.addr())
        };
        IpVersion::ALL
            .into_iter()
            .filter(|&version| self.intent.local().has_version(version))
            .filter_map(address_of)
            .collect()
    }

    /// `None` if the address does not cross the tunnel as one of this range.
    fn canary_target(&self, site: &Site, class: &AddressClass, range: IpNet, real: IpAddr) -> Option<CanaryTarget> {
        let (in_tunnel, routed) = match real {
            IpAddr::V4(ipv4) if self.intent.translates => {
                let holders = site.mappings().filter(|mapping| mapping.real.contains(&ipv4));
                let mapping = holders.max_by_key(|mapping| mapping.real.prefix_len())?;
                let alias = mapping.alias.network() | ipv4 & mapping.real.hostmask();
                (alias.into(), class.pool.filter(|pool| pool.contains(&alias))?.into())
            }
            _ => (real, self.routable(range).ok()?),
        };
        Some(CanaryTarget { class: class.name.clone(), range, real, in_tunnel, routed })
    }
}

fn first_and_last_host(range: IpNet) -> impl Iterator<Item = IpAddr> {
    let host_bits = u32::from(range.max_prefix_len() - range.prefix_len());
    let offsets = if host_bits < 2 { [0, host_bits] } else { [1, (u32::MAX >> 32u32.saturating_sub(host_bits)) - 1] };
    offsets.into_iter().map(move |offset| address_at(range, offset))
}
