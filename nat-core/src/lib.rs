//! Alias plans and prefix translation for two IPv4 networks that use the same addresses.
//!
//! A *seed* network and a *shoot* network are joined by a tunnel. Inside it, each real address is replaced by an
//! alias. Both ends compute the same [`Plan`] from the same [`Request`], without talking to each other.
//!
//! ```
//! use nat_core::{Class, Plan, Real, Request, Side, Translator};
//!
//! let mut request = Request::default();
//! request.ranges.push((Class::SeedPods, "10.100.0.0/16".parse()?));
//! request.ranges.push((Class::ShootPods, "10.100.0.0/16".parse()?));
//! let plan = Plan::new(&request).expect("a valid request");
//!
//! let translator = Translator::new(&plan);
//! let pod = Real("10.100.23.42".parse()?);
//! assert_eq!(translator.to_alias(Side::Seed, pod).unwrap().to_string(), "241.100.23.42");
//! assert_eq!(translator.to_alias(Side::Shoot, pod).unwrap().to_string(), "244.0.23.42");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Translator`] also takes batches of addresses and whole IPv4 packets.
//!
//! Beneath it lies [`AddressPlan`], which knows only numbered *sites* and their mappings. Use it directly to join more
//! than two networks, or to choose the aliases yourself.
//!
//! A [`SitePlan`] describes any number of named sites with fixed aliases, and who may dial whom.
//!
//! The crate is pure: it uses no files, sockets or clock.
#![warn(missing_docs)]

mod address;
mod allocate;
mod class;
mod compat;
mod go_sort;
mod lookup;
mod mapping;
mod overlap;
mod packet;
mod plan;
mod problem;
mod range;
mod request;
mod site_plan;
mod sites;
mod translator;
mod validate;

pub use address::{Alias, Real};
pub use class::{Class, Side};
pub use mapping::{Mapping, Segment};
pub use overlap::{ClassRange, Overlap};
pub use packet::Malformed;
pub use plan::{Plan, PlanId, Reason};
pub use problem::{Problem, ProblemKind, Subject};
pub use range::{ParseRangeError, Range};
pub use request::{Compat, MAX_RANGES, Request, Topology, Translate};
pub use site_plan::{
    AllowRule, DEFAULT_POOL, DnsZone, Endpoint, NetworkRequest, Permit, Policy, Service, Site, SiteLimits, SiteName,
    SiteNetwork, SitePlan, SiteProblem, SiteRequest, SitesRequest,
};
pub use sites::{AddressPlan, InvalidMapping, SiteId, SiteMapping, SiteSegment, segments};
pub use translator::{Direction, Translator};
