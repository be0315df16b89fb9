//! Sample connections through this gateway, as each netfilter hook would see them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use nat_core::{Permit, Service};
use nix::libc::{IPPROTO_TCP, IPPROTO_UDP};
use twinat_netlink::conntrack::Conntrack;
use twinat_netlink::nft::HookPoint::{Input, Output, Postrouting, Prerouting};
use twinat_netlink::route::{Link, LinkIndex, Query};

use super::gateway::{Gateway, SiteHost};
use crate::dataplane::firewall::{Addresses, CLIENT_PORT, Stage};
use crate::doctor::samples::{forwarded_stages, local_stages};
use crate::intent::TUNNEL_MARK;

/// No more pairs of a caller and a callee are considered, of each kind, and no more passages are kept.
const MAX_PAIRS: usize = 20_000;
const MAX_PASSAGES: usize = 64;
/// The port that is tried where `allow` lists none.
pub const TYPICAL_PORT: u16 = 443;

/// One connection that this gateway passes on, opens or answers.
#[derive(Clone, Copy)]
pub struct Passage<'a> {
    pub caller: End<'a>,
    pub callee: End<'a>,
    pub port: u16,
    pub is_udp: bool,
    pub basis: Basis,
}

#[derive(Clone, Copy)]
pub struct End<'a> {
    pub host: SiteHost<'a>,
    /// Its address as this gateway routes it: the real one of this site's hosts, and the alias of others.
    address: IpAddr,
    /// The device that leads to it. `None` for the gateway itself.
    device: Option<&'a Link>,
}

/// Why a connection is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// It stands for all that a rule of `allow` permits.
    Typical,
    /// It stands for pings, which the model of the rules does not know.
    Approximate,
    /// Conntrack has seen it answered.
    Answered,
    /// `--target` names it.
    Requested,
    Probe,
}

/// The devices by which a connection comes and goes, and whether it is IPv6. Firewalls mostly tell these apart.
type Lane = (Option<LinkIndex>, Option<LinkIndex>, bool);

/// For each lane, a connection that was answered, or else one that `allow` permits. Then the probes.
pub fn of_all_hosts<'a>(gateway: &Gateway<'a>) -> Vec<Passage<'a>> {
    let is_own = |net: &IpNet| gateway.site.networks.iter().any(|network| network.in_tunnel().contains(net));
    let is_far = |net: &IpNet| !is_own(net);
    let mut typical = permitted(gateway, &is_own, &is_far);
    typical.extend(permitted(gateway, &is_far, &is_own));
    if gateway.plan.hub() == Some(gateway.id) {
        typical.extend(permitted(gateway, &is_far, &is_far));
    }
    let mut passages = one_for_each_lane(answered(gateway).into_iter().chain(typical));
    passages.extend(one_for_each_lane(probes(gateway)));
    passages
}

/// The connections of one host that `allow` permits, one for each lane.
pub fn of_host<'a>(gateway: &Gateway<'a>, caller: SiteHost<'a>) -> Vec<Passage<'a>> {
    let permits = gateway.plan.permits().iter().filter(|permit| is_among(&permit.from, caller));
    let pairs = permits.flat_map(|permit| permit.to.iter().map(move |&to| (permit, to))).take(MAX_PAIRS);
    one_for_each_lane(pairs.filter_map(|(permit, to)| typical(gateway, permit, caller.in_tunnel.into(), to)))
}

pub fn is_among(nets: &[IpNet], host: SiteHost<'_>) -> bool {
    nets.iter().any(|net| net.contains(&host.in_tunnel))
}

/// The connection of `--target`. A ping is judged as a connection to the usual port.
pub fn requested<'a>(
    gateway: &Gateway<'a>,
    caller: SiteHost<'a>,
    callee: SiteHost<'a>,
    port: Option<u16>,
) -> Option<Passage<'a>> {
    let basis = if port.is_some() { Basis::Requested } else { Basis::Approximate };
    Passage::new(gateway, [caller, callee], port.unwrap_or(TYPICAL_PORT), false, basis)
}

