//! The `networks` of a shoot's `infrastructureConfig`, for the providers that can share one.

use std::fmt;

use ipnet::IpNet;

use super::{Field, Located, Place};
use crate::gardener::Severity;
use crate::gardener::cidr::{Origin, Purpose, Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cloud {
    Aws,
    Azure,
    Gcp,
    OpenStack,
}

/// The settings that rules look at, each under its dotted path below `networks`.
pub struct Networks {
    pub cloud: Cloud,
    /// Of `networks` itself.
    pub place: Place,
    /// The subnets that Gardener creates for workers.
    pub workers: Vec<Located<IpNet>>,
    /// Ranges of the cluster that are set here and not in `spec.networking`.
    pub ranges: Vec<Range>,
    /// A key under `zones[]` comes once for each zone. A block has an empty value.
    settings: Vec<(&'static str, Located<String>)>,
}

#[derive(Clone, Copy)]
enum Shape {
    Text,
    /// Counts as set only if it is true.
    Flag,
    /// Anything that is not null or an empty list.
    Block,
    Cidr,
    Workers,
    Cluster(Purpose),
}

use Shape::{Block, Cidr, Cluster, Flag, Text, Workers};

const OPENSTACK: &[(&str, Shape)] = &[
    ("id", Text),
    ("router.id", Text),
    ("subnetId", Text),
    ("securityGroupId", Text),
    ("shareNetworkId", Text),
    ("shareNetwork.enabled", Flag),
    ("workers", Workers),
    ("worker", Workers),
    ("subnetPool", Block),
    ("ipv6", Block),
    ("ipv6.nodeSubnetId", Text),
    ("ipv6.subnetPoolID", Text),
    ("ipv6.nodeCIDR", Cluster(Purpose::Nodes)),
    ("ipv6.podCIDR", Cluster(Purpose::Pods)),
    ("ipv6.serviceCIDR", Cluster(Purpose::Services)),
];
const GCP: &[(&str, Shape)] = &[
    ("vpc.name", Text),
    ("vpc.cloudRouter", Block),
    ("subnetWorkers", Block),
    ("subnetWorkers.name", Text),
    ("subnetWorkers.podSecondaryRangeName", Text),
    ("subnetServices", Block),
    ("subnetServices.name", Text),
    ("subnetServices.podSecondaryRangeName", Text),
    ("workers", Workers),
    ("worker", Workers),
    ("internal", Cidr),
    ("cloudNAT", Block),
    ("flowLogs", Block),
    ("mtu", Block),
];
const AZURE: &[(&str, Shape)] = &[
    ("vnet.name", Text),
    ("vnet.resourceGroup", Text),
    ("vnet.cidr", Cidr),
    ("vnet.ddosProtectionPlanID", Text),
    ("subnet", Block),
    ("subnet.name", Text),
    ("workers", Workers),
    ("zones", Block),
    ("zones[].cidr", Workers),
    ("natGateway", Block),
    ("serviceEndpoints", Block),
];
const AWS: &[(&str, Shape)] = &[
    ("vpc.id", Text),
    ("vpc.cidr", Cidr),
    ("zones[].workers", Workers),
    ("zones[].public", Cidr),
    ("zones[].internal", Cidr),
    ("zones[].workersSubnetID", Text),
    ("zones[].publicSubnetID", Text),
    ("zones[].internalSubnetID", Text),
];

impl Networks {
    pub(super) fn read(provider: &Field) -> Option<Networks> {
        let (cloud, schema) = match provider.get("type").value()?.as_str() {
            "aws" => (Cloud::Aws, AWS),
            "azure" => (Cloud::Azure, AZURE),
            "gcp" => (Cloud::Gcp, GCP),
            "openstack" => (Cloud::OpenStack, OPENSTACK),
            _ => return None,
        };
        let root = provider.get("infrastructureConfig.networks");
        let keys: Vec<_> = schema.iter().filter_map(|(key, _)| key.split(['.', '[']).next()).collect();
        root.spelling(&keys);
        let mut networks =
            Networks { cloud, place: root.place(), workers: Vec::new(), ranges: Vec::new(), settings: Vec::new() };
        for &(key, shape) in schema {
            match key.split_once("[].") {
                Some((list, rest)) => {
                    root.get(list).items().iter().for_each(|item| networks.add(key, shape, &item.get(rest)));
                }
                None => networks.add(key, shape, &root.get(key)),
            }
        }
        Some(networks)
    }

    /// The setting, even if its text is empty.
    pub fn get(&self, key: &'static str) -> Option<&Located<String>> {
        self.all(key).next()
    }

    /// The setting's text, unless it is empty.
    pub fn text(&self, key: &'static str) -> Option<&str> {
        self.get(key).map(|setting| setting.value.as_str()).filter(|text| !text.is_empty())
    }

    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &Located<String>> {
        self.settings.iter().filter(move |(of, _)| *of == key).map(|(_, setting)| setting)
    }

    /// Where the setting stands, or would stand.
    pub fn place_of(&self, key: &'static str) -> Place {
        let missing = || Place { field: format!("{}.{key}", self.place.field), ..self.place };
        self.get(key).map_or_else(missing, |setting| setting.place.clone())
    }

    fn add(&mut self, key: &'static str, shape: Shape, field: &Field) {
        let setting = match shape {
            Text => field.text(),
            Flag => field.flag().filter(|flag| flag.value).map(|_| field.with("true".into())),
            Block => (field.is_set() && !field.is_empty_list()).then(|| field.with(String::new())),
            // Go writes an unset string as "", so exported objects hold those.
            Cidr | Workers | Cluster(_) => field.text().filter(|text| !text.value.is_empty()),
        };
        let Some(setting) = setting else { return };
        self.settings.push((key, setting));
        let cidr = || field.cidr(Severity::Error);
        match shape {
            Cidr => _ = cidr(),
            Workers => self.workers.extend(cidr()),
            Cluster(purpose) => {
                self.ranges.extend(cidr().map(|cidr| Range::new(purpose, Origin::Infrastructure, cidr)))
            }
            Text | Flag | Block => {}
        }
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cloud::Aws => "AWS",
            Cloud::Azure => "Azure",
            Cloud::Gcp => "GCP",
            Cloud::OpenStack => "OpenStack",
        })
    }
}
