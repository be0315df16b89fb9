//! The last check, after all NAT: a site's packet leaves only by that site's tunnel, and with a site's address as its
//! source. So a route that is missing or wrong loses packets, and never sends them to another place.

use nat_core::SiteNetwork;
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{CtState, DevicePattern, IpVersion};

use super::parts::{ICMP4_ERRORS, main_networks, own_site};
use super::screen::hold_unswept_aliases;
use super::sets::{Direction, SiteSet, versions};
use crate::dataplane::rules::builder::{Builder, drop_as, goto};
use crate::dataplane::rules::names::ChainId;
use crate::dataplane::rules::replies::NEIGHBOUR_DISCOVERY;
use crate::intent::{CUT_MARK, Mutual, Others, TUNNEL_MARK};
use crate::status::DropReason::{AliasLeak, UnmappedSource};

pub(super) fn add_rules(table: &mut Builder<'_>, mutual: &Mutual) {
    hold_unswept_aliases(table, ChainId::Postrouting);
    // Shortcuts for nearly every packet into a shared tunnel.
    for network in main_networks(table, mutual) {
        let to = SiteSet::Shared(Direction::Out).holds(Destination, IpVersion::of(network.real.addr()));
        for tunnel in &mutual.shared_tunnels {
            let from = Within(Source, network.in_tunnel().into());
            table.add(ChainId::Postrouting, [from, OutputDevice(tunnel.clone()), to.clone(), Accept]);
        }
    }
    pass_to_shared_tunnels(table, mutual, ChainId::Postrouting);
    table.add_per_tunnel(ChainId::Postrouting, OutputDevice, [goto(ChainId::ToTunnel)]);
    for network in main_networks(table, mutual) {
        table.add(ChainId::Postrouting, [Within(Destination, network.real.into()), Accept]);
    }
    for &version in versions(table.intent) {
        table.add(ChainId::Postrouting, [SiteSet::TunnelOnly.holds(Destination, version), goto(ChainId::Leak)]);
    }
    table.add(ChainId::Leak, [OutputDevice(DevicePattern::loopback()), Accept]);
    table.add(ChainId::Leak, [drop_as(AliasLeak)]);

    translate_own_errors(table, mutual);
    pass_to_dedicated_tunnels(table, mutual);
    pass_to_shared_tunnels(table, mutual, ChainId::ToTunnel);
    stop_the_rest(table, mutual);
}

/// NAT gives an ICMP error the addresses of its connection. If that is not translated here, as in transit through the
/// hub, the error would keep its sender's real address.
fn translate_own_errors(table: &mut Builder<'_>, mutual: &Mutual) {
    let lacks_an_alias = |network: &SiteNetwork| network.alias.is_none() && network.real.addr().is_ipv4();
    if !own_site(table, mutual).networks.iter().any(lacks_an_alias) && !mutual.has_transit(table.intent.local) {
        return;
    }
    for mapping in table.intent.local().mappings() {
        for errors in ICMP4_ERRORS {
            let tests = [Within(Source, mapping.real.into()), errors, Marked(TUNNEL_MARK | CUT_MARK)];
            table.add(ChainId::ToTunnel, tests.into_iter().chain([Rewrite(Source, mapping.alias)]));
        }
    }
}

fn pass_to_shared_tunnels(table: &mut Builder<'_>, mutual: &Mutual, chain: ChainId) {
    for tunnel in &mutual.shared_tunnels {
        for &version in versions(table.intent) {
            let (from, to) =
                (SiteSet::All.holds(Source, version), SiteSet::Shared(Direction::Out).holds(Destination, version));
            table.add(chain, [OutputDevice(tunnel.clone()), from, to, Accept]);
        }
    }
}

fn pass_to_dedicated_tunnels(table: &mut Builder<'_>, mutual: &Mutual) {
    for (&site, tunnel) in &mutual.dedicated_tunnels {
        for network in &mutual.plan.site(site).networks {
            let version = IpVersion::of(network.real.addr());
            let (from, to) = (SiteSet::All.holds(Source, version), Within(Destination, network.in_tunnel().into()));
            let count = SiteSet::Dedicated(Direction::Out).holds(Destination, version);
            table.add(ChainId::ToTunnel, [OutputDevice(tunnel.clone()), to, from, count, Accept]);
        }
    }
}

fn stop_the_rest(table: &mut Builder<'_>, mutual: &Mutual) {
    let chain = ChainId::ToTunnel;
    for &version in versions(table.intent) {
        // The source was right, so the device is wrong.
        let (from, to) = (SiteSet::All.holds(Source, version), SiteSet::TunnelOnly.holds(Destination, version));
        table.add(chain, [from, to.clone(), drop_as(AliasLeak)]);
        table.add(chain, [to, drop_as(UnmappedSource)]);
    }
    table.add(chain, [NEIGHBOUR_DISCOVERY, FromThisHost, Accept]);
    for tunnel in mutual.shared_tunnels.iter().filter(|_| mutual.others == Others::Leave) {
        table.add(chain, [OutputDevice(tunnel.clone()), Unmarked(TUNNEL_MARK), Accept]);
        table.add(chain, [OutputDevice(tunnel.clone()), InState(CtState::Untracked), Accept]);
    }
    table.add(chain, [drop_as(AliasLeak)]);
}
