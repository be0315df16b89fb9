//! The rules of a site that calls its peers, and lets nothing but replies come back.

use ipnet::IpNet;
use nix::libc::{IPPROTO_IPIP, IPPROTO_IPV6};
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{CtState, IpVersion, Sender, Step, TcpFlags};

use super::builder::{Builder, TCP, count, goto, in_set, translate};
use super::names::ChainId;
use super::sets::SetId;
use crate::intent::{DOCTOR_MARK, Encapsulation, PROXY_MARK, Proxy, STALE_MARK, TUNNEL_MARK};
use crate::status::DropReason::{FromTunnel, Mismatch, Untracked, Untranslated};

/// Neighbour solicitation and advertisement, which are to IPv6 what ARP is to IPv4.
const NEIGHBOUR_DISCOVERY: Step = Icmp6(135, 136);
/// Destination unreachable, time exceeded, parameter problem and, in IPv6, packet too big.
const ICMP_ERRORS: [Step; 3] = [Icmp(3, 3), Icmp(11, 12), Icmp6(1, 4)];

pub(super) fn add_rules(table: &mut Builder<'_>, proxy: &Proxy) {
    admit_only_replies(table);
    admit_only_the_peers_fragments(table);
    table.add(ChainId::ToTunnel, [Unmarked(TUNNEL_MARK), Original, SetMark(TUNNEL_MARK)]);
    if table.intent.translates {
        translate_the_proxys_destinations(table, proxy);
        stop_the_proxys_untranslated_packets(table);
        translate_sources(table);
        refuse_mismatched_aliases(table);
        keep_others_off_the_proxys_connections(table, proxy);
    }
}

/// Conntrack ignores devices, so admitting all that is "established" would let a peer forge replies to this site's
/// internal connections. Only connections that left by a tunnel have the tunnel mark.
fn admit_only_replies(table: &mut Builder<'_>) {
    table.add_per_tunnel(ChainId::Prerouting, InputDevice, [goto(ChainId::FromTunnel)]);

    let reply = |state| [InState(state), Reply, Marked(TUNNEL_MARK)].into_iter();
    table.add(ChainId::FromTunnel, reply(CtState::Established).chain([Accept]));
    // The types are listed because conntrack calls an ICMP redirect "related" too.
    for errors in ICMP_ERRORS {
        table.add(ChainId::FromTunnel, reply(CtState::Related).chain([errors, Accept]));
    }
    table.add(ChainId::FromTunnel, [NEIGHBOUR_DISCOVERY, OnLink, Accept]);
    table.add_per_tunnel(ChainId::Forward, InputDevice, [NEIGHBOUR_DISCOVERY, count(FromTunnel), Drop]);
    if let Some(encapsulation) = &table.intent.encapsulation {
        admit_wrapped_packets(table, encapsulation);
    }
    table.add(ChainId::FromTunnel, [count(FromTunnel), Drop]);
}

/// Conntrack forgets an idle outer flow sooner than the connection inside it, so the outer packet cannot be required to
/// be a reply. That is safe: once unwrapped, the packet arrives anew, and is checked then.
fn admit_wrapped_packets(table: &mut Builder<'_>, Encapsulation { carrier, catch_all }: &Encapsulation) {
    table.add(ChainId::Prerouting, [InputDevice(catch_all.clone()), count(FromTunnel), Drop]);
    let to_the_vpn = Within(Destination, IpNet::V6(table.intent.transfer_network).into());
    for inner in [IPPROTO_IPIP, IPPROTO_IPV6] {
        table.add(
            ChainId::FromTunnel,
            [InputDevice(carrier.clone()), Protocol(inner as u8), to_the_vpn.clone(), Accept],
        );
    }
}

/// Reassembly ignores devices too, so a fragment from the tunnel could complete a local host's datagram.
fn admit_only_the_peers_fragments(table: &mut Builder<'_>) {
    let intent = table.intent;
    for version in IpVersion::ALL {
        for tunnel in &intent.tunnels {
            table.add(
                ChainId::Fragments,
                [Fragment(version), InputDevice(tunnel.clone()), goto(ChainId::TunnelFragment)],
            );
        }
    }
    if intent.translates {
        table.add_within(ChainId::TunnelFragment, Source, intent.callee_pools(), [Accept]);
    }
    let untranslated: &[_] = if intent.translates { &[IpVersion::V6] } else { &IpVersion::ALL };
    for site in intent.callees() {
        for &version in untranslated {
            table.add(ChainId::TunnelFragment, [in_set(intent, Source, SetId::Ranges(site.id, version)), Accept]);
        }
    }
    table.add(ChainId::TunnelFragment, [Within(Source, IpNet::V6(intent.transfer_network).into()), Accept]);
    table.add(ChainId::TunnelFragment, [count(FromTunnel), Drop]);
}

