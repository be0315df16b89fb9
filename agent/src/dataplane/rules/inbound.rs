//! The rules of a site that its peers call.

use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{IpVersion, TcpFlags};

use super::builder::{Builder, count, goto, in_set, rare_flags, translate};
use super::names::ChainId;
use super::sets::{SetId, counts_each_mapping};
use crate::intent::TUNNEL_MARK;
use crate::status::DropReason::{UnmappedAlias, Untracked};

pub(super) fn add_rules(table: &mut Builder<'_>) {
    translate_destinations(table);
    translate_sources(table);
    drop_invalid_segments(table);
}

fn translate_destinations(table: &mut Builder<'_>) {
    let intent = table.intent;
    table.add_per_tunnel(ChainId::NatPrerouting, InputDevice, [goto(ChainId::TunnelDnat)]);
    table.add(ChainId::TunnelDnat, [SetMark(TUNNEL_MARK)]);
    if intent.translates {
        // After a sweep or a failover, conntrack picks a connection up in the middle. By then its alias may stand for
        // another host, so only a bare SYN may start a translation.
        for pools in intent.callee_pools() {
            let reset = [Within(Destination, pools), count(Untracked), Reset];
            table.add(ChainId::TunnelDnat, rare_flags(TcpFlags::NotBareSyn).chain(reset));
        }
        if counts_each_mapping(intent) {
            table.add(ChainId::TunnelDnat, [translate(intent, Destination, SetId::Reals)]);
        } else {
            let count_by_class = in_set(intent, Destination, SetId::Connections);
            table.add(ChainId::TunnelDnat, [count_by_class, translate(intent, Destination, SetId::UncountedReals)]);
        }
    }
    table.add_within(ChainId::TunnelDnat, Destination, intent.pools(), [count(UnmappedAlias), Drop]);
}

/// What leaves by a tunnel gets this site's alias as its source. What came from a tunnel is masqueraded.
fn translate_sources(table: &mut Builder<'_>) {
    let intent = table.intent;
    if intent.translates {
        table.add_per_tunnel(ChainId::NatPostrouting, OutputDevice, [goto(ChainId::TunnelSnat)]);
        table.add(ChainId::TunnelSnat, [translate(intent, Source, SetId::Aliases(intent.local))]);
    } else {
        table.add_per_tunnel(ChainId::NatPostrouting, OutputDevice, [Accept]);
    }
    table.add_per_tunnel(ChainId::NatPostrouting, InputDevice, [Masquerade]);
}

/// NAT does not touch a segment that conntrack finds invalid, such as one outside the TCP window.
fn drop_invalid_segments(table: &mut Builder<'_>) {
    let intent = table.intent;
    // One from the tunnel would go on with the caller's address.
    table.add_per_tunnel(ChainId::Invalid, InputDevice, [count(Untracked), Drop]);
    // One from a local host is addressed to this host, which has no socket for it. This host's reset would end the
    // healthy connection.
    for version in IpVersion::ALL {
        let to_this_site = in_set(intent, Destination, SetId::Ranges(intent.local, version));
        table.add(ChainId::Invalid, [FromThisHost, Tcp(TcpFlags::Reset), to_this_site, count(Untracked), Drop]);
    }
}
