//! Sample connections, as each netfilter hook at this end would see them.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use nat_core::SiteId;
use nix::unistd::{getegid, geteuid};
use twinat_netlink::nft::HookPoint::{Forward, Input, Output, Postrouting, Prerouting};
use twinat_netlink::nft::{IpVersion, Sender};
use twinat_netlink::route::{Link, Query, Route};

use super::check::Fault;
use super::context::Context;
use crate::dataplane::Sysctl;
use crate::dataplane::firewall::{Addresses, Bits, CLIENT_PORT, Stage};
use crate::intent::Site;

/// No more ranges of one class are tried.
const MAX_RANGES: usize = 16;
/// A packet with data of this length passes every VPN. One of the tunnel's MTU is tried too, though a VPN may clamp TCP
/// below that.
pub const COMMON_LENGTH: u16 = 1200;

/// Who opens a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialler {
    /// At a caller, by the real address.
    Proxy,
    /// Another process on this host. At a caller it dials the alias. At a callee it is doctor itself.
    Process,
    /// At a caller, a host of this site whose packets this end forwards. It dials the alias.
    Forwarded,
    /// At a callee, a caller's host.
    Peer,
}

/// Why a connection is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is the one of `--target`.
    Requested,
    /// Conntrack knows one like it.
    InUse,
    /// It stands for its range.
    Typical,
    /// It is of a kind that may never be opened here.
    Optional,
}

/// One connection through one tunnel.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub dialler: Dialler,
    pub purpose: Purpose,
    /// The site and the real address of the host that dials.
    pub caller: (SiteId, IpAddr),
    pub callee: SiteId,
    /// The real address and port.
    pub target: SocketAddr,
    pub tunnel: &'a Link,
}

/// A fault, with the connection that it stops.
pub struct Obstacle<'a> {
    pub sample: Sample<'a>,
    pub fault: Fault,
}

/// The connection of `--target`, those to the addresses `in_use`, and one to each of the callees' ranges.
pub fn connections<'a>(context: &'a Context<'_>, in_use: &[SocketAddr]) -> Vec<Sample<'a>> {
    let mut targets: Vec<_> =
        requested_target(context).map(|target| (target, Purpose::Requested)).into_iter().collect();
    targets.extend(in_use.iter().map(|&target| (target, Purpose::InUse)));
    for class in context.intent.callees().flat_map(Site::classes_by_name) {
        let addresses = class.ranges.iter().take(MAX_RANGES).map(|&range| context.sample_address(range));
        targets.extend(addresses.map(|address| ((address, class.typical_port).into(), Purpose::Typical)));
    }
    let tunnels = &context.sample_tunnels;
    let samples = targets.into_iter().flat_map(|(target, purpose)| {
        tunnels.iter().flat_map(move |tunnel| connections_to(context, target, purpose, tunnel))
    });
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by_key(|sample| sample.purpose == Purpose::Optional);
    samples
}

/// The real address of `--target`, if it is a callee's. A ping is judged as a connection to the usual port.
pub fn requested_target(context: &Context<'_>) -> Option<SocketAddr> {
    let target = context.request.target?;
    let (_, real) = context.callee_at(target.address)?;
    Some((real, target.port.unwrap_or_else(|| typical_port(context, real))).into())
}

pub fn typical_port(context: &Context<'_>, real: IpAddr) -> u16 {
    let mut classes = context.intent.callees().flat_map(|site| &site.classes);
    classes.find(|class| class.ranges.iter().any(|range| range.contains(&real))).map_or(0, |class| class.typical_port)
}

