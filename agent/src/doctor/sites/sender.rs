//! `doctor --from`: whether `allow` and this gateway would let another host's connections through.
//!
//! No packet is sent in that host's name, because the answers would go to the host.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::gateway::{Gateway, SiteHost};
use super::{devices, firewall, passages, routes};
use crate::dataplane::firewall::Firewalls;
use crate::doctor::check::Findings;
use crate::text::few;

/// `address` is a real one of this site, or one that another site has in the tunnel.
pub fn from<'a>(gateway: &Gateway<'a>, firewalls: Option<&'a Firewalls>, address: IpAddr) -> Findings {
    let (context, name, mut findings) = (gateway.context, &gateway.site.name, Findings::default());
    if context.is_own(address) {
        findings.fail(format!("{address} is this host, whose connections are not forwarded"), "leave out --from");
        return findings;
    }
    let Some(caller) = gateway.host(address) else {
        findings.fail(
            format!("{address} is in none of the networks of {name}, so its connections are dropped"),
            format!("add its network to sites.{name}.networks, at every site"),
        );
        return findings;
    };
    let target = context.request.target.and_then(|target| Some((gateway.locate(target.address)?, target.port)));
    let (callees, passages) = match target {
        Some((callee, _)) if callee.id == caller.id || callee.real.is_ipv6() != caller.real.is_ipv6() => {
            let remedy = "give two hosts of different sites, in one IP version";
            findings.fail(format!("no connection from {caller} to {callee} crosses a tunnel"), remedy);
            return findings;
        }
        Some((callee, port)) => {
            if let Some(rule) = gateway.missing_rule(caller, callee, port) {
                findings.fail(format!("no rule of `allow` lets {caller} dial {callee}"), rule);
            }
            (vec![callee], passages::requested(gateway, caller, callee, port).into_iter().collect())
        }
        None => (callees(gateway, caller), passages::of_host(gateway, caller)),
    };
    if callees.is_empty() {
        let other = gateway.plan.sites().iter().find(|site| site.name != caller.site.name).unwrap_or(caller.site);
        findings.fail(
            format!("no rule of `allow` lets {caller} dial another site"),
            format!("add to `allow` at every site a rule such as: - {{from: \"{caller}\", to: \"{}\"}}", other.name),
        );
    }

    findings.extend(devices::forwarding_faults(gateway));
    let cut_off: BTreeSet<_> = callees.iter().chain([&caller]).map(|host| host.id).collect();
    let cut_off =
        gateway.names(cut_off.into_iter().filter(|&site| site != gateway.id && gateway.tunnel_to(site).is_none()));
    if !cut_off.is_empty() {
        findings.fail(format!("no device leads to {cut_off}"), "see the check tunnel");
    }
    let both_ways = callees.iter().flat_map(|&callee| [(caller, callee), (callee, caller)]);
    findings.extend(both_ways.filter_map(|(sender, to)| routes::judge(gateway, Some(sender), to)));
    if let Some(faults) = firewalls.map(|firewalls| firewall::faults(gateway, firewalls, &passages)) {
        findings.extend(faults.drops.into_iter().chain(faults.nat));
    }

    let sites = gateway.names(callees.iter().map(|callee| callee.id).collect::<BTreeSet<_>>());
    let whom = target.map_or(sites, |(callee, _)| callee.to_string());
    let summary = format!("{caller} may dial {whom}, as {} in the tunnel", caller.in_tunnel);
    let networks = callees.iter().filter_map(|callee| gateway.plan.locate(callee.in_tunnel));
    let networks: BTreeSet<_> = networks.map(|(_, network)| network.in_tunnel()).collect();
    match caller.id == gateway.id {
        true => findings.or_ok(format!("{summary}; that host must route {} to this one", few(networks))),
        false => findings.or_ok(summary),
    }
}

/// A host in each network of another site that `allow` lets the caller dial.
fn callees<'a>(gateway: &Gateway<'a>, caller: SiteHost<'_>) -> Vec<SiteHost<'a>> {
    let permits = gateway.plan.permits().iter().filter(|permit| passages::is_among(&permit.from, caller));
    let nets: BTreeSet<_> = permits.flat_map(|permit| permit.to.iter().copied()).collect();
    let hosts = nets.into_iter().filter_map(|net| gateway.locate(gateway.context.sample_address(net)));
    hosts.filter(|host| host.id != caller.id && host.real.is_ipv6() == caller.real.is_ipv6()).collect()
}
