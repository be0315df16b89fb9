//! The Intent, and what follows from it alone.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv6Net};
use nat_core::{AddressPlan, PlanId, SiteId};
use twinat_netlink::nft::{DevicePattern, IpVersion, Sender};
use twinat_netlink::route::Link;

use super::address_set::AddressSet;
use super::changes::AliasPair;
use super::mutual::Mutual;
use super::peer::{Peer, Reach};
use super::site::{AddressClass, Site};
use crate::status::LockMode;

/// What this network namespace should do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Intent {
    /// Every site, this one included, each at the position that its id gives. No two aliases overlap.
    pub sites: Vec<Site>,
    /// The site that this namespace belongs to.
    pub local: SiteId,
    pub peers: BTreeMap<SiteId, Peer>,
    pub access: Access,
    /// Whether IPv4 crosses the tunnel as aliases. IPv6 never does.
    pub translates: bool,
    /// Equal at two agents exactly when they translate alike.
    pub plan_id: PlanId,
    /// The devices that lead to peers. An alias leaves by no other. Never empty, and covers the device of every path.
    pub tunnels: Vec<DevicePattern>,
    /// Addresses that the VPN may use for its own packets inside a tunnel.
    pub transfer_network: Ipv6Net,
    pub encapsulation: Option<Encapsulation>,
    /// The largest TCP segment in a tunnel. `None` takes it from the route.
    pub mss: Option<u16>,
    /// How many fragments a second a caller takes from its tunnels. `None` sets no limit.
    pub fragment_rate: Option<u32>,
    pub route_owner: RouteOwner,
    /// Whether the agent may turn on forwarding where it needs that.
    pub may_enable_forwarding: bool,
    pub lock: LockMode,
    pub description: Description,
}

/// Who may open connections to whom. The site that opens one is its *caller*, and the other its *callee*.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// This site calls its peers. Nothing but replies comes in from a tunnel.
    Outbound { proxy: Proxy },
    /// The peers call this site. They are masqueraded, so its hosts need no route back to them.
    Inbound,
    /// This site both calls and is called. One session serves all other sites, so the Intent has no `peers`.
    Mutual(Mutual),
}

/// The local senders that may dial a peer by its real addresses. For all others those mean this site's own hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub senders: Vec<Sender>,
    /// Real addresses of different peers may be equal, so they can stand for only one.
    pub peer: SiteId,
}

/// The VPN wraps each packet in IPv6, and the kernel unwraps it on a further tunnel device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encapsulation {
    /// The tunnel device on which the wrapped packets arrive.
    pub carrier: DevicePattern,
    /// The device that unwraps packets for which no other is configured. It is no tunnel, so nothing may enter by it.
    pub catch_all: DevicePattern,
}

/// Who keeps the routes into the tunnels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteOwner {
    Agent,
    /// A program of the VPN's. The agent keeps only the `unreachable` routes that apply while it has none.
    PathController,
    /// The agent keeps no route at all.
    Operator,
}

/// The profile's own words about the Intent. They are only ever shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// How the VPN is built.
    pub topology: String,
    /// Why it does or does not translate, as a phrase.
    pub reason: String,
    /// What a peer runs if it has no agent.
    pub without_agent: &'static str,
    pub warnings: Vec<Warning>,
}

/// Something doubtful in the settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The setting, and the value at fault if it is one value.
    pub subject: String,
    pub cause: String,
    pub remedy: String,
}

