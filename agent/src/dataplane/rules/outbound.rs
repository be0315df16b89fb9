//! What a caller's end sends: it is translated, and never reaches a local host in a peer's place.

use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{CtState, IpVersion, Sender, Step, TcpFlags};

use super::builder::{Builder, TCP, drop_as, goto, in_set, jump, prohibit_as, rare_flags, reset_as, translate};
use super::canary;
use super::names::{ChainId, proxy_ports};
use super::sets::SetId;
use crate::intent::{CUT_MARK, DOCTOR_MARK, PROXY_MARK, Proxy, STALE_MARK, TUNNEL_MARK};
use crate::status::DropReason::{Mismatch, Untracked, Untranslated};

pub(super) fn add_rules(table: &mut Builder<'_>, proxy: &Proxy) {
    table.add(ChainId::ToTunnel, [Unmarked(TUNNEL_MARK), Original, SetMark(TUNNEL_MARK)]);
    if table.intent.translates {
        refuse_unsafe_aliases(table);
        keep_others_off_the_proxys_connections(table, proxy);
        forget_the_ports_of_other_sockets(table, proxy);
        translate_the_proxys_destinations(table, proxy);
        stop_the_proxys_untranslated_packets(table, proxy);
        stop_ownerless_packets(table, proxy);
        translate_sources(table);
    } else {
        table.add(ChainId::Output, [Marked(CUT_MARK), Original, goto(ChainId::Cut)]);
    }
    table.add(ChainId::Forward, [Marked(CUT_MARK), Original, goto(ChainId::Cut)]);
    end_cut_connections(table);
}

/// These rules meet every packet, so they exist only for as long as they are needed.
fn refuse_unsafe_aliases(table: &mut Builder<'_>) {
    let intent = table.intent;
    for chain in [ChainId::Output, ChainId::Forward] {
        if !table.inputs.refused.is_empty() {
            table.add(chain, [in_set(intent, Destination, SetId::Mismatched), goto(ChainId::Mismatch)]);
        }
        // A connection from before a change keeps its old translation until the sweep deletes it.
        if !table.inputs.unswept.is_empty() {
            table.add(chain, [in_set(intent, Destination, SetId::Unswept), Confirmed, drop_as(Mismatch)]);
        }
    }
    // The peer never moves an open TCP connection to another host, so that may go on. A flow of datagrams can move.
    table.add(ChainId::Mismatch, [Marked(CUT_MARK), goto(ChainId::Cut)]);
    table.add(ChainId::Mismatch, [Protocol(TCP), InState(CtState::Established), Accept]);
    table.add(ChainId::Mismatch, [Protocol(TCP), reset_as(Mismatch)]);
    table.add(ChainId::Mismatch, [prohibit_as(Mismatch)]);
}

/// Conntrack knows a connection by its ports, so a process that gets the proxy's port next would inherit its NAT.
///
/// The packets of the proxy's open connections leave the output chain here, and are spared its other rules.
fn keep_others_off_the_proxys_connections(table: &mut Builder<'_>, proxy: &Proxy) {
    // A shortcut for the usual SYN.
    for &sender in &proxy.senders {
        let is_the_proxys =
            [Marked(PROXY_MARK), Unmarked(CUT_MARK), Original, SentBy(sender), DestinationWasTranslated];
        let tests = rare_flags(TcpFlags::AnySyn).chain(canary::other_ports(table)).chain(is_the_proxys);
        table.add(ChainId::Output, tests.chain([AddSourcePort(proxy_ports()), Accept]));
    }
    table.add(ChainId::Output, [Marked(PROXY_MARK | CUT_MARK), Original, goto(ChainId::ProxyOnly)]);
    table.add(ChainId::ProxyOnly, [Marked(CUT_MARK), goto(ChainId::Cut)]);
    table.add(ChainId::ProxyOnly, rare_flags(TcpFlags::AnySyn).chain([jump(ChainId::RecordPort)]));
    // In time the canaries would fill the set with every port.
    canary::add_rule(table, ChainId::RecordPort, IpVersion::V4, Accept);
    table.add(ChainId::RecordPort, [AddSourcePort(proxy_ports())]);
    for sender in senders(proxy) {
        table.add(ChainId::ProxyOnly, [SentBy(sender), DestinationWasTranslated, Accept]);
    }
    // A socket that is closed has no owner, and may still have data to send.
    table.add(ChainId::ProxyOnly, [Tcp(TcpFlags::NotBareSyn), DestinationWasTranslated, Accept]);
    // The agent deletes the marked entry. That process's next packet then reaches the local host that it means.
    table.add(ChainId::ProxyOnly, [HasOwner, SetMark(STALE_MARK), drop_as(Untranslated)]);
}

/// The set `proxy_ports` holds the ports from which the proxy has dialled a peer, and on which nobody has accepted a
/// connection since. Unlike a conntrack entry, it survives `conntrack -F` and any timeout.
///
/// While a socket that was accepted on a port exists, the kernel gives that port to no outgoing connection. So a socket
/// of the proxy's with a port from this set was not accepted.
fn forget_the_ports_of_other_sockets(table: &mut Builder<'_>, proxy: &Proxy) {
    table.add(ChainId::Output, rare_flags(TcpFlags::AnySyn).chain([jump(ChainId::ForgetPort)]));
    table.add(ChainId::ForgetPort, [Tcp(TcpFlags::SynAck), DeleteSourcePort(proxy_ports())]);
    for sender in senders(proxy) {
        table.add(ChainId::ForgetPort, [SentBy(sender), DeleteSourcePort(proxy_ports())]);
    }
}

