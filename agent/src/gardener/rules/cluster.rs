//! The ranges of one shoot or one seed, by themselves.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use nat_core::{Class, Compat, Plan, Problem, ProblemKind, Request, Side, Subject};

use crate::gardener::cidr::{Family, Index, Origin, Purpose, Range, overlap};
use crate::gardener::finding::Finding;
use crate::gardener::manifest::{Cloud, Role, Seed, SeedKind, Shoot};
use crate::gardener::{Rule, Severity};

/// CoreDNS takes the tenth address of a shoot's services.
const MIN_SERVICE_BITS: u8 = 4;
const LARGEST_SEED_SERVICES: u8 = 8;

pub fn check_shoot(shoot: &Shoot, seed: Option<&Seed>, found: &mut Vec<Finding>) {
    family(shoot.ranges.iter().filter(|range| range.origin == Origin::Spec), &shoot.families.value, found);
    disjoint(&shoot.ranges, found);
    reserved(&shoot.ranges, Side::Shoot, found);
    missing(shoot, seed, found);
    one_per_family(shoot, found);
    workers_inside_nodes(shoot, found);
    for range in shoot.of(Purpose::Services) {
        let smallest = range.net.max_prefix_len() - MIN_SERVICE_BITS;
        if range.net.prefix_len() > smallest {
            let message = format!("{range} has no tenth address for CoreDNS; use a /{smallest} or larger");
            found.push(Finding::new(Rule::ServicesSize, &range.place, message));
        }
    }
    match shoot.role {
        Role::Hosted => pool_fit(&shoot.ranges, Side::Shoot, found),
        Role::Workerless => found.extend(shoot.worker_fields.iter().map(|place| {
            let message = format!("`{}` needs workers, and spec.provider.workers is empty", place.field);
            Finding::new(Rule::WorkerlessField, place, message)
        })),
        Role::SelfHosted => {}
    }
}

pub fn check_seed(seed: &Seed, found: &mut Vec<Finding>) {
    let written = seed.ranges.iter().chain(&seed.shoot_defaults).filter(|range| !range.is_inherited());
    family(written, &seed.families.value, found);
    for (ranges, side) in [(&seed.ranges, Side::Seed), (&seed.shoot_defaults, Side::Shoot)] {
        disjoint(ranges, found);
        reserved(ranges, side, found);
        pool_fit(ranges, side, found);
    }
    for default in seed.shoot_defaults.iter().filter(|range| range.family() == Family::V6) {
        if let Some(own) = seed.ranges.iter().find(|own| overlap(own.net, default.net)) {
            let message =
                format!("the shoots' default {default} overlaps the seed's {own}, and IPv6 is never translated");
            found.push(Finding::new(Rule::SeedOverlapIpv6, &default.place, message).see(&own.place, own));
        }
    }
    let too_large = |range: &&Range| range.family() == Family::V4 && range.net.prefix_len() < LARGEST_SEED_SERVICES;
    if let Some(range) = seed.range(Purpose::Services).filter(too_large) {
        let message = format!("{range} is too large; a seed's services may be at most a /{LARGEST_SEED_SERVICES}");
        found.push(Finding::new(Rule::ServicesSize, &range.place, message));
    }
    // The seed in a Gardenlet or a ManagedSeed is a template, and may leave these out.
    for (purpose, place) in seed.unset.iter().filter(|(of, _)| seed.kind == SeedKind::Seed && *of != Purpose::Nodes) {
        let message = format!("a Seed must set its {}", purpose.name());
        found.push(Finding::new(Rule::RangeMissing, place, message).severity(Severity::Error));
    }
}

fn family<'r>(ranges: impl Iterator<Item = &'r Range>, families: &[Family], found: &mut Vec<Finding>) {
    let [only] = *families else { return };
    found.extend(ranges.filter(|range| range.family() != only).map(|range| {
        let message = format!("{range} is {}, but ipFamilies is [{}]", range.family().name(), only.name());
        Finding::new(Rule::CidrFamily, &range.place, message)
    }));
}

/// Each pair is reported on the same field as Gardener does.
fn disjoint(ranges: &[Range], found: &mut Vec<Finding>) {
    use Purpose::{Nodes, Pods, Services};
    // Clouds cut IPv6 pods and nodes from one block, and report the block for both.
    let of = |purpose| {
        let assigned = |range: &Range| range.origin == Origin::Status && range.family() == Family::V6;
        ranges.iter().filter(move |range| range.purpose == purpose && !assigned(range))
    };
    for (blamed, other) in [(Services, Pods), (Pods, Nodes), (Services, Nodes)] {
        let others = Index::new(of(other));
        for range in of(blamed) {
            let Some(other) = others.overlapping(range.net) else { continue };
            let message = format!("{range} overlaps {other} of the same cluster");
            let reported = [range, other].iter().any(|range| range.origin == Origin::Status);
            let finding = Finding::new(Rule::RangeOverlap, &range.place, message);
            found.push(finding.see(&other.place, other).warning_if(reported));
        }
    }
}

