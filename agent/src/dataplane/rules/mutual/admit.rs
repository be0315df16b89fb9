//! Judges each new connection, and gives those that may cross the tunnel mark and their translation. Every later packet
//! is only asked for that mark.

use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{CtState, DevicePattern, Field, Sender, Step, TcpFlags, Transport, WordTest};

use super::parts::{main_networks, own_site, spare_the_links_own_traffic};
use super::policy;
use super::sets::{SiteSet, to_alias, to_real, versions};
use crate::dataplane::rules::builder::{Builder, TCP, drop_as, goto, in_set, jump, prohibit_as, rare_flags, reset_as};
use crate::dataplane::rules::names::ChainId;
use crate::dataplane::rules::replies::NEIGHBOUR_DISCOVERY;
use crate::dataplane::rules::sets::SetId;
use crate::intent::{AGENT_MARK, CUT_MARK, Mutual, Others, TUNNEL_MARK};
use crate::status::DropReason::{FromTunnel, Mismatch, NotAllowed, UnmappedSource, Untracked};

pub(super) fn add_rules(table: &mut Builder<'_>, mutual: &Mutual) {
    admit_from_tunnels(table, mutual);
    refuse_unsafe_aliases(table, mutual);
    pass_admitted_connections(table);
    stop_the_unadmitted(table, mutual);
    admit_into_tunnels(table, mutual);
    translate_sources(table, mutual);
}

/// This is a NAT chain, which costs later packets nothing. If another program's NAT takes a connection first, that never
/// gets the mark, and is dropped.
fn admit_from_tunnels(table: &mut Builder<'_>, mutual: &Mutual) {
    let chain = ChainId::TunnelDnat;
    select_site_traffic(table, mutual, ChainId::NatPrerouting, (InputDevice, Source), chain);
    table.add(chain, [SetMark(TUNNEL_MARK)]);
    let cheap_test = Word(WordTest::for_destination_port(mutual.probing.port));
    table.add(chain, [cheap_test, probe_port(mutual, Destination), jump(ChainId::Probe)]);
    hand_probes_to_the_agent(table, mutual);
    for field in [Source, Destination] {
        // A silent drop: the SYN that is sent again may find the alias usable.
        if !table.inputs.refused.is_empty() {
            table.add(chain, [in_set(table.intent, field, SetId::Mismatched), drop_as(Mismatch)]);
        }
        reset_pickups(table, chain, field);
    }
    policy::add_inbound(table, mutual, chain, goto(ChainId::Admitted));
    table.add(chain, [drop_as(NotAllowed)]);

    for network in main_networks(table, mutual) {
        if let (IpNet::V4(real), Some(alias)) = (network.real, network.alias) {
            table.add(ChainId::Admitted, [Within(Destination, alias.into()), TranslateTo(Destination, real)]);
        }
    }
    table.add(ChainId::Admitted, [Translate(Destination, to_real())]);
    table.add(ChainId::Admitted, [Accept]);
}

fn hand_probes_to_the_agent(table: &mut Builder<'_>, mutual: &Mutual) {
    policy::add_probes(table, mutual, ChainId::Probe, goto(ChainId::Canary));
    let addresses = own_site(table, mutual).probe_addresses().map(IpAddr::V4).collect();
    if let Some(&host) = table.inputs.host.canary_addresses.iter().find(|address| address.is_ipv4()) {
        table.add_within(ChainId::Canary, Destination, addresses, [SetDestination(host)]);
    }
    // What is left is on its way through the hub.
    table.add(ChainId::Canary, [Accept]);
}

/// After a timeout or a flush, conntrack picks a connection up in the middle. It may go on, unless its alias may have
/// stood for another host when it began.
fn reset_pickups(table: &mut Builder<'_>, chain: ChainId, field: Field) {
    if !table.inputs.moved.is_empty() {
        let reset = [in_set(table.intent, field, SetId::Moved), reset_as(Untracked)];
        table.add(chain, rare_flags(TcpFlags::NotBareSyn).chain(reset));
    }
}

/// These rules meet every packet, so they exist only for as long as they are needed.
fn refuse_unsafe_aliases(table: &mut Builder<'_>, mutual: &Mutual) {
    if table.inputs.refused.is_empty() {
        return;
    }
    for chain in [ChainId::Forward, ChainId::Output] {
        table.add_per_tunnel(
            chain,
            OutputDevice,
            [in_set(table.intent, Destination, SetId::Mismatched), jump(ChainId::Mismatch)],
        );
    }
    // Only the probes can tell that a mismatch is over.
    for field in [Source, Destination] {
        table.add(ChainId::Mismatch, [FromThisHost, probe_port(mutual, field), Return]);
    }
    // The far gateway never moves an open TCP connection to another host. A flow of datagrams can move.
    table.add(ChainId::Mismatch, [Protocol(TCP), InState(CtState::Established), Return]);
    table.add(ChainId::Mismatch, [Protocol(TCP), reset_as(Mismatch)]);
    table.add(ChainId::Mismatch, [prohibit_as(Mismatch)]);
}