fn translate_the_proxys_destinations(table: &mut Builder<'_>, proxy: &Proxy) {
    let intent = table.intent;
    // A shortcut for the usual SYN.
    for &sender in &proxy.senders {
        let tests = rare_flags(TcpFlags::BareSyn).chain([SentBy(sender), to_a_real_address(table, proxy)]);
        table.add(
            ChainId::NatOutput,
            tests.chain([SetMark(PROXY_MARK), translate(intent, Destination, SetId::Aliases(proxy.peer))]),
        );
    }
    for sender in senders(proxy) {
        table.add(ChainId::NatOutput, [SentBy(sender), to_a_real_address(table, proxy), goto(ChainId::ProxyDnat)]);
    }
    // Conntrack takes any segment for a new connection if it has no entry for it. A socket that the proxy dialled from
    // may go on. But the sockets that it accepted have its gid too, and their clients are local hosts in the same
    // ranges. They must end here, because the VPN's own NAT rules may come next, and would translate them.
    let was_accepted = rare_flags(TcpFlags::NotBareSyn).chain([SourcePortNotIn(proxy_ports())]);
    table.add(ChainId::ProxyDnat, was_accepted.chain([reset_as(Untracked)]));
    table.add(ChainId::ProxyDnat, [SetMark(PROXY_MARK), translate(intent, Destination, SetId::Aliases(proxy.peer))]);
}

/// What the proxy still sends to a peer's real address after NAT would reach the local host at that address.
fn stop_the_proxys_untranslated_packets(table: &mut Builder<'_>, proxy: &Proxy) {
    for sender in senders(proxy) {
        table.add(ChainId::Output, [SentBy(sender), to_a_real_address(table, proxy), goto(ChainId::ProxyStray)]);
    }
    table.add(ChainId::ProxyStray, [Reply, Accept]);
    table.add(ChainId::ProxyStray, [DestinationWasTranslated, Accept]);
    // This may be one out-of-window segment of a healthy connection, so it is dropped silently. A reset would end that.
    table.add(ChainId::ProxyStray, [InState(CtState::Untracked), drop_as(Untracked)]);
    // The conntrack entry is older than the rules. The agent deletes the marked entry, so a SYN that is dropped now is
    // translated when it is sent again.
    table.add(ChainId::ProxyStray, [SetMark(STALE_MARK)]);
    table.add(ChainId::ProxyStray, [Tcp(TcpFlags::BareSyn), drop_as(Untranslated)]);
    table.add(ChainId::ProxyStray, [Protocol(TCP), reset_as(Untranslated)]);
    table.add(ChainId::ProxyStray, [prohibit_as(Untranslated)]);
}

/// A socket that is closed has no gid, but still sends its remaining data. If its conntrack entry is gone too, nothing
/// tells whether it was the proxy's, so it may send nothing more to an address that both sites use.
fn stop_ownerless_packets(table: &mut Builder<'_>, proxy: &Proxy) {
    let picked_up = rare_flags(TcpFlags::NotBareSyn).chain([to_a_real_address(table, proxy)]);
    table.add(ChainId::NatOutput, picked_up.chain([goto(ChainId::Ownerless)]));
    table.add(ChainId::Output, [InState(CtState::Invalid), to_a_real_address(table, proxy), goto(ChainId::Ownerless)]);
    table.add(ChainId::Ownerless, [HasOwner, Accept]);
    // The resets that these rules send have no owner either.
    table.add(ChainId::Ownerless, [Reply, Accept]);
    // An invalid segment may belong to a healthy connection, which a reset would end.
    table.add(ChainId::Ownerless, [InState(CtState::Invalid), drop_as(Untracked)]);
    table.add(ChainId::Ownerless, [Protocol(TCP), reset_as(Untracked)]);
}

fn translate_sources(table: &mut Builder<'_>) {
    let intent = table.intent;
    table.add_per_tunnel(ChainId::NatPostrouting, OutputDevice, [goto(ChainId::TunnelSnat)]);
    // This rule decides nothing. Its lookup counts the connection.
    table.add(ChainId::TunnelSnat, canary::other_ports(table).chain([in_set(intent, Destination, SetId::Connections)]));
    table.add(ChainId::TunnelSnat, [translate(intent, Source, SetId::Aliases(intent.local))]);
    // The kernel chose the proxy's source by the route to the real address, which may lead over any device.
    if let Some(alias) = table.inputs.host.own_alias {
        table.add(ChainId::TunnelSnat, [Marked(PROXY_MARK), SetSource(alias)]);
    }
}

/// The sweep cuts a connection whose destination is no longer a peer's. Its sender gets a reset.
fn end_cut_connections(table: &mut Builder<'_>) {
    // This is a new connection with the same ports. The agent deletes the marked entry, and the next SYN goes its way.
    table.add(ChainId::Cut, [Tcp(TcpFlags::BareSyn), SetMark(STALE_MARK), drop_as(Untranslated)]);
    table.add(ChainId::Cut, [Protocol(TCP), reset_as(Untracked)]);
}

fn to_a_real_address(table: &Builder<'_>, proxy: &Proxy) -> Step {
    in_set(table.intent, Destination, SetId::Ranges(proxy.peer, IpVersion::V4))
}

/// The proxy, and `doctor` when it poses as the proxy.
fn senders(proxy: &Proxy) -> impl Iterator<Item = Sender> {
    proxy.senders.iter().copied().chain([Sender::Mark(DOCTOR_MARK)])
}
