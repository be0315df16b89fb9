//! The rules of a gateway whose site both calls and is called. docs/how-it-works.md follows a packet through them.
//!
//! `screen` makes sure that a packet's source tells its site. `admit` then judges each new connection by the `policy`,
//! marks it and translates it, and lets only marked connections cross. `exit` checks what leaves, and `agentless` does
//! for a site with no agent what that agent would have done.

mod admit;
mod agentless;
mod exit;
mod meanings;
mod policy;
mod screen;
mod sets;

use std::net::Ipv6Addr;

use ipnet::{IpNet, Ipv6Net};
use nat_core::Site;
use twinat_netlink::nft::Field::Destination;
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{Step, TcpFlags};

use super::builder::{Builder, jump, rare_flags};
use super::names::ChainId;
use super::replies::NEIGHBOUR_DISCOVERY;
use crate::intent::Mutual;

pub(super) use meanings::recorded_meanings;
pub use sets::{Direction, byte_counting_sets};

/// Destination unreachable, time exceeded and parameter problem.
const ICMP4_ERRORS: [Step; 2] = [Icmp(3, 3), Icmp(11, 12)];
const IPV6_MULTICAST: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8);

pub(super) fn add_rules(table: &mut Builder<'_>, mutual: &Mutual) {
    sets::add(table, mutual);
    meanings::record(table);
    screen::add_rules(table, mutual);
    clamp_syns(table);
    admit::add_rules(table, mutual);
    exit::add_rules(table, mutual);
    agentless::translate_on_the_way_out(table, mutual);
}

fn own_site<'a>(table: &Builder<'_>, mutual: &'a Mutual) -> &'a Site {
    mutual.plan.site(table.intent.local)
}

/// Lowers the segment size that a SYN announces. This host's sockets take it from the route by themselves.
fn clamp_syns(table: &mut Builder<'_>) {
    let mss = table.intent.mss;
    let own = [ChainId::Input, ChainId::Output].into_iter().filter(|_| mss.is_some());
    for chain in own.chain([ChainId::Forward]) {
        table.add(chain, rare_flags(TcpFlags::AnySyn).chain([jump(ChainId::Clamp)]));
    }
    table.add_per_tunnel(ChainId::Clamp, InputDevice, [ClampMss(mss), Return]);
    table.add_per_tunnel(ChainId::Clamp, OutputDevice, [ClampMss(mss), Return]);
}

/// Every IPv6 device sends some multicast by itself. That is no sign of a fault, so it is not counted.
fn spare_the_links_own_traffic(table: &mut Builder<'_>, chain: ChainId) {
    table.add(chain, [NEIGHBOUR_DISCOVERY, OnLink, Accept]);
    table.add(chain, [Within(Destination, IpNet::V6(IPV6_MULTICAST).into()), Drop]);
}
