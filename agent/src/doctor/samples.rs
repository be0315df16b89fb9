//! Sample connections, as each netfilter hook at this end would see them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nat_core::SiteId;
use twinat_netlink::nft::HookPoint::{self, Forward, Input, Output, Postrouting, Prerouting};
use twinat_netlink::nft::{IpVersion, Sender};
use twinat_netlink::route::{Link, Rtnl};

use super::context::Context;
use crate::dataplane::Sysctl;
use crate::dataplane::firewall::Packet;
use crate::intent::{Access, Proxy};

/// No more ranges of one class are tried.
const MAX_RANGES: usize = 16;
const CLIENT_PORT: u16 = 40_000;
/// The priorities at which all NAT chains run. Their own only orders them among themselves.
const DNAT_PRIORITY: i32 = -100;
const SNAT_PRIORITY: i32 = 100;

/// One connection through one tunnel: its first packet and the answer, hook by hook.
pub struct SampleConnection<'a> {
    /// The real address and port.
    pub target: SocketAddr,
    /// The device towards this end's own site.
    pub uplink: Option<&'a Link>,
    pub stages: Vec<Stage<'a>>,
}

/// A packet at one hook, before and after that hook's NAT.
pub struct Stage<'a> {
    pub point: HookPoint,
    pub before: Packet<'a>,
    pub after: Packet<'a>,
    /// Only other local hosts' connections pass here, and there may be none.
    pub optional: bool,
}

/// What is known of a sample connection before it is followed through the hooks.
struct Setup<'a> {
    callee: SiteId,
    target: SocketAddr,
    tunnel: &'a Link,
    uplink: Option<&'a Link>,
    /// The source address that the route to `target` prefers.
    routed_source: Option<IpAddr>,
}

/// The addresses of a connection's first packet.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Addresses {
    source: SocketAddr,
    destination: SocketAddr,
}

/// A connection to `target`, and one to each of the callees' ranges.
pub fn connections<'a>(
    context: &'a Context<'_>,
    rtnl: &mut Rtnl,
    target: Option<SocketAddr>,
) -> Vec<SampleConnection<'a>> {
    let mut targets = Vec::new();
    if let Some(target) = target
        && let Some((callee, real)) = context.callee_at(target.ip())
    {
        targets.push((callee, SocketAddr::new(real, target.port())));
    }
    for site in context.intent.callees() {
        for class in site.classes_by_name() {
            let addresses = class.ranges.iter().take(MAX_RANGES).map(|&range| context.sample_address(range));
            targets.extend(addresses.map(|address| (site.id, SocketAddr::new(address, class.typical_port))));
        }
    }

    let mut samples = Vec::new();
    for (callee, target) in targets {
        let route = rtnl.route_to(target.ip()).ok();
        let uplink = route.and_then(|route| context.network.link(route.next_hop()?.link));
        for tunnel in &context.sample_tunnels {
            let setup = Setup { callee, target, tunnel, uplink, routed_source: route.and_then(|route| route.source) };
            let stages = match &context.intent.access {
                Access::Outbound { proxy } => outbound(context, proxy, &setup),
                Access::Inbound => inbound(context, &setup),
            };
            samples.push(SampleConnection { target, uplink, stages });
        }
    }
    samples
}

/// The proxy dials the real address.
fn outbound<'a>(context: &Context<'_>, proxy: &Proxy, setup: &Setup<'a>) -> Vec<Stage<'a>> {
    let &Setup { target, uplink, .. } = setup;
    let tunnel = Some(setup.tunnel);
    let own = context.host.caller_addresses().into_iter().find(|own| own.is_ipv6() == target.is_ipv6());
    let (caller, any_host) = sample_caller(context, target);
    let dialled = Addresses {
        source: SocketAddr::new(setup.routed_source.or(own).unwrap_or(any_host), CLIENT_PORT),
        destination: target,
    };
    let in_tunnel = dialled.in_tunnel(context, caller, setup.callee);
    let after_dnat = Addresses { destination: in_tunnel.destination, ..dialled };

    let mut stages = vec![
        // The output hook still knows the device that the real address was routed to.
        Stage::request(Output, None, uplink, dialled, after_dnat),
        Stage::request(Postrouting, None, tunnel, after_dnat, in_tunnel),
        Stage::reply(Prerouting, tunnel, None, in_tunnel, after_dnat),
        Stage::reply(Input, tunnel, None, after_dnat, dialled),
    ];
    mark_translated(&mut stages, dialled != after_dnat);
    let requests =
        stages.iter_mut().flat_map(|stage| [&mut stage.before, &mut stage.after]).filter(|packet| !packet.is_reply);
    for packet in requests {
        match proxy.senders.first() {
            Some(&Sender::Gid(gid)) => packet.gid = Some(gid),
            Some(&Sender::Uid(uid)) => packet.uid = Some(uid),
            Some(Sender::Mark(_)) | None => {}
        }
    }
    // Other local hosts dial the alias.
    if Sysctl::forwarding(IpVersion::of(target.ip())).is_on() {
        let forwarded = [
            Stage::request(Forward, uplink, tunnel, after_dnat, after_dnat),
            Stage::reply(Forward, tunnel, uplink, after_dnat, after_dnat),
        ];
        stages.extend(forwarded.map(|stage| Stage { optional: true, ..stage }));
    }
    stages
}

