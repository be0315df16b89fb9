//! `doctor --from`: whether this end would pass on another host's connections.
//!
//! No packet is sent in that host's name, because the answers would go to the host. The kernel's route lookups and the
//! model of the rules judge the hop through this end, and the canaries the rest of the way.

use std::net::IpAddr;

use twinat_netlink::nft::IpVersion;

use super::check::{Fault, Findings};
use super::context::Context;
use crate::text::few;

/// `faults` are those that the other checks have found on this host's way.
pub fn from<'a>(context: &Context<'_>, host: IpAddr, faults: impl Iterator<Item = &'a Fault>) -> Findings {
    let intent = context.intent;
    let mut findings = Findings::default();
    if intent.is_outbound() && context.is_own(host) {
        findings.fail(format!("{host} is this host, whose connections are not forwarded"), "leave out --from");
        return findings;
    }
    let Some((site, real)) = context.caller_at(host) else {
        findings.fail(
            format!("{host} is in none of the {}'s ranges, so its connections are dropped", context.callers()),
            format!("add its range to {}, on both ends", few(intent.callers().map(|site| site.range_flags()))),
        );
        return findings;
    };
    let destinations = intent.callees().flat_map(|callee| intent.ranges_in_tunnel(callee));
    let destinations = few(destinations.filter(|range| IpVersion::of(range.addr()) == IpVersion::of(real)));
    if destinations.is_empty() {
        findings.fail(
            format!("the {} has no range in the IP version of {host}", context.callees()),
            "give the host's other address",
        );
    }
    findings.extend(faults.cloned());
    let alias = context.classifier.in_tunnel(site, real);
    let summary = format!("this end passes on what {real} sends, as {alias} in the tunnel");
    match intent.is_outbound() {
        true => findings.or_ok(format!("{summary}; that host must route {destinations} to this one")),
        false => findings.or_ok(summary),
    }
}
