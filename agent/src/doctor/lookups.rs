//! Asks the kernel how it would route each packet of a sample connection, and finds the route or rule that is to blame.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use twinat_netlink::nft::{HookPoint, IpVersion, Sender};
use twinat_netlink::route::{Decision, Delivery, Link, ListedRoute, Query};

use super::check::{Fault, Grade, shell_quoted};
use super::context::Context;
use super::routes::missing_route_remedy;
use super::samples::{Dialler, Obstacle, Purpose, Sample, connections_to, requested_target, typical_port};
use crate::dataplane::firewall::Firewalls;
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::intent::{Site, is_host_of};

/// No more ranges are looked up, and no more parts of them that a route or a rule singles out.
const MAX_LOOKUPS: usize = 256;

/// One routing decision that a connection depends on.
struct Leg {
    query: Query,
    goal: Goal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Tunnel,
    /// Any device but a tunnel, or this host.
    Site,
    /// Any route will do, because NAT changes the destination before the packet leaves.
    BeforeNat,
}

pub fn obstacles<'a>(context: &Context<'a>, firewalls: Option<&Firewalls>) -> Vec<Obstacle<'a>> {
    let Some(tunnel) = context.host.tunnels().filter(|link| link.up).min_by_key(|link| !link.running) else {
        return Vec::new();
    };
    let mut obstacles = Vec::new();
    for sample in samples(context, tunnel) {
        let faults = legs(context, firewalls, &sample).into_iter().filter_map(|leg| judge(context, &sample, leg));
        obstacles.extend(faults.map(|fault| Obstacle { sample, fault }));
    }
    obstacles
}

/// One for each range, and one for each part of a range that some route or rule treats differently.
fn samples<'a>(context: &Context<'a>, tunnel: &'a Link) -> Vec<Sample<'a>> {
    let policy = &context.policy;
    let routes = policy.routes.iter().filter(|listed| !listed.belongs_to(ROUTE_PROTOCOL));
    let rules = policy.rules.iter().flat_map(|rule| [rule.from, rule.to]).flatten();
    let prefixes: BTreeSet<_> = routes.map(|listed| listed.route.destination).chain(rules).collect();
    let singled_out = prefixes.iter().map(|&prefix| context.sample_address(prefix));

    let ranges = context.intent.callees().flat_map(Site::ranges).take(MAX_LOOKUPS);
    let parts = singled_out.clone().filter_map(|address| Some(context.callee_at(address)?.1)).take(MAX_LOOKUPS);
    let addresses = ranges.map(|range| context.sample_address(range)).chain(parts);
    let typical = addresses.map(|real| ((real, typical_port(context, real)).into(), Purpose::Typical));
    let targets = requested_target(context).map(|target| (target, Purpose::Requested)).into_iter().chain(typical);
    let mut samples: Vec<_> =
        targets.flat_map(|(target, purpose)| connections_to(context, target, purpose, tunnel)).collect();
    samples.retain(|sample| sample.purpose != Purpose::Optional);

    // The answers to each of the callers' ranges must find the tunnel too.
    if !context.intent.is_outbound() && !context.has_host_routes() {
        let ranges = context.peer_ranges.iter().map(|&range| context.sample_address(range)).take(MAX_LOOKUPS);
        let parts = singled_out.filter(|address| context.peer_ranges.iter().any(|range| range.contains(address)));
        for caller in ranges.chain(parts.take(MAX_LOOKUPS)).filter_map(|address| context.caller_at(address)) {
            let is_alike = |sample: &&Sample<'_>| {
                sample.purpose == Purpose::Typical && sample.target.is_ipv6() == caller.1.is_ipv6()
            };
            samples.extend(samples.iter().find(is_alike).map(|&sample| Sample { caller, ..sample }));
        }
    }
    samples
}

