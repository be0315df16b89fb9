//! A site is one of the networks that twinat joins.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use nat_core::{SiteId, SiteMapping, SiteName};
use twinat_netlink::nft::IpVersion;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub id: SiteId,
    pub name: SiteName,
    /// What messages call one of its hosts, such as "pod".
    pub host_noun: &'static str,
    /// The ranges that can be reached through the tunnel.
    pub classes: Vec<AddressClass>,
    /// Ranges that never appear in the tunnel.
    pub unshared: Vec<IpNet>,
}

/// Ranges of one site that serve the same purpose, and take their aliases from the same pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressClass {
    /// As in flags, JSON and metrics.
    pub name: String,
    /// Reserved for this class even while nothing is translated. `None` for ranges that always cross as they are.
    pub pool: Option<Ipv4Net>,
    /// The real ranges of both IP versions, in address order.
    pub ranges: Vec<IpNet>,
    /// In the order of their aliases. Empty if nothing is translated.
    pub mappings: Vec<SiteMapping>,
    /// A TCP port that callers commonly dial there. `doctor` uses it for its sample connections.
    pub typical_port: u16,
}

impl AddressClass {
    /// Whether `net` lies in its pool.
    pub fn pool_holds(&self, net: impl Into<IpNet>) -> bool {
        self.pool.is_some_and(|pool| IpNet::V4(pool).contains(&net.into()))
    }
}

impl Site {
    pub fn pools(&self) -> impl Iterator<Item = Ipv4Net> + '_ {
        self.classes.iter().filter_map(|class| class.pool)
    }

    /// The real ranges that can be reached through the tunnel.
    pub fn ranges(&self) -> impl Iterator<Item = IpNet> + '_ {
        self.classes.iter().flat_map(|class| &class.ranges).copied()
    }

    pub fn ranges_of(&self, version: IpVersion) -> impl Iterator<Item = IpNet> + '_ {
        self.ranges().filter(move |range| IpVersion::of(range.addr()) == version)
    }

    pub fn has_version(&self, version: IpVersion) -> bool {
        self.ranges_of(version).next().is_some()
    }

    pub fn mappings(&self) -> impl Iterator<Item = SiteMapping> + '_ {
        self.classes.iter().flat_map(|class| &class.mappings).copied()
    }

    pub fn classes_by_name(&self) -> Vec<&AddressClass> {
        let mut classes: Vec<_> = self.classes.iter().collect();
        classes.sort_by_key(|class| &class.name);
        classes
    }

    /// The flags that give this site's ranges, as in "--a, --b or --c".
    pub fn range_flags(&self) -> String {
        let flags: Vec<_> = self.classes_by_name().iter().map(|class| format!("--{}", class.name)).collect();
        match &flags[..] {
            [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
            _ => flags.concat(),
        }
    }

    /// Whether a real address lies in one of its ranges.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges().any(|range| range.contains(&address))
    }
}
