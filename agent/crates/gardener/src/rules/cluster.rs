//! The ranges of one shoot or one seed, by themselves.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use nat_core::{Class, Compat, Plan, Problem, ProblemKind, Request, Side, Subject};

use crate::cidr::{ClusterRange, Family, Purpose, RangeIndex, RangeSource, overlap};
use crate::finding::Finding;
use crate::manifest::{Seed, SeedKind, Shoot, ShootRole};
use crate::rule::{Rule, Severity};

/// CoreDNS takes the tenth address of a shoot's services.
const MIN_SERVICE_BITS: u8 = 4;
const LARGEST_SEED_SERVICES: u8 = 8;

pub fn check_shoot(shoot: &Shoot, seed: Option<&Seed>, found: &mut Vec<Finding>) {
    wrong_family(shoot.ranges.iter().filter(|range| range.source == RangeSource::Spec), &shoot.families.value, found);
    disjoint(&shoot.ranges, found);
    reserved(&shoot.ranges, Side::Shoot, found);
    missing(shoot, seed, found);
    one_per_family(shoot, found);
    workers_inside_nodes(shoot, found);
    for range in shoot.ranges_for(Purpose::Services) {
        let smallest = range.net.max_prefix_len() - MIN_SERVICE_BITS;
        if range.net.prefix_len() > smallest {
            let message = format!("{range} has no tenth address for CoreDNS; use a /{smallest} or larger");
            found.push(Finding::new(Rule::ServicesSize, &range.location, message));
        }
    }
    match shoot.role {
        ShootRole::Hosted => pool_fit(&shoot.ranges, Side::Shoot, found),
        ShootRole::Workerless => found.extend(shoot.worker_fields.iter().map(|location| {
            let message = format!("`{}` needs workers, and spec.provider.workers is empty", location.field);
            Finding::new(Rule::WorkerlessField, location, message)
        })),
        ShootRole::SelfHosted => {}
    }
}

pub fn check_seed(seed: &Seed, found: &mut Vec<Finding>) {
    let written = seed.ranges.iter().chain(&seed.shoot_defaults).filter(|range| !range.is_inherited());
    wrong_family(written, &seed.families.value, found);
    for (ranges, side) in [(&seed.ranges, Side::Seed), (&seed.shoot_defaults, Side::Shoot)] {
        disjoint(ranges, found);
        reserved(ranges, side, found);
        pool_fit(ranges, side, found);
    }
    for default in seed.shoot_defaults.iter().filter(|range| range.family() == Family::V6) {
        if let Some(own) = seed.ranges.iter().find(|own| overlap(own.net, default.net)) {
            let message =
                format!("the shoots' default {default} overlaps the seed's {own}, and IPv6 is never translated");
            found
                .push(Finding::new(Rule::SeedOverlapIpv6, &default.location, message).with_related(&own.location, own));
        }
    }
    let too_large =
        |range: &&ClusterRange| range.family() == Family::V4 && range.net.prefix_len() < LARGEST_SEED_SERVICES;
    if let Some(range) = seed.range(Purpose::Services).filter(too_large) {
        let message = format!("{range} is too large; a seed's services may be at most a /{LARGEST_SEED_SERVICES}");
        found.push(Finding::new(Rule::ServicesSize, &range.location, message));
    }
    // The seed in a Gardenlet or a ManagedSeed is a template, and may leave these out.
    for (purpose, location) in seed.unset.iter().filter(|(of, _)| seed.kind == SeedKind::Seed && *of != Purpose::Nodes)
    {
        let message = format!("a Seed must set its {}", purpose.name());
        found.push(Finding::new(Rule::RangeMissing, location, message).with_severity(Severity::Error));
    }
}

fn wrong_family<'r>(ranges: impl Iterator<Item = &'r ClusterRange>, families: &[Family], found: &mut Vec<Finding>) {
    let [only] = *families else { return };
    found.extend(ranges.filter(|range| range.family() != only).map(|range| {
        let message = format!("{range} is {}, but ipFamilies is [{}]", range.family().name(), only.name());
        Finding::new(Rule::CidrFamily, &range.location, message)
    }));
}

/// Of two ranges that overlap, the finding is on the one that Gardener's own validation would name.
fn disjoint(ranges: &[ClusterRange], found: &mut Vec<Finding>) {
    use Purpose::{Nodes, Pods, Services};
    // IPv6 ranges in the status are left out. A cloud takes pods and nodes from one block, and reports it for both.
    let of = |purpose| {
        let assigned = |range: &ClusterRange| range.source == RangeSource::Status && range.family() == Family::V6;
        ranges.iter().filter(move |range| range.purpose == purpose && !assigned(range))
    };
    for (blamed, other) in [(Services, Pods), (Pods, Nodes), (Services, Nodes)] {
        let others = RangeIndex::new(of(other));
        for range in of(blamed) {
            let Some(other) = others.overlapping(range.net) else { continue };
            let message = format!("{range} overlaps {other} of the same cluster");
            let reported = [range, other].iter().any(|range| range.source == RangeSource::Status);
            let finding = Finding::new(Rule::RangeOverlap, &range.location, message);
            found.push(finding.with_related(&other.location, other).warning_if(reported));
        }
    }
}

