//! The checks of the tunnel's devices, and of the sysctls that apply to them.

use std::collections::BTreeSet;

use twinat_netlink::nft::IpVersion;
use twinat_netlink::route::Link;

use super::check::{Fault, Findings, Grade, shell_quoted};
use super::context::Context;
use super::samples::Sample;
use super::vpn::looks_like_a_tunnel;
use crate::dataplane::Sysctl;
use crate::text::few;

/// What every IPv4 host must take (RFC 791), and every IPv6 link must carry (RFC 8200).
const IPV4_MTU: u32 = 576;
const IPV6_MTU: u32 = 1280;
/// An IPv4 and a TCP header.
const HEADERS: u32 = 40;

pub fn tunnel(context: &Context<'_>) -> Findings {
    let mut findings = Findings::default();
    let carries = context.host.tunnels().any(|link| link.running);
    let grade = if carries && context.intent.missing_carrier(&context.network.links).is_none() {
        Grade::Warn
    } else {
        Grade::Fail
    };
    for pattern in context
        .intent
        .needed_tunnels()
        .filter(|pattern| !context.host.tunnels().any(|link| pattern.matches(&link.name)))
    {
        let mut devices: Vec<_> = context.network.links.iter().filter(|link| link.name != "lo").collect();
        let is_candidate = |link: &Link| looks_like_a_tunnel(link) && !context.intent.is_tunnel(&link.name);
        devices.sort_by_key(|link| !is_candidate(link));
        let remedy = match devices.first().filter(|link| is_candidate(link)) {
            Some(link) => format!(
                "if {0} is the VPN's device, give --tunnel {0}; otherwise start the VPN",
                shell_quoted(&link.name)
            ),
            None => "start the VPN, or name its device with --tunnel".into(),
        };
        let devices = few(devices.iter().map(|link| &link.name));
        findings.add(grade, format!("there is no device {pattern} among {devices}"), remedy);
    }
    for Link { name, up, .. } in context.host.tunnels().filter(|link| !link.running) {
        match up {
            true => findings.add(
                grade,
                format!("{name} has no carrier: no process is attached"),
                "start the VPN, and see its log",
            ),
            false => {
                findings.add(grade, format!("{name} is switched off"), format!("ip link set {} up", shell_quoted(name)))
            }
        }
    }
    findings.or_ok(format!("up: {}", few(context.host.tunnels().map(|link| &link.name))))
}

pub fn mtu(context: &Context<'_>) -> Findings {
    let intent = context.intent;
    let mut findings = Findings::default();
    let mut gateways = intent.peers.values().flat_map(|peer| peer.paths()).filter_map(|path| path.gateway);
    let needs_ipv6 = intent.has_ipv6() || gateways.any(|gateway| gateway.is_ipv6());
    let raise = |name| format!("set the MTU of {name} to {IPV6_MTU} or more on both ends, in OpenVPN with tun-mtu");
    for link @ &Link { ref name, mtu, .. } in context.host.tunnels() {
        if mtu < IPV4_MTU {
            findings
                .fail(format!("{name} has the MTU {mtu}, below the {IPV4_MTU} that IPv4 hosts count on"), raise(name));
        } else if mtu < IPV6_MTU && (needs_ipv6 || !has_ipv4(context, link)) {
            let detail = format!("{name} has the MTU {mtu}, and below {IPV6_MTU} the kernel turns IPv6 off on it");
            findings.add(if needs_ipv6 { Grade::Fail } else { Grade::Warn }, detail, raise(name));
        } else if let Some(mss) = intent.mss.filter(|&mss| u32::from(mss) + HEADERS > mtu) {
            let detail =
                format!("--mss {mss} allows packets larger than the MTU {mtu} of {name}, so large transfers may hang");
            findings.warn(detail, format!("give --mss {} or less, or leave it out", mtu - HEADERS));
        }
    }
    let list = few(context.host.tunnels().map(|link| format!("{} {}", link.name, link.mtu)));
    let mtus: BTreeSet<_> = context.host.tunnels().map(|link| link.mtu).collect();
    let may_move = intent.mutual().is_none_or(|mutual| mutual.shared_tunnels.len() > 1);
    // The devices behind a wildcard are stacked on each other, so their MTUs must differ.
    let are_stacked = intent.tunnels.iter().any(|tunnel| tunnel.is_wildcard());
    if let Some(&least) = mtus.first()
        && mtus.len() > 1
        && may_move
        && !are_stacked
        && intent.mss.is_none_or(|mss| u32::from(mss) + HEADERS > least)
    {
        let detail =
            format!("the MTUs differ ({list}), so a connection may stall when it moves to the narrower tunnel");
        findings
            .warn(detail, format!("give every tunnel the same MTU, or give --mss {}", least.saturating_sub(HEADERS)));
    }
    if mtus.is_empty() {
        return Findings::skipped("there is no tunnel device");
    }
    match intent.mss {
        Some(mss) => findings.or_ok(format!("{list}; TCP's segments are clamped to {mss}")),
        None => findings.or_ok(format!("{list}; TCP's segments are clamped to fit the route")),
    }
}

