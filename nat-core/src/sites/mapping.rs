//! Sites, and the mappings of their ranges.

use ipnet::Ipv4Net;

/// A site's position in its plan. A site is one network with its own real addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub usize);

/// A real range of one site, and the alias range of the same size that stands for it. Host bits carry over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteMapping {
    /// The site that the real range belongs to.
    pub site: SiteId,
    /// The range as its own site knows it.
    pub real: Ipv4Net,
    /// The range as the other sites know it.
    pub alias: Ipv4Net,
}
