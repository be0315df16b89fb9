//! Which of a provider's network fields must be there, which rule each other out, and what each may hold. `byo` has
//! the fields for a shoot's own subnet. Keys are paths below `networks`.

use std::collections::HashMap;

use super::byo::is_uuid;
use crate::cidr::Family;
use crate::finding::Finding;
use crate::location::Location;
use crate::manifest::{Cloud, ProviderNetworks, Shoot, ShootRole};
use crate::rule::Rule;

const IPV6_RANGES: [&str; 3] = ["ipv6.nodeCIDR", "ipv6.podCIDR", "ipv6.serviceCIDR"];
const AWS_BALANCER_SUBNETS: [&str; 2] = ["zones[].publicSubnetID", "zones[].internalSubnetID"];
const AWS_POOL_RANGE: &str = "vpc.ipv6IpamPool.cidrBlock";

/// One shoot's settings, and what is wrong with them.
struct Layout<'s> {
    networks: &'s ProviderNetworks,
    found: &'s mut Vec<Finding>,
}

pub fn check(shoot: &Shoot, found: &mut Vec<Finding>) {
    let Some(networks) = shoot.networks.as_ref().filter(|_| shoot.role != ShootRole::Workerless) else { return };
    found.extend(unsupported_family(shoot, networks.cloud));
    if !networks.is_set {
        // This may be a template, which another tool completes.
        let message = format!("`{}` is not set, and {} requires it", networks.location.field, networks.cloud);
        return found.push(Finding::new(Rule::NetworkMissing, &networks.location, message).warning_if(true));
    }
    let mut layout = Layout { networks, found };
    match networks.cloud {
        Cloud::Aws => layout.aws(shoot),
        Cloud::Azure => layout.azure(),
        Cloud::Gcp => layout.gcp(),
        Cloud::OpenStack => layout.openstack(shoot),
    }
}

fn unsupported_family(shoot: &Shoot, cloud: Cloud) -> Option<Finding> {
    let message = match (cloud, &shoot.families.value[..]) {
        (Cloud::Azure, families) if families.contains(&Family::V6) => "Azure takes only IPv4 shoots".into(),
        (Cloud::Gcp | Cloud::OpenStack, [Family::V6]) => format!("{cloud} takes IPv6 only beside IPv4"),
        _ => return None,
    };
    Some(Finding::new(Rule::FamilyUnsupported, &shoot.families.location, message))
}

