//! The DNS forwarder: it asks the other sites' servers, and turns the real addresses in their answers into aliases.
//!
//! `zones`, `request` and `answer` decide and rewrite, with no socket and no clock. `server` and `upstream` carry the
//! messages.

mod answer;
mod datagram;
mod in_flight;
mod request;
mod server;
mod stream;
#[cfg(test)]
mod tests;
mod upstream;
mod zones;

pub use request::{Decision, Forward, Transport, decide};
pub use server::Forwarder;
pub use zones::Zones;
