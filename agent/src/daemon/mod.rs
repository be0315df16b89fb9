//! The daemon. One thread keeps one network namespace as its Intent says, and other threads may watch it.
//!
//! That thread runs the `controller`'s loop. In each round the `scheduler` says what is due, and the reconcilers for
//! the `rules` and the `routes` compare the kernel with what it should hold. The thread shares no lock with the HTTP
//! listener for longer than it takes to copy a snapshot, so no client can delay a repair.

mod agent;
mod canary_block;
mod controller;
mod error;
pub mod essential;
mod history;
pub mod http;
pub mod metrics;
mod observer;
mod reload;
mod routes;
mod rules;
mod scheduler;
mod site_traffic;
mod snapshot;
mod sweeper;
mod vpn2;
pub mod watch;
mod watchdog;

pub use agent::{Agent, Removed, apply_once, cleanup};
pub use error::Error;
pub use observer::Observer;

#[cfg(test)]
mod tests;