/// `faults` are those of [`forwarding_faults`].
pub fn forwarding(context: &Context<'_>, faults: &[Fault]) -> Findings {
    let site = context.intent.local();
    let mut findings = Findings::default();
    findings.extend(faults.iter().cloned());
    if !context.intent.is_outbound() {
        return findings.or_ok(format!("on: {}", few(context.intent.forwarded_versions().map(Sysctl::forwarding))));
    }
    // Canaries set their own TTL, so they do not show this.
    let ttl = Sysctl::default_ttl();
    if ttl.read().is_ok_and(|value| value == 1) {
        findings.fail(
            format!("{ttl} is 1, so the {} end cannot pass this host's packets on", context.callees()),
            format!("sysctl -w {ttl}=64"),
        );
    }
    findings.or_ok(match Sysctl::forwarding(IpVersion::V4).is_on() {
        true => format!("on, so other {} {}s can use this end too", site.name, site.host_noun),
        false => "off, which this host's own connections do not mind".into(),
    })
}

/// The sysctls that keep this end from forwarding: for its peers at a callee, and for the host of `--from` at a caller.
pub fn forwarding_faults<'a>(context: &Context<'a>, samples: &[Sample<'a>]) -> Vec<Fault> {
    let (versions, uplinks, effect): (Vec<_>, Vec<_>, _) = match context.request.from {
        _ if !context.intent.is_outbound() => (
            context.intent.forwarded_versions().collect(),
            samples.iter().filter_map(|sample| sample.uplink(context)).collect(),
            format!("reaches the {}", context.intent.local().name),
        ),
        Some(from) => (
            vec![IpVersion::of(from)],
            context.device_to(from).into_iter().collect(),
            format!("from {from} is passed on"),
        ),
        None => return Vec::new(),
    };
    forwarding_switched_off(context, &versions, uplinks, &effect)
}

/// The forwarding sysctls that are 0, for these IP versions, the tunnels and the `uplinks`. `effect` completes "nothing".
pub fn forwarding_switched_off<'a>(
    context: &Context<'a>,
    versions: &[IpVersion],
    uplinks: Vec<&'a Link>,
    effect: &str,
) -> Vec<Fault> {
    let fault = |sysctl: &Sysctl, effect: &str| {
        let remedy = format!("sysctl -w {}=1", shell_quoted(&sysctl.to_string()));
        Fault::new(Grade::Fail, format!("{sysctl} is 0, so nothing {effect}"), remedy)
    };
    let switched_off = versions.iter().copied().map(Sysctl::forwarding).filter(|sysctl| !sysctl.is_on());
    let mut faults: Vec<_> = switched_off.map(|sysctl| fault(&sysctl, effect)).collect();
    // IPv4 is forwarded only if the device that a packet comes in by allows it too.
    if versions.contains(&IpVersion::V4) && Sysctl::forwarding(IpVersion::V4).is_on() {
        for Link { name, .. } in context.host.tunnels().chain(uplinks) {
            let sysctl = Sysctl::ipv4_conf(name, "forwarding");
            if sysctl.read().is_ok_and(|value| value == 0) {
                faults.push(fault(&sysctl, &format!("from {name} is passed on")));
            }
        }
    }
    faults
}

pub fn rp_filter(context: &Context<'_>) -> Findings {
    let mut findings = Findings::default();
    let sysctls = |link: &Link| ["all", &link.name].map(|device| Sysctl::ipv4_conf(device, "rp_filter"));
    let mode = |link| sysctls(link).iter().filter_map(|sysctl| sysctl.read().ok()).max().unwrap_or(0);
    let far: Vec<_> = context.peer_ranges.iter().copied().filter(|range| range.addr().is_ipv4()).take(16).collect();
    // On a device with no IPv4 address, the loose filter drops all that the strict one does.
    for link in context.host.tunnels().filter(|link| mode(link) == 1 || mode(link) > 1 && !has_ipv4(context, link)) {
        let (name, mode) = (&link.name, mode(link));
        let set = sysctls(link).into_iter().filter(Sysctl::is_on);
        let remedy = format!(
            "sysctl -w {}",
            set.map(|sysctl| format!("{}=0", shell_quoted(&sysctl.to_string()))).collect::<Vec<_>>().join(" ")
        );
        if has_alternatives(context, link) {
            let detail = format!(
                "rp_filter is {mode} on {name}, so it drops what comes while the route leads over another tunnel"
            );
            findings.warn(detail, remedy);
        } else if !context.has_host_routes()
            && let Some(range) =
                far.iter().find(|&&range| context.device_to(context.sample_address(range)) != Some(link))
        {
            let detail = format!(
                "rp_filter is {mode} on {name} and {range} is not routed over it, so packets from there are dropped"
            );
            findings.fail(detail, format!("{remedy}  # or route {range} over {name}"));
        }
    }
    match few(context.host.tunnels().map(|link| format!("{} on {}", mode(link), link.name))) {
        modes if modes.is_empty() => Findings::skipped("there is no tunnel device"),
        modes => findings.or_ok(format!("{modes}, which drops nothing from the other end")),
    }
}

/// Whether what comes by this tunnel may be answered by another.
fn has_alternatives(context: &Context<'_>, link: &Link) -> bool {
    let Some(mutual) = context.intent.mutual() else { return context.host.tunnels().count() > 1 };
    let is_shared = |link: &Link| mutual.shared_tunnels.iter().any(|device| device.matches(&link.name));
    is_shared(link) && context.host.tunnels().filter(|link| is_shared(link)).count() > 1
}

fn has_ipv4(context: &Context<'_>, link: &Link) -> bool {
    context.network.addresses.iter().any(|address| address.link == link.index && address.net.addr().is_ipv4())
}