/// A connection from each kind of dialler. There is none in an IP version in which no caller has an address.
pub fn connections_to<'a>(
    context: &Context<'_>,
    target: SocketAddr,
    purpose: Purpose,
    tunnel: &'a Link,
) -> Vec<Sample<'a>> {
    let version = IpVersion::of(target.ip());
    let (Some((callee, _)), Some(any_host)) = (context.callee_at(target.ip()), any_caller(context, version)) else {
        return Vec::new();
    };
    let from = context.request.from.filter(|&from| IpVersion::of(from) == version);
    let from = from.and_then(|from| context.caller_at(from));
    let sample = |dialler, purpose, caller| Sample { dialler, purpose, caller, callee, target, tunnel };
    let is_requested = purpose == Purpose::Requested;
    if !context.intent.is_outbound() {
        let own_dial = is_requested.then(|| sample(Dialler::Process, purpose, any_host));
        return [sample(Dialler::Peer, purpose, from.unwrap_or(any_host))].into_iter().chain(own_dial).collect();
    }

    let own = context.host.caller_addresses().into_iter().find(|&own| IpVersion::of(own) == version);
    let own = own.map_or(any_host, |own| (context.intent.local, own));
    let mut samples = if is_requested && context.request.target.is_some_and(|given| given.address != target.ip()) {
        vec![sample(Dialler::Process, purpose, own)]
    } else {
        vec![sample(Dialler::Proxy, purpose, own), sample(Dialler::Process, Purpose::Optional, own)]
    };
    match from {
        Some(from) => samples.push(sample(Dialler::Forwarded, purpose, from)),
        None if Sysctl::forwarding(version).is_on() => {
            samples.push(sample(Dialler::Forwarded, Purpose::Optional, any_host));
        }
        None => {}
    }
    samples
}

/// A caller, and the real address of one of its hosts.
fn any_caller(context: &Context<'_>, version: IpVersion) -> Option<(SiteId, IpAddr)> {
    let host_routes = context.network.own_routes.iter().chain(&context.network.foreign_routes).filter(|route| {
        let is_single = route.destination == IpNet::from(route.destination.addr());
        context.has_host_routes() && is_single && route.next_hop().is_some_and(|hop| context.host.is_tunnel(hop))
    });
    let known = host_routes.filter_map(|&Route { destination, .. }| context.caller_at(destination.addr()));
    let in_ranges = context
        .intent
        .callers()
        .flat_map(|site| site.ranges_of(version).take(1).map(|range| (site.id, context.sample_address(range))));
    // Over a single tunnel, IPv6 leaves from the tunnel's own address.
    let in_tunnel = context.intent.callers().filter(|_| !context.has_replicas());
    let in_tunnel = in_tunnel.map(|site| (site.id, context.sample_address(context.intent.transfer_network.into())));
    known.chain(in_ranges).chain(in_tunnel).find(|&(_, address)| IpVersion::of(address) == version)
}

impl<'a> Sample<'a> {
    /// The addresses of its first packet in the tunnel.
    pub fn in_tunnel(&self, context: &Context<'_>) -> Addresses {
        let (site, caller) = self.caller;
        Addresses {
            source: (context.classifier.in_tunnel(site, caller), CLIENT_PORT).into(),
            destination: (context.classifier.in_tunnel(self.callee, self.target.ip()), self.target.port()).into(),
        }
    }

