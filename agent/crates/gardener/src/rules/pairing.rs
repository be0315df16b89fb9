//! A shoot against the seed that runs its control plane, and a ManagedSeed against the shoot that it is made of.

use nat_core::{Class, Plan, Side};

use crate::cidr::{Family, overlap};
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
        (None, None) if landscape.seed_names().len() > 1 => {
            let message = "spec.seedName is not set and several seeds are given, so the shoot is checked against none";
            found.push(Finding::new(Rule::SeedUnassigned, &shoot.name_location, message));
        }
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
