//! A session with each peer: probes, agreement on the aliases, the choice of a path, and canaries that test it.
//!
//! The caller's agent asks, and the callee's agent, which is not trusted, answers. `prober`, `responder`,
//! `search`, `gateways` and `paths::selector` are state machines, into which datagrams and the time are passed.
//! `outbound` and `inbound` join them to sockets. Where each site may call the others, `mutual` does all of that instead.

mod canary;
mod compare;
mod error;
mod gateways;
mod hold;
mod icmp;
mod inbound;
mod mutual;
mod outbound;
mod paths;
mod prober;
mod query;
mod reachability;
mod responder;
mod search;
mod session;
mod sessions;
mod socket;
mod targets;
mod timing;
pub mod wire;

pub use canary::{Attempt, Canary, Outcome};
pub use error::Error;
pub use icmp::{Echo, open_icmp};
pub use mutual::{SiteAnswer, probe_sites};
pub use paths::Pinger;
pub use prober::Prober;
pub use query::{Answer, ask_peer};
pub use responder::Responder;
pub use session::{OwnState, Session, SessionReport, SessionStart, SiteHealth, SitesHealth};
pub use sessions::{Sessions, open_offline, open_online};
pub use targets::ProbeTarget;

#[cfg(test)]
mod tests;
