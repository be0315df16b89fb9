//! The fields that cannot change once a shoot or seed exists.

use crate::cidr::{Family, Purpose};
use crate::finding::Finding;
use crate::landscape::Landscape;
use crate::location::Location;
use crate::manifest::{Cloud, ProviderNetworks, Seed, Shoot, ShootRole};
use crate::rule::Rule;

const OPENSTACK_IDS: [&str; 5] = ["id", "router.id", "subnetId", "securityGroupId", "shareNetworkId"];
const OPENSTACK_IPV6: [&str; 5] =
    ["ipv6.nodeSubnetId", "ipv6.subnetPoolID", "ipv6.nodeCIDR", "ipv6.podCIDR", "ipv6.serviceCIDR"];
const GCP_NAMES: [&str; 4] =
    ["vpc.name", "subnetWorkers.name", "subnetWorkers.podSecondaryRangeName", "subnetServices.name"];
const AZURE_NAMES: [&str; 3] = ["vnet.name", "vnet.resourceGroup", "subnet.name"];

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
        networks(old, new, found);
    }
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

fn networks(old: &ProviderNetworks, new: &ProviderNetworks, found: &mut Vec<Finding>) {
    let compare = |key| changed(&new.location_of(key), old.text(key), new.text(key));
    let (block, names) = match (old.cloud, new.cloud) {
        (Cloud::Gcp, Cloud::Gcp) => ("subnetWorkers", &GCP_NAMES[..]),
        (Cloud::Azure, Cloud::Azure) => ("subnet", &AZURE_NAMES[..]),
        (Cloud::OpenStack, Cloud::OpenStack) => {
            // The provider calls these immutable "once set". It does not say whether one may be added later, so that is
            // only a warning.
            for key in OPENSTACK_IDS {
                found.extend(compare(key).map(|finding| finding.warning_if(old.text(key).is_none())));
            }
            if old.get("ipv6").is_some() {
                found.extend(OPENSTACK_IPV6.into_iter().filter_map(compare));
            }
            return;
        }
        _ => return,
    };
    if old.get(block).is_some() == new.get(block).is_some() {
        found.extend(names.iter().copied().filter_map(compare));
    } else {
        let verb = if new.get(block).is_some() { "added to" } else { "removed from" };
        let message = format!("`{block}` cannot be {verb} an existing shoot; create a new shoot");
        found.push(Finding::new(Rule::Immutable, &new.location_of(block), message));
    }
}

fn families_changed(location: &Location, was: &[Family], now: &[Family]) -> Option<Finding> {
    let list = |families: &[Family]| format!("[{}]", families.iter().map(|f| f.name()).collect::<Vec<_>>().join(", "));
    // An empty list was invalid, and has its own finding.
    if was.is_empty() || now.is_empty() {
        return None;
    }
    changed(location, Some(list(was)), Some(list(now)))
}

fn changed<T: PartialEq + ToString>(location: &Location, was: Option<T>, now: Option<T>) -> Option<Finding> {
    (was != now).then(|| {
        let [was, now] = [was, now].map(|value| value.map_or("unset".into(), |value| value.to_string()));
        Finding::new(
            Rule::Immutable,
            location,
            format!("`{}` cannot change: it was {was}, and is now {now}", location.field),
        )
    })
}
