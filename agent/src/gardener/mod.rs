//! Reads and checks Gardener manifests.
//!
//! Files become a [`Landscape`] of shoots and seeds whose values remember their place. The rules turn a landscape
//! into findings, and [`request_from`] turns one shoot and its seed into the input of a plan.

mod cidr;
mod finding;
mod landscape;
mod manifest;
mod report;
mod request;
mod rule;
mod rules;

pub use finding::{Findings, Ignore, Severity};
pub use landscape::Landscape;
pub use report::Report;
pub use request::request_from;
pub use rule::Rule;
pub use rules::{Subnet, check};