fn reserved(ranges: &[Range], side: Side, found: &mut Vec<Finding>) {
    for range in ranges.iter().filter(|range| !range.is_inherited()) {
        if let Some((problem, severity)) = plan_alone(&[range], side, ProblemKind::Reserved) {
            let message = format!("{range}: {}", problem.cause);
            found.push(Finding::new(Rule::RangeReserved, &range.place, message).severity(severity));
        }
    }
}

/// vpn2 lays out the aliases even where it does not translate, so this holds for HA shoots too.
fn pool_fit(ranges: &[Range], side: Side, found: &mut Vec<Finding>) {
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
            let (count, name) = (class.len(), purpose.name());
            format!(
                "the {count} ranges for {name} do not fit their pool of aliases, {pool}, so the VPN cannot map them"
            )
        };
        found.push(Finding::new(Rule::PoolFit, &largest.place, message));
    }
}

/// Plans ranges of one class against a stand-in for the other side, and returns their first problem of one kind.
fn plan_alone(ranges: &[&Range], side: Side, kind: ProblemKind) -> Option<(Problem, Severity)> {
    let class = ranges.first()?.purpose.class(side);
    let stand_in = IpNet::new_assert(Ipv4Addr::new(192, 0, 2, 0).into(), 32).into();
    let mut request = Request::default();
    request.compat = Compat::Vpn2;
    request
        .ranges
        .extend([Class::SeedPods, Class::ShootPods].iter().filter(|&&of| of != class).map(|&of| (of, stand_in)));
    request.ranges.extend(ranges.iter().map(|range| range.for_request(side)));
    let (problems, severity) = match Plan::new(&request) {
        Ok(plan) => (plan.warnings().to_vec(), Severity::Warning),
        Err(errors) => (errors, Severity::Error),
    };
    let problem =
        problems.into_iter().find(|problem| problem.kind == kind && problem.subject == Subject::Ranges(class));
    Some((problem?, severity))
}

/// These are warnings, because an operator's webhook may still fill the range in.
fn missing(shoot: &Shoot, seed: Option<&Seed>, found: &mut Vec<Finding>) {
    if shoot.role != Role::Workerless && !shoot.networking.value {
        let message = "spec.networking is not set, and a shoot with workers requires it";
        return found.push(Finding::new(Rule::RangeMissing, &shoot.networking.place, message));
    }
    let cloud = shoot.networks.as_ref().map(|networks| networks.cloud).filter(|&cloud| cloud != Cloud::OpenStack);
    let lacks = |purpose| shoot.has(Family::V4) && shoot.of(purpose).next().is_none();
    for (purpose, place) in shoot.unset.iter().filter(|(purpose, _)| lacks(*purpose)) {
        let name = purpose.name();
        let message = match (purpose, seed, cloud) {
            (Purpose::Pods | Purpose::Nodes, ..) if shoot.role == Role::Workerless => continue,
            (Purpose::Nodes, _, Some(cloud)) => format!("nodes is not set, and {cloud} requires it"),
            (Purpose::Pods | Purpose::Services, Some(seed), _) => {
                format!("{name} is not set, and seed {} has no IPv4 default for it", seed.id)
            }
            _ => continue,
        };
        found.push(Finding::new(Rule::RangeMissing, place, message));
    }
}

fn one_per_family(shoot: &Shoot, found: &mut Vec<Finding>) {
    for purpose in [Purpose::Pods, Purpose::Services] {
        for family in [Family::V4, Family::V6] {
            let mut ranges = shoot.of(purpose).filter(|range| range.family() == family);
            if let (Some(first), Some(second)) = (ranges.next(), ranges.next()) {
                let message = format!("{second} comes on top of {first}; Gardener takes one {} range", family.name());
                found.push(Finding::new(Rule::RangeCount, &second.place, message).see(&first.place, first));
            }
        }
    }
}

fn workers_inside_nodes(shoot: &Shoot, found: &mut Vec<Finding>) {
    let (Some(networks), Some(nodes)) = (&shoot.networks, shoot.spec(Purpose::Nodes)) else { return };
    let outside = |net: IpNet| Family::of(net) == nodes.family() && !nodes.net.contains(&net);
    found.extend(networks.workers.iter().filter(|workers| outside(workers.value)).map(|workers| {
        let message = format!("the worker subnet {} must lie inside {nodes}", workers.value);
        Finding::new(Rule::WorkersOutsideNodes, &workers.place, message).see(&nodes.place, nodes)
    }));
}
