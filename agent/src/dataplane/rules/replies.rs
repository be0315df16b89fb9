//! What a caller's end lets in from a tunnel: replies, and no more of anything else than the host can bear.

use std::net::IpAddr;

use ipnet::IpNet;
use nix::libc::{IPPROTO_IPIP, IPPROTO_IPV6};
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{CtState, IpVersion, Rate, RateUnit, Step, WordTest};

use super::builder::{Builder, drop_as, goto, in_set};
use super::names::ChainId;
use super::sets::SetId;
use crate::intent::{AddressSet, Encapsulation, Intent, PeerAddresses, TUNNEL_MARK};
use crate::status::DropReason::{FromTunnel, RateLimit};

/// Neighbour solicitation and advertisement, which are to IPv6 what ARP is to IPv4.
pub(super) const NEIGHBOUR_DISCOVERY: Step = Icmp6(135, 136);
const NEIGHBOUR_SOLICITATION: Step = Icmp6(135, 135);
/// Destination unreachable, time exceeded, parameter problem and, in IPv6, packet too big.
pub(super) const ICMP_ERRORS: [Step; 3] = [Icmp(3, 3), Icmp(11, 12), Icmp6(1, 4)];

/// The kernel can evict a neighbour after five seconds, so this takes about 150 of the table's usual 1,024 entries.
pub(super) const SOLICITATION_RATE: Rate = Rate { per_second: 20, burst: 50, unit: RateUnit::Packets };
/// Conntrack keeps a wrapper's entry for ten minutes, so this takes about 650 entries.
const NEW_WRAPPER_RATE: Rate = Rate { per_second: 1, burst: 50, unit: RateUnit::Packets };
/// The burst of fragments is what their rate allows in this many seconds.
const FRAGMENT_BURST_SECONDS: u32 = 32;
/// Fragments count against a second limit by their bytes, as if each were this long.
const FRAGMENT_BYTES: u32 = 1400;

pub(super) fn add_rules(table: &mut Builder<'_>) {
    screen_before_conntrack(table);
    admit_only_replies(table);
}

/// Conntrack and reassembly ignore devices. A packet from the tunnel with the addresses of a connection inside this site
/// would change that connection's state, or complete its datagram, even if it were dropped afterwards.
fn screen_before_conntrack(table: &mut Builder<'_>) {
    let intent = table.intent;
    // A shortcut for nearly every packet from a tunnel.
    for pools in intent.callee_pools().into_iter().filter(|_| intent.translates) {
        table.add_per_tunnel(
            ChainId::Screen,
            InputDevice,
            [Word(WordTest::NO_IPV4_FRAGMENT), Within(Source, pools), Accept],
        );
    }
    table.add_per_tunnel(ChainId::Screen, InputDevice, [goto(ChainId::TunnelScreen)]);
    // A bond or a bridge leaves such a frame to its port, so it arrives by a device that is no tunnel.
    table.add(ChainId::Screen, [ToLinkLocalMac, drop_as(FromTunnel)]);
    if let Some(Encapsulation { catch_all, .. }) = &intent.encapsulation {
        table.add(ChainId::Screen, [InputDevice(catch_all.clone()), drop_as(FromTunnel)]);
    }

    let admit_fragment = if intent.fragment_rate.is_some() { goto(ChainId::FragmentLimit) } else { Accept };
    screen_shared_ranges_by_route(table, &admit_fragment);

    let [ipv4, ipv6] = IpVersion::ALL.map(|version| peer_sources(intent, version));
    // With translation, the shortcut has taken these.
    for source in ipv4.iter().filter(|_| !intent.translates) {
        table.add(ChainId::TunnelScreen, [Word(WordTest::NO_IPV4_FRAGMENT), source.clone(), Accept]);
    }
    for version in IpVersion::ALL {
        table.add(ChainId::TunnelScreen, [Fragment(version), goto(ChainId::TunnelFragment)]);
    }
    for source in &ipv6 {
        table.add(ChainId::TunnelScreen, [source.clone(), Accept]);
    }
    // These may come from any address, and change no connection's state.
    for harmless in ICMP_ERRORS.into_iter().chain([NEIGHBOUR_DISCOVERY]) {
        table.add(ChainId::TunnelScreen, [harmless, Accept]);
    }
    // The VPN's own addresses, such as those that answer probes.
    table.add_within(ChainId::TunnelScreen, Source, agent_addresses(intent), [Accept]);
    table.add_per_tunnel(ChainId::TunnelScreen, SourceRoutedOver, [Accept]);
    table.add(ChainId::TunnelScreen, [drop_as(FromTunnel)]);

    for source in ipv4.into_iter().chain(ipv6) {
        table.add(ChainId::TunnelFragment, [source, admit_fragment.clone()]);
    }
    table.add(ChainId::TunnelFragment, [drop_as(FromTunnel)]);
    if let Some(rate) = intent.fragment_rate {
        limit_fragments(table, rate);
    }
}