impl Layout<'_> {
    fn aws(&mut self, shoot: &Shoot) {
        let networks = self.networks;
        self.one_of(&["vpc.id", "vpc.cidr"]);
        self.excludes("vpc.id", "vpc.cidr");
        self.one_of(&["zones"]);
        self.aws_zones();
        self.each("vpc.id", "`vpc-` and then lower-case letters and digits", |id| is_aws_id(id, "vpc-"));
        for key in ["zones[].workersSubnetID"].into_iter().chain(AWS_BALANCER_SUBNETS) {
            self.each(key, "`subnet-` and then lower-case letters and digits", |id| is_aws_id(id, "subnet-"));
            self.requires(key, "vpc.id");
        }
        self.distinct(&["zones[].workersSubnetID"]);
        self.distinct(&AWS_BALANCER_SUBNETS);
        self.requires(AWS_POOL_RANGE, "vpc.ipv6IpamPool.id");
        self.each(AWS_POOL_RANGE, "a /56", |range| range.ends_with("/56"));
        if let Some(range) = networks.get(AWS_POOL_RANGE).filter(|_| !shoot.has_family(Family::V6)) {
            self.report(Rule::NetworkConflict, &range.location, format!("`{AWS_POOL_RANGE}` needs IPv6 in ipFamilies"));
        }
    }

    /// Either Gardener makes the subnets of every zone, or the shoot brings them all.
    fn aws_zones(&mut self) {
        let networks = self.networks;
        let brings_subnets = networks.has("zones[].workersSubnetID");
        let (workers, ruled_out): (_, &[_]) = match brings_subnets {
            true => ("zones[].workersSubnetID", &["zones[].workers", "zones[].public", "zones[].internal"]),
            false => ("zones[].workers", &AWS_BALANCER_SUBNETS),
        };
        // A load balancer needs a subnet of its kind in every zone.
        let in_some_zone = AWS_BALANCER_SUBNETS.into_iter().filter(|key| brings_subnets && networks.has(key));
        for key in [workers].into_iter().chain(in_some_zone) {
            for (index, zone) in
                networks.all("zones[]").enumerate().filter(|&(index, _)| networks.in_zone(key, index).is_none())
            {
                self.report(Rule::NetworkMissing, &zone.location, format!("zone {index} lacks `{}`", short(key)));
            }
        }
        for setting in ruled_out.iter().flat_map(|key| networks.settings(key)) {
            let message = format!("`{}` cannot be set where the zones have `{}`", short(setting.key), short(workers));
            self.report(Rule::NetworkConflict, &setting.text.location, message);
        }
    }

    fn azure(&mut self) {
        let networks = self.networks;
        if networks.has("subnet") {
            return;
        }
        self.one_of(&["workers", "zones"]);
        self.excludes("workers", "zones");
        self.requires("vnet.name", "vnet.resourceGroup");
        self.requires("vnet.resourceGroup", "vnet.name");
        self.excludes("vnet.name", "vnet.cidr");
        if networks.has("zones") && !networks.has("workers") {
            self.one_of(&["vnet.cidr", "vnet.name", "vnet.resourceGroup"]);
            self.requires("zones", "zoned");
        }
        self.distinct(&["zones[].name"]);
        for (index, zone) in networks.all("zones[]").enumerate() {
            if networks.in_zone("zones[].cidr", index).is_none() {
                self.report(Rule::NetworkMissing, &zone.location, format!("zone {index} lacks `cidr`"));
            }
        }
    }

    fn gcp(&mut self) {
        if self.networks.has("subnetWorkers") {
            return;
        }
        self.one_of(&["workers", "worker", "subnetWorkers"]);
        self.requires("vpc", "vpc.name");
        self.requires("vpc.name", "vpc.cloudRouter.name");
        self.excludes("vpc.name", "mtu");
    }

    fn openstack(&mut self, shoot: &Shoot) {
        let networks = self.networks;
        self.one_of(&["workers", "worker", "subnetPool", "subnetId"]);
        for key in ["workers", "worker"] {
            self.excludes(key, "subnetPool");
        }
        self.requires("subnetPool", "subnetPool.id");
        self.requires("subnetPool", "subnetPool.prefixLength");
        self.each("subnetPool.prefixLength", "1 to 32", |length| {
            length.parse().is_ok_and(|bits: u8| (1..=32).contains(&bits))
        });
        for key in ["id", "router.id"] {
            self.each(key, "a UUID", is_uuid);
        }
        self.excludes("router", "floatingPoolSubnetName");
        for key in IPV6_RANGES {
            self.each(key, "an IPv6 range", |range| range.contains(':'));
        }
        if networks.has("subnetId") && networks.has("ipv6.nodeSubnetId") {
            return;
        }
        if !networks.has("subnetId") {
            self.requires("router", "router.id");
        }
        match IPV6_RANGES.into_iter().find(|key| networks.has(key)).filter(|_| !networks.has("ipv6.nodeSubnetId")) {
            Some(first) => IPV6_RANGES.into_iter().for_each(|key| self.requires(first, key)),
            None if networks.has("ipv6") || shoot.families.value.len() == 2 => {
                self.one_of(&["ipv6.subnetPoolID", "ipv6.nodeCIDR", "ipv6.nodeSubnetId"])
            }
            None => {}
        }
    }

    fn one_of(&mut self, keys: &[&'static str]) {
        if !keys.iter().any(|key| self.networks.has(key)) {
            let message = format!("{} requires `{}`", self.networks.cloud, keys.join("` or `"));
            self.report(Rule::NetworkMissing, &self.networks.location_of(keys[0]), message);
        }
    }

    fn requires(&mut self, key: &'static str, required: &'static str) {
        if self.networks.has(key) && !self.networks.has(required) {
            let message = format!("`{}` requires `{required}`", short(key));
            self.report(Rule::NetworkMissing, &self.networks.location_of(key), message);
        }
    }

    fn excludes(&mut self, key: &'static str, excluded: &'static str) {
        if self.networks.has(key) && self.networks.has(excluded) {
            let message = format!("`{excluded}` cannot be set together with `{key}`");
            self.report(Rule::NetworkConflict, &self.networks.location_of(excluded), message);
        }
    }

    fn each(&mut self, key: &'static str, expected: &str, is_right: impl Fn(&str) -> bool) {
        for text in self.networks.all(key).filter(|text| !text.value.is_empty() && !is_right(&text.value)) {
            self.report(
                Rule::NetworkValue,
                &text.location,
                format!("`{}` must be {expected}, not `{}`", short(key), text.value),
            );
        }
    }

    fn distinct(&mut self, keys: &[&'static str]) {
        let mut seen = HashMap::new();
        for text in keys.iter().flat_map(|key| self.networks.all(key)) {
            if let Some(first) = seen.insert(&text.value, &text.location) {
                let finding =
                    Finding::new(Rule::NetworkConflict, &text.location, format!("`{}` is given twice", text.value));
                self.found.push(finding.with_related(first, "also here"));
            }
        }
    }

    fn report(&mut self, rule: Rule, location: &Location, message: String) {
        self.found.push(Finding::new(rule, location, message));
    }
}

fn short(key: &str) -> &str {
    key.trim_start_matches("zones[].")
}

fn is_aws_id(id: &str, prefix: &str) -> bool {
    let is_plain =
        |rest: &str| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    id.len() <= 255 && id.strip_prefix(prefix).is_some_and(is_plain)
}
