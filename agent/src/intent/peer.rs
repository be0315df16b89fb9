//! A peer is another site, as this namespace reaches it and talks to its agent.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::Ipv6Net;
use nat_core::SiteId;
use twinat_netlink::nft::DevicePattern;
use twinat_netlink::route::{Network, NextHop, Route};

/// The most paths to one peer.
pub const MAX_PATHS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub reach: Reach,
    /// Both sites may run several agents, which meet on links that they all share. This is HA.
    pub replicated: bool,
    /// The addresses that its ends may have on the transfer network.
    pub transfer_addresses: Ipv6Net,
    pub echoes: EchoTiming,
    pub probing: Probing,
}

/// How packets get to a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Over the first tunnel device that is up.
    Tunnel,
    /// Over one of these paths at a time. The preferred one comes first, and there is at least one.
    Paths(Vec<Path>),
    /// By a route to each single address of the peer, which its probes announce. A route is forgotten after `timeout`
    /// without a probe.
    HostRoutes { timeout: Duration },
}

/// A device, and on a shared link the address of the peer's gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// Never a wildcard.
    pub device: DevicePattern,
    pub gateway: Option<IpAddr>,
}

/// How a path's gateway is pinged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EchoTiming {
    pub interval: Duration,
    /// The path is down after this many echoes in a row go unanswered.
    pub misses: u32,
}

/// How the two agents compare their aliases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probing {
    /// The port on which the callee's agent answers: probes over UDP, and canaries over TCP.
    pub port: u16,
    /// Whether a caller sends canaries, and a callee answers them.
    pub canary: bool,
    pub addresses: PeerAddresses,
    pub on_mismatch: OnMismatch,
}

/// Where the peer's agent is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerAddresses {
    /// At the paths' gateways, or else somewhere on the tunnel's subnet.
    Guess,
    At(Vec<IpAddr>),
    /// It has no agent.
    None,
}

/// What happens to new connections to an alias that the two agents map differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMismatch {
    Drop,
    Warn,
}

/// The part of a peer's routes that [`Reach`] leaves open, and that its session decides while the agent runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RouteChoice {
    /// For [`Reach::Paths`], the index of the one in use.
    pub active_path: Option<usize>,
    /// For [`Reach::HostRoutes`], the next hop for each address.
    pub learned: BTreeMap<IpAddr, NextHop>,
    /// For a shared link on which no path names a gateway, the peer's addresses there. At most one is in each subnet.
    pub gateways: BTreeSet<IpAddr>,
}

pub type RouteChoices = BTreeMap<SiteId, RouteChoice>;

impl Peer {
    pub fn paths(&self) -> &[Path] {
        match &self.reach {
            Reach::Paths(paths) => paths,
            Reach::Tunnel | Reach::HostRoutes { .. } => &[],
        }
    }

    /// Where there are replicas but no paths, another program routes, and may choose any of them.
    pub fn any_replica_may_be_in_use(&self) -> bool {
        self.replicated && self.paths().is_empty()
    }

    /// The choice that twinat's routes in the kernel reflect. An earlier agent may have made it.
    pub fn choice_in(&self, network: &Network) -> RouteChoice {
        let path_of = |hop: NextHop| {
            let device = network.name_of(hop.link);
            let with =
                |gateway| self.paths().iter().position(|path| path.device.matches(device) && path.gateway == gateway);
            with(hop.gateway).or_else(|| with(None).filter(|_| !self.replicated))
        };
        let host_routes =
            network.own_routes.iter().filter(|route| route.destination == route.destination.addr().into());
        RouteChoice {
            active_path: network.own_routes.iter().filter_map(Route::next_hop).find_map(path_of),
            learned: host_routes.filter_map(|route| Some((route.destination.addr(), route.next_hop()?))).collect(),
            gateways: network.own_routes.iter().filter_map(|route| route.next_hop()?.gateway).collect(),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gateway {
            Some(gateway) => write!(f, "{}@{gateway}", self.device),
            None => self.device.fmt(f),
        }
    }
}
