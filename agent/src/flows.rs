//! Reads a tracked connection as one that crosses the tunnel: its real addresses, its aliases and its class.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use nat_core::{Alias, Class, Plan, Side, Translator};
use serde::{Serialize, Serializer};

use crate::kernel::conntrack::{Flow, Tuple};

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

/// A connection through the tunnel. It starts in the seed and ends in the shoot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Crossing {
    pub protocol: Protocol,
    pub state: &'static str,
    /// That of the destination.
    pub class: Option<Class>,
    pub source: Endpoint,
    pub destination: Endpoint,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Endpoint {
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

/// What one end knows of the addresses in its tunnel.
pub struct Decoder {
    side: Side,
    translator: Translator,
    pools: Vec<(Class, IpNet)>,
    /// The shoot's ranges that cross as they are.
    untranslated: BTreeMap<IpNet, Class>,
}

impl Decoder {
    pub fn new(plan: &Plan, side: Side) -> Self {
        let crosses = |net: IpNet| !plan.translates() || net.addr().is_ipv6();
        let ranges = plan.ranges().iter().filter(|range| range.class.side() == Side::Shoot && crosses(range.cidr));
        Decoder {
            side,
            translator: Translator::new(plan),
            pools: plan.pools().map(|(class, pool)| (class, pool.into())).collect(),
            untranslated: ranges.map(|range| (range.cidr, range.class)).collect(),
        }
    }

    /// Conntrack knows the real address at this end. The one at the far end comes from the plan.
    pub fn decode(&self, flow: &Flow) -> Crossing {
        let (source, destination, in_tunnel) = match self.side {
            Side::Seed => {
                let Tuple { source: destination, destination: source } = flow.reply;
                (near(flow.original.source, source), self.far(destination), destination.ip())
            }
            Side::Shoot => {
                let Tuple { source, destination } = flow.original;
                (self.far(source), near(flow.reply.source, destination), destination.ip())
            }
        };
        let state = match flow.tcp_state {
            Some(state) => TCP_STATES.get(usize::from(state)).copied().unwrap_or("unknown"),
            None if flow.replied => "replied",
            None => "unreplied",
        };
        Crossing { protocol: Protocol(flow.protocol), state, class: self.class(in_tunnel), source, destination }
    }

    /// The class of an address as it appears in the tunnel.
    fn class(&self, address: IpAddr) -> Option<Class> {
        self.pool(address).or_else(|| {
            let mut enclosing = std::iter::successors(Some(IpNet::from(address)), IpNet::supernet);
            enclosing.find_map(|net| self.untranslated.get(&net).copied())
        })
    }

    fn pool(&self, address: IpAddr) -> Option<Class> {
        self.pools.iter().find(|(_, pool)| pool.contains(&address)).map(|&(class, _)| class)
    }

    fn far(&self, in_tunnel: SocketAddr) -> Endpoint {
        let (ip, port) = (in_tunnel.ip(), port(in_tunnel));
        match ip {
            IpAddr::V4(alias) if self.pool(ip).is_some() => {
                let real = self.translator.to_real(Alias(alias)).map(|real| real.0.into());
                Endpoint { real, alias: Some(ip), port, alias_port: port }
            }
            _ => Endpoint { real: Some(ip), alias: None, port, alias_port: None },
        }
    }
}

impl Crossing {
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

fn near(real: SocketAddr, in_tunnel: SocketAddr) -> Endpoint {
    let alias = Some(in_tunnel).filter(|alias| alias.ip() != real.ip());
    Endpoint {
        real: Some(real.ip()),
        alias: alias.map(|alias| alias.ip()),
        port: port(real),
        alias_port: alias.and_then(port),
    }
}

fn port(address: SocketAddr) -> Option<u16> {
    Some(address.port()).filter(|&port| port != 0)
}
