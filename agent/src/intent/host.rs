//! What follows from the Intent together with the namespace's own addresses and routes.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use twinat_netlink::route::{Address, Link, Network, NextHop, Route};

use super::model::{Access, Intent};
use super::site::Site;

/// No more conflicts with the pools are reported.
const MAX_CONFLICTS: usize = 16;

/// The Intent, applied to the namespace as it is now.
pub struct Host<'a> {
    pub intent: &'a Intent,
    pub network: &'a Network,
    essential: Vec<EssentialAddress>,
}

/// An address that the namespace cannot do without, so that no route may take it into the tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EssentialAddress {
    pub address: IpAddr,
    /// A phrase such as "the resolver".
    pub role: &'static str,
}

/// A peer's range that gets no route, because it holds an essential address. It prints as a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Withheld {
    range: IpNet,
    holds: EssentialAddress,
}

/// A more specific route that leads a part of a callee's untranslated range past the tunnel.
pub struct Bypass {
    pub range: IpNet,
    pub part: IpNet,
}

impl<'a> Host<'a> {
    /// The namespace's own addresses and gateways are essential too, and need not be among `others`.
    pub fn new(intent: &'a Intent, network: &'a Network, others: &[EssentialAddress]) -> Self {
        let mut host = Host { intent, network, essential: Vec::new() };
        let next_hops = network.foreign_routes.iter().filter_map(Route::next_hop);
        let gateways: BTreeSet<_> =
            next_hops.filter(|&hop| !host.is_tunnel(hop)).filter_map(|hop| hop.gateway).collect();
        let local = network.local_addresses().map(|address| EssentialAddress { address, role: "the local address" });
        let gateways = gateways.into_iter().map(|address| EssentialAddress { address, role: "the gateway" });
        host.essential = local.chain(gateways).chain(others.iter().copied()).collect();
        host
    }

    /// The tunnel devices that exist.
    pub fn tunnels(&self) -> impl Iterator<Item = &'a Link> + use<'a> {
        let intent = self.intent;
        self.network.links.iter().filter(move |link| intent.is_tunnel(&link.name))
    }

    pub fn is_tunnel(&self, hop: NextHop) -> bool {
        self.intent.is_tunnel(self.network.name_of(hop.link))
    }

    /// Whether a peer's untranslated range may be routed into the tunnel.
    pub fn routable(&self, range: IpNet) -> Result<IpNet, Withheld> {
        match self.essential.iter().find(|essential| range.contains(&essential.address)) {
            Some(&holds) => Err(Withheld { range, holds }),
            None => Ok(range),
        }
    }

    /// A peer's real ranges that are routed into the tunnel as they are, and those that would be but must not.
    pub fn routed_ranges(&self, peer: &Site) -> (BTreeSet<IpNet>, Vec<Withheld>) {
        let mut routed = BTreeSet::new();
        let mut withheld = Vec::new();
        for range in peer.ranges().filter(|&range| self.intent.crosses_untranslated(range)) {
            match self.routable(range) {
                Ok(range) => _ = routed.insert(range),
                Err(reason) => withheld.push(reason),
            }
        }
        (routed, withheld)
    }

    pub fn bypasses(&self) -> Vec<Bypass> {
        let ranges: BTreeSet<_> = self.untranslated_callee_ranges().collect();
        let routes = self.network.foreign_routes.iter();
        let elsewhere = routes.filter(|route| route.next_hop().is_some_and(|hop| !self.is_tunnel(hop)));
        let bypass = |&Route { destination: part, .. }: &Route| {
            let range = std::iter::successors(part.supernet(), IpNet::supernet).find(|net| ranges.contains(net))?;
            Some(Bypass { range, part })
        };
        elsewhere.filter_map(bypass).collect()
    }

    /// At a caller, the callees' untranslated ranges in which this site has addresses too, as far as the host can tell.
    pub fn shared_ranges(&self) -> BTreeSet<IpNet> {
        let withheld = self.untranslated_callee_ranges().filter(|&range| self.routable(range).is_err());
        withheld.chain(self.bypasses().into_iter().map(|bypass| bypass.range)).collect()
    }