    /// The device towards the host of this site that it involves.
    pub fn uplink(&self, context: &Context<'a>) -> Option<&'a Link> {
        context.device_to(if self.dialler == Dialler::Forwarded { self.caller.1 } else { self.target.ip() })
    }

    /// The handshake, and then data in both directions, hook by hook.
    pub fn stages(&self, context: &Context<'a>) -> Vec<Stage<'a>> {
        let mut handshake = self.handshake(context);
        // Conntrack shows the destination as translated from the first stage's NAT on.
        let is_translated = handshake[0].translates();
        for packet in handshake.iter_mut().flat_map(|stage| [&mut stage.before, &mut stage.after]).skip(1) {
            packet.translated = is_translated;
        }
        let mut stages = handshake.clone();
        let mtu = u16::try_from(self.tunnel.mtu).unwrap_or(u16::MAX);
        for length in [COMMON_LENGTH].into_iter().chain((mtu > COMMON_LENGTH).then_some(mtu)) {
            for mut stage in handshake.iter().copied() {
                stage.edit(|packet| (packet.full_length, packet.translated) = (Some(length), is_translated));
                stages.push(stage);
            }
        }
        stages
    }

    fn handshake(&self, context: &Context<'a>) -> Vec<Stage<'a>> {
        let (tunnel, uplink) = (Some(self.tunnel), self.uplink(context));
        let in_tunnel = self.in_tunnel(context);
        let routed_source = context.look_up(&Query::to(self.target.ip())).ok().and_then(|lookup| lookup.source);
        let from_this_host = Addresses {
            source: (routed_source.unwrap_or(self.caller.1), CLIENT_PORT).into(),
            destination: self.target,
        };
        let to_alias = Addresses { source: (self.caller.1, CLIENT_PORT).into(), ..in_tunnel };
        match self.dialler {
            Dialler::Proxy => {
                let after_dnat = Addresses { destination: in_tunnel.destination, ..from_this_host };
                // The output hook still knows the device that the real address was routed to.
                let stages = local_stages([from_this_host, after_dnat, in_tunnel], uplink, tunnel);
                sent_by(stages, context.intent.proxy_senders().iter().copied().take(1))
            }
            Dialler::Process => {
                let (addresses, device) = match context.intent.is_outbound() {
                    true => ([to_alias, to_alias, in_tunnel], tunnel),
                    false => ([from_this_host; 3], uplink),
                };
                let own_ids = [Sender::Uid(geteuid().as_raw()), Sender::Gid(getegid().as_raw())];
                sent_by(local_stages(addresses, device, device), own_ids)
            }
            Dialler::Forwarded => forwarded_stages([to_alias, to_alias, in_tunnel], uplink, tunnel),
            Dialler::Peer => {
                let after_dnat = Addresses { destination: self.target, ..in_tunnel };
                forwarded_stages([in_tunnel, after_dnat, from_this_host], tunnel, uplink)
            }
        }
    }
}

/// A connection of this host, with its addresses as dialled, after destination NAT and after source NAT. It is first
/// routed to one device, and after NAT `leaves_by` another.
pub fn local_stages<'a>(
    [dialled, after_dnat, sent]: [Addresses; 3],
    first_routed_to: Option<&'a Link>,
    leaves_by: Option<&'a Link>,
) -> Vec<Stage<'a>> {
    vec![
        Stage::request(Output, None, first_routed_to, dialled, after_dnat),
        Stage::request(Postrouting, None, leaves_by, after_dnat, sent),
        Stage::reply(Prerouting, leaves_by, None, sent, after_dnat),
        Stage::reply(Input, leaves_by, None, after_dnat, dialled),
    ]
}

/// A connection that this host passes on, with its addresses as received, after destination NAT and after source NAT.
pub fn forwarded_stages<'a>(
    [received, after_dnat, sent]: [Addresses; 3],
    input: Option<&'a Link>,
    output: Option<&'a Link>,
) -> Vec<Stage<'a>> {
    vec![
        Stage::request(Prerouting, input, None, received, after_dnat),
        Stage::request(Forward, input, output, after_dnat, after_dnat),
        Stage::request(Postrouting, input, output, after_dnat, sent),
        Stage::reply(Prerouting, output, None, sent, after_dnat),
        Stage::reply(Forward, output, input, after_dnat, after_dnat),
        Stage::reply(Postrouting, output, input, after_dnat, received),
    ]
}

fn sent_by(mut stages: Vec<Stage<'_>>, senders: impl IntoIterator<Item = Sender>) -> Vec<Stage<'_>> {
    for sender in senders {
        for stage in stages.iter_mut().filter(|stage| !stage.before.is_reply) {
            stage.edit(|packet| match sender {
                Sender::Gid(gid) => packet.gid = Some(gid),
                Sender::Uid(uid) => packet.uid = Some(uid),
                Sender::Mark(mark) => packet.marks.packet = Bits::exactly(mark),
            });
        }
    }
    stages
}
