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

/// The time between probes.
const INTERVAL: Duration = Duration::from_secs(1);
/// A peer is silent after three lost probes.
const SILENCE: Duration = Duration::from_millis(3500);

/// A number that nobody else can predict.
pub fn nonce() -> u64 {
    getrandom::u64().expect("the kernel has random numbers")
}

#[cfg(test)]
mod tests;
