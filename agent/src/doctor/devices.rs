//! The checks of the tunnel's devices, and of the sysctls that apply to them.

use std::collections::BTreeSet;

use nat_core::{Side, Topology};

use super::Grade;
use super::check::quoted;
use super::journey::{Journey, host_in};
use super::routes::far_ranges;
use super::{End, Findings};
use crate::kernel::Rtnl;
use crate::kernel::sysctl::Sysctl;
use crate::network::Link;
use crate::text::few;

/// What every IPv4 host must take (RFC 791), and every IPv6 link must carry (RFC 8200).
const IPV4_MTU: u32 = 576;
const IPV6_MTU: u32 = 1280;
/// An IPv4 and a TCP header.
const HEADERS: u32 = 40;

pub fn tunnel(end: &End<'_>) -> Findings {
    let mut findings = Findings::default();
    let grade = if end.tunnels().any(|link| link.running) { Grade::Warn } else { Grade::Fail };
    for pattern in end.settings.tunnels.iter().filter(|pattern| !end.tunnels().any(|link| pattern.matches(&link.name)))
    {
        let devices = few(end.network.links.iter().map(|link| &link.name).filter(|&name| name != "lo"));
        findings.add(
            grade,
            format!("there is no device {pattern} among {devices}"),
            "start the VPN, or name its device with --tunnel",
        );
    }
    for Link { name, up, .. } in end.tunnels().filter(|link| !link.running) {
        match up {
            true => findings.add(
                grade,
                format!("{name} has no carrier: no process is attached"),
                "start the VPN, and see its log",
            ),
            false => findings.add(grade, format!("{name} is switched off"), format!("ip link set {} up", quoted(name))),
        }
    }
    findings.or(format!("up: {}", few(end.tunnels().map(|link| &link.name))))
}

pub fn mtu(end: &End<'_>) -> Findings {
    let (settings, mut findings) = (end.settings, Findings::default());
    let needs_ipv6 = settings.plan.ranges().iter().any(|range| range.cidr.addr().is_ipv6())
        || settings.paths.iter().any(|path| path.next_hop.is_some_and(|next_hop| next_hop.is_ipv6()));
    let raise = |name| format!("set the MTU of {name} to {IPV6_MTU} or more on both ends, in OpenVPN with tun-mtu");
    for link @ &Link { ref name, mtu, .. } in end.tunnels() {
        if mtu < IPV4_MTU {
            findings
                .fail(format!("{name} has the MTU {mtu}, below the {IPV4_MTU} that IPv4 hosts count on"), raise(name));
        } else if mtu < IPV6_MTU && (needs_ipv6 || !has_ipv4(end, link)) {
            let detail = format!("{name} has the MTU {mtu}, and below {IPV6_MTU} the kernel turns IPv6 off on it");
            findings.add(if needs_ipv6 { Grade::Fail } else { Grade::Warn }, detail, raise(name));
        } else if let Some(mss) = settings.mss.filter(|&mss| u32::from(mss) + HEADERS > mtu) {
            let detail =
                format!("--mss {mss} allows packets larger than the MTU {mtu} of {name}, so large transfers may hang");
            findings.warn(detail, format!("give --mss {} or less, or leave it out", mtu - HEADERS));
        }
    }
    let list = few(end.tunnels().map(|link| format!("{} {}", link.name, link.mtu)));
    // The devices behind a wildcard are stacked on each other, and so differ by right.
    let mtus: BTreeSet<_> = end.tunnels().map(|link| link.mtu).collect();
    if let Some(least) =
        mtus.first().filter(|&&least| mtus.len() > 1 && settings.mss.is_none_or(|mss| u32::from(mss) + HEADERS > least))
        && !settings.tunnels.iter().any(|tunnel| tunnel.is_wildcard())
    {
        let detail =
            format!("the MTUs differ ({list}), so a connection may stall when it moves to the narrower tunnel");
        findings
            .warn(detail, format!("give every tunnel the same MTU, or give --mss {}", least.saturating_sub(HEADERS)));
    }
    match settings.mss {
        _ if mtus.is_empty() => Findings::skipped("there is no tunnel device"),
        Some(mss) => findings.or(format!("{list}; TCP's segments are clamped to {mss}")),
        None => findings.or(format!("{list}; TCP's segments are clamped to fit the route")),
    }
}

