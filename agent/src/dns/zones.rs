//! Which site answers for a name, and what the addresses in its answers mean here.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use hickory_proto::rr::Name;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use nat_core::{Site, SiteId, SitePlan};

/// IPv4 blocks that lead to a different host, or to none, depending on who dials them.
const NOT_PUBLIC: [Ipv4Net; 10] = [
    Ipv4Net::new_assert(Ipv4Addr::new(0, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10),
    Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8),
    Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 16, 0, 0), 12),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 0, 0, 0), 24),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15),
    Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 3),
];
const GLOBAL_UNICAST: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);

/// The zones of a plan, as one site sees them.
pub struct Zones {
    plan: Arc<SitePlan>,
    local: SiteId,
    callees: BTreeSet<SiteId>,
    /// The zones of every site, so that a callee's zone ends where any other site's begins.
    servers: HashMap<Name, Server>,
    /// The real networks of every site, merged and sorted.
    real_networks: Vec<IpNet>,
}

/// A site's DNS server.
#[derive(Clone, Copy, Debug)]
pub(super) struct Server {
    pub site: SiteId,
    /// As in the tunnel.
    pub address: IpAddr,
}

/// What to do about a name.
pub(super) enum Route {
    Refuse,
    /// It names a part of a reverse zone, such as `1.201.10.in-addr.arpa`. It exists, and has no records.
    Empty,
    /// Ask for the same name.
    Forward(Server),
    /// Ask for the reverse name of the real address.
    Reverse(Server, Reverse),
}

pub(super) struct Reverse {
    pub real_name: Name,
    /// The largest reverse zone around the name that holds only addresses of the same network.
    pub zone: Name,
}

impl Zones {
    pub fn new(plan: Arc<SitePlan>, local: SiteId) -> Self {
        let callees = plan.callees(local);
        let mut servers = HashMap::new();
        for id in plan.sites().iter().filter_map(|site| plan.find(site.name.as_str())) {
            let site = plan.site(id);
            servers.extend(site.zones.iter().filter_map(|zone| {
                let name = Name::from_labels(zone.name.split('.').map(str::as_bytes)).ok()?;
                Some((name, Server { site: id, address: site.to_tunnel(zone.server.into())? }))
            }));
        }
        let networks = plan.sites().iter().flat_map(|site| &site.networks);
        let real_networks = IpNet::aggregate(&networks.map(|network| network.real).collect());
        Zones { plan, local, callees, servers, real_networks }
    }

    pub(super) fn is_of(&self, plan: &Arc<SitePlan>, local: SiteId) -> bool {
        Arc::ptr_eq(&self.plan, plan) && self.local == local
    }

    pub(super) fn listen_address(&self) -> Option<SocketAddr> {
        self.site(self.local).dns_listen
    }

    pub(super) fn site(&self, id: SiteId) -> &Site {
        self.plan.site(id)
    }

    /// Another site must not read, through this one, the zones of sites that it may not dial.
    pub(super) fn serves(&self, client: IpAddr) -> bool {
        self.plan.locate(client.to_canonical()).is_none_or(|(site, _)| site == self.local)
    }

    pub(super) fn route(&self, name: &Name) -> Route {
        self.reverse_route(name).unwrap_or_else(|| match self.server_of(name) {
            Some(server) if self.callees.contains(&server.site) => Route::Forward(server),
            _ => Route::Refuse,
        })
    }

    /// Whether `site` may speak for `name`.
    pub(super) fn belongs_to(&self, name: &Name, site: SiteId) -> bool {
        self.reverse_route(name).is_none() && self.server_of(name).is_some_and(|server| server.site == site)
    }

    /// Whether `name` lies in a zone of any site but `site`.
    pub(super) fn belongs_to_another(&self, name: &Name, site: SiteId) -> bool {
        self.server_of(name).is_some_and(|server| server.site != site)
    }

    /// The address under which this site reaches the host that `site` calls `address`, if there is one.
    pub(super) fn translate(&self, site: SiteId, address: IpAddr) -> Option<IpAddr> {
        self.site(site).to_tunnel(address).or_else(|| {
            let is_of_a_site = self.plan.locate(address).is_some() || self.is_real(address);
            (is_public(address) && !is_of_a_site).then_some(address)
        })
    }

    fn is_real(&self, address: IpAddr) -> bool {
        let after = self.real_networks.partition_point(|network| network.network() <= address);
        self.real_networks[..after].last().is_some_and(|network| network.contains(&address))
    }

    /// The server of the longest zone around `name`.
    fn server_of(&self, name: &Name) -> Option<Server> {
        (1..=name.iter().len()).rev().find_map(|labels| self.servers.get(&name.trim_to(labels)).copied())
    }

    /// `None` unless `name` is the reverse name of addresses that one site has in the tunnel.
    fn reverse_route(&self, name: &Name) -> Option<Route> {
        let addresses = name.parse_arpa_name().ok()?;
        let (id, network) = self.plan.locate(addresses.network())?;
        let in_tunnel = network.in_tunnel();
        if !in_tunnel.contains(&addresses) {
            return None;
        }
        let site = self.site(id);
        let in_same_network = site.zones.iter().find(|zone| network.real.contains(&IpAddr::from(zone.server)));
        let Some(zone) = in_same_network.or(site.zones.first()).filter(|_| self.callees.contains(&id)) else {
            return Some(Route::Refuse);
        };
        if addresses.prefix_len() < addresses.max_prefix_len() {
            return Some(Route::Empty);
        }
        let server = Server { site: id, address: site.to_tunnel(zone.server.into())? };
        let bits_per_label = if addresses.addr().is_ipv4() { 8 } else { 4 };
        // Two more labels are `in-addr.arpa` or `ip6.arpa`.
        let zone = name.trim_to(usize::from(in_tunnel.prefix_len().div_ceil(bits_per_label)) + 2);
        Some(Route::Reverse(server, Reverse { real_name: site.to_real(addresses.addr())?.into(), zone }))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !NOT_PUBLIC.iter().any(|block| block.contains(&address)),
        IpAddr::V6(address) => GLOBAL_UNICAST.contains(&address),
    }
}
