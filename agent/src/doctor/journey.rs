//! Sample connections, as each netfilter hook at this end would see them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use nat_core::{Class, Side};

use super::End;
use super::devices::is_on;
use crate::config::{DevicePattern, Proxy, Settings};
use crate::desired::HookPoint::{self, Forward, Input, Output, Postrouting, Prerouting};
use crate::desired::own_seed_addresses;
use crate::firewall::Packet;
use crate::kernel::Rtnl;
use crate::kernel::sysctl::Sysctl;
use crate::network::{Link, LinkIndex, Network};

/// No more ranges of one class are tried.
const MAX_RANGES: usize = 16;
const CLIENT_PORT: u16 = 40_000;
/// What a control plane dials: kubelets on nodes, and webhooks elsewhere.
const KUBELET_PORT: u16 = 10_250;
const HTTPS_PORT: u16 = 443;

/// One connection through one tunnel: its first packet and the answer, hook by hook.
pub struct Journey<'a> {
    /// The real address and port.
    pub target: SocketAddr,
    /// The device towards this end's own cluster.
    pub uplink: Option<&'a Link>,
    pub stages: Vec<Stage<'a>>,
}

/// A packet at one hook, before and after that hook's NAT.
pub struct Stage<'a> {
    pub point: HookPoint,
    pub before: Packet<'a>,
    pub after: Packet<'a>,
    /// Only other seed pods' connections pass here, and there may be none.
    pub optional: bool,
}

/// A source and a destination.
type Pair = (SocketAddr, SocketAddr);

/// A connection to each of the shoot's ranges, and to `target`.
pub fn journeys<'a>(end: &'a End<'_>, rtnl: &mut Rtnl, target: Option<SocketAddr>) -> Vec<Journey<'a>> {
    let samples = [Class::ShootNodes, Class::ShootPods, Class::ShootServices].into_iter().flat_map(|class| {
        let ranges = end.settings.plan.ranges().iter().filter(move |range| range.class == class).take(MAX_RANGES);
        let port = if class == Class::ShootNodes { KUBELET_PORT } else { HTTPS_PORT };
        ranges.map(move |range| SocketAddr::new(host_in(range.cidr, &end.network), port))
    });
    let target = target.and_then(|target| Some(SocketAddr::new(end.shoot_address(target.ip())?, target.port())));
    let mut journeys = Vec::new();
    for target in target.into_iter().chain(samples) {
        let route = rtnl.route_to(target.ip()).ok();
        let uplink = route.and_then(|route| end.network.link(route.way()?.link));
        let own = route.and_then(|route| route.source);
        for tunnel in &end.stand_ins {
            let stages = match end.settings.side {
                Side::Seed => at_seed(end, target, tunnel, uplink, own),
                Side::Shoot => at_shoot(end, target, tunnel, uplink, own),
            };
            journeys.push(Journey { target, uplink, stages });
        }
    }
    journeys
}

/// The tunnel devices, or ones of the same names while they are gone.
pub fn stand_ins(settings: &Settings, network: &Network) -> Vec<Link> {
    let stand_in = |pattern: &DevicePattern| {
        let newest = network.links.iter().rfind(|link| pattern.matches(&link.name));
        newest.cloned().unwrap_or(Link { name: pattern.stem().into(), index: LinkIndex(u32::MAX), ..Link::default() })
    };
    settings.tunnels.iter().map(stand_in).collect()
}

/// An address early in the range that is not this host's.
pub fn host_in(range: IpNet, network: &Network) -> IpAddr {
    let at = |offset: u32| match range.network() {
        IpAddr::V4(first) => IpAddr::from(Ipv4Addr::from_bits(first.to_bits() | offset)),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() | u128::from(offset)).into(),
    };
    let is_other = |address: &IpAddr| range.contains(address) && network.local_addresses().all(|own| own != *address);
    (1..=4).map(at).find(is_other).unwrap_or(range.network())
}