fn one_for_each_lane<'a>(passages: impl IntoIterator<Item = Passage<'a>>) -> Vec<Passage<'a>> {
    let mut by_lane = BTreeMap::new();
    for passage in passages {
        let kept = by_lane.entry(passage.lane()).or_insert(passage);
        if kept.basis == Basis::Approximate {
            *kept = passage;
        }
        if by_lane.len() == MAX_PASSAGES {
            break;
        }
    }
    by_lane.into_values().collect()
}

/// Within one permit, each caller is paired with the first callee, and each callee with the first caller.
fn permitted<'a>(
    gateway: &Gateway<'a>,
    is_caller: &dyn Fn(&IpNet) -> bool,
    is_callee: &dyn Fn(&IpNet) -> bool,
) -> Vec<Passage<'a>> {
    let pairs = gateway.plan.permits().iter().flat_map(|permit| {
        let callers = || permit.from.iter().copied().filter(is_caller);
        let callees = || permit.to.iter().copied().filter(is_callee);
        let is_alike = |one: &IpNet, other: &IpNet| one.addr().is_ipv6() == other.addr().is_ipv6() && one != other;
        let by_caller = callers().map(move |from| Some((permit, from, callees().find(|to| is_alike(to, &from))?)));
        let by_callee = callees().map(move |to| Some((permit, callers().find(|from| is_alike(from, &to))?, to)));
        let has_pairs = callers().next().is_some() && callees().next().is_some();
        has_pairs.then(|| by_caller.chain(by_callee)).into_iter().flatten()
    });
    one_for_each_lane(
        pairs.take(MAX_PAIRS).flatten().filter_map(|(permit, from, to)| typical(gateway, permit, from, to)),
    )
}

fn typical<'a>(gateway: &Gateway<'a>, permit: &Permit, from: IpNet, to: IpNet) -> Option<Passage<'a>> {
    let ports = permit.services.iter().find_map(|service| match *service {
        Service::Tcp(port, _) => Some((port, false, Basis::Typical)),
        Service::Udp(port, _) => Some((port, true, Basis::Typical)),
        Service::Icmp => None,
    });
    let without_ports = if permit.services.is_empty() { Basis::Typical } else { Basis::Approximate };
    let (port, is_udp, basis) = ports.unwrap_or((TYPICAL_PORT, false, without_ports));
    let hosts = [some_host(gateway, from)?, some_host(gateway, to)?];
    // This agent's own queries have its site's first address only once they are translated.
    let is_own_agent = gateway.site.agent_address().is_some_and(|agent| from == IpAddr::V4(agent).into());
    Passage::new(gateway, hosts, port, is_udp, basis).filter(|_| !is_own_agent)
}

/// A host among these addresses of the tunnel, and if possible not the gateway itself.
fn some_host<'a>(gateway: &Gateway<'a>, net: IpNet) -> Option<SiteHost<'a>> {
    let first = gateway.locate(net.network())?;
    let at_this_gateway = if first.id == gateway.id { IpNet::new(first.real, net.prefix_len()).ok()? } else { net };
    gateway.host(gateway.context.sample_address(at_this_gateway))
}

/// If conntrack cannot be read, the check `conntrack` says so.
fn answered<'a>(gateway: &Gateway<'a>) -> Vec<Passage<'a>> {
    let mut flows = Vec::new();
    let _ = Conntrack::open().and_then(|mut conntrack| {
        conntrack.for_each(TUNNEL_MARK, |entry| {
            let flow = entry.flow;
            let has_ports = [IPPROTO_TCP, IPPROTO_UDP].contains(&flow.protocol.into());
            let is_probe = flow.original.destination.port() == gateway.mutual.probing.port;
            if flow.replied && has_ports && !is_probe && flows.len() < MAX_PAIRS {
                flows.push(flow);
            }
        })
    });
    one_for_each_lane(flows.iter().filter_map(|flow| {
        let (source, destination) = (flow.original.source, flow.original.destination);
        let hosts = [gateway.host(source.ip())?, gateway.host(destination.ip())?];
        Passage::new(gateway, hosts, destination.port(), flow.tcp_state.is_none(), Basis::Answered)
    }))
}

