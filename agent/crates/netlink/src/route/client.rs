//! Reads links, addresses and routes, and changes the routes of one protocol number.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use nix::errno::Errno;
use nix::libc::{IPPROTO_TCP, RTM_DELROUTE, RTM_GETADDR, RTM_GETLINK, RTM_GETROUTE, RTM_GETRULE, RTM_NEWROUTE};
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use rtnetlink::packet_route::address::AddressHeader;
use rtnetlink::packet_route::link::LinkHeader;
use rtnetlink::packet_route::route::{RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteScope, RouteType};

use rtnetlink::packet_route::rule::RuleHeader;

use super::model::{Link, LinkIndex, Network, NextHop, Route, RouteKind};
use super::parse::{ListedRoute, parse_address, parse_link, parse_route};
use super::policy::{Delivery, Lookup, Policy, Query, parse_rule};
use crate::error::{Error, is_errno};
use crate::message::emit;
use crate::socket::Socket;

/// A routing socket.
pub struct Rtnl {
    socket: Socket,
    protocol: u8,
}

impl Rtnl {
    /// Routes of the main table with this protocol number count as the caller's own. No others are ever changed.
    pub fn open(protocol: u8) -> Result<Self, Error> {
        let socket = Socket::open(mnl::Bus::Route, &[]).map_err(Error::at("open a routing socket"))?;
        Ok(Rtnl { socket, protocol })
    }

    /// The netlink port that events caused by this socket carry.
    pub fn port(&self) -> u32 {
        self.socket.port()
    }

    pub fn network(&mut self) -> Result<Network, Error> {
        let links = self.links()?;
        let addresses = self.socket.dump(RTM_GETADDR, &emit(&AddressHeader::default()), parse_address);
        let addresses = addresses.map_err(Error::at("list addresses"))?;

        let mut network = Network { links, addresses, ..Network::default() };
        for listed in self.routes()? {
            if listed.belongs_to(self.protocol) {
                network.own_routes.push(listed.route);
            } else if !listed.is_local() {
                network.foreign_routes.push(listed.route);
            }
        }
        Ok(network)
    }

    /// The routing rules, and the routes of every table.
    pub fn policy(&mut self) -> Result<Policy, Error> {
        let rules = match self.socket.dump(RTM_GETRULE, &emit(&RuleHeader::default()), parse_rule) {
            // This kernel has no routing rules.
            Err(error) if is_errno(&error, Errno::EOPNOTSUPP) => Vec::new(),
            rules => rules.map_err(Error::at("list routing rules"))?,
        };
        Ok(Policy { rules, routes: self.routes()? })
    }

    pub fn links(&mut self) -> Result<Vec<Link>, Error> {
        self.socket.dump(RTM_GETLINK, &emit(&LinkHeader::default()), parse_link).map_err(Error::at("list links"))
    }

    /// `None` if the link is gone.
    pub fn link(&mut self, index: LinkIndex) -> Option<Link> {
        let request = LinkHeader { index: index.0, ..LinkHeader::default() };
        let mut link = None;
        self.socket.request(RTM_GETLINK, 0, &emit(&request), |message| link = parse_link(message)).ok()?;
        link
    }

    /// Asks the kernel where a packet would go. It fails as the packet would, if that is refused or has no route.
    pub fn look_up(&mut self, query: &Query) -> io::Result<Lookup> {
        let full_length = IpNet::from(query.destination).prefix_len();
        let mut builder = RouteMessageBuilder::<IpAddr>::new().destination_prefix(query.destination, full_length);
        if let Some(source) = query.source {
            builder = builder.and_then(|builder| builder.source_prefix(source, full_length));
        }
        let mut request = builder.map_err(io::Error::other)?.build();
        request.attributes.push(RouteAttribute::Mark(query.mark));
        request.attributes.extend(query.input.map(|link| RouteAttribute::Iif(link.0)));
        request.attributes.extend(query.uid.map(RouteAttribute::Uid));
        if let Some(port) = query.tcp_port {
            request.attributes.extend([RouteAttribute::IpProto(IPPROTO_TCP as u8), RouteAttribute::Dport(port)]);
        }
        let mut routes = Vec::new();
        self.socket.request(RTM_GETROUTE, 0, &emit(&request), |message| routes = parse_route(message))?;
        let found = routes.first().ok_or(Errno::ENETUNREACH)?;
        let delivery = match found.kind {
            RouteType::Local | RouteType::Anycast => Delivery::Local,
            RouteType::Broadcast | RouteType::Multicast => Delivery::Broadcast,
            _ => Delivery::Via(found.route.next_hop().ok_or(Errno::ENETUNREACH)?),
        };
        Ok(Lookup { delivery, source: found.route.source })
    }

    /// Fails if a route with that destination and metric exists.
    pub fn add_route(&mut self, route: &Route) -> io::Result<()> {
        self.write_route(route, NLM_F_CREATE | NLM_F_EXCL)
    }

    /// Puts the route in the place of the one with that destination and metric, with no moment in between.
    pub fn replace_route(&mut self, route: &Route) -> io::Result<()> {
        self.write_route(route, NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// The kernel matches the protocol number too, so this cannot delete anyone else's route.
    pub fn delete_route(&mut self, route: &Route) -> io::Result<()> {
        let mut message = self.route_message(&Route { source: None, ..*route })?;
        message.header.scope = RouteScope::NoWhere;
        message.header.kind = RouteType::Unspec;
        match self.socket.request(RTM_DELROUTE, 0, &emit(&message), |_| {}) {
            Err(error) if is_errno(&error, Errno::ESRCH) || is_errno(&error, Errno::ENODEV) => Ok(()),
            deleted => deleted,
        }
    }

    fn routes(&mut self) -> Result<Vec<ListedRoute>, Error> {
        let routes = self.socket.dump(RTM_GETROUTE, &emit(&RouteHeader::default()), |route| Some(parse_route(route)));
        Ok(routes.map_err(Error::at("list routes"))?.into_iter().flatten().collect())
    }

    fn write_route(&mut self, route: &Route, flags: u16) -> io::Result<()> {
        let mut message = self.route_message(route)?;
        match self.socket.request(RTM_NEWROUTE, flags, &emit(&message), |_| {}) {
            // The device has no address in the gateway's subnet, or none yet.
            Err(error) if is_errno(&error, Errno::ENETUNREACH) || is_errno(&error, Errno::EHOSTUNREACH) => {
                message.header.flags.insert(RouteFlags::Onlink);
                self.socket.request(RTM_NEWROUTE, flags, &emit(&message), |_| {})
            }
            written => written,
        }
    }

    fn route_message(&self, route: &Route) -> io::Result<RouteMessage> {
        let Route { destination, metric, kind, source } = *route;
        let mut builder = RouteMessageBuilder::<IpAddr>::new()
            .protocol(self.protocol.into())
            .priority(metric)
            .destination_prefix(destination.addr(), destination.prefix_len())
            .map_err(io::Error::other)?;
        builder = match kind {
            RouteKind::Unreachable => builder.kind(RouteType::Unreachable),
            RouteKind::Via(NextHop { link, gateway: None }) => builder.output_interface(link.0).scope(RouteScope::Link),
            RouteKind::Via(NextHop { link, gateway: Some(gateway) }) => {
                builder.output_interface(link.0).gateway(gateway).map_err(io::Error::other)?
            }
            RouteKind::Other => builder,
        };
        if let Some(source) = source {
            builder = builder.pref_source(source).map_err(io::Error::other)?;
        }
        Ok(builder.build())
    }
}
