//! The checks on a request that do not depend on the decision to translate.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::overlap::overlaps;
use crate::problem::Problems;
use crate::{Class, Compat, Problem, ProblemKind, Request, Side, Subject, Translate};

const GARDENER: [(IpNet, &str); 2] = [
    (v4(240, 0, 8), "reserved for Gardener's API servers"),
    (v6(Ipv6Addr::new(0xfd8f, 0x6d53, 0xb97a, 1, 0, 0, 0, 0), 96), "the VPN's transfer network"),
];
pub(crate) const NOT_UNICAST: [(IpNet, &str); 8] = [
    (v4(0, 0, 8), "\"this network\""),
    (v4(127, 0, 8), "loopback"),
    (v4(169, 254, 16), "link-local"),
    (v4(224, 0, 4), "multicast"),
    (v6(Ipv6Addr::LOCALHOST, 128), "loopback"),
    (v6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10), "link-local"),
    (v6(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0), 8), "multicast"),
    (v6(Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0, 0), 96), "IPv4 written as IPv6"),
];
pub(crate) const CLASS_E: IpNet = v4(240, 0, 4);

/// Checks the pools that the request moves. Returns the pool of each class that gets aliases.
pub(crate) fn pools(request: &Request, problems: &mut Problems) -> BTreeMap<Class, Ipv4Net> {
    let mut pools = BTreeMap::new();
    for class in Class::ALL {
        if let Some(default) = class.default_pool() {
            pools.insert(class, request.pools.get(&class).unwrap_or(&default).trunc());
        }
    }
    for (&class, &pool) in &request.pools {
        let problem = |kind, cause: &str, remedy: &str| {
            Problem::new(kind, Subject::Pool, format_args!("{class}={pool}"), cause, remedy)
        };
        let clash = pools.iter().find(|&(&other, &net)| other != class && overlaps(net.into(), pool.into()));
        let error = if request.compat == Compat::Vpn2 {
            Some(problem(ProblemKind::Compat, "vpn2 cannot move its pools", "remove it, or set compat to none"))
        } else if class.default_pool().is_none() {
            Some(problem(ProblemKind::Allocation, "this class gets no aliases", "remove it"))
        } else if let Some(cause) = reserved(pool.into()) {
            Some(problem(ProblemKind::Reserved, &cause, "choose an unused range"))
        } else if pool.contains(&Ipv4Addr::BROADCAST) {
            Some(problem(ProblemKind::Reserved, "it holds the broadcast address", "choose an unused range"))
        } else {
            clash.map(|(other, net)| {
                problem(ProblemKind::Overlap, &format!("it overlaps the {other} pool {net}"), "keep the pools apart")
            })
        };
        problems.errors.extend(error);
        if pool != pool.trunc() {
            let remedy = format!("it is read as {}", pool.trunc());
            problems.warnings.push(problem(ProblemKind::HostBits, "host bits are set", &remedy));
        }
    }
    pools
}

/// Checks each range for repeats, host bits, reserved addresses and a pin that it cannot have.
pub(crate) fn ranges(request: &Request, pools: &BTreeMap<Class, Ipv4Net>, problems: &mut Problems) {
    let mut counts = BTreeMap::<_, usize>::new();
    request.ranges.iter().for_each(|(class, range)| *counts.entry((class, range.net().trunc())).or_default() += 1);
    for ((&class, net), count) in counts.into_iter().filter(|&(_, count)| count > 1) {
        let cost = if net.addr().is_ipv4() && class.default_pool().is_some() {
            ", and takes room in its pool each time"
        } else {
            ""
        };
        let remedy = if cost.is_empty() { "list it once" } else { "list it once at both ends, which may move aliases" };
        let cause = format!("it is listed {count} times{cost}");
        problems.warnings.push(Problem::new(ProblemKind::Repeated, Subject::Ranges(class), net, &cause, remedy));
    }
    for &(class, range) in &request.ranges {
        let problem =
            |kind, cause: &str, remedy: &str| Problem::new(kind, Subject::Ranges(class), range, cause, remedy);
        let net = range.net().trunc();
        if net != range.net() || range.pin().is_some_and(|pin| pin != pin.trunc()) {
            let pin = range.pin().map(|pin| format!("={}", pin.trunc())).unwrap_or_default();
            let remedy = format!("it is read as {net}{pin}");
            problems.warnings.push(problem(ProblemKind::HostBits, "host bits are set", &remedy));
        }
        if let Some(cause) = reserved(net) {
            problems.errors.push(problem(ProblemKind::Reserved, &cause, "use a range outside it"));
        } else if let Some((owner, pool)) = pools.iter().find(|&(_, &pool)| overlaps(pool.into(), net)) {
            let cause = format!("it touches {pool}, the pool of {owner} aliases");
            problems.errors.push(problem(ProblemKind::Reserved, &cause, "use another range, or move the pool"));
        } else if overlaps(CLASS_E, net) {
            let cause = "it lies in 240.0.0.0/4, which is reserved";
            problems.warnings.push(problem(ProblemKind::Reserved, cause, "check that every host and router takes it"));
        }
        if range.pin().is_some() && class.default_pool().is_none() {
            problems.errors.push(problem(ProblemKind::Allocation, "this class gets no aliases", "remove the pin"));
        }
    }
}

/// Checks that the required ranges are given, and that the options go together.
pub(crate) fn completeness(request: &Request, problems: &mut Problems) {
    let mut missing = |class, cause: &str, remedy: &str| {
        problems.errors.push(Problem::new(ProblemKind::Missing, Subject::Ranges(class), "", cause, remedy));
    };
    if !request.ranges.iter().any(|&(class, _)| class == Class::SeedPods) {
        missing(Class::SeedPods, "no range is given", "give the seed's pod range, such as 100.96.0.0/11");
    }
    if !request.ranges.iter().any(|(class, _)| class.side() == Side::Shoot) {
        let remedy = "give at least one of shoot-pods, shoot-services and shoot-nodes";
        missing(Class::ShootPods, "no shoot range is given", remedy);
    }
    if request.compat == Compat::Vpn2 && request.translate != Translate::Auto {
        let (cause, remedy) = ("vpn2 makes this decision itself", "use auto, or set compat to none");
        problems.errors.push(Problem::new(ProblemKind::Compat, Subject::Translate, request.translate, cause, remedy));
    }
}

/// The cause to report, if `net` overlaps a reserved block.
fn reserved(net: IpNet) -> Option<String> {
    let (block, purpose) = GARDENER.iter().chain(&NOT_UNICAST).find(|&&(block, _)| overlaps(block, net))?;
    Some(format!("it touches {block} ({purpose})"))
}

const fn v4(a: u8, b: u8, length: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, 0, 0), length))
}

const fn v6(address: Ipv6Addr, length: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(address, length))
}
