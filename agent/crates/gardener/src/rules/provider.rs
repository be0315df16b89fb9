//! What a provider's admission asks of the ranges in `infrastructureConfig`: which must lie inside which, and which must
//! be apart. Keys are paths below `networks`.

use std::fmt;

use ipnet::IpNet;

use crate::cidr::{Family, Purpose, nested_runs, overlap};
use crate::finding::Finding;
use crate::location::Location;
use crate::manifest::{Cloud, ProviderNetworks, Shoot, ShootRole};
use crate::rule::Rule;

const AWS_SUBNETS: [&str; 3] = ["zones[].workers", "zones[].public", "zones[].internal"];

/// A range of the provider's settings, or of the cluster.
#[derive(Clone, Copy)]
pub struct Named<'s> {
    name: &'static str,
    pub net: IpNet,
    location: &'s Location,
}

pub fn check(shoot: &Shoot, found: &mut Vec<Finding>) {
    let Some(networks) = shoot.networks.as_ref().filter(|_| shoot.role != ShootRole::Workerless) else { return };
    let of_cluster = |purpose: Purpose| {
        shoot.spec_range(purpose).map(|range| Named { name: purpose.name(), net: range.net, location: &range.location })
    };
    let nodes = of_cluster(Purpose::Nodes);
    let outside_the_cloud = [Purpose::Pods, Purpose::Services].map(of_cluster);
    for range in closed_to_pods(shoot) {
        found.extend(outside_the_cloud.iter().flatten().filter_map(|&other| overlapping(other, range)));
    }

    let subnets = subnets(shoot, networks);
    for run in nested_runs(&mut subnets.clone(), |subnet| subnet.net) {
        found.extend(run[1..].iter().filter_map(|&subnet| overlapping(subnet, run[0])));
    }
    if let Some(network) = whole_network(shoot, networks) {
        let azure_workers = ranges(networks, &["workers"]);
        found.extend(nodes.into_iter().chain(subnets).chain(azure_workers).filter_map(|inner| outside(inner, network)));
    }
    for internal in ranges(networks, &["internal"]) {
        // Workers inside the nodes overlap it only if the nodes do.
        let others = nodes.into_iter().chain(ranges(networks, &["workers", "worker"]));
        found.extend(others.filter_map(|other| overlapping(internal, other)).take(1));
    }
}

/// The ranges of the cloud that pods and services must stay out of.
pub fn closed_to_pods(shoot: &Shoot) -> Vec<Named<'_>> {
    let Some(networks) = &shoot.networks else { return Vec::new() };
    let whole = whole_network(shoot, networks);
    // A subnet inside the whole network would only repeat that network's finding.
    let mut closed = subnets(shoot, networks);
    closed.retain(|subnet| whole.is_none_or(|whole| !whole.net.contains(&subnet.net)));
    closed.into_iter().chain(whole).chain(ranges(networks, &["internal"])).collect()
}

/// The range of a network that Gardener makes. It must hold the nodes and every subnet.
fn whole_network<'s>(shoot: &Shoot, networks: &'s ProviderNetworks) -> Option<Named<'s>> {
    let keys: &[_] = match networks.cloud {
        Cloud::Aws if !shoot.has_family(Family::V6) && !networks.has("vpc.id") => &["vpc.cidr"],
        // Without a range of its own, the network is as large as the workers' subnet.
        Cloud::Azure if !networks.has("vnet.name") && !networks.has("vnet.resourceGroup") => &["vnet.cidr", "workers"],
        _ => &[],
    };
    ranges(networks, keys).next()
}

/// The subnets of the zones. They must be apart from each other.
fn subnets<'s>(shoot: &Shoot, networks: &'s ProviderNetworks) -> Vec<Named<'s>> {
    let keys: &[_] = match networks.cloud {
        // An IPv6 shoot's workers do not use their IPv4 range.
        Cloud::Aws if !shoot.has_family(Family::V4) => &AWS_SUBNETS[1..],
        Cloud::Aws => &AWS_SUBNETS,
        Cloud::Azure => &["zones[].cidr"],
        Cloud::Gcp | Cloud::OpenStack => &[],
    };
    ranges(networks, keys).collect()
}

fn ranges<'s>(networks: &'s ProviderNetworks, keys: &'static [&'static str]) -> impl Iterator<Item = Named<'s>> {
    let settings = keys.iter().flat_map(|&key| networks.settings(key));
    settings
        .filter_map(|setting| Some(Named { name: setting.key, net: setting.net?, location: &setting.text.location }))
}

fn overlapping(range: Named, other: Named) -> Option<Finding> {
    let finding = || Finding::new(Rule::NetworkOverlap, range.location, format!("{range} overlaps {other}"));
    overlap(range.net, other.net).then(|| finding().with_related(other.location, other))
}

fn outside(inner: Named, outer: Named) -> Option<Finding> {
    let finding = || Finding::new(Rule::NetworkContains, inner.location, format!("{inner} must lie inside {outer}"));
    (!outer.net.contains(&inner.net)).then(|| finding().with_related(outer.location, outer))
}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.strip_prefix("zones[].") {
            Some("cidr") => write!(f, "the zone's subnet {}", self.net),
            Some(usage) => write!(f, "the {usage} subnet {}", self.net),
            None => write!(f, "{} {}", self.name, self.net),
        }
    }
}
