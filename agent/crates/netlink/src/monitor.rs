//! Listens for changes to the namespace.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};

use nix::libc::{self, RTM_DELNEIGH, RTM_DELROUTE, RTM_NEWNEIGH, RTM_NEWROUTE};

use crate::error::Error;
use crate::nft::table_of;
use crate::route::{ListedRoute, parse_route};
use crate::socket::Socket;

/// One call reads no more datagrams from each socket, so that a flood of events cannot starve the caller's other work.
const MAX_DATAGRAMS: usize = 256;

pub struct Monitor {
    nftables: Socket,
    routing: Socket,
}

/// A change. `port` is the netlink port of the socket whose request caused it.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Something in this table changed.
    Table { family: u8, name: &'a CStr, port: u32 },
    /// This route was added or deleted.
    Route { route: ListedRoute, port: u32 },
    /// A link, an address, a per-device sysctl or, for [`Monitor::of_forwarding`], a routing rule or a next hop changed.
    Device,
    /// A neighbour changed. Only [`Monitor::of_forwarding`] hears this.
    Neighbour,
    /// The kernel dropped nftables events, so any table may have changed.
    TableEventsLost,
    /// The kernel dropped routing events, so any device or route may have changed.
    RoutingEventsLost,
}

impl Monitor {
    pub fn open() -> Result<Self, Error> {
        Monitor::listen(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
            libc::RTNLGRP_IPV4_NETCONF,
            libc::RTNLGRP_IPV6_NETCONF,
        ])
    }

    /// Hears of all that can change what becomes of a forwarded IPv4 packet, apart from iptables-legacy and conntrack.
    pub fn of_forwarding() -> Result<Self, Error> {
        Monitor::listen(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_NEIGH,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV4_RULE,
            libc::RTNLGRP_IPV4_NETCONF,
            libc::RTNLGRP_NEXTHOP,
        ])
    }

    fn listen(groups: &[u32]) -> Result<Self, Error> {
        Ok(Monitor {
            nftables: Socket::netfilter(&[libc::NFNLGRP_NFTABLES as u32])?,
            routing: Socket::open(mnl::Bus::Route, groups).map_err(Error::at("listen for link and route events"))?,
        })
    }

    /// These become readable when there are events.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.nftables.as_fd(), self.routing.as_fd()]
    }

    /// Passes on the events that are waiting. It never blocks.
    pub fn read(&self, mut each: impl FnMut(Event<'_>)) {
        let read = self.nftables.drain(MAX_DATAGRAMS, |message| {
            if let Some((family, name)) = table_of(message) {
                each(Event::Table { family, name, port: message.port });
            }
        });
        if read.is_err() {
            each(Event::TableEventsLost);
        }

        let read = self.routing.drain(MAX_DATAGRAMS, |message| match message.kind {
            RTM_NEWROUTE | RTM_DELROUTE => {
                for route in parse_route(message) {
                    each(Event::Route { route, port: message.port });
                }
            }
            RTM_NEWNEIGH | RTM_DELNEIGH => each(Event::Neighbour),
            _ => each(Event::Device),
        });
        if read.is_err() {
            each(Event::RoutingEventsLost);
        }
    }
}
