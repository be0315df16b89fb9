//! Shoots that share a cloud network and route their pods through it.
//!
//! Prefixes either nest or are disjoint, so one sort finds every group of clashing ranges. No pairs are compared.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use super::Subnet;
use crate::gardener::cidr::{Family, FreeSpace, Origin, Purpose, Range, nests};
use crate::gardener::finding::Finding;
use crate::gardener::landscape::some_of;
use crate::gardener::manifest::{Cloud, Role, Shoot};
use crate::gardener::{Findings, Landscape, Rule};

/// How many other members of a group are quoted.
const QUOTED: usize = 3;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Network {
    cloud: Cloud,
    /// In lower case, since UUIDs and Azure's names ignore case and the others have no capitals.
    name: String,
}

/// One shoot's range on a network.
#[derive(Clone, Copy)]
struct Claim<'l> {
    shoot: &'l Shoot,
    range: &'l Range,
}

pub fn check(landscape: &Landscape, subnets: &[Subnet], findings: &mut Findings) {
    for (network, shoots) in networks(landscape).iter().filter(|(_, shoots)| shoots.len() > 1) {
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
            let claims = shoots.iter().flat_map(|&shoot| shoot.ranges.iter().map(move |range| Claim { shoot, range }));
            let claims = claims.filter(|claim| purposes.contains(&claim.range.purpose) && network.routes(claim));
            for group in clashes(rule, claims.collect()) {
                // Ignoring one shoot must not hide a clash between the others.
                let heeded = group.iter().filter(|claim| !findings.ignores(rule, Some(&claim.shoot.id)));
                let groups = clashes(rule, heeded.copied().collect());
                findings.ignored += usize::from(groups.is_empty());
                groups.iter().for_each(|group| findings.add(describe(rule, network, group, &mut free)));
            }
        }
    }
}

fn networks(landscape: &Landscape) -> BTreeMap<Network, Vec<&Shoot>> {
    let shoots = landscape.shoots.iter().filter(|shoot| shoot.role != Role::Workerless);
    let shoots = shoots.filter_map(|shoot| Some((shoot, shoot.networks.as_ref()?)));
    // An OpenStack subnet belongs to one network, whatever else a shoot says of it.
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
            sharing.entry(Network { cloud: networks.cloud, name: name.to_lowercase() }).or_default().push(shoot);
        }
    }
    sharing
}

/// The groups in which the first claim contains all the others, and more than one shoot takes part.
fn clashes(rule: Rule, mut claims: Vec<Claim>) -> Vec<Vec<Claim>> {
    let groups = nests(&mut claims, |claim| claim.range.net).into_iter().filter_map(|run| {
        let outer = run[0];
        let inner = run.iter().filter(|claim| {
            claim.shoot.id != outer.shoot.id
                && (rule != Rule::SharedPodsNodes || claim.range.purpose != outer.range.purpose)
        });
        let group: Vec<_> = [&outer].into_iter().chain(inner).copied().collect();
        (group.len() > 1).then_some(group)
    });
    groups.collect()
}

fn describe(rule: Rule, network: &Network, group: &[Claim], free: &mut FreeSpace) -> Finding {
    let (certain, doubt) = match network.cloud {
        Cloud::OpenStack => (group.to_vec(), ""),
        Cloud::Aws => (Vec::new(), "; this matters if they share a route table"),
        Cloud::Gcp | Cloud::Azure => {
            (with_same_binding(rule, group), "; their credentials differ, so these may be two networks of one name")
        }
    };
    // The shoot to move is best one that does not exist yet, and the last of those.
    let candidates = if certain.is_empty() { group } else { &certain };
    let blamed = candidates.iter().max_by_key(|Claim { shoot, range }| {
        (range.purpose == Purpose::Pods, !shoot.exported, range.place.file, range.place.span.start)
    });
    let Claim { shoot, range } = *blamed.unwrap_or(&group[0]);

    let mut seen = HashSet::new();
    let members: Vec<_> = group.iter().filter(|claim| seen.insert(&claim.shoot.id)).collect();
    let list = some_of(members.iter().map(|claim| format!("{} has {}", claim.shoot.id, claim.range)));
    let doubt = if certain.is_empty() { doubt } else { "" };
    let remedy = match free.take(range.net) {
        Some(net) => format!("{net} is free for the {} of {}", range.purpose.name(), shoot.id),
        None => format!("no private /{} is free on this network", range.net.prefix_len()),
    };
    let message = format!("{} shoots overlap on {network}: {list}{doubt}; {remedy}", members.len());
    let mut finding = Finding::new(rule, &range.place, message).warning_if(certain.is_empty());
    finding.objects = members.iter().map(|claim| claim.shoot.id.clone()).collect();
    let others = members.iter().filter(|claim| claim.shoot.id != shoot.id).take(QUOTED);
    others.fold(finding, |finding, claim| finding.see(&claim.range.place, &claim.shoot.id))
}

/// The claims that clash with one made under the same credentials, and so in the same project or subscription.
fn with_same_binding<'l>(rule: Rule, group: &[Claim<'l>]) -> Vec<Claim<'l>> {
    let mut group = group.to_vec();
    group.sort_by_key(|claim| &claim.shoot.binding);
    let bindings = group.chunk_by(|a, b| a.shoot.binding == b.shoot.binding);
    bindings.flat_map(|claims| clashes(rule, claims.to_vec())).flatten().collect()
}

impl Network {
    /// Whether the range must be the only one of its addresses on this network.
    fn routes(&self, Claim { shoot, range }: &Claim) -> bool {
        match (range.family(), self.cloud) {
            (Family::V6, Cloud::OpenStack) if range.purpose != Purpose::Nodes => true,
            // The cloud assigned this block, and divides it between the shoots itself.
            (Family::V6, _) if range.origin == Origin::Status => false,
            _ => !shoot.has_overlay(),
        }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.cloud {
            Cloud::OpenStack => "network",
            Cloud::Gcp | Cloud::Aws => "VPC",
            Cloud::Azure => "VNet",
        };
        write!(f, "{} {noun} {}", self.cloud, self.name)
    }
}