impl Intent {
    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[id.0]
    }

    pub fn local(&self) -> &Site {
        self.site(self.local)
    }

    pub fn peers(&self) -> impl Iterator<Item = (&Site, &Peer)> {
        self.peers.iter().map(|(&id, peer)| (self.site(id), peer))
    }

    pub fn mutual(&self) -> Option<&Mutual> {
        match &self.access {
            Access::Mutual(mutual) => Some(mutual),
            Access::Outbound { .. } | Access::Inbound => None,
        }
    }

    /// Whether this site calls its peers, and is never called.
    pub fn is_outbound(&self) -> bool {
        matches!(self.access, Access::Outbound { .. })
    }

    /// The local senders that may dial a peer by its real addresses. A callee has none.
    pub fn proxy_senders(&self) -> &[Sender] {
        match &self.access {
            Access::Outbound { proxy } => &proxy.senders,
            Access::Inbound | Access::Mutual(_) => &[],
        }
    }

    /// The sites that open connections.
    pub fn callers(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().filter(|site| self.calls(site))
    }

    /// The sites that answer them.
    pub fn callees(&self) -> impl Iterator<Item = &Site> {
        self.sites.iter().filter(|site| !self.calls(site) || self.mutual().is_some())
    }

    fn calls(&self, site: &Site) -> bool {
        match self.access {
            Access::Outbound { .. } => site.id == self.local,
            Access::Inbound => site.id != self.local,
            Access::Mutual(_) => true,
        }
    }

    pub fn classes(&self) -> impl Iterator<Item = &AddressClass> {
        self.sites.iter().flat_map(|site| &site.classes)
    }

    /// Every address that is, or may become, an alias. These must never be seen outside a tunnel.
    pub fn pools(&self) -> AddressSet {
        self.sites.iter().flat_map(Site::pools).collect()
    }

    pub fn caller_pools(&self) -> AddressSet {
        self.callers().flat_map(Site::pools).collect()
    }

    pub fn callee_pools(&self) -> AddressSet {
        self.callees().flat_map(Site::pools).collect()
    }

    /// Whether a real range of a peer appears in the tunnel as it is.
    pub fn crosses_untranslated(&self, range: IpNet) -> bool {
        !self.translates || range.addr().is_ipv6()
    }

    /// A site's addresses as they appear in the tunnel: its aliases, and the ranges that cross as they are.
    pub fn ranges_in_tunnel<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = IpNet> + 'a {
        let aliases = site.mappings().map(|mapping| IpNet::V4(mapping.alias));
        aliases.chain(site.ranges().filter(|&range| self.crosses_untranslated(range)))
    }

    /// The callees' mappings, in the order of their aliases.
    pub fn callee_pairs(&self) -> Vec<AliasPair> {
        let mut pairs: Vec<_> = match self.mutual() {
            Some(mutual) => mutual.plan.sites().iter().flat_map(AliasPair::of_site).collect(),
            None => self
                .callees()
                .flat_map(Site::mappings)
                .map(|mapping| AliasPair::new(mapping.alias, mapping.real))
                .collect(),
        };
        pairs.sort_unstable();
        pairs
    }

    /// The real address that an alias stands for. For many addresses, use a `Classifier`.
    pub fn resolve(&self, alias: IpAddr) -> Option<IpAddr> {
        let IpAddr::V4(alias) = alias else { return None };
        let mappings = &self.classes().find(|class| class.pool_holds(IpAddr::V4(alias)))?.mappings;
        let mapping = mappings.get(mappings.partition_point(|mapping| mapping.alias.broadcast() < alias))?;
        mapping.alias.contains(&alias).then(|| (mapping.real.network() | alias & mapping.real.hostmask()).into())
    }

    /// Builds the lookup tables, which take up to a few MiB for a large plan.
    pub fn address_plan(&self) -> AddressPlan {
        let mappings: Vec<_> = self.sites.iter().flat_map(Site::mappings).collect();
        AddressPlan::new(&mappings).expect("a profile gives valid mappings")
    }

    /// The tunnels that must exist. A shared one that leads to no site is only guarded, since a former site may still be
    /// connected to it.
    pub fn needed_tunnels(&self) -> impl Iterator<Item = &DevicePattern> {
        let all_dedicated = self.mutual().filter(|mutual| mutual.dedicated_tunnels.len() + 1 == self.sites.len());
        self.tunnels
            .iter()
            .filter(move |tunnel| all_dedicated.is_none_or(|mutual| !mutual.shared_tunnels.contains(tunnel)))
    }

    pub fn is_tunnel(&self, device: &str) -> bool {
        self.tunnels.iter().any(|tunnel| tunnel.matches(device))
    }

    /// The device that carries the wrapped packets, if it is among `links` and is down. The devices that unwrap them
    /// keep their carrier meanwhile, but nothing gets through.
    pub fn missing_carrier(&self, links: &[Link]) -> Option<&DevicePattern> {
        let carrier = &self.encapsulation.as_ref()?.carrier;
        links.iter().any(|link| carrier.matches(&link.name) && !link.running).then_some(carrier)
    }

    /// Whether the agent keeps a route to each address that the peer's probes announce.
    pub fn learns_routes(&self, peer: &Peer) -> bool {
        matches!(peer.reach, Reach::HostRoutes { .. }) && self.route_owner == RouteOwner::Agent
    }

    /// The IP versions that this namespace is to forward. A callee always routes for its peers. A caller may serve only
    /// its own host, so it routes for its site just where the agent is told to turn forwarding on.
    pub fn forwarded_versions(&self) -> impl Iterator<Item = IpVersion> + '_ {
        let is_forwarded = |&version: &IpVersion| {
            let is_wanted = || self.may_enable_forwarding && self.callees().any(|site| site.has_version(version));
            let has_transit = self.mutual().is_some_and(|mutual| mutual.has_transit(self.local));
            let is_in_transit =
                has_transit && self.sites.iter().filter(|site| site.has_version(version)).nth(1).is_some();
            self.local().has_version(version) && (!self.is_outbound() || is_wanted()) || is_in_transit
        };
        IpVersion::ALL.into_iter().filter(is_forwarded)
    }

    /// Whether any site has an IPv6 range.
    pub fn has_ipv6(&self) -> bool {
        let mut ranges = self.sites.iter().flat_map(|site| site.ranges().chain(site.unshared.iter().copied()));
        ranges.any(|range| range.addr().is_ipv6())
    }

    pub fn mapping_count(&self) -> usize {
        self.classes().map(|class| class.mappings.len()).sum()
    }

    /// "3 mappings", or "no translation".
    pub fn translation_summary(&self) -> String {
        match self.translates {
            true => format!("{} mappings", self.mapping_count()),
            false => "no translation".into(),
        }
    }

    /// One phrase for the log.
    pub fn summary(&self) -> String {
        let (name, id, reason) = (&self.local().name, self.plan_id, &self.description.reason);
        match self.mutual() {
            Some(_) => {
                format!("the site {name} of plan {id}: {} sites, {}", self.sites.len(), self.translation_summary())
            }
            None => format!("the {name} end of plan {id}: {}, because {reason}", self.translation_summary()),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.subject, self.cause, self.remedy)
    }
}
