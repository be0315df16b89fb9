//! The rules for the canary: the TCP connection with which a caller's agent tests the path.
//!
//! A canary is known by its port and by a hop limit that runs out at the callee's end. So it can reach that end's agent,
//! but nothing can forward it to a host behind that end.

use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{IpVersion, Step, WordTest};

use super::builder::{Builder, goto};
use super::names::ChainId;
use crate::intent::{AddressSet, MAX_CANARY_HOPS};

/// Adds a rule that does `then` with the canaries of one IP version.
pub(super) fn add_rule(table: &mut Builder<'_>, chain: ChainId, version: IpVersion, then: Step) {
    for port in table.intent.canary_ports() {
        table.add(chain, [Port(Destination, port), HopLimitAtMost(version, MAX_CANARY_HOPS), then.clone()]);
    }
}

/// Cheap tests that no canary passes, nor any other packet to its port.
pub(super) fn other_ports(table: &Builder<'_>) -> impl Iterator<Item = Step> + use<> {
    let other_than = |port| Word(WordTest { equal: false, ..WordTest::for_destination_port(port) });
    table.intent.canary_ports().into_iter().map(other_than)
}

/// A canary must come from a caller, as any other connection must. Then it gets an address of this host.
pub(super) fn hand_to_the_agent(table: &mut Builder<'_>) {
    for version in IpVersion::ALL {
        add_rule(table, ChainId::TunnelDnat, version, goto(ChainId::Canary));
    }
    let caller_pools = if table.intent.translates { table.intent.caller_pools() } else { AddressSet::default() };
    table.add_within(ChainId::Canary, Source, caller_pools, [goto(ChainId::Admitted)]);
    table.add(ChainId::Canary, [goto(ChainId::Routed)]);

    table.chain(ChainId::Admitted);
    for address in table.inputs.host.canary_addresses.clone() {
        add_rule(table, ChainId::Admitted, IpVersion::of(address), SetDestination(address));
    }
}

/// A canary to a range that has lost its route would reach this site's own host at that address.
pub(super) fn keep_inside_the_tunnel(table: &mut Builder<'_>) {
    for port in table.intent.canary_ports() {
        table.add(ChainId::Postrouting, [Word(WordTest::for_destination_port(port)), goto(ChainId::StrayCanary)]);
    }
    for version in IpVersion::ALL {
        add_rule(table, ChainId::StrayCanary, version, Drop);
    }
}
