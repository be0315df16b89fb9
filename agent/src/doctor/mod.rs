//! Finds what keeps connections from crossing the tunnel at this end. It changes nothing.

mod agent;
mod check;
mod context;
mod devices;
mod dial;
mod examine;
mod foreign;
mod host;
mod routes;
mod rules;
mod samples;
mod target;
mod vpn2;

pub use check::{Check, Grade};
pub use context::Request;
pub use examine::{Report, examine};
