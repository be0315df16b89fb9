//! A session with each peer: probes, agreement on the aliases, and the choice of a path.
//!
//! The caller's agent asks, and the callee's agent, which is not trusted, answers. `prober`, `responder`,
//! `search`, `gateways` and `paths::selector` are state machines, into which datagrams and the time are passed.
//! `outbound` and `inbound` join them to sockets.

mod compare;
mod error;
mod gateways;
mod hold;
mod inbound;
mod outbound;
mod paths;
mod prober;
mod responder;
mod search;
mod session;
mod sessions;
mod socket;
mod targets;
mod timing;
pub mod wire;

pub use error::Error;
pub use paths::Pinger;
pub use prober::Prober;
pub use responder::Responder;
pub use session::{Session, SessionReport, SessionStart};
pub use sessions::{Sessions, open_offline, open_online};
pub use targets::ProbeTarget;

#[cfg(test)]
mod tests;