fn at_seed<'a>(
    end: &End<'_>,
    target: SocketAddr,
    tunnel: &'a Link,
    uplink: Option<&'a Link>,
    routed_source: Option<IpAddr>,
) -> Vec<Stage<'a>> {
    let own = own_seed_addresses(end.settings, &end.network).into_iter().find(|own| own.is_ipv6() == target.is_ipv6());
    let source = SocketAddr::new(routed_source.or(own).unwrap_or(seed_pod(end, target)), CLIENT_PORT);
    let (real, wire) = ((source, target), in_tunnel(end, (source, target)));
    let half = (source, wire.1);
    let tunnel = Some(tunnel);
    // The output hook knows the device that the real address was routed to.
    let mut stages = vec![
        Stage::request(Output, (None, uplink), real, half),
        Stage::request(Postrouting, (None, tunnel), half, wire),
        Stage::reply(Prerouting, (tunnel, None), wire, half),
        Stage::reply(Input, (tunnel, None), half, real),
    ];
    if is_on(&Sysctl::forwarding(target.is_ipv6())) {
        let forwarded = [
            Stage::request(Forward, (uplink, tunnel), half, half),
            Stage::reply(Forward, (tunnel, uplink), half, half),
        ];
        stages.extend(forwarded.map(|stage| Stage { optional: true, ..stage }));
    }
    for (index, stage) in stages.iter_mut().enumerate() {
        for packet in [&mut stage.before, &mut stage.after] {
            packet.translated = real.1 != wire.1 && (index > 0 || packet.destination == wire.1) && !stage.optional;
            match end.settings.proxy.first().filter(|_| index < 2) {
                Some(&Proxy::Gid(gid)) => packet.gid = Some(gid),
                Some(&Proxy::Uid(uid)) => packet.uid = Some(uid),
                _ => {}
            }
        }
    }
    stages
}

fn at_shoot<'a>(
    end: &End<'_>,
    target: SocketAddr,
    tunnel: &'a Link,
    uplink: Option<&'a Link>,
    routed_source: Option<IpAddr>,
) -> Vec<Stage<'a>> {
    let wire = in_tunnel(end, (SocketAddr::new(seed_pod(end, target), CLIENT_PORT), target));
    let half = (wire.0, target);
    let masked = (SocketAddr::new(routed_source.unwrap_or(wire.0.ip()), CLIENT_PORT), target);
    let tunnel = Some(tunnel);
    let mut stages = vec![
        Stage::request(Prerouting, (tunnel, None), wire, half),
        Stage::request(Forward, (tunnel, uplink), half, half),
        Stage::request(Postrouting, (tunnel, uplink), half, masked),
        Stage::reply(Prerouting, (uplink, None), masked, half),
        Stage::reply(Forward, (uplink, tunnel), half, half),
        Stage::reply(Postrouting, (uplink, tunnel), half, wire),
    ];
    for stage in &mut stages {
        (stage.before.translated, stage.after.translated) = (wire != half, wire != half);
    }
    stages[0].before.translated = false;
    stages
}

fn seed_pod(end: &End<'_>, like: SocketAddr) -> IpAddr {
    let mut pods = end.settings.plan.ranges().iter().filter(|range| range.class == Class::SeedPods);
    let range = pods.find(|range| range.cidr.addr().is_ipv6() == like.is_ipv6());
    let nobody = if like.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    range.map_or(nobody, |range| host_in(range.cidr, &end.network))
}

fn in_tunnel(end: &End<'_>, (source, destination): Pair) -> Pair {
    let alias = |side, real: SocketAddr| SocketAddr::new(end.alias(side, real.ip()), real.port());
    (alias(Side::Seed, source), alias(Side::Shoot, destination))
}

impl<'a> Stage<'a> {
    /// NAT chains all run at the standard priority. Their own only orders them among themselves.
    pub fn seen_at(&self, priority: i32) -> &Packet<'a> {
        let nat = if matches!(self.point, Prerouting | Output) { -100 } else { 100 };
        if priority <= nat { &self.before } else { &self.after }
    }

    fn request(
        point: HookPoint,
        (input, output): (Option<&'a Link>, Option<&'a Link>),
        before: Pair,
        after: Pair,
    ) -> Self {
        let packet = |(source, destination)| Packet {
            source,
            destination,
            input,
            output,
            is_reply: false,
            translated: false,
            uid: None,
            gid: None,
        };
        Stage { point, before: packet(before), after: packet(after), optional: false }
    }

    /// The pairs are those of the request, and are turned round.
    fn reply(point: HookPoint, devices: (Option<&'a Link>, Option<&'a Link>), before: Pair, after: Pair) -> Self {
        let mut stage = Stage::request(point, devices, (before.1, before.0), (after.1, after.0));
        (stage.before.is_reply, stage.after.is_reply) = (true, true);
        stage
    }
}