/// Where both sites use a range, only the route tells whether an address is the peer's.
fn screen_shared_ranges_by_route(table: &mut Builder<'_>, admit_fragment: &Step) {
    let shared = &table.inputs.host.shared_ranges;
    if shared.is_empty() {
        return;
    }
    table.add_within(ChainId::TunnelScreen, Source, shared.iter().copied().collect(), [goto(ChainId::SharedSource)]);
    for version in IpVersion::ALL {
        table.add_per_tunnel(ChainId::SharedSource, SourceRoutedOver, [Fragment(version), admit_fragment.clone()]);
    }
    table.add_per_tunnel(ChainId::SharedSource, SourceRoutedOver, [Accept]);
    table.add(ChainId::SharedSource, [drop_as(FromTunnel)]);
}

/// The fragments of a datagram that is never completed stay in memory for 30 s in IPv4, and for 60 s in IPv6. Once that
/// memory is full, this site's own large datagrams are lost.
fn limit_fragments(table: &mut Builder<'_>, rate: u32) {
    let burst = rate.saturating_mul(FRAGMENT_BURST_SECONDS);
    for (version, per_second) in [(Ipv6, rate.div_ceil(2)), (Fragment(IpVersion::V4), rate)] {
        let in_bytes = |fragments: u32| fragments.saturating_mul(FRAGMENT_BYTES);
        let packets = Rate { per_second, burst, unit: RateUnit::Packets };
        let bytes = Rate { per_second: in_bytes(per_second), burst: in_bytes(burst), unit: RateUnit::Bytes };
        for limit in [packets, bytes] {
            table.add(ChainId::FragmentLimit, [version.clone(), Exceeds(limit), drop_as(RateLimit)]);
        }
    }
}

/// Tests for the sources that the peers' packets have in the tunnel.
fn peer_sources(intent: &Intent, version: IpVersion) -> Vec<Step> {
    let real_ranges = intent.callees().map(|site| in_set(intent, Source, SetId::Ranges(site.id, version)));
    match version {
        IpVersion::V4 if intent.translates => {
            intent.callee_pools().into_iter().map(|pools| Within(Source, pools)).collect()
        }
        IpVersion::V4 => real_ranges.collect(),
        IpVersion::V6 => {
            [Within(Source, IpNet::V6(intent.transfer_network).into())].into_iter().chain(real_ranges).collect()
        }
    }
}

/// The addresses that the settings give for the peers' ends. They need not have a route.
fn agent_addresses(intent: &Intent) -> AddressSet {
    let mut addresses: Vec<IpAddr> = Vec::new();
    for peer in intent.peers.values() {
        addresses.extend(peer.paths().iter().filter_map(|path| path.gateway));
        if let PeerAddresses::At(listed) = &peer.probing.addresses {
            addresses.extend(listed);
        }
    }
    addresses.into_iter().collect()
}

/// Admitting all that is "established" would let a peer open a connection by answering it too. Only connections that
/// left by a tunnel have the tunnel mark.
fn admit_only_replies(table: &mut Builder<'_>) {
    let reply = |state| [Marked(TUNNEL_MARK), Reply, InState(state)].into_iter();
    table.add(ChainId::Prerouting, reply(CtState::Established).chain([Accept]));
    table.add_per_tunnel(ChainId::Prerouting, InputDevice, [goto(ChainId::FromTunnel)]);

    if let Some(encapsulation) = &table.intent.encapsulation {
        admit_wrapped_packets(table, encapsulation);
    }
    // The types are listed because conntrack calls an ICMP redirect "related" too.
    for errors in ICMP_ERRORS {
        table.add(ChainId::FromTunnel, reply(CtState::Related).chain([errors, Accept]));
    }
    // Each solicitation may add an entry to the neighbour table, which all namespaces of a host share.
    table.add(ChainId::FromTunnel, [NEIGHBOUR_SOLICITATION, Exceeds(SOLICITATION_RATE), drop_as(RateLimit)]);
    table.add(ChainId::FromTunnel, [NEIGHBOUR_DISCOVERY, OnLink, Accept]);
    table.add_per_tunnel(ChainId::Forward, InputDevice, [NEIGHBOUR_DISCOVERY, drop_as(FromTunnel)]);
    table.add(ChainId::FromTunnel, [drop_as(FromTunnel)]);
}

/// Conntrack forgets an idle outer flow sooner than the connection inside it, so the outer packet cannot be required to
/// be a reply. That is safe: once unwrapped, the packet arrives anew, and is checked then.
fn admit_wrapped_packets(table: &mut Builder<'_>, Encapsulation { carrier, .. }: &Encapsulation) {
    let to_the_vpn = Within(Destination, IpNet::V6(table.intent.transfer_network).into());
    for inner in [IPPROTO_IPIP, IPPROTO_IPV6] {
        let tests = [InputDevice(carrier.clone()), Protocol(inner as u8), to_the_vpn.clone()];
        table.add(ChainId::FromTunnel, tests.into_iter().chain([goto(ChainId::Wrapped)]));
    }
    // A wrapper from a new address takes a conntrack entry.
    table.add(ChainId::Wrapped, [Confirmed, Accept]);
    table.add(ChainId::Wrapped, [Exceeds(NEW_WRAPPER_RATE), drop_as(RateLimit)]);
}
