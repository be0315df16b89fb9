//! The networks of a Seed, or of the seed inside a Gardenlet or a ManagedSeed.

use super::field::Field;
use crate::cidr::{ClusterRange, Family, Purpose, RangeSource};
use crate::location::{Located, Location};
use crate::object_id::ObjectId;
use crate::rule::Severity;

pub struct Seed {
    pub id: ObjectId,
    pub name_location: Location,
    pub kind: SeedKind,
    /// Empty if the list is invalid.
    pub families: Located<Vec<Family>>,
    /// At most one for each purpose.
    pub ranges: Vec<ClusterRange>,
    /// The ranges that the manifest leaves out, and where each would be written.
    pub unset: Vec<(Purpose, Location)>,
    pub shoot_defaults: Vec<ClusterRange>,
    /// The shoot that a ManagedSeed turns into a seed.
    pub backing_shoot: Option<ObjectId>,
}

/// The kinds of object that describe a seed. If several describe the same seed, the kind listed first here wins.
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
        let name = name.unwrap_or_else(|| metadata.object_name());
        let networks = seed.get("spec.networks");
        networks.check_spelling(&["pods", "services", "nodes", "ipFamilies", "shootDefaults", "blockCIDRs"]);
        networks.get("shootDefaults").check_spelling(&["pods", "services"]);
        // Gardener accepts a seed's ranges with host bits, and vpn2 clears them. So they are only a warning.
        let ranges = |parent: &Field, purposes: &[Purpose]| {
            let cidr = |purpose: Purpose| parent.get(purpose.name()).cidr(Severity::Warning);
            purposes
                .iter()
                .filter_map(|&purpose| Some(ClusterRange::new(purpose, RangeSource::Spec, cidr(purpose)?)))
                .collect()
        };
        let unset = Purpose::ALL.into_iter().map(|purpose| (purpose, networks.get(purpose.name())));
        Some(Seed {
            id: ObjectId::new(None, &name.value),
            name_location: name.location,
            kind,
            families: networks.get("ipFamilies").families(),
            ranges: ranges(&networks, &Purpose::ALL),
            unset: unset.filter(|(_, field)| !field.is_set()).map(|(of, field)| (of, field.location())).collect(),
            shoot_defaults: ranges(&networks.get("shootDefaults"), &[Purpose::Pods, Purpose::Services]),
            backing_shoot: backing_shoot.map(|name| ObjectId::new(metadata.get("namespace").value().as_deref(), &name)),
        })
    }

    pub fn range(&self, purpose: Purpose) -> Option<&ClusterRange> {
        self.ranges.iter().find(|range| range.purpose == purpose)
    }
}
