//! The delay before a retry.
//!
//! kube's backoff is made for streams of watch events. The tasks for pods and shoots need one too, with jitter that stays below the
//! limit.

use std::time::Duration;

/// Doubles a delay up to a limit.
pub struct Backoff {
    first: Duration,
    next: Duration,
    limit: Duration,
}

impl Backoff {
    pub fn new(first: Duration, limit: Duration) -> Self {
        Backoff { first, next: first, limit }
    }

    /// A random time between half the delay and all of it, so that a cluster's nodes do not all retry at once.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = self.limit.min(2 * delay);
        let random_fraction = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        delay.mul_f64(1.0 - random_fraction / 2.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