pub fn forwarding(end: &End<'_>, journeys: &[Journey<'_>]) -> Findings {
    if end.settings.side == Side::Seed {
        return Findings::fine(match is_on(&Sysctl::forwarding(false)) {
            true => "on, so other seed pods can use this end too",
            false => "off, which this host's own connections do not mind",
        });
    }
    let (mut findings, mut needed) = (Findings::default(), Vec::new());
    for ipv6 in [false, true] {
        let mut ranges = end.settings.plan.ranges().iter().filter(|range| range.class.side() == Side::Shoot);
        needed.extend(ranges.any(|range| range.cidr.addr().is_ipv6() == ipv6).then(|| Sysctl::forwarding(ipv6)));
    }
    for sysctl in needed.iter().filter(|sysctl| !is_on(sysctl)) {
        findings.fail(
            format!("{sysctl} is 0, so nothing reaches the shoot"),
            format!("sysctl -w {}=1", quoted(&sysctl.to_string())),
        );
    }
    // For IPv4 the device that a packet comes in by has the last word.
    if needed.contains(&Sysctl::forwarding(false)) && is_on(&Sysctl::forwarding(false)) {
        for Link { name, .. } in end.tunnels().chain(journeys.iter().filter_map(|journey| journey.uplink)) {
            let sysctl = Sysctl::ipv4_conf(name, "forwarding");
            if sysctl.read().is_ok_and(|value| value == 0) {
                findings.fail(
                    format!("{sysctl} is 0, so nothing from {name} is passed on"),
                    format!("sysctl -w {}=1", quoted(&sysctl.to_string())),
                );
            }
        }
    }
    findings.or(format!("on: {}", few(needed)))
}

pub fn rp_filter(end: &End<'_>, rtnl: &mut Rtnl) -> Findings {
    let mut findings = Findings::default();
    let sysctls = |link: &Link| ["all", &link.name].map(|device| Sysctl::ipv4_conf(device, "rp_filter"));
    let mode = |link| sysctls(link).iter().filter_map(|sysctl| sysctl.read().ok()).max().unwrap_or(0);
    let far: Vec<_> = far_ranges(end).into_iter().filter(|range| range.addr().is_ipv4()).take(16).collect();
    // On a device with no IPv4 address, the loose filter drops all that the strict one does.
    for link in end.tunnels().filter(|link| mode(link) == 1 || mode(link) > 1 && !has_ipv4(end, link)) {
        let (name, mode) = (&link.name, mode(link));
        let set = sysctls(link).into_iter().filter(|sysctl| sysctl.read().is_ok_and(|value| value != 0));
        let remedy = format!(
            "sysctl -w {}",
            set.map(|sysctl| format!("{}=0", quoted(&sysctl.to_string()))).collect::<Vec<_>>().join(" ")
        );
        if end.tunnels().count() > 1 {
            let detail = format!(
                "rp_filter is {mode} on {name}, so it drops what comes while the route leads over another tunnel"
            );
            findings.warn(detail, remedy);
        } else if (end.settings.side, end.settings.topology) != (Side::Shoot, Topology::Ha)
            && let Some(range) = far.iter().find(|&&range| end.way_to(rtnl, host_in(range, &end.network)) != Some(link))
        {
            let detail = format!(
                "rp_filter is {mode} on {name} and {range} is not routed over it, so packets from there are dropped"
            );
            findings.fail(detail, format!("route {range} over {name}, or {remedy}"));
        }
    }
    match few(end.tunnels().map(|link| format!("{} on {}", mode(link), link.name))) {
        modes if modes.is_empty() => Findings::skipped("there is no tunnel device"),
        modes => findings.or(format!("{modes}, which drops nothing from the other end")),
    }
}

pub fn is_on(sysctl: &Sysctl) -> bool {
    sysctl.read().is_ok_and(|value| value != 0)
}

fn has_ipv4(end: &End<'_>, link: &Link) -> bool {
    end.network.addresses.iter().any(|address| address.link == link.index && address.net.addr().is_ipv4())
}
