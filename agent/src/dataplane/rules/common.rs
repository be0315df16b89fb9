//! The rules that callers and callees both have. Each forwarded packet meets two of these chains, so each rule's first test is the one
//! that most packets fail.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{CtState, DevicePattern, Interval, TcpFlags, WordTest};

use super::builder::{Builder, TCP, drop_as, goto, jump, rare_flags};
use super::canary;
use super::names::ChainId;
use crate::intent::{AddressSet, Intent, TUNNEL_MARK};
use crate::status::DropReason::{AliasLeak, UnmappedSource};

/// On loopback, the first of these addresses leads to the second. That is how `twinat wait` knows that the rules exist.
pub const PRESENCE_ALIAS: Ipv4Addr = Ipv4Addr::new(127, 116, 119, 1);
pub const PRESENCE_TARGET: Ipv4Addr = Ipv4Addr::new(127, 116, 119, 2);

pub(super) fn add_rules(table: &mut Builder<'_>) {
    clamp_passing_syns(table);
    clamp_leaving_syns(table);
    if table.intent.is_outbound() && table.intent.translates {
        pass_translated_packets_at_once(table);
    }
    table.add_per_tunnel(ChainId::Postrouting, OutputDevice, [goto(ChainId::ToTunnel)]);
    // It stays empty at a callee that translates nothing.
    table.chain(ChainId::ToTunnel);
    if table.intent.is_outbound() {
        canary::keep_inside_the_tunnel(table);
        // If a peer's range loses its route, an open connection would follow the default route to a local host.
        table.add(ChainId::Postrouting, [Marked(TUNNEL_MARK), Original, Protocol(TCP), goto(ChainId::Leak)]);
    } else {
        table.add(ChainId::Postrouting, [InState(CtState::Invalid), jump(ChainId::Invalid)]);
    }
    keep_aliases_inside_the_tunnel(table);
    if table.intent.translates {
        keep_real_sources_out_of_the_tunnel(table);
    }
}

pub(super) fn show_presence(table: &mut Builder<'_>) {
    let to_the_alias = Within(Destination, Ipv4Net::from(PRESENCE_ALIAS).into());
    table.add(ChainId::NatOutput, [to_the_alias, SetDestination(PRESENCE_TARGET.into())]);
}

/// This host's sockets take their segment size from the route by themselves. That is not enough if a size is given, nor
/// for the proxy, whose route is that of the real address and not of the tunnel.
fn clamps_own_syns(intent: &Intent) -> bool {
    intent.mss.is_some() || intent.is_outbound()
}

/// Lowers the segment size that a SYN announces, so that full-sized segments fit the tunnel.
fn clamp_passing_syns(table: &mut Builder<'_>) {
    let intent = table.intent;
    if intent.mss.is_some() {
        table.add(ChainId::Input, rare_flags(TcpFlags::AnySyn).chain([goto(ChainId::Clamp)]));
    }
    table.add(ChainId::Forward, rare_flags(TcpFlags::AnySyn).chain([goto(ChainId::Clamp)]));
    table.add_per_tunnel(ChainId::Clamp, InputDevice, [ClampMss(intent.mss), Accept]);
    // Otherwise the chain `postrouting` clamps all that leaves, forwarded or not.
    if !clamps_own_syns(intent) {
        table.add_per_tunnel(ChainId::Clamp, OutputDevice, [ClampMss(intent.mss)]);
    }
}

fn clamp_leaving_syns(table: &mut Builder<'_>) {
    let intent = table.intent;
    for tunnel in intent.tunnels.iter().filter(|_| clamps_own_syns(intent)) {
        let then = [OutputDevice(tunnel.clone()), ClampMss(intent.mss)];
        table.add(ChainId::Postrouting, rare_flags(TcpFlags::AnySyn).chain(then));
    }
}

/// A shortcut for the packets that the chain `to_tunnel` would accept and leave as they are.
fn pass_translated_packets_at_once(table: &mut Builder<'_>) {
    let intent = table.intent;
    for pool in own_pools(intent) {
        for tunnel in &intent.tunnels {
            let tests = [Marked(TUNNEL_MARK), Within(Source, pool.into()), OutputDevice(tunnel.clone())];
            table.add(ChainId::Postrouting, tests.into_iter().chain([Accept]));
        }
    }
}

fn own_pools(intent: &Intent) -> impl Iterator<Item = Ipv4Net> + use<> {
    intent.local().pools().collect::<AddressSet>().into_iter().flat_map(Interval::ipv4_prefixes)
}

fn keep_aliases_inside_the_tunnel(table: &mut Builder<'_>) {
    for (field, then) in [(Destination, ChainId::Leak), (Source, ChainId::AliasSource)] {
        for pools in table.intent.pools() {
            let cheap_test = WordTest::for_addresses(field, pools).map(Word);
            table.add(ChainId::Postrouting, cheap_test.into_iter().chain([Within(field, pools), goto(then)]));
        }
    }
    // A reply has an alias as its source only if the client dialled that alias, and so expects it.
    table.add(ChainId::AliasSource, [Reply, Accept]);
    table.add(ChainId::AliasSource, [goto(ChainId::Leak)]);
    table.add(ChainId::Leak, [OutputDevice(DevicePattern::loopback()), Accept]);
    table.add(ChainId::Leak, [drop_as(AliasLeak)]);
}

fn keep_real_sources_out_of_the_tunnel(table: &mut Builder<'_>) {
    let intent = table.intent;
    for prefix in own_pools(intent) {
        table.add(ChainId::ToTunnel, [Within(Source, prefix.into()), Accept]);
    }
    table.add(ChainId::ToTunnel, [Ipv6, Accept]);
    table.add_within(ChainId::ToTunnel, Destination, intent.pools(), [drop_as(UnmappedSource)]);
    // This host's own traffic on an IPv4 transfer network, such as echoes and probes.
    table.add(ChainId::ToTunnel, [FromThisHost, Accept]);
    table.add(ChainId::ToTunnel, [drop_as(UnmappedSource)]);
}
