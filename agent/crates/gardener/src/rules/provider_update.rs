//! The changes to its network settings that a provider refuses once a shoot exists. Keys are paths below `networks`.

use std::collections::HashMap;

use super::change::changed;
use crate::finding::Finding;
use crate::location::Location;
use crate::manifest::{Cloud, ProviderNetworks};
use crate::rule::Rule;

const OPENSTACK_IPV6: [&str; 5] =
    ["ipv6.nodeSubnetId", "ipv6.subnetPoolID", "ipv6.nodeCIDR", "ipv6.podCIDR", "ipv6.serviceCIDR"];

/// One shoot's settings before and after, and what is wrong with the change.
struct Update<'s> {
    old: &'s ProviderNetworks,
    new: &'s ProviderNetworks,
    found: &'s mut Vec<Finding>,
}

pub fn check(old: &ProviderNetworks, new: &ProviderNetworks, found: &mut Vec<Finding>) {
    let mut update = Update { old, new, found };
    match new.cloud {
        _ if old.cloud != new.cloud || !old.is_set || !new.is_set => {}
        Cloud::Aws => update.aws(),
        Cloud::Azure => update.azure(),
        Cloud::Gcp => update.gcp(),
        Cloud::OpenStack => update.openstack(),
    }
}

impl Update<'_> {
    fn aws(&mut self) {
        self.fixed(&["vpc.id", "vpc.cidr"]);
        self.fixed_once_set("vpc.ipv6IpamPool", &["vpc.ipv6IpamPool.id", "vpc.ipv6IpamPool.cidrBlock"]);
        self.fixed_once_set("dualStack.enabled", &["dualStack.enabled"]);
        if self.has_lost_zones() {
            return;
        }
        // Zones are told apart by their place in the list.
        let once_set = [
            "zones[].workers",
            "zones[].public",
            "zones[].internal",
            "zones[].publicSubnetID",
            "zones[].internalSubnetID",
        ];
        for zone in 0..self.old.all("zones[]").count() {
            let were_set = once_set.into_iter().filter(|key| self.old.in_zone(key, zone).is_some());
            for key in ["zones[].name", "zones[].workersSubnetID"].into_iter().chain(were_set) {
                self.found.extend(self.zone_changed(key, zone, zone));
            }
        }
    }

    fn azure(&mut self) {
        let (old, new) = (self.old, self.new);
        if self.has_switched("subnet") {
            return;
        }
        self.fixed(&["vnet.name", "vnet.resourceGroup", "subnet.name", "zoned"]);
        if old.has("vnet.cidr") && !new.has("vnet.cidr") {
            self.fixed(&["vnet.cidr"]);
        }
        self.only_grows(&["vnet.cidr"]);
        match (old.net("workers"), old.has("zones"), new.has("zones")) {
            (_, true, _) if self.has_lost_zones() => {}
            (_, true, _) => {
                let places: HashMap<_, _> =
                    old.settings("zones[].name").map(|name| (&name.text.value, name.zone)).collect();
                for name in new.settings("zones[].name") {
                    let before = places.get(&name.text.value);
                    self.found.extend(before.and_then(|&before| self.zone_changed("zones[].cidr", before, name.zone)));
                }
            }
            (Some(workers), _, true) if new.settings("zones[].cidr").all(|zone| zone.net != Some(workers)) => {
                self.refuse(
                    &new.location_of("zones"),
                    format!("one zone must keep the workers' former subnet, {workers}"),
                );
            }
            (_, _, true) => {}
            (_, _, false) => self.fixed(&["workers"]),
        }
    }

    fn gcp(&mut self) {
        if self.has_switched("subnetWorkers") {
            return;
        }
        self.fixed(&[
            "vpc.name",
            "subnetWorkers.name",
            "subnetWorkers.podSecondaryRangeName",
            "subnetServices.name",
            "mtu",
        ]);
        if self.old.has("vpc") && self.new.has("vpc") {
            self.fixed(&["vpc.cloudRouter.name"]);
            self.fixed_once_set("internal", &["internal"]);
        }
        self.only_grows(&["workers", "worker"]);
    }

    fn openstack(&mut self) {
        self.fixed(&[
            "id",
            "router.id",
            "workers",
            "worker",
            "subnetPool.id",
            "subnetPool.prefixLength",
            "floatingPoolSubnetName",
        ]);
        // The documentation of these fields calls them immutable "once set". It does not say whether one may be added
        // later, so that is only a warning.
        for key in ["subnetId", "securityGroupId", "shareNetworkId"] {
            self.found.extend(self.changed(key).map(|finding| finding.warning_if(!self.old.has(key))));
        }
        match self.old.has("subnetId") {
            true => self.fixed_once_set("ipv6", &OPENSTACK_IPV6),
            false => self.fixed(&OPENSTACK_IPV6),
        }
    }

    fn fixed(&mut self, keys: &[&'static str]) {
        for key in keys {
            self.found.extend(self.changed(key));
        }
    }

    fn fixed_once_set(&mut self, block: &'static str, keys: &[&'static str]) {
        if self.old.has(block) {
            self.fixed(keys);
        }
    }

    /// Of these keys, the first that is set counts.
    fn only_grows(&mut self, keys: &[&'static str]) {
        let [was, now] =
            [self.old, self.new].map(|networks| keys.iter().find_map(|&key| Some((key, networks.net(key)?))));
        if let Some(((_, was), (key, now))) = was.zip(now).filter(|((_, was), (_, now))| !now.contains(was)) {
            self.refuse(&self.new.location_of(key), format!("`{key}` can only grow: it was {was}, and is now {now}"));
        }
    }

    /// Reports a change between Gardener's subnet and the shoot's own, which this block stands for.
    fn has_switched(&mut self, block: &'static str) -> bool {
        let has_switched = self.old.has(block) != self.new.has(block);
        if has_switched {
            let verb = if self.new.has(block) { "added to" } else { "removed from" };
            self.refuse(
                &self.new.location_of(block),
                format!("`{block}` cannot be {verb} an existing shoot; create a new shoot"),
            );
        }
        has_switched
    }

    /// Reports that, if so.
    fn has_lost_zones(&mut self) -> bool {
        let [was, now] = [self.old, self.new].map(|networks| networks.all("zones[]").count());
        if now < was {
            self.refuse(
                &self.new.location_of("zones"),
                format!("zones cannot be removed: there were {was}, and are now {now}"),
            );
        }
        now < was
    }

    fn changed(&self, key: &'static str) -> Option<Finding> {
        changed(&self.new.location_of(key), self.old.text(key), self.new.text(key))
    }

    fn zone_changed(&self, key: &'static str, before: usize, after: usize) -> Option<Finding> {
        let (was, now) = (self.old.in_zone(key, before), self.new.in_zone(key, after));
        let zone = &self.new.in_zone("zones[]", after)?.location;
        let missing = Location { field: format!("{}{}", zone.field, &key["zones[]".len()..]), ..*zone };
        changed(now.map_or(&missing, |now| &now.location), was.map(|was| &was.value), now.map(|now| &now.value))
    }

    fn refuse(&mut self, location: &Location, message: String) {
        self.found.push(Finding::new(Rule::Immutable, location, message));
    }
}
