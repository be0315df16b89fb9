//! The same for a hub and its customers, which all use 192.168.1.0/24.
//!
//! Nothing may [stray](Strays), the long-lived connections between two sites stay open whatever happens to a third, the
//! state converges, and memory and descriptors stay flat.

mod fault;
mod run;
mod strays;
mod traffic;

use std::fmt;

pub use fault::Fault;
pub use strays::Strays;

use super::{Protection, Report, deal};
use run::Run;

/// The kind of lab in which faults strike. It is displayed as its name, such as `sites-guard`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scenario {
    /// The same at every gateway.
    pub protection: Protection,
}

impl Scenario {
    /// The scenarios in which nothing may ever stray.
    pub fn all() -> impl Iterator<Item = Self> {
        [Protection::Lock, Protection::Guard].into_iter().map(|protection| Self { protection })
    }

    /// Inflicts `count` faults of these `kinds`, and panics as soon as a promise is broken. `seed` chooses their order,
    /// the gateways that they hit, and their lengths.
    pub fn run(self, kinds: &[Fault], count: usize, seed: u64) -> Report<Fault, Strays> {
        let lab = traffic::lab();
        let mut run = Run::start(&lab, self);
        deal(kinds, Fault::KillAgent, count, seed, |number, fault, random| run.step(number, fault, random));
        run.finish()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sites-{}", self.protection.name())
    }
}