    /// Only a caller has any.
    fn untranslated_callee_ranges(&self) -> impl Iterator<Item = IpNet> + use<'a> {
        let intent = self.intent;
        let ranges = intent.callees().filter(|_| intent.is_outbound()).flat_map(Site::ranges);
        ranges.filter(|&range| intent.crosses_untranslated(range))
    }

    /// The local addresses from which this host itself can call a peer: those in its own site's ranges.
    pub fn caller_addresses(&self) -> Vec<IpAddr> {
        if self.intent.access == Access::Inbound {
            return Vec::new();
        }
        let usable = self.network.addresses.iter().filter(|address| address.usable);
        usable.map(|address| address.net.addr()).filter(|&address| self.intent.local().contains(address)).collect()
    }

    /// This host's alias, if it also has an IPv4 address without one, which the kernel might choose as a source.
    pub fn alias_for_other_sources(&self) -> Option<Ipv4Addr> {
        let site = self.intent.local();
        let lacks_an_alias = |address: &Address| {
            let (ip, device) = (address.net.addr(), self.network.name_of(address.link));
            ip.is_ipv4() && !ip.is_loopback() && !site.contains(ip) && !self.intent.is_tunnel(device)
        };
        if !self.network.addresses.iter().any(lacks_an_alias) {
            return None;
        }
        let IpAddr::V4(own) = self.caller_addresses().into_iter().find(IpAddr::is_ipv4)? else { return None };
        let mapping = site
            .mappings()
            .filter(|mapping| mapping.real.contains(&own))
            .max_by_key(|mapping| mapping.real.prefix_len())?;
        Some(mapping.alias.network() | own & mapping.real.hostmask())
    }

    /// The addresses that this host needs outside the tunnel, and that lie in a pool. The pools' routes and guards would
    /// cut the host off from them, as would a gateway's LAN that is taken for a tunnel. Each comes with its remedy.
    pub fn pool_faults(&self) -> Vec<String> {
        let network = self.network;
        let on_uplinks = network.addresses.iter().filter(|address| self.is_on_uplink(address));
        let on_uplinks = on_uplinks.filter_map(|address| {
            let device = network.name_of(address.link);
            let peer = |peer: IpAddr| self.pool_conflict(peer.into(), format_args!("the peer {peer} of {device}"));
            self.address_conflict(address).or_else(|| address.peer.and_then(peer))
        });
        let is_remote = |address| network.local_addresses().all(|own| own != address);
        let remote = self.essential.iter().filter_map(|essential @ &EssentialAddress { address, role }| {
            let conflict = self.pool_conflict(address.into(), format_args!("{role} {address}"))?;
            (is_remote(address) && !self.is_a_callees_resolver(essential)).then_some(conflict)
        });
        // The rules would drop all of a LAN's or an uplink's traffic.
        let ethernet = self.tunnels().filter(|link| link.uses_arp && self.intent.mutual().is_some());
        let ethernet = ethernet.map(|link| {
            format!(
                "{} is an Ethernet device, and no tunnel for IP packets; name the VPN's device, such as tun0 or wg0",
                link.name
            )
        });
        let faults =
            on_uplinks.chain(remote).chain(ethernet).map(|conflict| format!("this host would be cut off: {conflict}"));
        faults.take(MAX_CONFLICTS).collect()
    }

    /// Lesser signs that something else uses a pool: any other local address in it, a subnet around it, or a foreign
    /// route that bypasses the tunnel. Each comes with its remedy.
    pub fn pool_warnings(&self) -> Vec<String> {
        let network = self.network;
        let addresses = network.addresses.iter().filter_map(|address| match self.is_on_uplink(address) {
            true => self.subnet_conflict(address),
            false => self.address_conflict(address),
        });
        let bypassing =
            network.foreign_routes.iter().filter(|route| !route.next_hop().is_some_and(|hop| self.is_tunnel(hop)));
        let routes = bypassing.filter_map(|route| {
            self.pool_conflict(route.destination, format_args!("the route {}", network.describe(route)))
        });
        addresses.chain(routes).take(MAX_CONFLICTS).collect()
    }

    /// Whether its device is switched on, and is no tunnel.
    fn is_on_uplink(&self, address: &Address) -> bool {
        self.network.link(address.link).is_some_and(|link| link.up && !self.intent.is_tunnel(&link.name))
    }

    /// A host may resolve names at a callee, by an alias. Only in 240.0.0.0/4, which ordinary networks do not use, is
    /// such an address clearly meant as one, unless people choose the aliases.
    fn is_a_callees_resolver(&self, &EssentialAddress { address, role }: &EssentialAddress) -> bool {
        if self.intent.mutual().is_some() {
            return role == EssentialAddress::RESOLVER;
        }
        let IpAddr::V4(address) = address else { return false };
        let mut mappings = self.intent.callees().flat_map(Site::mappings);
        role == EssentialAddress::RESOLVER
            && self.intent.is_outbound()
            && address.octets()[0] >= 240
            && mappings.any(|mapping| mapping.alias.contains(&address))
    }

    fn address_conflict(&self, address: &Address) -> Option<String> {
        let device = self.network.name_of(address.link);
        self.pool_conflict(address.net.addr().into(), format_args!("the address {} on {device}", address.net))
    }

    /// A pool that takes a part of the address's subnet, and not the address itself.
    fn subnet_conflict(&self, address: &Address) -> Option<String> {
        let mut pools = self.intent.sites.iter().flat_map(Site::pools).map(IpNet::V4);
        let pool = pools.find(|pool| address.net.contains(pool) && !pool.contains(&address.net.addr()))?;
        let device = self.network.name_of(address.link);
        self.pool_conflict(pool, format_args!("a part of the subnet {} on {device}", address.net.trunc()))
    }

    fn pool_conflict(&self, net: IpNet, what: fmt::Arguments<'_>) -> Option<String> {
        if let Some(mutual) = self.intent.mutual() {
            let (site, network) =
                mutual.plan.locate(net.addr()).filter(|(_, network)| network.in_tunnel().contains(&net))?;
            let (name, range) = (&self.intent.site(site).name, network.in_tunnel());
            return match network.alias {
                Some(_) => Some(format!(
                    "{what} lies in {range}, an alias of the site {name}; give that network another alias"
                )),
                None if site == self.intent.local => None,
                None => {
                    Some(format!("{what} lies in {range}, a network of the site {name}; give that network an alias"))
                }
            };
        }
        let class = self.intent.classes().find(|class| class.pool_holds(net))?;
        let (pool, name) = (class.pool?, &class.name);
        Some(format!(
            "{what} lies in {pool}, the pool of {name} aliases; move that on both ends with --pool {name}=CIDR"
        ))
    }
}

impl EssentialAddress {
    /// The role of a name server.
    pub const RESOLVER: &'static str = "the resolver";
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Withheld { range, holds: EssentialAddress { address, role } } = self;
        let remedy = if address.is_ipv4() { "use --translate always on both ends" } else { "use another IPv6 range" };
        write!(f, "{range} is not routed into the tunnel, because it holds {role} {address}; {remedy}")
    }
}
