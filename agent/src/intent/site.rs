//! A site is one of the networks that twinat joins.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use nat_core::{SiteId, SiteMapping};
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
    /// Reserved for this class even while nothing is translated.
    pub pool: Ipv4Net,
    /// The real ranges of both IP versions, in address order.
    pub ranges: Vec<IpNet>,
    /// In the order of their aliases. Empty if nothing is translated.
    pub mappings: Vec<SiteMapping>,
    /// A TCP port that callers commonly dial there. `doctor` uses it for its sample connections.
    pub typical_port: u16,
}

/// A name that is safe in a log line, a label and the name of an nftables set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteName(String);

impl Site {
    pub fn pools(&self) -> impl Iterator<Item = Ipv4Net> + '_ {
        self.classes.iter().map(|class| class.pool)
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

impl FromStr for SiteName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.len() <= 63
            && text.starts_with(|c: char| c.is_ascii_lowercase())
            && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        match is_valid {
            true => Ok(SiteName(text.into())),
            false => Err("not a site's name; start with a letter, and use up to 63 of a-z, 0-9 and -"),
        }
    }
}

impl fmt::Display for SiteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
