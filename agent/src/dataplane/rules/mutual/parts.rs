//! Tests and rules that several of the gateway's chains use.

use std::net::Ipv6Addr;

use ipnet::{IpNet, Ipv6Net};
use nat_core::{Site, SiteNetwork};
use twinat_netlink::nft::Field::Destination;
use twinat_netlink::nft::Step::{self, *};

use crate::dataplane::rules::builder::Builder;
use crate::dataplane::rules::names::ChainId;
use crate::dataplane::rules::replies::NEIGHBOUR_DISCOVERY;
use crate::intent::Mutual;

/// Destination unreachable, time exceeded and parameter problem.
pub(super) const ICMP4_ERRORS: [Step; 2] = [Icmp(3, 3), Icmp(11, 12)];
/// Up to this many tests of an address are cheaper than one lookup in a set.
pub(super) const MAX_INLINE: usize = 2;
const IPV6_MULTICAST: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8);

pub(super) fn own_site<'a>(table: &Builder<'_>, mutual: &'a Mutual) -> &'a Site {
    mutual.plan.site(table.intent.local)
}

/// This site's first networks. They get shortcuts, which spare their packets a lookup.
pub(super) fn main_networks<'a>(table: &Builder<'_>, mutual: &'a Mutual) -> &'a [SiteNetwork] {
    let networks = &own_site(table, mutual).networks;
    &networks[..networks.len().min(MAX_INLINE)]
}

/// Lets neighbour discovery pass. Every IPv6 device sends other multicast too, which is no fault, and is not counted.
pub(super) fn spare_the_links_own_traffic(table: &mut Builder<'_>, chain: ChainId) {
    table.add(chain, [NEIGHBOUR_DISCOVERY, OnLink, Accept]);
    table.add(chain, [Within(Destination, IpNet::V6(IPV6_MULTICAST).into()), Drop]);
}