fn reserved(ranges: &[ClusterRange], side: Side, found: &mut Vec<Finding>) {
    for range in ranges.iter().filter(|range| !range.is_inherited()) {
        if let Some((problem, severity)) = plan_alone(&[range], side, ProblemKind::Reserved) {
            let message = format!("{range}: {}", problem.cause);
            found.push(Finding::new(Rule::RangeReserved, &range.location, message).with_severity(severity));
        }
    }
}

/// vpn2 lays out the aliases even where it does not translate, so this holds for HA shoots too.
fn pool_fit(ranges: &[ClusterRange], side: Side, found: &mut Vec<Finding>) {
    for purpose in Purpose::ALL {
        let Some(pool) = purpose.class(side).default_pool() else { continue };
        let class = ranges.iter().filter(|range| range.purpose == purpose && range.family() == Family::V4);
        let class: Vec<_> = class.collect();
        let Some(largest) = class.iter().min_by_key(|range| range.net.prefix_len()) else { continue };
        let message = if plan_alone(&class, side, ProblemKind::TooMany).is_some() {
            format!("{} ranges are more than the {} that can get aliases", class.len(), nat_core::MAX_RANGES)
        } else if plan_alone(&class, side, ProblemKind::Allocation).is_none() {
            continue;
        } else if class.len() == 1 {
            format!("{largest} is larger than its pool of aliases, {pool}, so the VPN cannot map it")
        } else {
            let count = class.len();
            let name = purpose.name();
            format!(
                "the {count} ranges for {name} do not fit their pool of aliases, {pool}, so the VPN cannot map them"
            )
        };
        found.push(Finding::new(Rule::PoolFit, &largest.location, message));
    }
}

/// Asks nat-core for a plan with only these ranges, which are of one class, and returns their first problem of the
/// given kind. Every plan needs seed pods and a shoot range, so a documentation address stands in for those.
fn plan_alone(ranges: &[&ClusterRange], side: Side, kind: ProblemKind) -> Option<(Problem, Severity)> {
    let class = ranges.first()?.purpose.class(side);
    let stand_in = IpNet::new_assert(Ipv4Addr::new(192, 0, 2, 0).into(), 32).into();
    let mut request = Request::default();
    request.compat = Compat::Vpn2;
    for required in [Class::SeedPods, Class::ShootPods] {
        if required != class {
            request.ranges.push((required, stand_in));
        }
    }
    request.ranges.extend(ranges.iter().map(|range| range.for_request(side)));
    let (problems, severity) = match Plan::new(&request) {
        Ok(plan) => (plan.warnings().to_vec(), Severity::Warning),
        Err(errors) => (errors, Severity::Error),
    };
    let problem =
        problems.into_iter().find(|problem| problem.kind == kind && problem.subject == Subject::Ranges(class));
    Some((problem?, severity))
}

/// These are warnings, because an operator's webhook may still fill the range in. A cloud's node range is an error.
fn missing(shoot: &Shoot, seed: Option<&Seed>, found: &mut Vec<Finding>) {
    if shoot.role != ShootRole::Workerless && !shoot.networking.value {
        let message = "spec.networking is not set, and a shoot with workers requires it";
        found.push(
            Finding::new(Rule::RangeMissing, &shoot.networking.location, message).error_if(shoot.networks.is_some()),
        );
        return;
    }
    let cloud = shoot.networks.as_ref().map(|networks| networks.cloud);
    let lacks =
        |purpose| shoot.has_family(Family::V4) && shoot.ranges_for(purpose).all(|range| range.family() == Family::V6);
    for (purpose, location) in shoot.unset.iter().filter(|(purpose, _)| lacks(*purpose)) {
        let name = purpose.name();
        let message = match (purpose, seed, cloud) {
            (Purpose::Pods | Purpose::Nodes, ..) if shoot.role == ShootRole::Workerless => continue,
            (Purpose::Nodes, _, Some(cloud)) => format!("nodes is not set, and {cloud} requires it"),
            (Purpose::Pods | Purpose::Services, Some(seed), _) => {
                format!("{name} is not set, and seed {} has no IPv4 default for it", seed.id)
            }
            _ => continue,
        };
        found.push(Finding::new(Rule::RangeMissing, location, message).error_if(*purpose == Purpose::Nodes));
    }
}

fn one_per_family(shoot: &Shoot, found: &mut Vec<Finding>) {
    for purpose in [Purpose::Pods, Purpose::Services] {
        for family in [Family::V4, Family::V6] {
            let mut ranges = shoot.ranges_for(purpose).filter(|range| range.family() == family);
            if let (Some(first), Some(second)) = (ranges.next(), ranges.next()) {
                let message = format!("{second} comes on top of {first}; Gardener takes one {} range", family.name());
                found.push(
                    Finding::new(Rule::RangeCount, &second.location, message).with_related(&first.location, first),
                );
            }
        }
    }
}

fn workers_inside_nodes(shoot: &Shoot, found: &mut Vec<Finding>) {
    let (Some(networks), Some(nodes)) = (&shoot.networks, shoot.spec_range(Purpose::Nodes)) else { return };
    let outside = |net: IpNet| Family::of(net) == nodes.family() && !nodes.net.contains(&net);
    found.extend(networks.workers.iter().filter(|workers| outside(workers.value)).map(|workers| {
        let message = format!("the worker subnet {} must lie inside {nodes}", workers.value);
        Finding::new(Rule::WorkersOutsideNodes, &workers.location, message).with_related(&nodes.location, nodes)
    }));
}