fn pass_admitted_connections(table: &mut Builder<'_>) {
    for chain in [ChainId::Input, ChainId::Forward, ChainId::Output] {
        table.add(chain, [Marked(TUNNEL_MARK), Accept]);
        table.add(chain, [Marked(CUT_MARK), goto(ChainId::Cut)]);
    }
    // The first rule lets out the reset that the second sends.
    table.add(ChainId::Cut, [FromThisHost, Tcp(TcpFlags::Reset), Accept]);
    table.add(ChainId::Cut, [Protocol(TCP), reset_as(Untracked)]);
    table.add(ChainId::Cut, [drop_as(Untracked)]);
}

/// From a site, these are packets that fit no connection, such as a segment outside its window.
fn stop_the_unadmitted(table: &mut Builder<'_>, mutual: &Mutual) {
    let chain = ChainId::Unadmitted;
    for base in [ChainId::Input, ChainId::Forward] {
        table.add_per_tunnel(base, InputDevice, [goto(chain)]);
    }
    for &version in versions(table.intent) {
        table.add(chain, [SiteSet::TunnelOnly.holds(Source, version), drop_as(Untracked)]);
        table.add(chain, [SiteSet::TunnelOnly.holds(Destination, version), drop_as(FromTunnel)]);
    }
    if mutual.others == Others::Drop {
        table.add(chain, [NEIGHBOUR_DISCOVERY, NotForwarded, Accept]);
        table.add(chain, [drop_as(FromTunnel)]);
    }
}

/// Here the source is still the real one, and the sender can be told of a refusal.
fn admit_into_tunnels(table: &mut Builder<'_>, mutual: &Mutual) {
    let chain = ChainId::Outbound;
    // Only the LAN may speak with its addresses, and not the uplink or the device of a site that has left the file.
    for &version in versions(table.intent) {
        let to_a_site = SiteSet::TunnelOnly.holds(Destination, version);
        table.add(ChainId::NatPrerouting, [to_a_site, FailsReversePath, drop_as(UnmappedSource)]);
    }
    for base in [ChainId::Forward, ChainId::Output] {
        select_site_traffic(table, mutual, base, (OutputDevice, Destination), chain);
    }
    // The connection was opened from the other side before there were rules. The sweep judges those.
    table.add(chain, [Reply, drop_as(Untracked)]);
    reset_pickups(table, chain, Destination);
    table.add(chain, [SentBy(Sender::Mark(AGENT_MARK)), FromThisHost, Original, SetMark(TUNNEL_MARK), Accept]);
    policy::add_outbound(table, mutual, chain, &[Original, SetMark(TUNNEL_MARK), Accept]);
    spare_the_links_own_traffic(table, chain);
    table.add(chain, [InState(CtState::Untracked), drop_as(Untracked)]);
    table.add(chain, [prohibit_as(NotAllowed)]);
}

/// Every admitted connection gets its source here, so that no other program's masquerade can take it.
fn translate_sources(table: &mut Builder<'_>, mutual: &Mutual) {
    let site = own_site(table, mutual);
    table.add(ChainId::NatPostrouting, [Unmarked(TUNNEL_MARK), Accept]);
    table.add_per_tunnel(ChainId::NatPostrouting, OutputDevice, [goto(ChainId::TunnelSnat)]);
    if site.masquerade {
        table.add(ChainId::NatPostrouting, [Masquerade]);
    }
    if let Some(address) = site.agent_address() {
        table.add(ChainId::TunnelSnat, [SentBy(Sender::Mark(AGENT_MARK)), FromThisHost, SetSource(address)]);
    }
    for network in main_networks(table, mutual) {
        if let (IpNet::V4(real), Some(alias)) = (network.real, network.alias) {
            table.add(ChainId::TunnelSnat, [Within(Source, real.into()), TranslateTo(Source, alias)]);
        }
    }
    table.add(ChainId::TunnelSnat, [Translate(Source, to_alias())]);
    for chain in [ChainId::NatPostrouting, ChainId::TunnelSnat] {
        for &version in versions(table.intent) {
            table.add(chain, [KeepSource(version)]);
        }
    }
}

/// Sends on to `then` what crosses a tunnel in one direction. That is given by a test for the device, and by the field
/// that holds the far address. The traffic of others is spared if it is to be left alone.
fn select_site_traffic(
    table: &mut Builder<'_>,
    mutual: &Mutual,
    chain: ChainId,
    (device, far_address): (fn(DevicePattern) -> Step, Field),
    then: ChainId,
) {
    for tunnel in &table.intent.tunnels {
        if mutual.others == Others::Leave && mutual.shared_tunnels.contains(tunnel) {
            for &version in versions(table.intent) {
                table.add(chain, [device(tunnel.clone()), SiteSet::TunnelOnly.holds(far_address, version), goto(then)]);
            }
        } else {
            table.add(chain, [device(tunnel.clone()), goto(then)]);
        }
    }
}

fn probe_port(mutual: &Mutual, field: Field) -> Step {
    Ports(Transport::Udp, field, mutual.probing.port, mutual.probing.port)
}
