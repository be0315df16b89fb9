//! A shoot against the ranges of its own subnets, which only the cloud knows and the user supplies.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use nat_core::Range;

use crate::cidr::{ClusterRange, Family, Purpose, RangeSource, overlap};
use crate::finding::Finding;
use crate::landscape::Landscape;
use crate::location::Located;
use crate::manifest::{Cloud, Shoot};
use crate::rule::Rule;

/// `NAME_OR_ID=CIDR`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    name: String,
    pub(super) net: IpNet,
}

/// How a subnet relates to the shoot's ranges.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SubnetUse {
    InsideNodes,
    AroundNodes,
    /// It only has to stay clear of pods and services.
    Other,
    /// GCP's secondary range.
    Pods,
}

impl Subnet {
    /// Whether any shoot names it.
    pub fn is_used(&self, landscape: &Landscape) -> bool {
        landscape.shoots.iter().flat_map(references).any(|(name, _)| self.is(&name.value))
    }

    /// Whether the two give one subnet different ranges of one family.
    pub fn contradicts(&self, other: &Subnet) -> bool {
        self.is(&other.name) && Family::of(self.net) == Family::of(other.net) && self.net != other.net
    }

    fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

pub fn check(shoot: &Shoot, subnets: &[Subnet], found: &mut Vec<Finding>) {
    for (name, usage) in references(shoot) {
        for subnet in subnets.iter().filter(|subnet| subnet.is(&name.value)) {
            let family = Family::of(subnet.net);
            // The cloud takes the IPv6 ranges in the status from these subnets, so they are expected to overlap.
            let comparable = |range: &&ClusterRange| {
                range.family() == family && (family == Family::V4 || range.source != RangeSource::Status)
            };
            let of = |purpose| shoot.ranges_for(purpose).filter(comparable);
            let mut report = |rule, requirement: &str, range: &ClusterRange| {
                let message = format!("subnet {} is {}, and {requirement} {range}", name.value, subnet.net);
                found.push(Finding::new(rule, &range.location, message).with_related(&name.location, subnet.net));
            };
            match (usage, of(Purpose::Nodes).next(), of(Purpose::Pods).next()) {
                (SubnetUse::InsideNodes, Some(nodes), _) if !nodes.net.contains(&subnet.net) => {
                    report(Rule::SubnetNodes, "must lie inside", nodes);
                }
                (SubnetUse::AroundNodes, Some(nodes), _) if !subnet.net.contains(&nodes.net) => {
                    report(Rule::SubnetNodes, "must contain", nodes);
                }
                (SubnetUse::Pods, _, Some(pods)) if pods.net != subnet.net => {
                    report(Rule::SubnetPodRange, "as the secondary range must equal", pods);
                }
                _ => {}
            }
            let virtual_ranges = of(Purpose::Pods).chain(of(Purpose::Services)).filter(|_| usage != SubnetUse::Pods);
            for range in virtual_ranges.filter(|range| overlap(range.net, subnet.net)) {
                report(Rule::SubnetOverlap, "must not overlap", range);
            }
        }
    }
}

/// The existing subnets that a shoot names in its `infrastructureConfig`.
fn references(shoot: &Shoot) -> impl Iterator<Item = (&Located<String>, SubnetUse)> {
    shoot.networks.iter().flat_map(|networks| {
        let keys: &[_] = match networks.cloud {
            Cloud::OpenStack => &[("subnetId", SubnetUse::InsideNodes), ("ipv6.nodeSubnetId", SubnetUse::Other)],
            Cloud::Azure => &[("subnet.name", SubnetUse::InsideNodes)],
            Cloud::Gcp => &[
                ("subnetWorkers.name", SubnetUse::AroundNodes),
                ("subnetWorkers.podSecondaryRangeName", SubnetUse::Pods),
                ("subnetServices.name", SubnetUse::Other),
            ],
            Cloud::Aws => &[
                ("zones[].workersSubnetID", SubnetUse::InsideNodes),
                ("zones[].publicSubnetID", SubnetUse::Other),
                ("zones[].internalSubnetID", SubnetUse::Other),
            ],
        };
        keys.iter().flat_map(|&(key, usage)| networks.all(key).map(move |name| (name, usage)))
    })
}

impl FromStr for Subnet {
    type Err = String;

    fn from_str(text: &str) -> Result<Subnet, String> {
        let (name, net) = (text.split_once('=').filter(|(name, _)| !name.is_empty()))
            .ok_or("write NAME_OR_ID=CIDR, such as my-workers=10.250.0.0/16")?;
        let range = net.parse::<Range>().map_err(|cause| cause.explain(net, "write a range such as 10.250.0.0/16"))?;
        match range.net() {
            _ if range.pin().is_some() || !net.contains(['/', ' ']) => {
                Err("write one range, with its prefix length".into())
            }
            net if net == net.trunc() => Ok(Subnet { name: name.into(), net }),
            net => Err(format!("host bits are set; write {}", net.trunc())),
        }
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.net)
    }
}
