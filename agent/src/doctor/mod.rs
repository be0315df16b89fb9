//! Finds what keeps connections from crossing the tunnel at this end.
//!
//! Evidence comes first: canaries, the kernel's route lookups, and a trace of a packet that was lost. The model of other
//! programs' rules explains what the evidence shows, and stands in where there is none. Apart from the table that holds a
//! trace for a moment, nothing is changed.

mod agent;
mod bundle;
mod canary;
mod check;
mod context;
mod devices;
mod dial;
mod drops;
mod evidence;
mod examine;
mod exemption;
mod foreign;
mod host;
mod lookups;
mod routes;
mod rules;
mod samples;
mod sender;
mod sites;
mod target;
mod trace;
mod vpn;
mod vpn2;

pub use bundle::write_bundle;
pub use check::{Check, Grade};
pub use context::{Request, Target};
pub use examine::{Report, examine};
