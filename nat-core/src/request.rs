//! What a plan is made from.

use std::collections::BTreeMap;
use std::fmt;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{Class, Range};

/// The most ranges that one request may hold, over all classes.
pub const MAX_RANGES: usize = 65_536;

/// The input of [`Plan::new`](crate::Plan::new). Start from `Request::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The ranges of both sides. Within a class, ranges of equal size get their aliases in this order.
    /// [`Compat::Vpn2`] may depart from it in a class of more than twelve.
    pub ranges: Vec<(Class, Range)>,
    /// Pools that differ from [`Class::default_pool`].
    pub pools: BTreeMap<Class, Ipv4Net>,
    /// How the VPN is built.
    pub topology: Topology,
    /// When to translate.
    pub translate: Translate,
    /// Which other implementation's decisions to match.
    pub compat: Compat,
}

/// How the VPN is built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topology {
    /// One server in the seed, one client in the shoot.
    #[default]
    NonHa,
    /// Two servers, with both ends as their clients.
    Ha,
}

/// When to translate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Translate {
    /// Always in non-HA, and on overlap in HA.
    #[default]
    Auto,
    /// Whatever the ranges are.
    Always,
    /// Only if a seed range overlaps a shoot range.
    OnOverlap,
}

/// Which other implementation's decisions to match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compat {
    /// Every seed range counts for overlap.
    #[default]
    None,
    /// Decide as gardener/vpn2 does: only seed pods count for overlap, pools cannot move, and ranges of equal size get
    /// their aliases in vpn2's order.
    Vpn2,
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Topology::NonHa => "non-ha",
            Topology::Ha => "ha",
        })
    }
}

impl fmt::Display for Translate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Translate::Auto => "auto",
            Translate::Always => "always",
            Translate::OnOverlap => "on-overlap",
        })
    }
}

impl fmt::Display for Compat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Compat::None => "none",
            Compat::Vpn2 => "vpn2",
        })
    }
}
