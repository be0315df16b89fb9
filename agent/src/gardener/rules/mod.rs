//! The rules, by what they need to see: one cluster, a shoot and its seed, many shoots, an older version, the cloud.

mod byo;
mod cluster;
mod pairing;
mod previous;
mod shared;
mod sizing;
mod subnet;

use std::collections::HashMap;

pub use subnet::Subnet;

use super::finding::Finding;
use super::{Findings, Landscape, Rule};

/// Applies every rule, and orders the findings by file and position.
pub fn check(landscape: &Landscape, previous: &Landscape, subnets: &[Subnet], findings: &mut Findings) {
    landscape.faults.iter().for_each(|fault| findings.add(fault.clone()));
    duplicates(landscape, findings);
    for seed in &landscape.seeds {
        let mut found = Vec::new();
        cluster::check_seed(seed, &mut found);
        pairing::check_managed_seed(seed, landscape, &mut found);
        previous::check_seed(seed, previous, &mut found);
        found.into_iter().for_each(|finding| findings.add_for(&seed.id, finding));
    }
    for shoot in &landscape.shoots {
        let mut found = Vec::new();
        cluster::check_shoot(shoot, landscape.seed_of(shoot), &mut found);
        sizing::check(shoot, &mut found);
        pairing::check_shoot(shoot, landscape, &mut found);
        byo::check(shoot, &mut found);
        subnet::check(shoot, subnets, &mut found);
        previous::check_shoot(shoot, previous, &mut found);
        found.into_iter().for_each(|finding| findings.add_for(&shoot.id, finding));
    }
    shared::check(landscape, subnets, findings);
    findings.kept.sort_by_key(|finding| (finding.place.file, finding.place.span.start, finding.rule));
}

/// A Seed beside its Gardenlet or ManagedSeed is no duplicate: an export holds both.
fn duplicates(landscape: &Landscape, findings: &mut Findings) {
    let shoots = landscape.shoots.iter().map(|shoot| (&shoot.id, None, &shoot.name_place));
    let seeds = landscape.seeds.iter().map(|seed| (&seed.id, Some(seed.kind), &seed.name_place));
    let mut seen = HashMap::new();
    for (id, kind, place) in shoots.chain(seeds) {
        let first = *seen.entry((id, kind)).or_insert(place);
        if !std::ptr::eq(first, place) {
            let message = format!("{id} is already defined at {}", landscape.position(first));
            findings.add_for(id, Finding::new(Rule::DuplicateObject, place, message).see(first, "first defined here"));
        }
    }
}
