//! Reads the kernel's messages about links, addresses and routes.
//!
//! netlink-packet-route's parsers for whole messages fail on any attribute that they cannot read, such as a device
//! name that is not UTF-8, and the object would then look deleted. So attributes are parsed one at a time.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use nix::libc;
use rtnetlink::packet_core::{Emitable, NlaBuffer, NlasIterator, Parseable, ParseableParametrized};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeader, AddressHeaderFlags};
use rtnetlink::packet_route::link::{LinkFlags, LinkHeader, LinkLayerType, Stats64};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteLwEnCapType, RouteType, RouteVia,
};

use super::model::{Address, Framing, Link, LinkIndex, NextHop, Route, RouteKind};
use crate::message::{Attrs, Message};

/// Room for `struct rtnl_link_stats64`, to which newer kernels have added fields.
const STATS_BYTES: usize = 512;

/// A route, with where it is kept and who made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedRoute {
    pub route: Route,
    pub(super) table: u32,
    pub(super) kind: RouteType,
    protocol: u8,
}

impl ListedRoute {
    /// Whether it is in the main table, and has this protocol number.
    pub fn belongs_to(&self, protocol: u8) -> bool {
        self.table == u32::from(libc::RT_TABLE_MAIN) && self.protocol == protocol
    }

    /// Whether it is one of the routes that the kernel keeps for this host's own addresses.
    pub fn is_local(&self) -> bool {
        self.table == u32::from(libc::RT_TABLE_LOCAL)
    }

    /// Whether its destination is a broadcast address.
    pub fn is_broadcast(&self) -> bool {
        self.kind == RouteType::Broadcast
    }
}

pub fn parse_link(message: Message<'_>) -> Option<Link> {
    let header = LinkHeader::parse(message.payload).ok()?;
    let attrs = Attrs(message.payload.get(header.buffer_len()..)?);
    let mut stats = attrs.get(libc::IFLA_STATS64).unwrap_or_default().0.to_vec();
    stats.resize(STATS_BYTES, 0);
    let stats = Stats64::parse(&stats).ok()?;
    let kind = attrs.at(&[libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND]).and_then(Attrs::name);
    Some(Link {
        index: LinkIndex(header.index),
        name: attrs.get(libc::IFLA_IFNAME)?.name()?.to_string_lossy().into_owned(),
        up: header.flags.contains(LinkFlags::Up),
        running: header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
        uses_arp: !header.flags.intersects(LinkFlags::Noarp | LinkFlags::Loopback),
        framing: match header.link_layer_type {
            LinkLayerType::Ether => Some(Framing::Ethernet),
            LinkLayerType::None => Some(Framing::RawIp),
            _ => None,
        },
        is_port: attrs.get(libc::IFLA_MASTER).is_some(),
        kind: kind.map(|kind| kind.to_string_lossy().into_owned()),
        mtu: attrs.get(libc::IFLA_MTU)?.ne32()?,
        received_packets: stats.rx_packets,
        received_bytes: stats.rx_bytes,
        sent_bytes: stats.tx_bytes,
    })
}

pub fn parse_address(message: Message<'_>) -> Option<Address> {
    let header = AddressHeader::parse(message.payload).ok()?;
    let (mut local, mut other) = (None, None);
    for attribute in attributes(message, &header, &[libc::IFA_LOCAL, libc::IFA_ADDRESS]) {
        match AddressAttribute::parse(&attribute) {
            Ok(AddressAttribute::Local(address)) => local = Some(address),
            Ok(AddressAttribute::Address(address)) => other = Some(address),
            _ => {}
        }
    }
    // IFA_ADDRESS is the peer's address if IFA_LOCAL is there too, and else the local one.
    let local = local.or(other)?;
    Some(Address {
        link: LinkIndex(header.index),
        net: IpNet::new(local, header.prefix_len).ok()?,
        peer: other.filter(|&peer| peer != local),
        usable: !header.flags.intersects(AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed),
    })
}

/// An IPv4 or IPv6 route. One with several next hops is listed once for each.
pub fn parse_route(message: Message<'_>) -> Vec<ListedRoute> {
    use libc::{RTA_DST, RTA_GATEWAY, RTA_MULTIPATH, RTA_OIF, RTA_PREFSRC, RTA_PRIORITY, RTA_TABLE};
    const RTA_VIA: u16 = 18;

    let Ok(header) = RouteHeader::parse(message.payload) else { return Vec::new() };
    let mut destination: IpAddr = match header.address_family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return Vec::new(),
    };
    let context = (header.address_family, header.kind, RouteLwEnCapType::None);
    let wanted = [RTA_DST, RTA_PRIORITY, RTA_PREFSRC, RTA_OIF, RTA_GATEWAY, RTA_VIA, RTA_MULTIPATH, RTA_TABLE];
    let parsed: Vec<_> = attributes(message, &header, &wanted)
        .filter_map(|attribute| RouteAttribute::parse_with_param(&attribute, context).ok())
        .collect();

    let (mut metric, mut source, mut next_hops) = (0, None, Vec::new());
    let mut table = header.table.into();
    for attribute in &parsed {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address).unwrap_or(destination),
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::Table(number) => table = *number,
            RouteAttribute::PrefSource(address) => source = ip(address),
            RouteAttribute::Oif(link) => next_hops.push(next_hop(*link, &parsed)),
            RouteAttribute::MultiPath(hops) => {
                next_hops.extend(hops.iter().map(|hop| next_hop(hop.interface_index, &hop.attributes)));
            }
            _ => {}
        }
    }
    let Ok(destination) = IpNet::new(destination, header.destination_prefix_length) else { return Vec::new() };
    let kinds = match header.kind {
        RouteType::Unreachable => vec![RouteKind::Unreachable],
        RouteType::Unicast if !next_hops.is_empty() => next_hops.into_iter().map(RouteKind::Via).collect(),
        _ => vec![RouteKind::Other],
    };
    let routes = kinds.into_iter().map(|kind| Route { destination, metric, kind, source });
    routes.map(|route| ListedRoute { route, table, kind: header.kind, protocol: header.protocol.into() }).collect()
}

/// The attributes of the `wanted` types that follow the header.
pub(super) fn attributes<'a>(
    message: Message<'a>,
    header: &impl Emitable,
    wanted: &'a [u16],
) -> impl Iterator<Item = NlaBuffer<&'a [u8]>> {
    let rest = message.payload.get(header.buffer_len()..).unwrap_or_default();
    NlasIterator::new(rest).map_while(Result::ok).filter(|attribute| wanted.contains(&attribute.kind()))
}

fn next_hop(link: u32, attributes: &[RouteAttribute]) -> NextHop {
    let gateway = attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Gateway(address) => ip(address),
        // A gateway of the other address family.
        RouteAttribute::Via(RouteVia::Inet(address)) => Some((*address).into()),
        RouteAttribute::Via(RouteVia::Inet6(address)) => Some((*address).into()),
        _ => None,
    });
    NextHop { link: LinkIndex(link), gateway }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}
