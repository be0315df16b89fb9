//! The fields that cannot change once a shoot or seed exists.

use crate::gardener::cidr::{Family, Purpose};
use crate::gardener::finding::Finding;
use crate::gardener::manifest::{Cloud, Networks, Place, Role, Seed, Shoot};
use crate::gardener::{Landscape, Rule};

const OPENSTACK_IDS: [&str; 5] = ["id", "router.id", "subnetId", "securityGroupId", "shareNetworkId"];
const OPENSTACK_IPV6: [&str; 5] =
    ["ipv6.nodeSubnetId", "ipv6.subnetPoolID", "ipv6.nodeCIDR", "ipv6.podCIDR", "ipv6.serviceCIDR"];
const GCP_NAMES: [&str; 4] =
    ["vpc.name", "subnetWorkers.name", "subnetWorkers.podSecondaryRangeName", "subnetServices.name"];
const AZURE_NAMES: [&str; 3] = ["vnet.name", "vnet.resourceGroup", "subnet.name"];

pub fn check_shoot(shoot: &Shoot, previous: &Landscape, found: &mut Vec<Finding>) {
    let Some(old) = previous.shoot(&shoot.id) else { return };
    if old.role != Role::Workerless {
        found.extend(changed(&shoot.cni.place, old.cni.value.as_ref(), shoot.cni.value.as_ref()));
    }
    for purpose in [Purpose::Pods, Purpose::Services] {
        let Some(was) = old.spec(purpose) else { continue };
        match (shoot.unset(purpose), shoot.spec(purpose)) {
            // Gardener filled the range in, and applying a manifest without it leaves it be.
            (Some(_), _) if old.exported || old.unset(purpose).is_some() => {}
            (_, Some(now)) => found.extend(changed(&now.place, Some(was.net), Some(now.net))),
            (Some(place), None) => found.extend(changed(place, Some(was.net), None)),
            (None, None) => {}
        }
    }
    let (was, now) = (&old.families.value[..], &shoot.families.value[..]);
    let migrates = |families: &[Family]| matches!(families, [Family::V4] | [Family::V4, Family::V6]);
    if !(migrates(was) && migrates(now)) {
        found.extend(families_changed(&shoot.families.place, was, now));
    }
    if let (Some(old), Some(new)) = (&old.networks, &shoot.networks) {
        networks(old, new, found);
    }
}

pub fn check_seed(seed: &Seed, previous: &Landscape, found: &mut Vec<Finding>) {
    let Some(old) = previous.seed(seed.id.as_str()) else { return };
    found.extend(families_changed(&seed.families.place, &old.families.value, &seed.families.value));
    for was in &old.ranges {
        let unset = seed.unset.iter().find(|(purpose, _)| *purpose == was.purpose);
        match (seed.range(was.purpose), unset) {
            (Some(now), _) => found.extend(changed(&now.place, Some(was.net), Some(now.net))),
            // A ManagedSeed takes what it leaves out from its shoot.
            (None, Some((_, place))) if seed.backing_shoot.is_none() => {
                found.extend(changed(place, Some(was.net), None))
            }
            (None, _) => {}
        }
    }
}

fn networks(old: &Networks, new: &Networks, found: &mut Vec<Finding>) {
    let compare = |key| changed(&new.place_of(key), old.text(key), new.text(key));
    let (block, names) = match (old.cloud, new.cloud) {
        (Cloud::Gcp, Cloud::Gcp) => ("subnetWorkers", &GCP_NAMES[..]),
        (Cloud::Azure, Cloud::Azure) => ("subnet", &AZURE_NAMES[..]),
        (Cloud::OpenStack, Cloud::OpenStack) => {
            // The provider calls these immutable "once set", and is silent on setting one later.
            found
                .extend(OPENSTACK_IDS.iter().filter_map(|key| Some(compare(key)?.warning_if(old.text(key).is_none()))));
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
        found.push(Finding::new(Rule::Immutable, &new.place_of(block), message));
    }
}

fn families_changed(place: &Place, was: &[Family], now: &[Family]) -> Option<Finding> {
    let list = |families: &[Family]| format!("[{}]", families.iter().map(|f| f.name()).collect::<Vec<_>>().join(", "));
    changed(place, Some(list(was)), Some(list(now))).filter(|_| !was.is_empty() && !now.is_empty())
}

fn changed<T: PartialEq + ToString>(place: &Place, was: Option<T>, now: Option<T>) -> Option<Finding> {
    (was != now).then(|| {
        let [was, now] = [was, now].map(|value| value.map_or("unset".into(), |value| value.to_string()));
        Finding::new(Rule::Immutable, place, format!("`{}` cannot change: it was {was}, and is now {now}", place.field))
    })
}
