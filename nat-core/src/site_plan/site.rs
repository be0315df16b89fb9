//! One site of a valid plan.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

use super::SiteName;
use crate::SiteId;

/// How many of a site's networks are probed.
const PROBED_NETWORKS: usize = 8;

/// One of the places that are joined, such as an office or a customer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its key in the file.
    pub name: SiteName,
    /// Its networks, in the order of the file. They do not overlap each other.
    pub networks: Vec<SiteNetwork>,
    /// Whether its gateway runs twinat.
    pub has_agent: bool,
    /// Whether its servers see the gateway's address in place of the caller's alias.
    pub masquerade: bool,
    /// The device that leads to this site alone: at the hub, or in a mesh at every other gateway.
    pub tunnel: Option<String>,
    /// Where its agent answers DNS queries for the other sites' zones.
    pub dns_listen: Option<SocketAddr>,
    /// The DNS zones that it serves.
    pub zones: Vec<DnsZone>,
}

/// A network of a site. Neither range has host bits set, and both are of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteNetwork {
    /// The network as its own site knows it.
    pub real: IpNet,
    /// The network as the other sites know it. Without an alias it crosses as it is.
    pub alias: Option<Ipv4Net>,
}

/// A DNS zone of a site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DnsZone {
    /// In a plan it is in lower case, with no final dot.
    pub name: String,
    /// The real address of its server, inside the site's networks.
    pub server: Ipv4Addr,
}

impl SiteNetwork {
    /// The network as the other sites know it.
    pub fn in_tunnel(&self) -> IpNet {
        self.alias.map_or(self.real, IpNet::V4)
    }

    /// A real address of this network, as the other sites know it.
    pub fn to_tunnel(&self, real: IpAddr) -> Option<IpAddr> {
        rebase(real, self.real, self.in_tunnel())
    }

    /// The real address that an address in the tunnel stands for, if it is one of this network.
    pub fn to_real(&self, in_tunnel: IpAddr) -> Option<IpAddr> {
        rebase(in_tunnel, self.in_tunnel(), self.real)
    }
}

impl Site {
    /// A real address of this site, as the other sites know it.
    pub fn to_tunnel(&self, real: IpAddr) -> Option<IpAddr> {
        self.networks.iter().find_map(|network| network.to_tunnel(real))
    }

    /// The real address that an address in the tunnel stands for, if it is one of this site.
    pub fn to_real(&self, in_tunnel: IpAddr) -> Option<IpAddr> {
        self.networks.iter().find_map(|network| network.to_real(in_tunnel))
    }

    /// The source, in the tunnel, of its agent's own packets: the very first address of its first IPv4 network.
    pub fn agent_address(&self) -> Option<Ipv4Addr> {
        self.probe_addresses().next()
    }

    /// Where, in the tunnel, its agent is probed: the very first address of each of its first 8 IPv4 networks.
    pub fn probe_addresses(&self) -> impl Iterator<Item = Ipv4Addr> + '_ {
        let first_address = |network: &SiteNetwork| match network.in_tunnel() {
            IpNet::V4(net) => Some(net.network()),
            IpNet::V6(_) => None,
        };
        self.networks.iter().filter_map(first_address).take(if self.has_agent { PROBED_NETWORKS } else { 0 })
    }

    /// A real range as the other sites know it, if it lies inside one of this site's networks.
    pub(super) fn range_in_tunnel(&self, real: IpNet) -> Option<IpNet> {
        let network = self.networks.iter().find(|network| network.real.contains(&real))?;
        IpNet::new(network.to_tunnel(real.network())?, real.prefix_len()).ok()
    }
}

/// The address of `to` with the host bits that `address` has in `from`.
fn rebase(address: IpAddr, from: IpNet, to: IpNet) -> Option<IpAddr> {
    from.contains(&address).then(|| match (address, to) {
        (IpAddr::V4(address), IpNet::V4(to)) => (to.network() | (address & to.hostmask())).into(),
        _ => address,
    })
}

/// The position of a site among sites that are sorted by name.
pub(super) fn find(sites: &[Site], name: &str) -> Option<SiteId> {
    sites.binary_search_by(|site| site.name.as_str().cmp(name)).ok().map(SiteId)
}
