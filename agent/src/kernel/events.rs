//! Listens for changes to the namespace. An event is only a prompt to compare: its content is never trusted.

use std::os::fd::{AsFd, BorrowedFd};

use ipnet::IpNet;
use nix::libc::{self, RTM_DELROUTE, RTM_NEWROUTE};

use super::netlink::Socket;
use super::{Error, nft, rtnl};
use crate::desired::{FALLBACK_METRIC, ROUTE_METRIC};

/// A flood is read in portions, so that other work gets its turn.
const PORTION: usize = 256;

pub struct Events {
    rules: Socket,
    network: Socket,
}

/// What may have changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prompts {
    pub rules: bool,
    pub network: bool,
}

impl Events {
    pub fn open() -> Result<Self, Error> {
        let network = [
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
            libc::RTNLGRP_IPV4_NETCONF,
            libc::RTNLGRP_IPV6_NETCONF,
        ];
        Ok(Events {
            rules: nft::open_socket(&[libc::NFNLGRP_NFTABLES as u32])?,
            network: Socket::open(mnl::Bus::Route, &network).map_err(Error::at("listen for link and route events"))?,
        })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.rules.as_fd(), self.network.as_fd()]
    }

    /// Reads the waiting events. Those that `nft` and `rtnl` caused, and those about other people's things, prompt
    /// nothing. If events were lost, anything may have changed.
    pub fn read(&self, nft: &nft::Nft, rtnl: &rtnl::Rtnl, pools: &[IpNet]) -> Prompts {
        let mut prompts = Prompts::default();
        let read = self.rules.drain(PORTION, |event| {
            prompts.rules |= event.port != nft.port() && nft::is_ours(event);
        });
        prompts.rules |= read.is_err();

        let read = self.network.drain(PORTION, |event| {
            prompts.network |= match event.kind {
                RTM_NEWROUTE | RTM_DELROUTE if event.port == rtnl.port() => false,
                RTM_NEWROUTE | RTM_DELROUTE => rtnl::parse_route(event).is_some_and(|(route, own)| {
                    own || matches!(route.metric, ROUTE_METRIC | FALLBACK_METRIC)
                        || route.destination.prefix_len() == 0
                        || pools.iter().any(|pool| pool.contains(&route.destination))
                }),
                _ => true,
            };
        });
        prompts.network |= read.is_err();
        prompts
    }
}
