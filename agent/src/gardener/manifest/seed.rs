//! The networks of a Seed, or of the seed inside a Gardenlet or a ManagedSeed.

use super::{Field, Id, Located, Place, Shoot};
use crate::gardener::Severity;
use crate::gardener::cidr::{Family, Origin, Purpose, Range};

pub struct Seed {
    pub id: Id,
    pub name_place: Place,
    pub kind: SeedKind,
    /// Empty if the list is at fault.
    pub families: Located<Vec<Family>>,
    /// At most one for each purpose.
    pub ranges: Vec<Range>,
    /// Where the ranges that are left out would stand.
    pub unset: Vec<(Purpose, Place)>,
    pub shoot_defaults: Vec<Range>,
    /// The shoot that a ManagedSeed turns into a seed.
    pub backing_shoot: Option<Id>,
}

/// The object that describes a seed. Where several describe the same one, the least counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SeedKind {
    Seed,
    Gardenlet,
    ManagedSeed,
}

impl Seed {
    /// `None` for a Gardenlet or ManagedSeed that describes no seed.
    pub(super) fn read(root: &Field, kind: SeedKind) -> Option<Seed> {
        let template = match kind {
            SeedKind::Seed => None,
            SeedKind::Gardenlet => Some(root.get("spec.config.seedConfig")),
            SeedKind::ManagedSeed => Some(root.get("spec.gardenlet.config.seedConfig")),
        };
        let metadata = root.get("metadata");
        let backing_shoot = (kind == SeedKind::ManagedSeed).then(|| root.get("spec.shoot.name").value()).flatten();
        if template.as_ref().is_some_and(|template| !template.is_set()) && backing_shoot.is_none() {
            return None;
        }
        let seed = template.as_ref().unwrap_or(root);
        let name = seed.get("metadata.name").text().filter(|name| !name.value.is_empty());
        let name = name.unwrap_or_else(|| super::name(&metadata));
        let networks = seed.get("spec.networks");
        networks.spelling(&["pods", "services", "nodes", "ipFamilies", "shootDefaults", "blockCIDRs"]);
        networks.get("shootDefaults").spelling(&["pods", "services"]);
        // Gardener takes a seed's ranges with host bits, and vpn2 clears them.
        let ranges = |parent: &Field, purposes: &[Purpose]| {
            let cidr = |purpose: Purpose| parent.get(purpose.name()).cidr(Severity::Warning);
            purposes.iter().filter_map(|&purpose| Some(Range::new(purpose, Origin::Spec, cidr(purpose)?))).collect()
        };
        let unset = Purpose::ALL.into_iter().map(|purpose| (purpose, networks.get(purpose.name())));
        Some(Seed {
            id: Id::new(None, &name.value),
            name_place: name.place,
            kind,
            families: networks.get("ipFamilies").families(),
            ranges: ranges(&networks, &Purpose::ALL),
            unset: unset.filter(|(_, field)| !field.is_set()).map(|(of, field)| (of, field.place())).collect(),
            shoot_defaults: ranges(&networks.get("shootDefaults"), &[Purpose::Pods, Purpose::Services]),
            backing_shoot: backing_shoot.map(|name| Id::new(metadata.get("namespace").value().as_deref(), &name)),
        })
    }

    /// Fills a ManagedSeed's unset ranges from its shoot.
    pub fn take_defaults(&mut self, shoot: &Shoot) {
        for (purpose, place) in &self.unset {
            if let Some(range) = shoot.spec(*purpose).filter(|_| self.range(*purpose).is_none()) {
                let origin = Origin::BackingShoot(shoot.id.clone());
                self.ranges.push(Range { origin, place: place.clone(), ..*range });
            }
        }
    }

    pub fn range(&self, purpose: Purpose) -> Option<&Range> {
        self.ranges.iter().find(|range| range.purpose == purpose)
    }
}
