//! What a network namespace looks like: its links, addresses and routes, as plain data.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

/// One reading of a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub links: Vec<Link>,
    pub addresses: Vec<Address>,
    /// The routes of the main table that carry the caller's protocol number.
    pub own_routes: Vec<Route>,
    /// Everyone else's, from all tables but the local one.
    pub foreign_routes: Vec<Route>,
}

/// The kernel's number for a link. A device that is made anew gets a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkIndex(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub index: LinkIndex,
    pub name: String,
    /// Switched on, so that it can hold routes.
    pub up: bool,
    /// Switched on, with a carrier: for a tun or tap device, a process is attached.
    pub running: bool,
    /// It finds its neighbours by ARP, as a tap or another Ethernet device does.
    pub uses_arp: bool,
    /// `None` for any other link layer, such as loopback's or that of IP in IP.
    pub framing: Option<Framing>,
    /// It is a port of another device, such as a bridge or a bond.
    pub is_port: bool,
    /// The driver of a virtual device, such as "tun" or "wireguard".
    pub kind: Option<String>,
    pub mtu: u32,
    pub received_packets: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

/// What comes before the IP header on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Ethernet,
    /// Nothing, as on a tun or WireGuard device.
    RawIp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub link: LinkIndex,
    /// The local address, with the length of its subnet.
    pub net: IpNet,
    /// The other end of a point-to-point link.
    pub peer: Option<IpAddr>,
    /// False until IPv6 has checked it for duplicates.
    pub usable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub destination: IpNet,
    pub metric: u32,
    pub kind: RouteKind,
    /// The source address that local sockets prefer.
    pub source: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RouteKind {
    Unreachable,
    Via(NextHop),
    /// A kind of route that is neither of those, such as a blackhole.
    Other,
}

/// A device, and on a shared link the neighbour to hand packets to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextHop {
    pub link: LinkIndex,
    pub gateway: Option<IpAddr>,
}

impl Network {
    pub fn link(&self, index: LinkIndex) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    pub fn link_named(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    /// The link's name, or nothing if it is gone.
    pub fn name_of(&self, index: LinkIndex) -> &str {
        self.link(index).map_or("", |link| &link.name)
    }

    pub fn local_addresses(&self) -> impl Iterator<Item = IpAddr> + '_ {
        self.addresses.iter().map(|address| address.net.addr())
    }

    /// The route as `ip route` would print it.
    pub fn describe(&self, route: &Route) -> impl fmt::Display {
        fmt::from_fn(move |f| match route.kind {
            RouteKind::Unreachable => write!(f, "unreachable {}", route.destination),
            RouteKind::Other => write!(f, "{}", route.destination),
            RouteKind::Via(NextHop { link, gateway }) => {
                let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
                write!(f, "{}{via} dev {}", route.destination, self.name_of(link))
            }
        })
    }
}

impl Route {
    pub fn next_hop(&self) -> Option<NextHop> {
        match self.kind {
            RouteKind::Via(next_hop) => Some(next_hop),
            RouteKind::Unreachable | RouteKind::Other => None,
        }
    }
}
