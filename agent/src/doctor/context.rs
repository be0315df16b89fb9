//! What the checks have to go by.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use nat_core::SiteId;
use twinat_netlink::route::{Link, LinkIndex, Network, Rtnl};

use crate::intent::{Classifier, EssentialAddress, Host, Intent, Reach, Site, address_at};
use crate::status::Status;
use crate::text::few;

/// What is known before the kernel is asked.
pub struct Request<'a> {
    /// What the agent says, or why that is unknown.
    pub status: Result<&'a Status, &'a str>,
    /// Why a node agent has not programmed the pod as it stands.
    pub pod_fault: Option<String>,
    /// The agent's, or else that of the settings that were given.
    pub intent: Option<&'a Intent>,
    /// That of the agent's settings with the given ones laid over them.
    pub overlaid: Option<&'a Intent>,
    pub essential: &'a [EssentialAddress],
    /// Where to connect to, and how long to wait.
    pub target: Option<(SocketAddr, Duration)>,
}

/// The namespace that is examined, and what it should do.
pub(super) struct Context<'a> {
    pub intent: &'a Intent,
    pub network: &'a Network,
    pub host: Host<'a>,
    pub classifier: Classifier,
    /// One device for each of the Intent's tunnels. One that does not exist is made up, so that rules can be tried on it.
    pub sample_tunnels: Vec<Link>,
}

impl<'a> Context<'a> {
    pub fn new(intent: &'a Intent, network: &'a Network, essential: &[EssentialAddress]) -> Self {
        let host = Host::new(intent, network, essential);
        let sample_tunnels = intent.tunnels.iter().map(|pattern| {
            let made_up = || Link { name: pattern.stem().into(), index: LinkIndex(u32::MAX), ..Link::default() };
            network.links.iter().rfind(|link| pattern.matches(&link.name)).cloned().unwrap_or_else(made_up)
        });
        Context { intent, network, classifier: Classifier::new(&host), host, sample_tunnels: sample_tunnels.collect() }
    }

    /// The callers' names, for messages.
    pub fn callers(&self) -> String {
        few(self.intent.callers().map(|site| &site.name))
    }

    /// The callees' names, for messages.
    pub fn callees(&self) -> String {
        few(self.intent.callees().map(|site| &site.name))
    }

    /// Whether the peers are reached by routes to single addresses.
    pub fn has_host_routes(&self) -> bool {
        self.intent.peers.values().any(|peer| matches!(peer.reach, Reach::HostRoutes { .. }))
    }

    pub fn has_replicas(&self) -> bool {
        self.intent.peers.values().any(|peer| peer.replicated)
    }

    /// The peers' addresses that should be routed into the tunnel, as they appear there.
    pub fn peer_ranges(&self) -> Vec<IpNet> {
        let ranges = |site: &'a Site| {
            site.mappings().map(|mapping| IpNet::V4(mapping.alias)).chain(self.host.routed_ranges(site).0)
        };
        self.intent.peers().flat_map(|(site, _)| ranges(site)).collect()
    }

    /// The site and the real address of the callee's host that `address` is, or is an alias of.
    pub fn callee_at(&self, address: IpAddr) -> Option<(SiteId, IpAddr)> {
        let is_callee = |&(id, _): &(SiteId, IpAddr)| self.intent.callees().any(|site| site.id == id);
        let by_real_address =
            || self.intent.callees().find(|site| site.contains(address)).map(|site| (site.id, address));
        self.classifier.resolve(address).filter(is_callee).or_else(by_real_address)
    }

    /// An address early in the range that is not this host's.
    pub fn sample_address(&self, range: IpNet) -> IpAddr {
        let at = |offset| address_at(range, offset);
        let is_another_host =
            |address: &IpAddr| range.contains(address) && self.network.local_addresses().all(|own| own != *address);
        (1..=4).map(at).find(is_another_host).unwrap_or(range.network())
    }

    /// The device that a packet from this host to `address` would leave by, if it would leave.
    pub fn device_to(&self, rtnl: &mut Rtnl, address: IpAddr) -> Option<&'a Link> {
        self.network.link(rtnl.route_to(address).ok()?.next_hop()?.link)
    }
}
