//! Translation for any number of sites, which may all use the same real addresses.

mod address_plan;
mod mapping;
mod segments;
mod validate;

pub use address_plan::AddressPlan;
pub use mapping::{SiteId, SiteMapping};
pub(crate) use segments::longest_matches;
pub use segments::{SiteSegment, segments};
pub use validate::InvalidMapping;
