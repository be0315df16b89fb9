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
    pub is_set: bool,
    /// The subnets that Gardener creates for workers.
    pub workers: Vec<Located<IpNet>>,
    /// Ranges of the cluster that are set here and not in `spec.networking`.
    pub ranges: Vec<ClusterRange>,
    /// Sorted by key and zone. A key under `zones[]` comes once for each zone.
    settings: Vec<Setting>,
}

pub struct Setting {
    pub key: &'static str,
    /// Its zone's place in the list, or 0.
    pub zone: usize,
    /// Empty for a block.
    pub text: Located<String>,
    /// The range, if it is one and parses.
    pub net: Option<IpNet>,
    is_block: bool,
}

/// How a setting is read.
#[derive(Clone, Copy)]
enum SettingKind {
    Text,
    /// Counts as set only if it is true.
    Flag,
    /// Anything that is not null or an empty list.
    Block,
    /// A range of the cloud's network, or of another of its subnets.
    Cidr,
    /// The range of a subnet for workers.
    Workers,
    /// A range of the cluster itself.
    Cluster(Purpose),
}

use SettingKind::{Block, Cidr, Cluster, Flag, Text, Workers};

/// The few settings that stand beside `networks`, and not below it.
const OUTER: [&str; 3] = ["floatingPoolSubnetName", "zoned", "dualStack.enabled"];

const OPENSTACK: &[(&str, SettingKind)] = &[
    ("id", Text),
    ("router", Block),
    ("router.id", Text),
    ("floatingPoolSubnetName", Text),
    ("subnetId", Text),
    ("securityGroupId", Text),
    ("shareNetworkId", Text),
    ("shareNetwork.enabled", Flag),
    ("workers", Workers),
    ("worker", Workers),
    ("subnetPool", Block),
    ("subnetPool.id", Text),
    ("subnetPool.prefixLength", Text),
    ("ipv6", Block),
    ("ipv6.nodeSubnetId", Text),
    ("ipv6.subnetPoolID", Text),
    ("ipv6.nodeCIDR", Cluster(Purpose::Nodes)),
    ("ipv6.podCIDR", Cluster(Purpose::Pods)),
    ("ipv6.serviceCIDR", Cluster(Purpose::Services)),
];
const GCP: &[(&str, SettingKind)] = &[
    ("vpc", Block),
    ("vpc.name", Text),
    ("vpc.cloudRouter", Block),
    ("vpc.cloudRouter.name", Text),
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
    ("mtu", Text),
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
    ("zoned", Flag),
    ("zones[]", Block),
    ("zones[].name", Text),
    ("zones[].cidr", Workers),
    ("natGateway", Block),
    ("serviceEndpoints", Block),
];
const AWS: &[(&str, SettingKind)] = &[
    ("vpc.id", Text),
    ("vpc.cidr", Cidr),
    ("vpc.ipv6IpamPool", Block),
    ("vpc.ipv6IpamPool.id", Text),
    ("vpc.ipv6IpamPool.cidrBlock", Cidr),
    ("dualStack.enabled", Flag),
    ("zones", Block),
    ("zones[]", Block),
    ("zones[].name", Text),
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
        let config = provider.get("infrastructureConfig");
        let root = config.get("networks");
        let inner = schema.iter().filter(|(key, _)| !OUTER.contains(key));
        let keys: Vec<_> = inner.filter_map(|(key, _)| key.split(['.', '[']).next()).collect();
        root.check_spelling(&keys);
        let mut networks = ProviderNetworks {
            cloud,
            location: root.location(),
            is_set: root.is_set(),
            workers: Vec::new(),
            ranges: Vec::new(),
            settings: Vec::new(),
        };
        for &(key, kind) in schema {
            match key.split_once("[]") {
                Some((list, rest)) => {
                    for (zone, item) in root.get(list).items().into_iter().enumerate() {
                        let field = rest.strip_prefix('.').map(|path| item.get(path)).unwrap_or(item);
                        networks.add(key, zone, kind, &field);
                    }
                }
                None => networks.add(key, 0, kind, &if OUTER.contains(&key) { &config } else { &root }.get(key)),
            }
        }
        networks.settings.sort_by_key(|setting| (setting.key, setting.zone));
        Some(networks)
    }

    /// Whether it is set, and to more than an empty text.
    pub fn has(&self, key: &str) -> bool {
        self.settings(key).any(|setting| setting.is_block || !setting.text.value.is_empty())
    }

    /// The setting, even if its text is empty.
    pub fn get(&self, key: &str) -> Option<&Located<String>> {
        self.all(key).next()
    }

    /// The setting's text, unless it is empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(|setting| setting.value.as_str()).filter(|text| !text.is_empty())
    }

    pub fn net(&self, key: &str) -> Option<IpNet> {
        self.settings(key).next()?.net
    }

    pub fn in_zone(&self, key: &str, zone: usize) -> Option<&Located<String>> {
        let index = self.settings.binary_search_by_key(&(key, zone), |setting| (setting.key, setting.zone)).ok()?;
        Some(&self.settings[index].text)
    }

    pub fn all<'n>(&'n self, key: &str) -> impl Iterator<Item = &'n Located<String>> + use<'n> {
        self.settings(key).map(|setting| &setting.text)
    }

    pub fn settings(&self, key: &str) -> std::slice::Iter<'_, Setting> {
        let from_it_on = &self.settings[self.settings.partition_point(|setting| setting.key < key)..];
        from_it_on[..from_it_on.partition_point(|setting| setting.key == key)].iter()
    }

    /// Where the setting is written, or would be if it were set.
    pub fn location_of(&self, key: &str) -> Location {
        let parent = &self.location.field;
        let parent = if OUTER.contains(&key) { parent.trim_end_matches(".networks") } else { parent };
        let missing = || Location { field: format!("{parent}.{key}"), ..self.location };
        self.get(key).map_or_else(missing, |setting| setting.location.clone())
    }

    fn add(&mut self, key: &'static str, zone: usize, kind: SettingKind, field: &Field) {
        let text = match kind {
            Text => field.text(),
            Flag => field.flag().filter(|flag| flag.value).map(|_| field.located("true".into())),
            Block => (field.is_set() && !field.is_empty_list()).then(|| field.located(String::new())),
            // Go writes an unset string as "", so exported objects hold those.
            Cidr | Workers | Cluster(_) => field.text().filter(|text| !text.value.is_empty()),
        };
        let Some(text) = text else { return };
        let cidr = if matches!(kind, Cidr | Workers | Cluster(_)) { field.cidr(Severity::Error) } else { None };
        let net = cidr.as_ref().map(|cidr| cidr.value);
        self.settings.push(Setting { key, zone, text, net, is_block: matches!(kind, Block) });
        match kind {
            Workers => self.workers.extend(cidr),
            Cluster(purpose) => {
                self.ranges.extend(cidr.map(|cidr| ClusterRange::new(purpose, RangeSource::Infrastructure, cidr)))
            }
            Text | Flag | Block | Cidr => {}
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
