//! How the two ends compare their plans. The seed end asks, and the shoot end, which is not trusted, answers.
//!
//! Nothing here touches a socket or a clock: the caller passes datagrams and the time in.

mod compare;
mod prober;
mod responder;
mod targets;
pub mod wire;

use std::time::Duration;

pub use prober::{Prober, ShootEnd};
pub use responder::Responder;
pub use targets::{Target, targets};

/// The time between probes. After a handshake, OpenVPN 2.6 runs its TLS state machine for every packet until it has
/// sent nothing for a whole second of the clock. Probes in every second would keep it that slow for ever.
const INTERVAL: Duration = Duration::from_millis(1100);
/// A peer is silent after three lost probes.
const SILENCE: Duration = Duration::from_millis(3500);

/// A number that nobody else can predict.
pub fn nonce() -> u64 {
    getrandom::u64().expect("the kernel has random numbers")
}

#[cfg(test)]
mod tests;
