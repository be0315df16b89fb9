//! The mappings of a [`Plan`](crate::Plan), each with its class.

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{Class, Real};

/// A real range and the alias range of the same size that stands for it. Host bits carry over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mapping {
    /// The class of the real range.
    pub class: Class,
    /// The range in its own network.
    pub real: Ipv4Net,
    /// The range inside the tunnel.
    pub alias: Ipv4Net,
}

/// A run of real addresses for which one mapping is the longest match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The first address of the run.
    pub first: Real,
    /// The last address of the run.
    pub last: Real,
    /// The mapping that applies. Its range may be larger than the run.
    pub mapping: Mapping,
}
