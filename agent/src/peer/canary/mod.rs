//! The canary: a TCP connection that a caller's agent opens as the proxy would, and that the callee's rules hand to its
//! own agent. That agent greets, and echoes what it is sent. An answer proves the rules, the routes and the VPN's own
//! routing, in both directions.
//!
//! `attempt` is one such connection, `listener` answers it, `watch` decides when to make one and what the results mean,
//! and `sender` joins `watch` to its attempts.

mod attempt;
mod listener;
mod sender;
mod watch;

pub(super) use attempt::hop_limit_after;
pub use attempt::{Attempt, Canary, Outcome};
pub(super) use listener::Listener;
pub(super) use sender::CanarySender;
