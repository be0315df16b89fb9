//! What a provider asks of a shoot that brings its own network. Keys are paths below `networks`.

use crate::cidr::Family;
use crate::finding::Finding;
use crate::manifest::{Cloud, ProviderNetworks, Shoot};
use crate::rule::Rule;

/// A field, the fields that it requires, and those that it excludes.
type Relation = (&'static str, &'static [&'static str], &'static [&'static str]);

const OPENSTACK: &[Relation] = &[
    ("subnetId", &["id", "router.id"], &["workers", "worker", "subnetPool"]),
    ("securityGroupId", &["id"], &[]),
    ("shareNetworkId", &["id"], &["shareNetwork.enabled"]),
    (
        "ipv6.nodeSubnetId",
        &["id", "router.id", "subnetId", "ipv6.podCIDR", "ipv6.serviceCIDR"],
        &["ipv6.subnetPoolID", "ipv6.nodeCIDR"],
    ),
];
const GCP: &[Relation] = &[
    (
        "subnetWorkers",
        &["vpc.name"],
        &["workers", "worker", "internal", "cloudNAT", "flowLogs", "mtu", "vpc.cloudRouter"],
    ),
    ("subnetServices", &["subnetWorkers"], &["subnetServices.podSecondaryRangeName"]),
];
const AZURE: &[Relation] = &[(
    "subnet",
    &["vnet.name", "vnet.resourceGroup"],
    &["zones", "workers", "natGateway", "serviceEndpoints", "vnet.cidr", "vnet.ddosProtectionPlanID"],
)];

const GCP_DUAL_STACK: [&str; 2] = ["subnetWorkers.podSecondaryRangeName", "subnetServices"];

pub fn check(shoot: &Shoot, found: &mut Vec<Finding>) {
    let Some(networks) = &shoot.networks else { return };
    // `None` if `ipFamilies` is invalid: that has its own finding.
    let dual_stack =
        (!shoot.families.value.is_empty()).then(|| shoot.has_family(Family::V4) && shoot.has_family(Family::V6));
    match networks.cloud {
        Cloud::OpenStack => openstack(networks, dual_stack, found),
        Cloud::Gcp => gcp(networks, dual_stack, found),
        Cloud::Azure => azure(networks, found),
        Cloud::Aws => {}
    }
    found.extend(overlay(shoot, networks.cloud));
}

fn openstack(networks: &ProviderNetworks, dual_stack: Option<bool>, found: &mut Vec<Finding>) {
    relations(networks, OPENSTACK, found);
    for key in ["subnetId", "securityGroupId", "shareNetworkId", "ipv6.nodeSubnetId"] {
        if let Some(id) = networks.get(key).filter(|id| !is_uuid(&id.value)) {
            found.push(Finding::new(
                Rule::ByoName,
                &id.location,
                format!("`{key}` must be a UUID, not `{}`", id.value),
            ));
        }
    }
    if dual_stack == Some(false) {
        found.extend(needs_dual_stack(networks, "ipv6.nodeSubnetId"));
    }
}

fn gcp(networks: &ProviderNetworks, dual_stack: Option<bool>, found: &mut Vec<Finding>) {
    relations(networks, GCP, found);
    let names = [
        ("subnetWorkers", "subnetWorkers.name"),
        ("subnetServices", "subnetServices.name"),
        ("subnetWorkers.podSecondaryRangeName", "subnetWorkers.podSecondaryRangeName"),
    ];
    found.extend(names.into_iter().filter_map(|(parent, key)| empty_name(networks, parent, key)));
    for key in GCP_DUAL_STACK {
        match dual_stack {
            Some(false) => found.extend(needs_dual_stack(networks, key)),
            Some(true) if networks.get("subnetWorkers").is_some() && networks.get(key).is_none() => {
                let message = format!("a dual-stack shoot with `subnetWorkers` requires `{key}`");
                found.push(Finding::new(Rule::ByoDualStack, &networks.location_of(key), message));
            }
            _ => {}
        }
    }
}

fn azure(networks: &ProviderNetworks, found: &mut Vec<Finding>) {
    relations(networks, AZURE, found);
    found.extend(empty_name(networks, "subnet", "subnet.name"));
    if let Some(name) = networks.text("subnet.name").filter(|name| !is_azure_name(name)) {
        let message = format!(
            "`{name}` is not an Azure subnet name: up to 80 letters, digits, `_`, `.` and `-`, \
             starting with a letter or digit, and not ending in `.` or `-`"
        );
        found.push(Finding::new(Rule::ByoName, &networks.location_of("subnet.name"), message));
    }
}

fn overlay(shoot: &Shoot, cloud: Cloud) -> Option<Finding> {
    let overlay = shoot.overlay.as_ref().filter(|overlay| overlay.value)?;
    let message = match cloud {
        Cloud::Aws | Cloud::Gcp if shoot.has_family(Family::V6) => {
            format!("on {cloud} the overlay must be off with IPv6")
        }
        Cloud::Azure if shoot.cni.value.as_deref() == Some("calico") => "Azure refuses Calico with an overlay".into(),
        _ => return None,
    };
    // On Azure this is only a warning: the provider's validation refuses the overlay, but its design document for
    // bring-your-own subnets allows it.
    Some(Finding::new(Rule::OverlayUnsupported, &overlay.location, message).warning_if(cloud == Cloud::Azure))
}

fn relations(networks: &ProviderNetworks, relations: &[Relation], found: &mut Vec<Finding>) {
    for &(key, requires, excludes) in relations {
        let Some(setting) = networks.get(key) else { continue };
        for required in requires.iter().filter(|required| !networks.has(required)) {
            found.push(Finding::new(Rule::ByoRequires, &setting.location, format!("`{key}` requires `{required}`")));
        }
        for (excluded, other) in excludes.iter().filter_map(|&excluded| Some((excluded, networks.get(excluded)?))) {
            let message = format!("`{excluded}` cannot be set together with `{key}`");
            found.push(
                Finding::new(Rule::ByoExcludes, &other.location, message)
                    .with_related(&setting.location, "brings its own"),
            );
        }
    }
}

fn needs_dual_stack(networks: &ProviderNetworks, key: &'static str) -> Option<Finding> {
    let message = format!("`{key}` needs both IPv4 and IPv6 in spec.networking.ipFamilies");
    Some(Finding::new(Rule::ByoDualStack, &networks.get(key)?.location, message))
}

fn empty_name(networks: &ProviderNetworks, parent: &'static str, key: &'static str) -> Option<Finding> {
    (networks.get(parent).is_some() && networks.text(key).is_none())
        .then(|| Finding::new(Rule::ByoName, &networks.location_of(key), format!("`{key}` must not be empty")))
}

pub(super) fn is_uuid(text: &str) -> bool {
    let groups: Vec<_> = text.split('-').map(str::len).collect();
    matches!(groups[..], [8, 4, 4, 4, 12] | [32]) && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

fn is_azure_name(name: &str) -> bool {
    name.len() <= 80
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with(['.', '-'])
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}
