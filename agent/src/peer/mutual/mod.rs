//! One session for all sites, where each may call the others.
//!
//! Each agent probes its partners at their aliases, so an answer proves the routes, the VPN and both translations.
//! The answer also lists the far site's networks, which are compared with this gateway's settings.
//!
//! `monitor`, `partner`, `agreement` and `responder` are state machines, into which messages and the time are passed.
//! `session` and `query` join them to `sockets`.

mod agreement;
mod monitor;
mod partner;
mod query;
mod responder;
mod rounds;
mod session;
mod sockets;

pub use query::{SiteAnswer, probe_sites};
pub(super) use session::{MutualSession, OfflineMutualSession};

#[cfg(test)]
mod tests;
