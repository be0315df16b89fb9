//! Shoots that share a cloud network and route their pods through it.
//!
//! Prefixes either nest or are disjoint, so one sort finds every group of clashing ranges. No pairs are compared.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use super::subnet::Subnet;
use crate::cidr::{ClusterRange, Family, FreeSpace, Purpose, RangeSource, nested_runs};
use crate::finding::Finding;
use crate::findings::Findings;
use crate::landscape::Landscape;
use crate::manifest::{Cloud, Shoot, ShootRole};
use crate::rule::Rule;
use crate::wording::some_of;

/// How many other members of a group are quoted.
const QUOTED: usize = 3;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CloudNetwork {
    cloud: Cloud,
    /// In lower case, since UUIDs and Azure's names ignore case and the others have no capitals.
    name: String,
}

/// One shoot's range on a network.
#[derive(Clone, Copy)]
struct ShootRange<'l> {
    shoot: &'l Shoot,
    range: &'l ClusterRange,
}

pub fn check(landscape: &Landscape, subnets: &[Subnet], findings: &mut Findings) {
    for (network, shoots) in shoots_by_network(landscape).iter().filter(|(_, shoots)| shoots.len() > 1) {
        let seeds = shoots.iter().filter_map(|shoot| landscape.seed_of(shoot)).flat_map(|seed| &seed.ranges);
        let ranges = shoots.iter().flat_map(|shoot| &shoot.ranges).chain(seeds).map(|range| range.net);
        let mut free = FreeSpace::new(ranges.chain(subnets.iter().map(|subnet| subnet.net)));
        let rules: [(Rule, &[Purpose]); 4] = [
            (Rule::SharedPods, &[Purpose::Pods]),
            (Rule::SharedServices, &[Purpose::Services]),
            (Rule::SharedNodes, &[Purpose::Nodes]),
            (Rule::SharedPodsNodes, &[Purpose::Pods, Purpose::Nodes]),
        ];
        for (rule, purposes) in rules {
            let members =
                shoots.iter().flat_map(|&shoot| shoot.ranges.iter().map(move |range| ShootRange { shoot, range }));
            let members = members.filter(|member| purposes.contains(&member.range.purpose) && network.routes(member));
            for group in clashes(rule, members.collect()) {
                // Ignoring one shoot must not hide a clash between the others.
                let not_ignored = group.iter().filter(|member| !findings.use_ignore(rule, Some(&member.shoot.id)));
                let groups = clashes(rule, not_ignored.copied().collect());
                if groups.is_empty() {
                    findings.count_as_ignored();
                }
                for group in &groups {
                    findings.add(describe(rule, network, group, &mut free));
                }
            }
        }
    }
}

/// Groups the shoots by the cloud network that they name.
fn shoots_by_network(landscape: &Landscape) -> BTreeMap<CloudNetwork, Vec<&Shoot>> {
    let shoots = landscape.shoots.iter().filter(|shoot| shoot.role != ShootRole::Workerless);
    let shoots = shoots.filter_map(|shoot| Some((shoot, shoot.networks.as_ref()?)));
    // An OpenStack subnet belongs to one network. So shoots that name the same subnet share a network, even if their
    // network ids differ or are missing.
    let mut network_of_subnet = HashMap::new();
    for (_, networks) in shoots.clone() {
        if let (Some(subnet), Some(id)) = (networks.text("subnetId"), networks.text("id")) {
            network_of_subnet.entry(subnet.to_lowercase()).or_insert(id);
        }
    }
    let mut sharing: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (shoot, networks) in shoots {
        let name = match networks.cloud {
            Cloud::OpenStack => {
                let subnet = networks.text("subnetId");
                let known = subnet.and_then(|subnet| network_of_subnet.get(&subnet.to_lowercase()).copied());
                known.or(networks.text("id")).or(subnet).map(String::from)
            }
            Cloud::Gcp => networks.text("vpc.name").map(String::from),
            Cloud::Aws => networks.text("vpc.id").map(String::from),
            Cloud::Azure => {
                let vnet = networks.text("vnet.resourceGroup").zip(networks.text("vnet.name"));
                vnet.map(|(group, name)| format!("{group}/{name}"))
            }
        };
        if let Some(name) = name {
            sharing.entry(CloudNetwork { cloud: networks.cloud, name: name.to_lowercase() }).or_default().push(shoot);
        }
    }
    sharing
}