fn legs(context: &Context<'_>, firewalls: Option<&Firewalls>, sample: &Sample<'_>) -> Vec<Leg> {
    let in_tunnel = sample.in_tunnel(context);
    let (caller, real) = (sample.caller.1, sample.target.ip());
    let (caller_alias, alias) = (in_tunnel.source.ip(), in_tunnel.destination.ip());
    let [request_mark, reply_mark] = marks_when_routed(context, firewalls, sample);
    let request = |destination, source, input: Option<&Link>| Query {
        source,
        input: input.map(|link| link.index),
        mark: request_mark,
        tcp_port: Some(sample.target.port()),
        ..Query::to(destination)
    };
    let reply = |destination, source, input: &Link| Query {
        source: Some(source),
        input: Some(input.index),
        mark: reply_mark,
        ..Query::to(destination)
    };
    let uplink = sample.uplink(context).filter(|link| !context.intent.is_tunnel(&link.name));

    let mut legs = Vec::new();
    let mut add = |query, goal| legs.push(Leg { query, goal });
    match sample.dialler {
        Dialler::Process if !context.intent.is_outbound() => {
            add(Query { mark: 0, ..request(real, None, None) }, Goal::Site)
        }
        Dialler::Process => add(request(alias, None, None), Goal::Tunnel),
        Dialler::Proxy => {
            let (uid, mark) = match context.intent.proxy_senders().first() {
                Some(&Sender::Uid(uid)) => (Some(uid), 0),
                Some(&Sender::Mark(mark)) => (None, mark),
                _ => (None, 0),
            };
            if alias != real {
                // A rule that changes the mark has the packet routed again, also ahead of NAT.
                for mark in BTreeSet::from([mark, request_mark]) {
                    add(Query { uid, mark, ..request(real, None, None) }, Goal::BeforeNat);
                }
            }
            let source = (alias != real && context.is_own(caller)).then_some(caller);
            add(Query { uid, ..request(alias, source, None) }, Goal::Tunnel);
        }
        Dialler::Forwarded => {
            add(reply(caller, alias, sample.tunnel), Goal::Site);
            uplink.into_iter().for_each(|uplink| add(request(alias, Some(caller), Some(uplink)), Goal::Tunnel));
        }
        Dialler::Peer => {
            add(request(real, Some(caller_alias), Some(sample.tunnel)), Goal::Site);
            if !context.has_host_routes() || has_host_route(context, caller_alias) {
                let from_this_host = Query::to(caller_alias);
                add(uplink.map_or(from_this_host, |uplink| reply(caller_alias, real, uplink)), Goal::Tunnel);
            }
        }
    }
    // A range that is withheld from the tunnel is reported as such.
    legs.retain(|leg| {
        leg.goal != Goal::Tunnel || context.peer_ranges.iter().any(|range| range.contains(&leg.query.destination))
    });
    legs
}

fn has_host_route(context: &Context<'_>, address: IpAddr) -> bool {
    context
        .policy
        .routes
        .iter()
        .any(|listed| listed.route.destination == address.into() && listed.route.next_hop().is_some())
}

/// The packet marks that other programs' rules have given to the request and to the reply, by the time they are routed.
fn marks_when_routed(context: &Context<'_>, firewalls: Option<&Firewalls>, sample: &Sample<'_>) -> [u32; 2] {
    let has_rules = context.policy.rules.iter().any(|rule| !rule.is_standard());
    let Some(firewalls) = firewalls.filter(|_| has_rules) else { return [0; 2] };
    let mut stages = sample.stages(context);
    stages.retain(|stage| stage.before.full_length.is_none());
    let mut marks = [stages[0].before.marks.packet.value, 0];
    for visit in firewalls.follow(&stages) {
        if matches!(visit.hook.point, HookPoint::Prerouting | HookPoint::Output) {
            marks[usize::from(visit.packet.is_reply)] = visit.marks_after.packet.value;
        }
    }
    marks
}

fn judge(context: &Context<'_>, sample: &Sample<'_>, Leg { mut query, goal }: Leg) -> Option<Fault> {
    let mut lookup = context.look_up(&query);
    // A socket is routed again once it has its source address.
    if let (None, Ok(Some(source))) = (query.source, lookup.as_ref().map(|lookup| lookup.source)) {
        query.source = Some(source);
        lookup = context.look_up(&query);
    }
    let decision = context.policy.decide(&query, context.network);
    let route = decision.and_then(|decision| decision.route);
    let delivery = match lookup {
        Ok(lookup) => Some(lookup.delivery),
        // The kernel also refuses a packet that has a route, if forwarding is off or rp_filter objects. Other checks
        // name those.
        Err(_) => route.and_then(|listed| listed.route.next_hop()).map(Delivery::Via),
    };
    let is_requested = sample.purpose == Purpose::Requested;
    match (delivery, goal) {
        (Some(Delivery::Broadcast), Goal::Site | Goal::BeforeNat) => {
            return broadcast(context, query.destination, goal, is_requested);
        }
        (Some(Delivery::Via(hop)), Goal::Tunnel | Goal::Site)
            if context.host.is_tunnel(hop) == (goal == Goal::Tunnel) =>
        {
            return None;
        }
        (Some(Delivery::Local), Goal::Site) | (Some(_), Goal::BeforeNat) => return None,
        (None, Goal::Site) if !is_requested && route.is_some_and(|route| closes_a_block(context, route)) => {
            return None;
        }
        _ => {}
    }

    let range = affected_range(context, query.destination, goal, decision);
    let mut detail = match (delivery, goal) {
        (Some(Delivery::Via(hop)), Goal::Tunnel) => {
            format!("{range} is routed over {}, not into the tunnel", context.network.name_of(hop.link))
        }
        (Some(_), Goal::Tunnel) => format!("{range} is delivered to this host, not into the tunnel"),
        (None, Goal::Tunnel) => format!("{range} has no route into the tunnel"),
        (Some(_), _) => format!("{range}, which is this site's own, is routed into the tunnel"),
        (None, Goal::Site) => format!("{range}, which is this site's own, has no route"),
        (None, Goal::BeforeNat) => format!("the proxy cannot dial {range}: the kernel needs a route to it before NAT"),
    };
    let (cause, remedy) = blame(context, sample, range, goal, decision);
    detail.extend(cause.map(|cause| format!(", because of {cause}")));
    Some(Fault::new(Grade::Fail, detail, remedy))
}

