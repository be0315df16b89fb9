//! The rules of a site that its peers call.

use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{IpVersion, TcpFlags};

use super::builder::{Builder, drop_as, goto, in_set, rare_flags, reset_as, translate};
use super::canary;
use super::names::ChainId;
use super::sets::{SetId, counts_each_mapping};
use crate::intent::{Peer, PeerAddresses, Site, TUNNEL_MARK};
use crate::status::DropReason::{FromTunnel, Mismatch, UnmappedAlias, UnmappedSource, Untracked};

pub(super) fn add_rules(table: &mut Builder<'_>) {
    refuse_unsafe_aliases(table);
    translate_destinations(table);
    forward_only_from_callers(table);
    translate_sources(table);
    drop_invalid_segments(table);
}

/// These rules meet every packet, so they exist only for as long as they are needed.
fn refuse_unsafe_aliases(table: &mut Builder<'_>) {
    let intent = table.intent;
    // They drop silently: a SYN that is sent again then finds the alias usable, or refused by the caller's own end.
    if !table.inputs.refused.is_empty() {
        let refused = in_set(intent, Destination, SetId::Mismatched);
        table.add_per_tunnel(ChainId::Prerouting, InputDevice, [refused, drop_as(Mismatch)]);
    }
    // A connection from before a change keeps its old translation until the sweep deletes it.
    if !table.inputs.unswept.is_empty() {
        let unswept = in_set(intent, Destination, SetId::Unswept);
        table.add_per_tunnel(ChainId::Prerouting, InputDevice, [unswept, Confirmed, drop_as(Mismatch)]);
    }
}

fn translate_destinations(table: &mut Builder<'_>) {
    let intent = table.intent;
    table.add_per_tunnel(ChainId::NatPrerouting, InputDevice, [goto(ChainId::TunnelDnat)]);
    table.add(ChainId::TunnelDnat, [SetMark(TUNNEL_MARK)]);
    canary::hand_to_the_agent(table);
    // After a timeout or a flush, conntrack picks a connection up in the middle. It may go on, unless its alias may have
    // stood for another host when it began.
    let disputed = (!table.inputs.disputed.is_empty()).then_some(SetId::Disputed);
    for aliases in [SetId::Moved].into_iter().chain(disputed) {
        let reset = [in_set(intent, Destination, aliases), reset_as(Untracked)];
        table.add(ChainId::TunnelDnat, rare_flags(TcpFlags::NotBareSyn).chain(reset));
    }
    if intent.translates {
        if counts_each_mapping(intent) {
            let to_real = translate(intent, Destination, SetId::Reals);
            table.add_within(ChainId::TunnelDnat, Source, intent.caller_pools(), [to_real]);
        } else {
            let count_by_class = in_set(intent, Destination, SetId::Connections);
            let to_real = translate(intent, Destination, SetId::UncountedReals);
            table.add_within(ChainId::TunnelDnat, Source, intent.caller_pools(), [count_by_class, to_real]);
        }
    }
    for callers in intent.caller_pools() {
        let unmapped = [Within(Source, callers), drop_as(UnmappedAlias)];
        table.add_within(ChainId::TunnelDnat, Destination, intent.pools(), unmapped);
    }
    table.add_within(ChainId::TunnelDnat, Destination, intent.pools(), [drop_as(UnmappedSource)]);
}

/// What is not translated is forwarded only from a caller, and only to a range of this site. Anything else may be
/// another client of the VPN, or a route that someone added by mistake.
fn forward_only_from_callers(table: &mut Builder<'_>) {
    let intent = table.intent;
    table.add(ChainId::TunnelDnat, [NotForwarded, Accept]);
    let untranslated: &[_] = if intent.translates { &[IpVersion::V6] } else { &IpVersion::ALL };
    for &version in untranslated {
        let to_this_site = in_set(intent, Destination, SetId::Ranges(intent.local, version));
        table.add(ChainId::TunnelDnat, [to_this_site, goto(ChainId::Routed)]);
        for site in intent.callers() {
            table.add(
                ChainId::Routed,
                [in_set(intent, Source, SetId::Ranges(site.id, version)), goto(ChainId::Admitted)],
            );
        }
    }
    table.add(ChainId::TunnelDnat, [drop_as(FromTunnel)]);

    for (site, peer) in intent.peers() {
        admit_the_callers_tunnel_address(table, site, peer);
    }
    table.add(ChainId::Routed, [drop_as(FromTunnel)]);
}

/// A caller's end may send from its own address in the tunnel, which is in none of its ranges. In IPv4 the settings must
/// name that address.
fn admit_the_callers_tunnel_address(table: &mut Builder<'_>, site: &Site, peer: &Peer) {
    table.add(ChainId::Routed, [Within(Source, IpNet::V6(peer.transfer_addresses).into()), goto(ChainId::Admitted)]);
    let listed = if let PeerAddresses::At(addresses) = &peer.probing.addresses { &addresses[..] } else { &[] };
    let untranslated = listed.iter().copied().filter(|address| address.is_ipv6() || !table.intent.translates);
    table.add_within(ChainId::Routed, Source, untranslated.collect(), [goto(ChainId::Admitted)]);
    let is_known = listed.iter().any(IpAddr::is_ipv6) || peer.replicated && site.has_version(IpVersion::V6);
    if !is_known {
        // On a transfer network that is not the known one, its address could be any that is routed over a tunnel.
        let known = Within(Source, IpNet::V6(table.intent.transfer_network).into());
        table.add(ChainId::Routed, [known, drop_as(FromTunnel)]);
        for tunnel in &table.intent.tunnels {
            table.add(ChainId::Routed, [Ipv6, SourceRoutedOver(tunnel.clone()), goto(ChainId::Admitted)]);
        }
    }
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
    // The caller's port is kept where it is free. A random one could meet a server's socket that is in TIME_WAIT, and a
    // connection that is picked up again needs the port that it had.
    table.add_per_tunnel(ChainId::NatPostrouting, InputDevice, [Masquerade]);
}

/// NAT does not touch a segment that conntrack finds invalid, such as one outside the TCP window.
fn drop_invalid_segments(table: &mut Builder<'_>) {
    let intent = table.intent;
    // One from the tunnel would go on with the caller's address.
    table.add_per_tunnel(ChainId::Invalid, InputDevice, [drop_as(Untracked)]);
    // One from a local host is addressed to this host, which has no socket for it. This host's reset would end the
    // healthy connection.
    for version in IpVersion::ALL {
        let to_this_site = in_set(intent, Destination, SetId::Ranges(intent.local, version));
        table.add(ChainId::Invalid, [FromThisHost, Tcp(TcpFlags::Reset), to_this_site, drop_as(Untracked)]);
    }
}
