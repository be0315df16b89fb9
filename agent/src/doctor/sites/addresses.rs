//! The checks of this gateway's own addresses.

use std::collections::BTreeSet;

use ipnet::IpNet;
use nat_core::SiteId;
use twinat_netlink::nft::IpVersion;

use super::gateway::Gateway;
use crate::doctor::check::Findings;
use crate::text::few;

/// The subnets of this host must leave room for what stands for the sites in the tunnel.
pub fn aliases(gateway: &Gateway<'_>) -> Findings {
    let (context, mut findings) = (gateway.context, Findings::default());
    let networks = gateway.plan.sites().iter().enumerate().flat_map(|(index, site)| {
        site.networks.iter().map(move |network| (SiteId(index) == gateway.id, &site.name, network))
    });
    let reserved: Vec<_> = networks.filter(|(is_own, _, network)| !is_own || network.alias.is_some()).collect();
    for address in &context.network.addresses {
        let device = context.network.name_of(address.link);
        let is_on_a_tunnel = context.intent.is_tunnel(device);
        for &(is_own, name, network) in &reserved {
            let range = network.in_tunnel();
            let what = match network.alias {
                Some(_) => format!("{range}, the alias of {} at {name}", network.real),
                None => format!("{range}, a network of {name}"),
            };
            let remedy =
                || format!("renumber {device}, or give {} another alias in sites.{name}.networks", network.real);
            let holds = |address| range.contains(&IpNet::from(address));
            // A tunnel may have an address of this site's alias, and a subnet that spans the other sites.
            if holds(address.net.addr()) && !(is_on_a_tunnel && is_own) {
                findings.fail(format!("the address {} on {device} lies in {what}", address.net), remedy());
            } else if !is_on_a_tunnel && (address.net.contains(&range) || address.peer.is_some_and(holds)) {
                findings.fail(format!("the subnet of {} on {device} overlaps {what}", address.net), remedy());
            }
        }
    }
    let ranges = few(reserved.iter().map(|(_, _, network)| network.in_tunnel()));
    findings.or_ok(format!("no address or subnet of this host collides with {ranges}"))
}

/// The gateway's own connections cross only from an address in its site's networks. Its hosts do not depend on that.
pub fn own_address(gateway: &Gateway<'_>) -> Findings {
    let (site, mut findings) = (gateway.site, Findings::default());
    let own: Vec<_> =
        gateway.context.network.local_addresses().filter_map(|own| Some((own, site.to_tunnel(own)?))).collect();
    let far_networks = gateway.others.iter().flat_map(|&other| &gateway.plan.site(other).networks);
    let far_versions: BTreeSet<_> = far_networks.map(|network| network.real.addr().is_ipv6()).collect();
    for version in IpVersion::ALL.into_iter().filter(|&version| far_versions.contains(&(version == IpVersion::V6))) {
        let networks = site.networks.iter().map(|network| network.real);
        let networks = few(networks.filter(|network| IpVersion::of(network.addr()) == version));
        if !networks.is_empty() && !own.iter().any(|&(own, _)| IpVersion::of(own) == version) {
            findings.warn(
                format!("this host has no address in {networks}, so its own connections cannot cross"),
                format!("give it one, or add a network that holds its address to sites.{}.networks", site.name),
            );
        }
    }
    let own =
        own.iter().map(|(own, alias)| if own == alias { own.to_string() } else { format!("{own} (alias {alias})") });
    match few(own) {
        own if own.is_empty() => findings.or_ok("none is needed, since no other site has this one's IP version"),
        own => findings.or_ok(format!("the networks of {} hold {own}", site.name)),
    }
}
