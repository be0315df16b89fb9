//! Reads a tracked connection as one that crosses the tunnel: its real addresses, its aliases and its class.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use nat_core::SiteName;
use serde::{Serialize, Serializer};
use twinat_netlink::conntrack::Flow;

use super::addresses::Classifier;
use super::mutual::MutualClassifier;

/// The kernel's `enum tcp_conntrack`.
const TCP_STATES: [&str; 10] = [
    "none",
    "syn-sent",
    "syn-received",
    "established",
    "fin-wait",
    "close-wait",
    "last-ack",
    "time-wait",
    "closed",
    "syn-sent",
];

/// A connection through the tunnel. Its source is the caller's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Crossing<'a> {
    pub protocol: Protocol,
    pub state: &'static str,
    /// That of the destination.
    pub class: Option<&'a str>,
    pub source: Endpoint<'a>,
    pub destination: Endpoint<'a>,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Endpoint<'a> {
    /// Only where all sites call each other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<&'a SiteName>,
    /// `None` for an alias that stands for nothing in this end's plan.
    pub real: Option<IpAddr>,
    /// `None` where the real address crosses the tunnel.
    pub alias: Option<IpAddr>,
    pub port: Option<u16>,
    /// The port inside the tunnel, which NAT may change.
    pub alias_port: Option<u16>,
}

/// An IP protocol number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protocol(pub u8);

impl Classifier {
    /// Conntrack knows the real address at this end. The one at the far end comes from the Intent.
    pub fn crossing(&self, flow: &Flow) -> Crossing<'_> {
        if let Some(mutual) = &self.mutual {
            return between_sites(mutual, flow);
        }
        let (source, destination, destination_in_tunnel) = if self.is_outbound {
            // The reply that conntrack expects has the addresses of the tunnel, the other way round.
            let in_tunnel = flow.reply.source;
            (near(flow.original.source, flow.reply.destination), self.far(in_tunnel), in_tunnel)
        } else {
            let in_tunnel = flow.original.destination;
            (self.far(flow.original.source), near(flow.reply.source, in_tunnel), in_tunnel)
        };

        let class = self.class(destination_in_tunnel.ip());
        Crossing { protocol: Protocol(flow.protocol), state: state(flow), class, source, destination }
    }

    /// The endpoint at the peer's site.
    fn far(&self, in_tunnel: SocketAddr) -> Endpoint<'_> {
        let address = in_tunnel.ip();
        let port = port(in_tunnel);
        match self.pool_class(address) {
            Some(_) => {
                let real = self.resolve(address).map(|(_, real)| real);
                Endpoint { site: None, real, alias: Some(address), port, alias_port: port }
            }
            None => Endpoint { site: None, real: Some(address), alias: None, port, alias_port: None },
        }
    }
}

impl Crossing<'_> {
    /// Whether a real address or an alias of either end lies in `net`.
    pub fn touches(&self, net: &IpNet) -> bool {
        let ends = [self.source, self.destination];
        ends.iter().flat_map(|end| [end.real, end.alias]).flatten().any(|address| net.contains(&address))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            1 => f.pad("icmp"),
            6 => f.pad("tcp"),
            17 => f.pad("udp"),
            58 => f.pad("icmp6"),
            132 => f.pad("sctp"),
            number => number.fmt(f),
        }
    }
}

impl Serialize for Protocol {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The plan gives the site and the real address of both ends, since either may be far.
fn between_sites<'a>(mutual: &'a MutualClassifier, flow: &Flow) -> Crossing<'a> {
    let tuple = mutual.in_tunnel(flow).unwrap_or(flow.original);
    let endpoint = |in_tunnel: SocketAddr, here: SocketAddr| {
        let site = mutual.plan.locate(in_tunnel.ip()).map(|(site, _)| mutual.plan.site(site));
        let far_real = site.filter(|_| mutual.is_far(in_tunnel.ip())).and_then(|site| site.to_real(in_tunnel.ip()));
        let real = far_real.map_or(here, |real| SocketAddr::new(real, in_tunnel.port()));
        Endpoint { site: site.map(|site| &site.name), ..near(real, in_tunnel) }
    };
    let (source, destination) =
        (endpoint(tuple.source, flow.original.source), endpoint(tuple.destination, flow.reply.source));
    Crossing {
        protocol: Protocol(flow.protocol),
        state: state(flow),
        class: destination.site.map(SiteName::as_str),
        source,
        destination,
    }
}

fn state(flow: &Flow) -> &'static str {
    match flow.tcp_state {
        Some(state) => TCP_STATES.get(usize::from(state)).copied().unwrap_or("unknown"),
        None if flow.replied => "replied",
        None => "unreplied",
    }
}

/// The endpoint at this site.
fn near(real: SocketAddr, in_tunnel: SocketAddr) -> Endpoint<'static> {
    let alias = Some(in_tunnel).filter(|alias| alias.ip() != real.ip());
    Endpoint {
        site: None,
        real: Some(real.ip()),
        alias: alias.map(|alias| alias.ip()),
        port: port(real),
        alias_port: alias.and_then(port),
    }
}

fn port(address: SocketAddr) -> Option<u16> {
    Some(address.port()).filter(|&port| port != 0)
}