/// The groups in which the first range contains all the others, and more than one shoot takes part.
fn clashes(rule: Rule, mut members: Vec<ShootRange>) -> Vec<Vec<ShootRange>> {
    let groups = nested_runs(&mut members, |member| member.range.net).into_iter().filter_map(|run| {
        let outer = run[0];
        let inner = run.iter().filter(|member| {
            member.shoot.id != outer.shoot.id
                && (rule != Rule::SharedPodsNodes || member.range.purpose != outer.range.purpose)
        });
        let group: Vec<_> = [&outer].into_iter().chain(inner).copied().collect();
        (group.len() > 1).then_some(group)
    });
    groups.collect()
}

fn describe(rule: Rule, network: &CloudNetwork, group: &[ShootRange], free: &mut FreeSpace) -> Finding {
    // `certain` holds the ranges that surely clash. If there are none, the finding is a warning and says why.
    let (certain, doubt) = match network.cloud {
        Cloud::OpenStack => (group.to_vec(), ""),
        Cloud::Aws => (Vec::new(), "; this matters if they share a route table"),
        Cloud::Gcp | Cloud::Azure => {
            (with_same_binding(rule, group), "; their credentials differ, so these may be two networks of one name")
        }
    };
    // Choose the range to change: pods before nodes, then a shoot that is not yet created, then the last in the input.
    let candidates = if certain.is_empty() { group } else { &certain };
    let blamed = candidates.iter().max_by_key(|ShootRange { shoot, range }| {
        (range.purpose == Purpose::Pods, !shoot.exported, range.location.file, range.location.span.start)
    });
    let ShootRange { shoot, range } = *blamed.unwrap_or(&group[0]);

    let mut seen = HashSet::new();
    let members: Vec<_> = group.iter().filter(|member| seen.insert(&member.shoot.id)).collect();
    let list = some_of(members.iter().map(|member| format!("{} has {}", member.shoot.id, member.range)));
    let doubt = if certain.is_empty() { doubt } else { "" };
    let remedy = match free.take(range.net) {
        Some(net) => format!("{net} is free for the {} of {}", range.purpose.name(), shoot.id),
        None => format!("no private /{} is free on this network", range.net.prefix_len()),
    };
    let message = format!("{} shoots overlap on {network}: {list}{doubt}; {remedy}", members.len());
    let mut finding = Finding::new(rule, &range.location, message).warning_if(certain.is_empty());
    finding.objects = members.iter().map(|member| member.shoot.id.clone()).collect();
    let others = members.iter().filter(|member| member.shoot.id != shoot.id).take(QUOTED);
    for other in others {
        finding = finding.with_related(&other.range.location, &other.shoot.id);
    }
    finding
}

/// The ranges that clash with one of a shoot with the same credentials, and so in the same project or subscription.
fn with_same_binding<'l>(rule: Rule, group: &[ShootRange<'l>]) -> Vec<ShootRange<'l>> {
    let mut group = group.to_vec();
    group.sort_by_key(|member| &member.shoot.binding);
    let bindings = group.chunk_by(|a, b| a.shoot.binding == b.shoot.binding);
    bindings.flat_map(|members| clashes(rule, members.to_vec())).flatten().collect()
}

impl CloudNetwork {
    /// Whether this network routes the range, so that no other shoot on it may use the same addresses.
    fn routes(&self, ShootRange { shoot, range }: &ShootRange) -> bool {
        match (range.family(), self.cloud) {
            (Family::V6, Cloud::OpenStack) if range.purpose != Purpose::Nodes => true,
            // The cloud assigned this block, and divides it between the shoots itself.
            (Family::V6, _) if range.source == RangeSource::Status => false,
            _ => !shoot.has_overlay(),
        }
    }
}

impl fmt::Display for CloudNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.cloud {
            Cloud::OpenStack => "network",
            Cloud::Gcp | Cloud::Aws => "VPC",
            Cloud::Azure => "VNet",
        };
        write!(f, "{} {noun} {}", self.cloud, self.name)
    }
}
