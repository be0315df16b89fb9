//! What the checks have to go by.

use std::cell::RefCell;
use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use nat_core::SiteId;
use serde::{Serialize, Serializer};
use twinat_netlink::route::{Link, LinkIndex, Lookup, Network, Policy, Query, Rtnl};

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
    /// The port of the agent's HTTP listener, if that is in this namespace.
    pub listen_port: Option<u16>,
    pub target: Option<Target>,
    /// How long to wait for the target.
    pub timeout: Duration,
    /// A host whose connections this end forwards.
    pub from: Option<IpAddr>,
}

/// An address, with a TCP port or else to be pinged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub address: IpAddr,
    pub port: Option<u16>,
}

/// The namespace that is examined, and what it should do.
pub(super) struct Context<'a> {
    pub request: &'a Request<'a>,
    pub intent: &'a Intent,
    pub network: &'a Network,
    pub policy: Policy,
    pub host: Host<'a>,
    pub classifier: Classifier,
    /// The peers' addresses that should be routed into the tunnel, as they appear there.
    pub peer_ranges: Vec<IpNet>,
    /// One device for each of the Intent's tunnels. One that does not exist is made up, so that rules can be tried on it.
    pub sample_tunnels: Vec<Link>,
    rtnl: RefCell<Rtnl>,
}

impl<'a> Context<'a> {
    pub fn new(request: &'a Request<'a>, intent: &'a Intent, network: &'a Network, policy: Policy, rtnl: Rtnl) -> Self {
        let host = Host::new(intent, network, request.essential);
        let sample_tunnels = intent.tunnels.iter().map(|pattern| {
            let made_up = || Link { name: pattern.stem().into(), index: LinkIndex(u32::MAX), ..Link::default() };
            network.links.iter().rfind(|link| pattern.matches(&link.name)).cloned().unwrap_or_else(made_up)
        });
        let ranges =
            |site: &'a Site| site.mappings().map(|mapping| IpNet::V4(mapping.alias)).chain(host.routed_ranges(site).0);
        Context {
            request,
            intent,
            network,
            policy,
            classifier: Classifier::new(&host),
            peer_ranges: intent.peers().flat_map(|(site, _)| ranges(site)).collect(),
            sample_tunnels: sample_tunnels.collect(),
            host,
            rtnl: rtnl.into(),
        }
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

    /// The site and the real address of the callee's host that `address` is, or is an alias of.
    pub fn callee_at(&self, address: IpAddr) -> Option<(SiteId, IpAddr)> {
        self.host_among(&self.intent.callees().collect::<Vec<_>>(), address)
    }

    /// The same for a caller's host.
    pub fn caller_at(&self, address: IpAddr) -> Option<(SiteId, IpAddr)> {
        self.host_among(&self.intent.callers().collect::<Vec<_>>(), address)
    }

    /// An address early in the range that is not this host's.
    pub fn sample_address(&self, range: IpNet) -> IpAddr {
        let at = |offset| address_at(range, offset);
        let is_another_host = |address: &IpAddr| range.contains(address) && !self.is_own(*address);
        (1..=4).map(at).find(is_another_host).unwrap_or(range.network())
    }

    pub fn is_own(&self, address: IpAddr) -> bool {
        self.network.local_addresses().any(|own| own == address)
    }

    /// The kernel's answer, with routing rules and all.
    pub fn look_up(&self, query: &Query) -> io::Result<Lookup> {
        self.rtnl.borrow_mut().look_up(query)
    }

    /// The device that a packet from this host to `address` would leave by, if it would leave.
    pub fn device_to(&self, address: IpAddr) -> Option<&'a Link> {
        self.network.link(self.look_up(&Query::to(address)).ok()?.link()?)
    }

    fn host_among(&self, sites: &[&Site], address: IpAddr) -> Option<(SiteId, IpAddr)> {
        let by_alias = self.classifier.resolve(address).filter(|&(id, _)| sites.iter().any(|site| site.id == id));
        by_alias.or_else(|| sites.iter().find(|site| site.contains(address)).map(|site| (site.id, address)))
    }
}

impl Target {
    /// The same port at another address.
    pub(super) fn at(self, address: IpAddr) -> Self {
        Target { address, ..self }
    }
}

/// Sockets and conntrack give the port 0 where there is none.
impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Target { address: address.ip(), port: Some(address.port()).filter(|&port| port != 0) }
    }
}

impl From<Target> for SocketAddr {
    fn from(target: Target) -> Self {
        SocketAddr::new(target.address, target.port.unwrap_or(0))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(_) => SocketAddr::from(*self).fmt(f),
            None => self.address.fmt(f),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