/// A peer's connection comes out of the tunnel, and is forwarded.
fn inbound<'a>(context: &Context<'_>, setup: &Setup<'a>) -> Vec<Stage<'a>> {
    let &Setup { target, uplink, .. } = setup;
    let tunnel = Some(setup.tunnel);
    let (caller, client) = sample_caller(context, target);
    let dialled = Addresses { source: SocketAddr::new(client, CLIENT_PORT), destination: target };
    let in_tunnel = dialled.in_tunnel(context, caller, setup.callee);
    let after_dnat = Addresses { destination: target, ..in_tunnel };
    let own = setup.routed_source.unwrap_or(in_tunnel.source.ip());
    let masqueraded = Addresses { source: SocketAddr::new(own, CLIENT_PORT), destination: target };

    let mut stages = vec![
        Stage::request(Prerouting, tunnel, None, in_tunnel, after_dnat),
        Stage::request(Forward, tunnel, uplink, after_dnat, after_dnat),
        Stage::request(Postrouting, tunnel, uplink, after_dnat, masqueraded),
        Stage::reply(Prerouting, uplink, None, masqueraded, after_dnat),
        Stage::reply(Forward, uplink, tunnel, after_dnat, after_dnat),
        Stage::reply(Postrouting, uplink, tunnel, after_dnat, in_tunnel),
    ];
    mark_translated(&mut stages, in_tunnel != after_dnat);
    stages
}

/// Conntrack shows the destination as translated from the first stage's NAT on.
fn mark_translated(stages: &mut [Stage<'_>], is_translated: bool) {
    for packet in stages.iter_mut().flat_map(|stage| [&mut stage.before, &mut stage.after]).skip(1) {
        packet.translated = is_translated;
    }
}

/// A caller, and the real address of one of its hosts that could dial `target`.
fn sample_caller(context: &Context<'_>, target: SocketAddr) -> (SiteId, IpAddr) {
    let mut callers = context.intent.callers();
    let found = callers.find_map(|site| Some((site.id, site.ranges_of(IpVersion::of(target.ip())).next()?)));
    match found {
        Some((site, range)) => (site, context.sample_address(range)),
        None if target.is_ipv6() => (context.intent.local, Ipv6Addr::UNSPECIFIED.into()),
        None => (context.intent.local, Ipv4Addr::UNSPECIFIED.into()),
    }
}

impl Addresses {
    fn in_tunnel(self, context: &Context<'_>, caller: SiteId, callee: SiteId) -> Addresses {
        let alias =
            |site, real: SocketAddr| SocketAddr::new(context.classifier.in_tunnel(site, real.ip()), real.port());
        Addresses { source: alias(caller, self.source), destination: alias(callee, self.destination) }
    }

    fn reversed(self) -> Addresses {
        Addresses { source: self.destination, destination: self.source }
    }
}

impl<'a> Stage<'a> {
    /// The packet as a filter chain of this priority sees it.
    pub fn seen_at(&self, priority: i32) -> &Packet<'a> {
        let nat_priority = if matches!(self.point, Prerouting | Output) { DNAT_PRIORITY } else { SNAT_PRIORITY };
        if priority <= nat_priority { &self.before } else { &self.after }
    }

    /// Whether this hook's NAT changes the packet.
    pub fn translates(&self) -> bool {
        self.before.source != self.after.source || self.before.destination != self.after.destination
    }

    fn request(
        point: HookPoint,
        input: Option<&'a Link>,
        output: Option<&'a Link>,
        before: Addresses,
        after: Addresses,
    ) -> Self {
        let packet = |Addresses { source, destination }| Packet {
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

    /// The addresses are those of the request, and are turned round.
    fn reply(
        point: HookPoint,
        input: Option<&'a Link>,
        output: Option<&'a Link>,
        before: Addresses,
        after: Addresses,
    ) -> Self {
        let mut stage = Stage::request(point, input, output, before.reversed(), after.reversed());
        stage.before.is_reply = true;
        stage.after.is_reply = true;
        stage
    }
}