/// TCP refuses to connect to a broadcast address before any rule can translate it.
fn broadcast(context: &Context<'_>, address: IpAddr, goal: Goal, is_requested: bool) -> Option<Fault> {
    let (callee, _) = context.callee_at(address)?;
    let is_a_far_host =
        goal == Goal::BeforeNat && context.intent.site(callee).ranges().any(|range| is_host_of(range, address));
    let grade = if is_requested { Grade::Fail } else { is_a_far_host.then_some(Grade::Warn)? };
    let subnet = context.network.addresses.iter().find(|own| own.net.contains(&address));
    let subnet = subnet.map_or("a subnet of this host".into(), |own| {
        format!("{} on {}", own.net.trunc(), context.network.name_of(own.link))
    });
    let remedy = match goal {
        Goal::BeforeNat => format!("dial its alias {} instead", context.classifier.in_tunnel(callee, address)),
        _ => "choose the address of a host".into(),
    };
    Some(Fault::new(
        grade,
        format!("{address} cannot be dialled, because it is the broadcast address of {subnet}"),
        remedy,
    ))
}

/// Some network plugins refuse a node's block of addresses, and route each address that is in use by itself.
fn closes_a_block(context: &Context<'_>, block: &ListedRoute) -> bool {
    let is_inside = |listed: &ListedRoute| {
        listed.route.next_hop().is_some()
            && listed.route.destination.prefix_len() == block.route.destination.max_prefix_len()
            && block.route.destination.contains(&listed.route.destination)
    };
    let is_a_part = context
        .intent
        .local()
        .ranges()
        .any(|range| range != block.route.destination && range.contains(&block.route.destination));
    is_a_part && context.policy.routes.iter().any(is_inside)
}

/// The address's range, or the part of it that the rule or the route applies to.
fn affected_range(context: &Context<'_>, address: IpAddr, goal: Goal, decision: Option<Decision<'_>>) -> IpNet {
    let mut ranges = match goal {
        Goal::Tunnel => context.peer_ranges.clone(),
        Goal::Site => context.intent.local().ranges().collect(),
        Goal::BeforeNat => context.intent.callees().flat_map(Site::ranges).collect(),
    };
    ranges.extend(
        decision.iter().flat_map(|found| [found.rule.to, found.route.map(|listed| listed.route.destination)]).flatten(),
    );
    ranges.into_iter().filter(|range| range.contains(&address)).max_by_key(IpNet::prefix_len).unwrap_or(address.into())
}

/// The rule or the route that is in the way, if one is, and the remedy.
fn blame(
    context: &Context<'_>,
    sample: &Sample<'_>,
    range: IpNet,
    goal: Goal,
    decision: Option<Decision<'_>>,
) -> (Option<String>, String) {
    if let Some((cause, remedy)) = obstruction(context, range, goal == Goal::Tunnel, decision) {
        return (Some(cause), remedy);
    }
    let own = context
        .network
        .addresses
        .iter()
        .find(|own| own.net.addr() == sample.caller.1 && IpVersion::of(own.net.addr()) == IpVersion::V4);
    let remedy = match (goal, own) {
        (Goal::Tunnel, _) => missing_route_remedy(context, range, sample.tunnel),
        (Goal::BeforeNat, Some(own)) => {
            format!(
                "ip route add {range} dev {}  # or give this host a default route",
                shell_quoted(context.network.name_of(own.link))
            )
        }
        (Goal::BeforeNat, None) => "give this host a default route".into(),
        (Goal::Site, _) => format!("add a route to {range}"),
    };
    (None, remedy)
}

/// Another program's rule or route that leads a range astray, and the command that gets it out of the way.
pub fn obstruction(
    context: &Context<'_>,
    range: IpNet,
    into_tunnel: bool,
    decision: Option<Decision<'_>>,
) -> Option<(String, String)> {
    let ip = if range.addr().is_ipv6() { "ip -6" } else { "ip" };
    let route = decision.and_then(|decision| decision.route).filter(|listed| !listed.belongs_to(ROUTE_PROTOCOL));
    let route_text = route.map(|listed| listed.describe(context.network, shell_quoted));
    if let Some(rule) =
        decision.map(|decision| decision.rule).filter(|rule| !rule.is_standard() && !rule.looks_up_main())
    {
        let and_route = route_text.map(|route| format!(" and the route {route}")).unwrap_or_default();
        let remedy = format!("{ip} rule add priority {} to {range} lookup main", rule.priority.saturating_sub(1));
        return Some((format!("the routing rule \"{rule}\"{and_route}"), remedy));
    }
    // A wider route, such as the default one, is not at fault for a route into the tunnel that is missing.
    let is_in_the_way = |listed: &ListedRoute| {
        let is_ours_there =
            context.network.own_routes.iter().any(|own| own.next_hop().is_some() && own.destination.contains(&range));
        !into_tunnel || is_ours_there || listed.route.next_hop().is_none() || range.contains(&listed.route.destination)
    };
    let route = route_text.filter(|_| route.is_some_and(is_in_the_way))?;
    Some((format!("the route {route}"), format!("{ip} route delete {route}")))
}
