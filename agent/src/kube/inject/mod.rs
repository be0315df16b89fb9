//! Adds twinat to a pod: an init container that applies the rules before anything else runs, and the agent as a sidecar.
//!
//! The command `inject` and the webhooks all come here, and the pod's settings are read as in node mode.

mod injection;
mod manifests;

pub use injection::{Injection, Options, inject};
pub use manifests::inject_all;
