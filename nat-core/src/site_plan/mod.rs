//! Named sites, their aliases, and who may dial whom.
//!
//! "In the tunnel" means an address as other sites know it: the alias, or the real address of a network with no alias.

mod limits;
mod name;
mod networks;
mod overlaps;
mod permit;
mod pin;
mod plan;
mod policy;
mod problem;
mod reduce;
mod request;
mod rules;
mod site;
mod validate;

pub use limits::SiteLimits;
pub use name::SiteName;
pub use permit::{Permit, Service};
pub use pin::DEFAULT_POOL;
pub use plan::SitePlan;
pub use policy::Policy;
pub use problem::SiteProblem;
pub use request::{AllowRule, Endpoint, NetworkRequest, SiteRequest, SitesRequest};
pub use site::{DnsZone, Site, SiteNetwork};
