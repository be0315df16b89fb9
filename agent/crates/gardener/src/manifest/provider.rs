//! The `networks` of a shoot's `infrastructureConfig`, for the providers on which shoots can share a network.

use std::fmt;

use ipnet::IpNet;

use super::field::Field;
use crate::cidr::{ClusterRange, Purpose, RangeSource};
use crate::location::{Located, Location};
use crate::rule::Severity;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cloud {
    Aws,
    Azure,
    Gcp,
    OpenStack,
}

/// The settings that rules look at, each under its dotted path below `networks`.
pub struct ProviderNetworks {
    pub cloud: Cloud,
    /// Where `networks` itself is written.
    pub location: Location,
    /// The subnets that Gardener creates for workers.
    pub workers: Vec<Located<IpNet>>,
    /// Ranges of the cluster that are set here and not in `spec.networking`.
    pub ranges: Vec<ClusterRange>,
    /// A key under `zones[]` comes once for each zone. A block has an empty value.
    settings: Vec<(&'static str, Located<String>)>,
}

/// How a setting is read.
#[derive(Clone, Copy)]
enum SettingKind {
    Text,
    /// Counts as set only if it is true.
    Flag,
    /// Anything that is not null or an empty list.
    Block,
    /// A range whose syntax alone is checked.
    Cidr,
    /// The range of a subnet for workers.
    Workers,
    /// A range of the cluster itself.
    Cluster(Purpose),
}

use SettingKind::{Block, Cidr, Cluster, Flag, Text, Workers};

const OPENSTACK: &[(&str, SettingKind)] = &[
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
const GCP: &[(&str, SettingKind)] = &[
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
const AZURE: &[(&str, SettingKind)] = &[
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
const AWS: &[(&str, SettingKind)] = &[
    ("vpc.id", Text),
    ("vpc.cidr", Cidr),
    ("zones[].workers", Workers),
    ("zones[].public", Cidr),
    ("zones[].internal", Cidr),
    ("zones[].workersSubnetID", Text),
    ("zones[].publicSubnetID", Text),
    ("zones[].internalSubnetID", Text),
];

impl ProviderNetworks {
    pub(super) fn read(provider: &Field) -> Option<ProviderNetworks> {
        let (cloud, schema) = match provider.get("type").value()?.as_str() {
            "aws" => (Cloud::Aws, AWS),
            "azure" => (Cloud::Azure, AZURE),
            "gcp" => (Cloud::Gcp, GCP),
            "openstack" => (Cloud::OpenStack, OPENSTACK),
            _ => return None,
        };
        let root = provider.get("infrastructureConfig.networks");
        let keys: Vec<_> = schema.iter().filter_map(|(key, _)| key.split(['.', '[']).next()).collect();
        root.check_spelling(&keys);
        let mut networks = ProviderNetworks {
            cloud,
            location: root.location(),
            workers: Vec::new(),
            ranges: Vec::new(),
            settings: Vec::new(),
        };
        for &(key, kind) in schema {
            match key.split_once("[].") {
                Some((list, rest)) => {
                    for item in root.get(list).items() {
                        networks.add(key, kind, &item.get(rest));
                    }
                }
                None => networks.add(key, kind, &root.get(key)),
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

    /// Where the setting is written, or would be if it were set.
    pub fn location_of(&self, key: &'static str) -> Location {
        let missing = || Location { field: format!("{}.{key}", self.location.field), ..self.location };
        self.get(key).map_or_else(missing, |setting| setting.location.clone())
    }

    fn add(&mut self, key: &'static str, kind: SettingKind, field: &Field) {
        let setting = match kind {
            Text => field.text(),
            Flag => field.flag().filter(|flag| flag.value).map(|_| field.located("true".into())),
            Block => (field.is_set() && !field.is_empty_list()).then(|| field.located(String::new())),
            // Go writes an unset string as "", so exported objects hold those.
            Cidr | Workers | Cluster(_) => field.text().filter(|text| !text.value.is_empty()),
        };
        let Some(setting) = setting else { return };
        self.settings.push((key, setting));
        let cidr = || field.cidr(Severity::Error);
        match kind {
            // Parsing reports a malformed range. No rule needs the value.
            Cidr => _ = cidr(),
            Workers => self.workers.extend(cidr()),
            Cluster(purpose) => {
                self.ranges.extend(cidr().map(|cidr| ClusterRange::new(purpose, RangeSource::Infrastructure, cidr)))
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