/// This agent's probes to its partners, and theirs to it.
fn probes<'a>(gateway: &Gateway<'a>) -> Vec<Passage<'a>> {
    let agent = |site: &nat_core::Site| gateway.locate(site.agent_address()?.into());
    let address =
        gateway.context.network.local_addresses().find(|&own| own.is_ipv4() && gateway.site.to_tunnel(own).is_some());
    let Some((host, address)) = agent(gateway.site).zip(address) else { return Vec::new() };
    let own = End { host, address, device: None };
    let partners = gateway.plan.partners(gateway.id).into_iter();
    let ends = partners.filter_map(|site| End::new(gateway, agent(gateway.plan.site(site))?));
    let port = gateway.mutual.probing.port;
    let probe = |(caller, callee)| Passage { caller, callee, port, is_udp: true, basis: Basis::Probe };
    ends.flat_map(|far| [(own, far), (far, own)]).map(probe).collect()
}

impl<'a> End<'a> {
    /// `None` if no device leads to it.
    fn new(gateway: &Gateway<'a>, host: SiteHost<'a>) -> Option<Self> {
        let (address, device) = match host.id == gateway.id {
            true if gateway.context.is_own(host.real) => (host.real, None),
            true => (host.real, Some(gateway.context.device_to(host.real)?)),
            false => (host.in_tunnel, Some(gateway.tunnel_to(host.id)?)),
        };
        Some(End { host, address, device })
    }
}

impl<'a> Passage<'a> {
    /// `None` if such a connection does not cross a tunnel here.
    fn new(
        gateway: &Gateway<'a>,
        [caller, callee]: [SiteHost<'a>; 2],
        port: u16,
        is_udp: bool,
        basis: Basis,
    ) -> Option<Self> {
        let passes_here = [Some(caller.id), Some(callee.id), gateway.plan.hub()].contains(&Some(gateway.id));
        if !passes_here || caller.id == callee.id || caller.real.is_ipv6() != callee.real.is_ipv6() {
            return None;
        }
        Some(Passage { caller: End::new(gateway, caller)?, callee: End::new(gateway, callee)?, port, is_udp, basis })
    }

    fn lane(&self) -> Lane {
        let [input, output] = [self.caller, self.callee].map(|end| end.device.map(|link| link.index));
        (input, output, self.callee.address.is_ipv6())
    }

    /// The first packet and its answer, hook by hook.
    pub fn stages(&self, gateway: &Gateway<'a>) -> Vec<Stage<'a>> {
        let Passage { caller, callee, port, .. } = *self;
        let between = |source, destination| Addresses {
            source: (source, CLIENT_PORT).into(),
            destination: (destination, port).into(),
        };
        let masqueraded = || gateway.context.look_up(&Query::to(callee.address)).ok()?.source;
        let is_masqueraded = gateway.site.masquerade && callee.host.id == gateway.id;
        let new_source = is_masqueraded.then(masqueraded).flatten().unwrap_or(caller.host.in_tunnel);
        let received = between(caller.address, callee.host.in_tunnel);
        let after_dnat = between(caller.address, callee.address);
        let addresses = [received, after_dnat, between(new_source, callee.address)];
        let mut stages = match (caller.device, callee.device) {
            (None, tunnel) => local_stages(addresses, tunnel, tunnel),
            (tunnel, None) => vec![
                Stage::request(Prerouting, tunnel, None, received, after_dnat),
                Stage::request(Input, tunnel, None, after_dnat, after_dnat),
                Stage::reply(Output, None, tunnel, after_dnat, after_dnat),
                Stage::reply(Postrouting, None, tunnel, after_dnat, received),
            ],
            (input, output) => forwarded_stages(addresses, input, output),
        };
        stages.iter_mut().for_each(|stage| stage.edit(|packet| packet.is_udp = self.is_udp));
        // Conntrack shows the destination as translated from the first stage's NAT on.
        for packet in stages.iter_mut().flat_map(|stage| [&mut stage.before, &mut stage.after]).skip(1) {
            packet.translated = received != after_dnat;
        }
        stages
    }
}
