//! Runs every rule on a landscape.

use std::collections::HashMap;

use super::subnet::{self, Subnet};
use super::{byo, cluster, layout, pairing, previous, provider, shared, sizing};
use crate::finding::Finding;
use crate::findings::{Findings, Ignore};
use crate::landscape::Landscape;
use crate::rule::Rule;

/// Applies every rule. `previous` is an older version of the manifests, and may be empty.
pub fn check(landscape: &Landscape, previous: &Landscape, subnets: &[Subnet], ignores: &[Ignore]) -> Findings {
    let mut findings = Findings::new(ignores);
    for fault in &landscape.faults {
        findings.add(fault.clone());
    }
    duplicates(landscape, &mut findings);
    for seed in &landscape.seeds {
        let mut found = Vec::new();
        cluster::check_seed(seed, &mut found);
        pairing::check_managed_seed(seed, landscape, &mut found);
        previous::check_seed(seed, previous, &mut found);
        for finding in found {
            findings.add_for(&seed.id, finding);
        }
    }
    for shoot in &landscape.shoots {
        let mut found = Vec::new();
        cluster::check_shoot(shoot, landscape.seed_of(shoot), &mut found);
        sizing::check(shoot, &mut found);
        pairing::check_shoot(shoot, landscape, &mut found);
        layout::check(shoot, &mut found);
        provider::check(shoot, &mut found);
        byo::check(shoot, &mut found);
        subnet::check(shoot, subnets, &mut found);
        previous::check_shoot(shoot, previous, &mut found);
        for finding in found {
            findings.add_for(&shoot.id, finding);
        }
    }
    shared::check(landscape, subnets, &mut findings);
    findings.sort();
    findings
}

/// A Seed beside its Gardenlet or ManagedSeed is no duplicate: an export holds both.
fn duplicates(landscape: &Landscape, findings: &mut Findings) {
    let shoots = landscape.shoots.iter().map(|shoot| (&shoot.id, None, &shoot.name_location));
    let seeds = landscape.seeds.iter().map(|seed| (&seed.id, Some(seed.kind), &seed.name_location));
    let mut seen = HashMap::new();
    for (id, kind, location) in shoots.chain(seeds) {
        if let Some(&first) = seen.get(&(id, kind)) {
            let message = format!("{id} is already defined at {}", landscape.position(first));
            findings.add_for(
                id,
                Finding::new(Rule::DuplicateObject, location, message).with_related(first, "first defined here"),
            );
        } else {
            seen.insert((id, kind), location);
        }
    }
}