fn translate_the_proxys_destinations(table: &mut Builder<'_>, proxy: &Proxy) {
    let intent = table.intent;
    let to_a_real_address = in_set(intent, Destination, SetId::Ranges(proxy.peer, IpVersion::V4));
    for sender in senders(proxy) {
        table.add(ChainId::NatOutput, [SentBy(sender), to_a_real_address.clone(), goto(ChainId::ProxyDnat)]);
        table.add(ChainId::Output, [SentBy(sender), to_a_real_address.clone(), goto(ChainId::ProxyStray)]);
    }
    // Sockets that the proxy accepted have its gid too, and their peers are local hosts in the same ranges. If conntrack
    // missed the handshake, it takes their segments for new connections. They must end here, because the VPN's own NAT
    // rules may come next, and would translate them.
    table.add(ChainId::ProxyDnat, [Tcp(TcpFlags::NotBareSyn), count(Untracked), Reset]);
    table.add(ChainId::ProxyDnat, [SetMark(PROXY_MARK), translate(intent, Destination, SetId::Aliases(proxy.peer))]);
}

/// What the proxy still sends to a peer's real address after NAT would reach the local host at that address.
fn stop_the_proxys_untranslated_packets(table: &mut Builder<'_>) {
    table.add(ChainId::ProxyStray, [Reply, Accept]);
    table.add(ChainId::ProxyStray, [DestinationWasTranslated, Accept]);
    // This may be one out-of-window segment of a healthy connection, so it is dropped silently. A reset would end that.
    table.add(ChainId::ProxyStray, [InState(CtState::Untracked), count(Untracked), Drop]);
    // The conntrack entry is older than the rules. The agent deletes the marked entry, so a SYN that is dropped now is
    // translated when it is sent again.
    table.add(ChainId::ProxyStray, [SetMark(STALE_MARK)]);
    table.add(ChainId::ProxyStray, [Tcp(TcpFlags::BareSyn), count(Untranslated), Drop]);
    table.add(ChainId::ProxyStray, [Protocol(TCP), count(Untranslated), Reset]);
    table.add(ChainId::ProxyStray, [count(Untranslated), Prohibit]);
}

fn translate_sources(table: &mut Builder<'_>) {
    let intent = table.intent;
    table.add_per_tunnel(ChainId::NatPostrouting, OutputDevice, [goto(ChainId::TunnelSnat)]);
    // This rule decides nothing. Its lookup counts the connection.
    table.add(ChainId::TunnelSnat, [in_set(intent, Destination, SetId::Connections)]);
    table.add(ChainId::TunnelSnat, [translate(intent, Source, SetId::Aliases(intent.local))]);
}

fn refuse_mismatched_aliases(table: &mut Builder<'_>) {
    for chain in [ChainId::Output, ChainId::Forward] {
        table.add(chain, [in_set(table.intent, Destination, SetId::Mismatched), goto(ChainId::Mismatch)]);
    }
    // The peer never moves an open TCP connection to another host, so that may go on. A flow of datagrams can move.
    table.add(ChainId::Mismatch, [Protocol(TCP), InState(CtState::Established), Accept]);
    table.add(ChainId::Mismatch, [Protocol(TCP), count(Mismatch), Reset]);
    table.add(ChainId::Mismatch, [count(Mismatch), Prohibit]);
}

/// Conntrack knows a connection by its ports, so a process that gets the proxy's port next would inherit its NAT.
fn keep_others_off_the_proxys_connections(table: &mut Builder<'_>, proxy: &Proxy) {
    table.add(ChainId::Output, [Marked(PROXY_MARK), Original, HasOwner, goto(ChainId::ProxyOnly)]);
    for sender in senders(proxy) {
        table.add(ChainId::ProxyOnly, [SentBy(sender), Accept]);
    }
    table.add(ChainId::ProxyOnly, [Tcp(TcpFlags::NotBareSyn), Accept]);
    // The agent deletes the marked entry. That process's next packet then reaches the local host that it means.
    table.add(ChainId::ProxyOnly, [SetMark(STALE_MARK), count(Untranslated), Drop]);
}

/// The proxy, and `doctor` when it poses as the proxy.
fn senders(proxy: &Proxy) -> impl Iterator<Item = Sender> {
    proxy.senders.iter().copied().chain([Sender::Mark(DOCTOR_MARK)])
}
