//! What the checks know of this gateway and of the other sites.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use nat_core::{Policy, Site, SiteId, SitePlan};
use nix::libc::{IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_TCP};
use twinat_netlink::route::Link;

use crate::doctor::check::shell_quoted;
use crate::doctor::context::Context;
use crate::doctor::vpn::Vpn;
use crate::intent::Mutual;
use crate::text::few;

pub struct Gateway<'a> {
    pub context: &'a Context<'a>,
    pub mutual: &'a Mutual,
    pub plan: &'a SitePlan,
    pub id: SiteId,
    pub site: &'a Site,
    /// The sites whose traffic passes here: the partners, or at the hub all others.
    pub others: BTreeSet<SiteId>,
}

/// A host of some site. It prints as `allow` and `--target` name it.
#[derive(Clone, Copy)]
pub struct SiteHost<'a> {
    pub id: SiteId,
    pub site: &'a Site,
    pub real: IpAddr,
    pub in_tunnel: IpAddr,
}

impl<'a> Gateway<'a> {
    pub fn new(context: &'a Context<'a>, mutual: &'a Mutual) -> Self {
        let (plan, id) = (&*mutual.plan, context.intent.local);
        let others = match plan.hub() == Some(id) {
            true => (0..plan.sites().len()).map(SiteId).filter(|&other| other != id).collect(),
            false => plan.partners(id),
        };
        Gateway { context, mutual, plan, id, site: plan.site(id), others }
    }

    /// The host that has this address in the tunnel.
    pub fn locate(&self, in_tunnel: IpAddr) -> Option<SiteHost<'a>> {
        let (id, _) = self.plan.locate(in_tunnel)?;
        let site = self.plan.site(id);
        Some(SiteHost { id, site, real: site.to_real(in_tunnel)?, in_tunnel })
    }

    /// The host that an address means at this gateway: a real address is this site's own.
    pub fn host(&self, address: IpAddr) -> Option<SiteHost<'a>> {
        self.locate(self.site.to_tunnel(address).unwrap_or(address))
    }

    /// The devices that may lead to a site, of those that exist. The preferred one comes first.
    pub fn tunnels_to(&self, site: SiteId) -> impl Iterator<Item = &'a Link> + use<'a> {
        let dedicated = self.mutual.dedicated_tunnels.get(&site).map(std::slice::from_ref);
        let network = self.context.network;
        dedicated.unwrap_or(&self.mutual.shared_tunnels).iter().filter_map(|device| network.link_named(device.stem()))
    }

    /// The device that a site should be routed into.
    pub fn tunnel_to(&self, site: SiteId) -> Option<&'a Link> {
        self.tunnels_to(site).find(|link| link.up)
    }

    pub fn names(&self, sites: impl IntoIterator<Item = SiteId>) -> String {
        few(sites.into_iter().map(|id| &self.plan.site(id).name))
    }

    /// `None` if `allow` lets the caller open a TCP connection to that port, or without a port ping. Otherwise it is the
    /// advice to add a rule that would.
    pub fn missing_rule(&self, caller: SiteHost<'_>, callee: SiteHost<'_>, port: Option<u16>) -> Option<String> {
        let (protocol, service) = match port {
            Some(port) => (IPPROTO_TCP, format!("tcp/{port}")),
            None if callee.real.is_ipv6() => (IPPROTO_ICMPV6, "icmp".into()),
            None => (IPPROTO_ICMP, "icmp".into()),
        };
        let policy = Policy::new(self.plan.permits().iter().cloned());
        let is_allowed = policy.allows(caller.in_tunnel, callee.in_tunnel, protocol as u8, port.unwrap_or(0));
        (!is_allowed).then(|| {
            format!("to allow it, add to `allow` at every site: - {{from: \"{caller}\", to: \"{callee}\", ports: [{service}]}}")
        })
    }

    /// What to check in the VPN when packets to these sites go into `tunnel`, and nothing comes back.
    pub fn vpn_advice(&self, tunnel: &Link, sites: &[SiteId]) -> String {
        let (names, device) = (self.names(sites.iter().copied()), shell_quoted(&tunnel.name));
        // Where this gateway translates for a site, the VPN carries that site's real addresses.
        let networks = sites.iter().flat_map(|id| {
            let site = self.plan.site(*id);
            let is_translated_here = !site.has_agent && self.mutual.dedicated_tunnels.contains_key(id);
            site.networks.iter().map(move |network| if is_translated_here { network.real } else { network.in_tunnel() })
        });
        let (theirs, ours) = (few(networks), few(self.site.networks.iter().map(|network| network.in_tunnel())));
        let plan = |site: &Site, format| format!("`twinat plan --config FILE --site {} -o {format}`", site.name);
        match (Vpn::behind(tunnel), self.plan.hub()) {
            (Vpn::OpenVpnTun, Some(hub)) if hub == self.id => format!(
                "check that OpenVPN's client at {names} is connected, with the site's name as its certificate's CN, and has an iroute for {theirs} ({})",
                plan(self.site, "openvpn")
            ),
            (Vpn::OpenVpnTun, hub) => format!(
                "check that OpenVPN is connected, that each client's certificate has its site's name as the CN, and that the server has an iroute for each client's part of {ours} and {theirs} ({})",
                hub.map_or("`twinat plan --config FILE --site SERVER -o openvpn`".into(), |hub| plan(
                    self.plan.site(hub),
                    "openvpn"
                ))
            ),
            (Vpn::WireGuard, _) => format!(
                "check that `wg show {device}` has a recent handshake, and that AllowedIPs holds {theirs} here and {ours} at {names} ({})",
                plan(self.site, "wireguard")
            ),
            (Vpn::Other, _) => {
                format!("check that the VPN behind {device} is connected, and carries {theirs} and {ours}")
            }
        }
    }
}

impl fmt::Display for SiteHost<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.site.name, self.real)
    }
}
