//! Gardener's profile: a control plane in the seed calls pods, services and nodes in one shoot.

use std::net::Ipv6Addr;

use ipnet::Ipv6Net;
use nat_core::{Class, Compat, Plan, Problem, Side, SiteMapping, Topology};
use twinat_netlink::nft::DevicePattern;

use crate::config::{DaemonSettings, EndSettings, PeerSettings, RouteMode, SharedSettings};
use crate::intent::{
    Access, AddressClass, Description, Encapsulation, Intent, Peer, Proxy, Reach, RouteOwner, Site, Warning,
};

/// What a control plane dials: kubelets on nodes, and webhooks elsewhere.
const KUBELET_PORT: u16 = 10_250;
const HTTPS_PORT: u16 = 443;

pub fn intent(shared: &SharedSettings, end: &EndSettings, peer: &PeerSettings, daemon: &DaemonSettings) -> Intent {
    let plan = &shared.plan;
    let access = match end.side {
        Side::Seed => Access::Outbound { proxy: Proxy { senders: end.proxy.clone(), peer: Side::Shoot.into() } },
        Side::Shoot => Access::Inbound,
    };
    let replicated = shared.topology == Topology::Ha;
    let reach = match end.side {
        Side::Seed if !peer.paths.is_empty() => Reach::Paths(peer.paths.clone()),
        // Each kube-apiserver pod is a seed end of its own, so no single route leads back to all of them.
        Side::Shoot if replicated => Reach::HostRoutes { timeout: peer.learn_timeout },
        Side::Seed | Side::Shoot => Reach::Tunnel,
    };
    let other_end = Peer {
        reach,
        replicated,
        transfer_addresses: transfer_addresses(peer.transfer_network, end.side.other(), replicated),
        echoes: peer.echoes,
        probing: peer.probing.clone(),
    };
    Intent {
        sites: vec![site(plan, Side::Seed), site(plan, Side::Shoot)],
        local: end.side.into(),
        peers: [(end.side.other().into(), other_end)].into(),
        access,
        translates: plan.translates(),
        plan_id: plan.id(),
        tunnels: end.tunnels.clone(),
        transfer_network: peer.transfer_network,
        encapsulation: encapsulation(shared, end),
        mss: end.mss,
        fragment_rate: end.fragment_rate,
        route_owner: route_owner(end, peer),
        may_enable_forwarding: daemon.set_sysctls,
        lock: daemon.lock,
        description: Description {
            topology: shared.topology.to_string(),
            reason: plan.reason().to_string(),
            without_agent: if shared.compat == Compat::Vpn2 { "vpn2 alone" } else { "no twinat" },
            warnings: plan.warnings().iter().map(warning).collect(),
        },
    }
}

fn site(plan: &Plan, side: Side) -> Site {
    let ranges = |class| plan.ranges().iter().filter(move |range| range.class == class).map(|range| range.cidr);
    let address_class = |(class, pool): (Class, _)| {
        let mappings = plan.mappings().iter().filter(|mapping| mapping.class == class);
        AddressClass {
            name: class.name().into(),
            pool: Some(pool),
            ranges: ranges(class).collect(),
            mappings: mappings
                .map(|mapping| SiteMapping { site: side.into(), real: mapping.real, alias: mapping.alias })
                .collect(),
            typical_port: if class == Class::ShootNodes { KUBELET_PORT } else { HTTPS_PORT },
        }
    };
    // The seed's services and nodes have no pool: they only count when the plan looks for overlap.
    let unshared = Class::ALL.into_iter().filter(|class| class.side() == side && class.default_pool().is_none());
    Site {
        id: side.into(),
        name: side.to_string().parse().expect("a side's name is valid"),
        host_noun: "pod",
        classes: plan.pools().filter(|(class, _)| class.side() == side).map(address_class).collect(),
        unshared: unshared.flat_map(ranges).collect(),
    }
}

/// Without HA, the seed end is the VPN's server, which has the first address.
fn transfer_addresses(network: Ipv6Net, side: Side, replicated: bool) -> Ipv6Net {
    let server = Ipv6Addr::from_bits(network.network().to_bits() + 1);
    if side == Side::Seed && !replicated { server.into() } else { network }
}

/// In HA, vpn2 sends each packet through an ip6tnl device on top of a bond.
fn encapsulation(shared: &SharedSettings, end: &EndSettings) -> Option<Encapsulation> {
    let device = |name: &str| name.parse::<DevicePattern>().expect("a valid device name");
    let uses_the_bond = end.tunnels.iter().any(|tunnel| tunnel.matches("bond0-ip6tnl0"));
    (shared.topology == Topology::Ha && shared.compat == Compat::Vpn2 && uses_the_bond)
        .then(|| Encapsulation { carrier: device("bond0"), catch_all: device("ip6tnl0") })
}

fn route_owner(end: &EndSettings, peer: &PeerSettings) -> RouteOwner {
    // With a wildcard tunnel and no path, the agent cannot tell which device to route over.
    let device_is_unknown = peer.paths.is_empty() && end.tunnels.iter().any(DevicePattern::is_wildcard);
    match end.routes {
        RouteMode::Leave => RouteOwner::Operator,
        RouteMode::Manage if device_is_unknown => RouteOwner::PathController,
        RouteMode::Manage => RouteOwner::Agent,
    }
}

fn warning(problem: &Problem) -> Warning {
    let subject = match problem.value.as_str() {
        "" => problem.subject.to_string(),
        value => format!("{} {value}", problem.subject),
    };
    Warning { subject, cause: problem.cause.clone(), remedy: problem.remedy.clone() }
}
