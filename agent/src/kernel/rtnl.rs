//! Links, addresses and routes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use nix::errno::Errno;
use nix::libc::{self, RTM_DELROUTE, RTM_GETADDR, RTM_GETLINK, RTM_GETROUTE, RTM_NEWROUTE};
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_core::{Emitable, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use rtnetlink::packet_route::route::{RouteFlags, RouteMessage, RouteScope, RouteType};

use super::message::{Attrs, Message};
use super::netlink::Socket;
use super::{Error, is};
use crate::desired::ROUTE_PROTOCOL;
use crate::network::{Address, Link, LinkIndex, Network, Route, Target, Way};

const RTA_VIA: u16 = 18;

pub struct Rtnl {
    socket: Socket,
}

impl Rtnl {
    pub fn open() -> Result<Self, Error> {
        Ok(Rtnl { socket: Socket::open(mnl::Bus::Route, &[]).map_err(Error::at("open a routing socket"))? })
    }

    pub fn network(&mut self) -> Result<Network, Error> {
        let links = self.links()?;
        let addresses = self.socket.dump(RTM_GETADDR, &[0; 8], parse_address).map_err(Error::at("list addresses"))?;
        let routes = self.socket.dump(RTM_GETROUTE, &[0; 12], |message| Some(parse_routes(message)));
        let routes = routes.map_err(Error::at("list routes"))?.concat();
        let of = |ours| routes.iter().filter(|&&(_, own)| own == ours).map(|&(route, _)| route).collect();
        Ok(Network { links, addresses, own_routes: of(true), foreign_routes: of(false) })
    }

    pub fn links(&mut self) -> Result<Vec<Link>, Error> {
        self.socket.dump(RTM_GETLINK, &[0; 16], parse_link).map_err(Error::at("list links"))
    }

    pub fn link(&mut self, index: LinkIndex) -> Option<Link> {
        let mut request = [0; 16];
        request[4..8].copy_from_slice(&index.0.to_ne_bytes());
        let mut link = None;
        self.socket.request(RTM_GETLINK, 0, &request, |message| link = parse_link(message)).ok()?;
        link
    }

    /// The route that a packet from this host to `destination` would take. It fails if there is none.
    pub fn route_to(&mut self, destination: IpAddr) -> io::Result<Route> {
        let host = IpNet::from(destination);
        let request = RouteMessageBuilder::<IpAddr>::new().destination_prefix(destination, host.prefix_len());
        let mut route = None;
        self.socket.request(RTM_GETROUTE, 0, &emit(&request.map_err(io::Error::other)?.build()), |message| {
            route = parse_any_route(message);
        })?;
        route.map(|(route, ..)| route).ok_or_else(|| Errno::ENETUNREACH.into())
    }

    /// Adds a route. With `replace` it takes the place of one of twinat's own, with no moment in between.
    pub fn add_route(&mut self, route: &Route, replace: bool) -> io::Result<()> {
        let flags = NLM_F_CREATE | if replace { NLM_F_REPLACE } else { NLM_F_EXCL };
        let mut message = route_message(route)?;
        match self.socket.request(RTM_NEWROUTE, flags, &emit(&message), |_| {}) {
            // The device has no address in the next hop's subnet, or none yet.
            Err(error) if is(&error, Errno::ENETUNREACH) || is(&error, Errno::EHOSTUNREACH) => {
                message.header.flags.insert(RouteFlags::Onlink);
                self.socket.request(RTM_NEWROUTE, flags, &emit(&message), |_| {})
            }
            added => added,
        }
    }

    /// The kernel matches the protocol number too, so this cannot delete anyone else's route.
    pub fn delete_route(&mut self, route: &Route) -> io::Result<()> {
        let mut message = route_message(&Route { source: None, ..*route })?;
        message.header.scope = RouteScope::NoWhere;
        message.header.kind = RouteType::Unspec;
        match self.socket.request(RTM_DELROUTE, 0, &emit(&message), |_| {}) {
            Err(error) if is(&error, Errno::ESRCH) || is(&error, Errno::ENODEV) => Ok(()),
            deleted => deleted,
        }
    }

    pub(super) fn port(&self) -> u32 {
        self.socket.port()
    }
}

/// A route outside the local table, and whether it is twinat's. One with several next hops comes once for each.
pub fn parse_routes(message: Message<'_>) -> Vec<(Route, bool)> {
    let Some((route, own)) = parse_route(message) else { return Vec::new() };
    let mut rest = message.split::<12>().and_then(|(_, attrs)| attrs.get(libc::RTA_MULTIPATH)).unwrap_or_default().0;
    // Each is a struct rtnexthop, of a length, two bytes and the device, and then attributes.
    let ways = std::iter::from_fn(|| {
        let &[low, high, _, _, link @ ..] = rest.first_chunk::<8>()?;
        let length = usize::from(u16::from_ne_bytes([low, high]));
        let next_hop = next_hop(Attrs(rest.get(8..length)?));
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(Way { link: LinkIndex(u32::from_ne_bytes(link)), next_hop })
    });
    let routes: Vec<_> = ways.map(|way| (Route { target: Target::Via(way), ..route }, own)).collect();
    if routes.is_empty() { vec![(route, own)] } else { routes }
}

pub(super) fn parse_route(message: Message<'_>) -> Option<(Route, bool)> {
    let (route, table, protocol) = parse_any_route(message)?;
    (table != libc::RT_TABLE_LOCAL).then_some((route, (table, protocol) == (libc::RT_TABLE_MAIN, ROUTE_PROTOCOL)))
}

pub fn parse_link(message: Message<'_>) -> Option<Link> {
    let (header, attrs) = message.split::<16>()?;
    let flags = Attrs(&header[8..12]).ne32()? as i32;
    // struct rtnl_link_stats64 starts with packets in and out, then bytes in and out.
    let (stats, _) = attrs.get(libc::IFLA_STATS64).unwrap_or_default().0.as_chunks();
    let stat = |index: usize| stats.get(index).copied().map_or(0, u64::from_ne_bytes);
    Some(Link {
        index: LinkIndex(Attrs(&header[4..8]).ne32()?),
        name: attrs.get(libc::IFLA_IFNAME)?.name()?.to_string_lossy().into_owned(),
        up: flags & libc::IFF_UP != 0,
        running: flags & libc::IFF_UP != 0 && flags & libc::IFF_LOWER_UP != 0,
        mtu: attrs.get(libc::IFLA_MTU)?.ne32()?,
        received_packets: stat(0),
        received_bytes: stat(2),
        sent_bytes: stat(3),
    })
}

pub fn parse_address(message: Message<'_>) -> Option<Address> {
    let (&[_, length, flags, _, index @ ..], attrs) = message.split::<8>()?;
    // IFA_ADDRESS is the peer if IFA_LOCAL is there too.
    let address = attrs.get(libc::IFA_ADDRESS).and_then(Attrs::ip);
    let local = attrs.get(libc::IFA_LOCAL).and_then(Attrs::ip).or(address)?;
    Some(Address {
        link: LinkIndex(u32::from_ne_bytes(index)),
        net: IpNet::new(local, length).ok()?,
        peer: address.filter(|&peer| peer != local),
        usable: u32::from(flags) & (libc::IFA_F_TENTATIVE | libc::IFA_F_DADFAILED) == 0,
    })
}

/// The route, its table and its protocol.
fn parse_any_route(message: Message<'_>) -> Option<(Route, u8, u8)> {
    let (&[family, length, _, _, table, protocol, _, kind, ..], attrs) = message.split::<12>()?;
    let everywhere: IpAddr = match i32::from(family) {
        libc::AF_INET => Ipv4Addr::UNSPECIFIED.into(),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let ip = |kind| attrs.get(kind).and_then(Attrs::ip);
    let target = match (kind, attrs.get(libc::RTA_OIF).and_then(Attrs::ne32)) {
        (libc::RTN_UNREACHABLE, _) => Target::Unreachable,
        (libc::RTN_UNICAST, Some(link)) => Target::Via(Way { link: LinkIndex(link), next_hop: next_hop(attrs) }),
        _ => Target::Other,
    };
    let route = Route {
        destination: IpNet::new(ip(libc::RTA_DST).unwrap_or(everywhere), length).ok()?,
        metric: attrs.get(libc::RTA_PRIORITY).and_then(Attrs::ne32).unwrap_or(0),
        target,
        source: ip(libc::RTA_PREFSRC),
    };
    Some((route, table, protocol))
}

/// One of the other family comes after two bytes that name it.
fn next_hop(attrs: Attrs<'_>) -> Option<IpAddr> {
    attrs.get(libc::RTA_GATEWAY).or_else(|| attrs.get(RTA_VIA)?.0.get(2..).map(Attrs))?.ip()
}

fn route_message(route: &Route) -> io::Result<RouteMessage> {
    let Route { destination, metric, target, source } = *route;
    let mut builder = RouteMessageBuilder::<IpAddr>::new()
        .protocol(ROUTE_PROTOCOL.into())
        .priority(metric)
        .destination_prefix(destination.addr(), destination.prefix_len())
        .map_err(io::Error::other)?;
    builder = match target {
        Target::Unreachable => builder.kind(RouteType::Unreachable),
        Target::Via(Way { link, next_hop: None }) => builder.output_interface(link.0).scope(RouteScope::Link),
        Target::Via(Way { link, next_hop: Some(next_hop) }) => {
            builder.output_interface(link.0).gateway(next_hop).map_err(io::Error::other)?
        }
        Target::Other => builder,
    };
    if let Some(source) = source {
        builder = builder.pref_source(source).map_err(io::Error::other)?;
    }
    Ok(builder.build())
}

fn emit(message: &RouteMessage) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    message.emit(&mut bytes);
    bytes
}
