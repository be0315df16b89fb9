//! The values that Gardener fills in from another object when a manifest leaves them out.

use crate::cidr::{ClusterRange, Family, Purpose, RangeSource};
use crate::location::Located;
use crate::manifest::{Seed, Shoot, ShootRole};

/// Fills a shoot's unset pod and service ranges from its seed's `shootDefaults`.
pub fn fill_shoot(shoot: &mut Shoot, seed: &Seed) {
    for default in taken_from(seed, shoot) {
        // A default becomes part of the spec, whose ranges come before those of the status.
        shoot.ranges.insert(0, default);
    }
}

/// The ranges that a shoot would get from this seed.
pub fn taken_from(seed: &Seed, shoot: &Shoot) -> Vec<ClusterRange> {
    let taken = |default: &ClusterRange| {
        let is_needed = shoot.has_family(default.family())
            && (default.purpose == Purpose::Services || shoot.role != ShootRole::Workerless)
            && !shoot.ranges_for(default.purpose).any(|range| range.family() == default.family());
        let location = shoot.unset(default.purpose).filter(|_| is_needed)?.clone();
        Some(ClusterRange { source: RangeSource::SeedDefault(seed.id.clone()), location, ..*default })
    };
    seed.shoot_defaults.iter().filter_map(taken).collect()
}

/// Fills a ManagedSeed's unset ranges from the shoot that it is made of.
pub fn fill_managed_seed(seed: &mut Seed, shoot: &Shoot) {
    for (purpose, location) in &seed.unset {
        if let Some(range) = shoot.spec_range(*purpose)
            && seed.range(*purpose).is_none()
        {
            let source = RangeSource::BackingShoot(shoot.id.clone());
            seed.ranges.push(ClusterRange { source, location: location.clone(), ..*range });
        }
    }
}

/// An update that leaves out the overlay setting keeps the one that the shoot had.
pub fn inherit_overlay(shoot: &mut Shoot, old: &Shoot) {
    let old_setting_is_known = old.exported || old.overlay.is_some();
    if shoot.overlay.is_none() && old_setting_is_known && old.has_overlay() != shoot.has_overlay() {
        shoot.overlay = Some(Located { value: old.has_overlay(), location: shoot.cni.location.clone() });
    }
}

/// Gardener stores the node mask that it has worked out for a new shoot. An update that leaves it out keeps that.
pub fn inherit_node_mask(shoot: &mut Shoot, old: &Shoot) {
    let is_removed = old.node_mask.is_some() && !old.exported;
    if shoot.node_mask.is_none() && !is_removed && old.role != ShootRole::Workerless {
        shoot.stored_node_mask = old.effective_node_mask(Family::V4);
    }
}
