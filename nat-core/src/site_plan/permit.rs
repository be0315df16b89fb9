//! What may cross, in the addresses of the tunnel.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;

/// A kind of traffic. It is written as `tcp/443`, `udp/5000-5010` or `icmp`. A bare `tcp` or `udp` means every port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    /// TCP, with the first and the last destination port.
    Tcp(u16, u16),
    /// UDP, with the first and the last destination port.
    Udp(u16, u16),
    /// ICMP and ICMPv6: the protocols 1 and 58.
    Icmp,
}

/// Hosts that may open connections to other hosts.
///
/// Addresses are those in the tunnel, and each range lies inside one network. The lists are sorted, and the ranges of
/// one list do not overlap. Permits that name the same hosts, such as `*`, share one list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    /// The callers.
    pub from: Arc<[IpNet]>,
    /// What they may dial.
    pub to: Arc<[IpNet]>,
    /// Empty for all traffic. Port ranges may overlap.
    pub services: Vec<Service>,
}

impl FromStr for Service {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const NO_SERVICE: &str = "not a protocol with ports; write tcp/443, udp/5000-5010 or icmp";
        let (protocol, ports) = text.split_once('/').map_or((text, None), |(protocol, ports)| (protocol, Some(ports)));
        let service = match (protocol.trim().to_ascii_lowercase().as_str(), ports) {
            ("tcp", _) => Service::Tcp,
            ("udp", _) => Service::Udp,
            ("icmp", None) => return Ok(Service::Icmp),
            _ => return Err(NO_SERVICE),
        };
        let Some(ports) = ports else { return Ok(service(1, u16::MAX)) };
        let port = |text: &str| {
            let port = text.trim().parse().ok().filter(|&port: &u16| port > 0);
            port.ok_or("a port is a number from 1 to 65535; write tcp/443 or udp/5000-5010")
        };
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        match (port(first)?, port(last)?) {
            (first, last) if first <= last => Ok(service(first, last)),
            _ => Err("the ports run backwards; write the lower one first"),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (protocol, first, last) = match *self {
            Service::Tcp(first, last) => ("tcp", first, last),
            Service::Udp(first, last) => ("udp", first, last),
            Service::Icmp => return f.write_str("icmp"),
        };
        match (first, last) {
            (1, u16::MAX) => f.write_str(protocol),
            _ if first == last => write!(f, "{protocol}/{first}"),
            _ => write!(f, "{protocol}/{first}-{last}"),
        }
    }
}
