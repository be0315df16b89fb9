//! Checks each packet's source before conntrack and reassembly see it. From here on, a source that belongs to another
//! site means that the packet came by that site's tunnel.

use nat_core::Site;
use twinat_netlink::nft::Field::{Destination, Source};
use twinat_netlink::nft::Step::*;
use twinat_netlink::nft::{DevicePattern, IpVersion};

use super::agentless;
use super::parts::{main_networks, own_site, spare_the_links_own_traffic};
use super::sets::{Direction, SiteSet, versions};
use crate::dataplane::rules::builder::{Builder, drop_as, goto, in_set};
use crate::dataplane::rules::names::ChainId;
use crate::dataplane::rules::replies::ICMP_ERRORS;
use crate::dataplane::rules::sets::SetId;
use crate::intent::{Mutual, Others};
use crate::status::DropReason::{AliasLeak, FromTunnel, Mismatch};

pub(super) fn add_rules(table: &mut Builder<'_>, mutual: &Mutual) {
    let versions = versions(table.intent);
    hold_unswept_aliases(table, ChainId::Screen);
    agentless::translate_quotes_on_the_way_in(table, mutual);
    for (position, (&site, tunnel)) in mutual.dedicated_tunnels.iter().enumerate() {
        let chain = ChainId::DedicatedScreen(position);
        table.add(ChainId::Screen, [InputDevice(tunnel.clone()), goto(chain)]);
        screen_a_dedicated_tunnel(table, chain, mutual.plan.site(site));
    }
    for tunnel in &mutual.shared_tunnels {
        let from_it = || InputDevice(tunnel.clone());
        agentless::look_for_quotes(table, mutual, from_it());
        for &version in versions {
            table.add(ChainId::Screen, [from_it(), SiteSet::Shared(Direction::In).holds(Source, version), Accept]);
        }
        table.add(ChainId::Screen, [from_it(), goto(ChainId::Stranger)]);
    }
    judge_strangers(table, mutual);

    for network in main_networks(table, mutual) {
        table.add(ChainId::Screen, [Within(Source, network.real.into()), Accept]);
    }
    // The resets that these rules send to this host's own sockets come from an alias.
    table.add(ChainId::Screen, [InputDevice(DevicePattern::loopback()), Accept]);
    for &version in versions {
        table.add(ChainId::Screen, [SiteSet::TunnelOnly.holds(Source, version), drop_as(AliasLeak)]);
    }
}

/// Nothing crosses with an alias that has just changed hands, until the sweep has ended its former connections.
pub(super) fn hold_unswept_aliases(table: &mut Builder<'_>, chain: ChainId) {
    for field in [Source, Destination].into_iter().filter(|_| !table.inputs.unswept.is_empty()) {
        table.add(chain, [in_set(table.intent, field, SetId::Unswept), drop_as(Mismatch)]);
    }
}

fn screen_a_dedicated_tunnel(table: &mut Builder<'_>, chain: ChainId, site: &Site) {
    if !site.has_agent {
        agentless::translate_on_the_way_in(table, chain, site);
    }
    for network in &site.networks {
        let count = SiteSet::Dedicated(Direction::In).holds(Source, IpVersion::of(network.real.addr()));
        table.add(chain, [Within(Source, network.in_tunnel().into()), count, Accept]);
    }
    spare_the_links_own_traffic(table, chain);
    table.add(chain, [drop_as(FromTunnel)]);
}

fn judge_strangers(table: &mut Builder<'_>, mutual: &Mutual) {
    let chain = ChainId::Stranger;
    for &version in versions(table.intent) {
        table.add(chain, [SiteSet::All.holds(Source, version), drop_as(FromTunnel)]);
    }
    // A router on the way may send these from any address. They get on only if they are about an admitted connection.
    for errors in ICMP_ERRORS {
        table.add(chain, [errors, Accept]);
    }
    match mutual.others {
        Others::Drop => {
            spare_the_links_own_traffic(table, chain);
            table.add(chain, [drop_as(FromTunnel)]);
        }
        Others::Leave => {
            let own = own_site(table, mutual).networks.iter().map(|network| network.real).collect();
            table.add_within(chain, Source, own, [drop_as(FromTunnel)]);
            for &version in versions(table.intent) {
                table.add(chain, [SiteSet::TunnelOnly.holds(Destination, version), drop_as(FromTunnel)]);
            }
        }
    }
}
