//! A shoot against the seed that runs its control plane, and a ManagedSeed against the shoot that it is made of.

use nat_core::{Class, Plan, Side};

use super::provider::closed_to_pods;
use crate::cidr::{ClusterRange, Family, Purpose, overlap};
use crate::defaults;
use crate::finding::Finding;
use crate::landscape::Landscape;
use crate::manifest::{Seed, Shoot, ShootRole};
use crate::request::request;
use crate::rule::Rule;
use crate::wording::some_of;

pub fn check_shoot(shoot: &Shoot, landscape: &Landscape, found: &mut Vec<Finding>) {
    if shoot.role == ShootRole::SelfHosted {
        return;
    }
    match (landscape.seed_of(shoot), &shoot.seed_name) {
        (Some(seed), _) => {
            ipv6(shoot, seed, found);
            found.extend(ipv4(shoot, seed));
        }
        (None, Some(name)) => {
            let message = format!("seed {} is not in the input, so the shoot is not checked against it", name.value);
            found.push(Finding::new(Rule::SeedMissing, &name.location, message));
        }
        (None, None) if landscape.seed_names().len() > 1 => found.push(unscheduled(shoot, landscape)),
        (None, None) => {}
    }
}

pub fn check_managed_seed(seed: &Seed, landscape: &Landscape, found: &mut Vec<Finding>) {
    let Some(shoot) = seed.backing_shoot.as_ref().and_then(|id| landscape.shoot(id)) else { return };
    for range in &seed.ranges {
        if let Some(actual) = shoot.spec_range(range.purpose).filter(|actual| actual.net != range.net) {
            let message = format!("{range} must equal {actual} of shoot {}, which this seed is made of", shoot.id);
            let finding = Finding::new(Rule::ManagedSeedMismatch, &range.location, message);
            found.push(finding.with_object(&shoot.id).with_related(&actual.location, actual));
        }
    }
}

fn unscheduled(shoot: &Shoot, landscape: &Landscape) -> Finding {
    let mut first = None;
    for seed in landscape.seeds_for(shoot) {
        let Some(obstacle) = obstacle(shoot, seed) else {
            let message =
                format!("spec.seedName is not set; of the seeds given, at least {} could take the shoot", seed.id);
            return Finding::new(Rule::SeedUnassigned, &shoot.name_location, message);
        };
        first.get_or_insert_with(|| format!(": on {}, {obstacle}", seed.id));
    }
    let message = format!(
        "spec.seedName is not set, and none of the seeds given could take the shoot{}",
        first.unwrap_or_default()
    );
    Finding::new(Rule::SeedNoneFits, &shoot.name_location, message)
}

/// Why the shoot's ranges would be refused on this seed.
fn obstacle(shoot: &Shoot, seed: &Seed) -> Option<String> {
    let defaults = defaults::taken_from(seed, shoot);
    let all = || shoot.ranges.iter().chain(&defaults);
    let is_missing = |purpose: Purpose| {
        let is_needed =
            shoot.has_family(Family::V4) && (purpose == Purpose::Services || shoot.role != ShootRole::Workerless);
        is_needed && shoot.unset(purpose).is_some() && !all().any(|range| range.purpose == purpose)
    };
    if let Some(purpose) = [Purpose::Pods, Purpose::Services].into_iter().find(|&purpose| is_missing(purpose)) {
        return Some(format!("there is no default for {}", purpose.name()));
    }
    let clash = |default: &ClusterRange| {
        let own = shoot.ranges.iter().find(|own| overlap(own.net, default.net)).map(ToString::to_string);
        let in_the_cloud =
            || closed_to_pods(shoot).iter().find(|own| overlap(own.net, default.net)).map(ToString::to_string);
        Some(format!("{default} would overlap the shoot's {}", own.or_else(in_the_cloud)?))
    };
    let untranslated = |range: &ClusterRange| {
        let other = seed.ranges.iter().find(|other| range.family() == Family::V6 && overlap(other.net, range.net))?;
        Some(format!("{range} would overlap the seed's {other}"))
    };
    defaults.iter().find_map(clash).or_else(|| all().find_map(untranslated))
}

/// Gardener refuses this for workerless shoots too.
fn ipv6(shoot: &Shoot, seed: &Seed, found: &mut Vec<Finding>) {
    for range in shoot.ranges.iter().filter(|range| range.family() == Family::V6) {
        if let Some(other) = seed.ranges.iter().find(|other| overlap(other.net, range.net)) {
            let message = format!("{range} overlaps {other} of seed {}, and IPv6 is never translated", seed.id);
            let finding = Finding::new(Rule::SeedOverlapIpv6, &range.location, message);
            found.push(finding.with_object(&seed.id).with_related(&other.location, format_args!("the seed's {other}")));
        }
    }
}

/// One finding for all of a shoot's IPv4 overlaps. There is none if no plan can be made: other rules report why.
fn ipv4(shoot: &Shoot, seed: &Seed) -> Option<Finding> {
    if shoot.role != ShootRole::Hosted {
        return None;
    }
    let ranges = || shoot.vpn_ranges().filter(|range| range.family() == Family::V4);
    let plan = Plan::new(&request(shoot, seed, ranges())).ok()?;
    let overlaps = plan.overlaps();
    let shown = overlaps.iter().find(|overlap| overlap.seed.class == Class::SeedPods).or(overlaps.first())?;
    let range =
        ranges().find(|range| range.for_request(Side::Shoot) == (shown.shoot.class, shown.shoot.cidr.into()))?;
    let other = seed.ranges.iter().find(|range| range.purpose.class(Side::Seed) == shown.seed.class)?;

    let pairs = some_of(overlaps.iter().map(|overlap| format!("{} with {}", overlap.shoot, overlap.seed)));
    let (rule, consequence) = if plan.translates() {
        (Rule::SeedOverlapIpv4, "double NAT applies, so this is fine")
    } else {
        let consequence = "double NAT does not apply, since in HA vpn2 translates only if the seed's pods overlap; \
                       kube-apiserver may lose its way to these seed addresses";
        (Rule::SeedOverlapUntranslated, consequence)
    };
    let message = format!("the shoot overlaps seed {} ({pairs}): {consequence}", seed.id);
    Some(
        Finding::new(rule, &range.location, message)
            .with_object(&seed.id)
            .with_related(&other.location, format_args!("the seed's {other}")),
    )
}
