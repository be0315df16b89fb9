//! The fields that cannot change once a shoot or seed exists.

use super::change::changed;
use super::provider_update;
use crate::cidr::{Family, Purpose};
use crate::finding::Finding;
use crate::landscape::Landscape;
use crate::location::Location;
use crate::manifest::{Seed, Shoot, ShootRole};

pub fn check_shoot(shoot: &Shoot, previous: &Landscape, found: &mut Vec<Finding>) {
    let Some(old) = previous.shoot(&shoot.id) else { return };
    if old.role != ShootRole::Workerless {
        found.extend(changed(&shoot.cni.location, old.cni.value.as_ref(), shoot.cni.value.as_ref()));
    }
    for purpose in [Purpose::Pods, Purpose::Services] {
        let Some(was) = old.spec_range(purpose) else { continue };
        match (shoot.unset(purpose), shoot.spec_range(purpose)) {
            // Gardener may have filled the old range in. Applying a manifest without it does not change it.
            (Some(_), _) if old.exported || old.unset(purpose).is_some() => {}
            (_, Some(now)) => found.extend(changed(&now.location, Some(was.net), Some(now.net))),
            (Some(location), None) => found.extend(changed(location, Some(was.net), None)),
            (None, None) => {}
        }
    }
    let (was, now) = (&old.families.value[..], &shoot.families.value[..]);
    // A shoot may move between IPv4 and dual-stack, in either direction.
    let migrates = |families: &[Family]| matches!(families, [Family::V4] | [Family::V4, Family::V6]);
    if !(migrates(was) && migrates(now)) {
        found.extend(families_changed(&shoot.families.location, was, now));
    }
    if let (Some(old), Some(new)) = (&old.networks, &shoot.networks) {
        provider_update::check(old, new, found);
    }
    found.extend([Family::V4, Family::V6].into_iter().filter_map(|family| node_mask_changed(shoot, old, family)));
}

pub fn check_seed(seed: &Seed, previous: &Landscape, found: &mut Vec<Finding>) {
    let Some(old) = previous.seed(seed.id.as_str()) else { return };
    found.extend(families_changed(&seed.families.location, &old.families.value, &seed.families.value));
    for was in &old.ranges {
        let unset = seed.unset.iter().find(|(purpose, _)| *purpose == was.purpose);
        match (seed.range(was.purpose), unset) {
            (Some(now), _) => found.extend(changed(&now.location, Some(was.net), Some(now.net))),
            // A ManagedSeed takes what it leaves out from its shoot.
            (None, Some((_, location))) if seed.backing_shoot.is_none() => {
                found.extend(changed(location, Some(was.net), None))
            }
            (None, _) => {}
        }
    }
}

/// A mask that is left out counts as its default, or as the one that is stored.
fn node_mask_changed(shoot: &Shoot, old: &Shoot, family: Family) -> Option<Finding> {
    let written = match family {
        Family::V4 => shoot.node_mask.as_ref(),
        Family::V6 => {
            shoot.node_mask_v6.as_ref().or(shoot.node_mask.as_ref().filter(|_| !shoot.has_family(Family::V4)))
        }
    };
    if written.is_none() && (old.exported || old.role == ShootRole::Workerless) {
        return None;
    }
    let (was, now) = (old.effective_node_mask(family)?, shoot.effective_node_mask(family)?);
    let key = if family == Family::V4 { "nodeCIDRMaskSize" } else { "nodeCIDRMaskSizeIPv6" };
    let missing = Location { field: format!("spec.kubernetes.kubeControllerManager.{key}"), ..shoot.name_location };
    changed(written.map_or(&missing, |mask| &mask.location), Some(was), Some(now))
}

fn families_changed(location: &Location, was: &[Family], now: &[Family]) -> Option<Finding> {
    let list = |families: &[Family]| format!("[{}]", families.iter().map(|f| f.name()).collect::<Vec<_>>().join(", "));
    // An empty list was invalid, and has its own finding.
    if was.is_empty() || now.is_empty() {
        return None;
    }
    changed(location, Some(list(was)), Some(list(now)))
}
