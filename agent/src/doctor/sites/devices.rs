//! The checks `tunnel` and `forwarding`.

use std::collections::BTreeSet;

use twinat_netlink::nft::IpVersion;

use super::gateway::Gateway;
use crate::dataplane::Sysctl;
use crate::doctor::check::{Fault, Findings};
use crate::doctor::devices;
use crate::text::few;

/// A device that is down is a failure if some site has no other.
pub fn tunnel(gateway: &Gateway<'_>) -> Findings {
    let mut findings = devices::tunnel(gateway.context);
    let is_cut_off = |&site: &_| !gateway.tunnels_to(site).any(|link| link.running);
    let cut_off = gateway.names(gateway.others.iter().copied().filter(is_cut_off));
    if !cut_off.is_empty() {
        findings.escalate();
        findings.note(format!("so no device leads to {cut_off}"));
    }
    findings
}

pub fn forwarding(gateway: &Gateway<'_>) -> Findings {
    let mut findings = Findings::default();
    findings.extend(forwarding_faults(gateway));
    findings.or_ok(format!("on: {}", few(gateway.context.intent.forwarded_versions().map(Sysctl::forwarding))))
}

pub fn forwarding_faults(gateway: &Gateway<'_>) -> Vec<Fault> {
    let context = gateway.context;
    let versions: Vec<IpVersion> = context.intent.forwarded_versions().collect();
    let hosts = gateway.site.networks.iter().map(|network| context.sample_address(network.real));
    let mut seen = BTreeSet::new();
    let lans = hosts.filter_map(|host| context.device_to(host)).filter(|link| seen.insert(link.index));
    devices::forwarding_switched_off(context, &versions, lans.collect(), "is passed on between the sites")
}
