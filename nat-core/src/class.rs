//! The two sides, and the kinds of range that each has.

use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::SiteId;

/// One of the two networks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// The network that opens connections.
    Seed,
    /// The untrusted network that answers them.
    Shoot,
}

/// What a range is used for. A class with a pool gets its aliases from that pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// The seed's pods: the sources of all connections.
    SeedPods,
    /// The seed's services. They get no aliases, and only help to decide whether to translate.
    SeedServices,
    /// The seed's nodes. They get no aliases, and only help to decide whether to translate.
    SeedNodes,
    /// The shoot's pods.
    ShootPods,
    /// The shoot's services.
    ShootServices,
    /// The shoot's nodes.
    ShootNodes,
}

impl Side {
    /// The side across the tunnel.
    pub fn other(self) -> Side {
        match self {
            Side::Seed => Side::Shoot,
            Side::Shoot => Side::Seed,
        }
    }
}

/// The seed is site 0, and the shoot is site 1.
impl From<Side> for SiteId {
    #[inline]
    fn from(side: Side) -> SiteId {
        match side {
            Side::Seed => SiteId(0),
            Side::Shoot => SiteId(1),
        }
    }
}

impl Class {
    /// Every class, the seed's first.
    pub const ALL: [Class; 6] = [
        Class::SeedPods,
        Class::SeedServices,
        Class::SeedNodes,
        Class::ShootPods,
        Class::ShootServices,
        Class::ShootNodes,
    ];

    /// The side that the class belongs to.
    pub fn side(self) -> Side {
        match self {
            Class::SeedPods | Class::SeedServices | Class::SeedNodes => Side::Seed,
            Class::ShootPods | Class::ShootServices | Class::ShootNodes => Side::Shoot,
        }
    }

    /// The name used in flags, JSON and metrics, such as `shoot-pods`.
    pub fn name(self) -> &'static str {
        match self {
            Class::SeedPods => "seed-pods",
            Class::SeedServices => "seed-services",
            Class::SeedNodes => "seed-nodes",
            Class::ShootPods => "shoot-pods",
            Class::ShootServices => "shoot-services",
            Class::ShootNodes => "shoot-nodes",
        }
    }

    /// The pool that gardener/vpn2 uses, or `None` for a class that never gets aliases.
    pub fn default_pool(self) -> Option<Ipv4Net> {
        let first_octet = match self {
            Class::SeedPods => 241,
            Class::ShootNodes => 242,
            Class::ShootServices => 243,
            Class::ShootPods => 244,
            Class::SeedServices | Class::SeedNodes => return None,
        };
        Some(Ipv4Net::new_assert(Ipv4Addr::new(first_octet, 0, 0, 0), 8))
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Side::Seed => "seed",
            Side::Shoot => "shoot",
        })
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
