//! Seeded faults under steady load, with twinat's promises checked after each.
//!
//! The promises: nothing [strays](Strays), a long-lived connection stays open, the state converges, and memory and
//! descriptors stay flat. Only damage to a table with [`Protection::Off`] may break the first two, until it is repaired.
//! The report counts how often it did.

mod fault;
mod member;
mod report;
mod run;
pub mod sites;
mod strays;
mod traffic;

use std::fmt;

use fastrand::Rng;

pub use fault::Fault;
pub use report::Report;
pub use strays::Strays;

use crate::Lab;
use run::Run;

/// What protects the agents' tables from other programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    /// The kernel refuses changes. On a kernel that cannot, the agents fall back to the guard table.
    Lock,
    /// Changes succeed, and the guard table keeps them harmless until the repair.
    Guard,
    /// Changes succeed, and take effect until the repair.
    Off,
}

/// The kind of lab in which faults strike. It is displayed as its name, such as `guard-ha`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scenario {
    /// The same at every end.
    pub protection: Protection,
    /// Whether the lab is the HA one.
    pub ha: bool,
}

impl Scenario {
    /// Every kind of protection, without and with HA.
    pub fn all() -> impl Iterator<Item = Self> {
        let protections = [Protection::Lock, Protection::Guard, Protection::Off];
        protections.into_iter().flat_map(|protection| [false, true].map(|ha| Self { protection, ha }))
    }

    /// Inflicts `count` faults of these `kinds`, and panics as soon as a promise is broken. `seed` chooses their order,
    /// the ends that they hit, and their lengths.
    pub fn run(self, kinds: &[Fault], count: usize, seed: u64) -> Report {
        let builder = Lab::builder().networks(traffic::networks());
        let lab = if self.ha { builder.ha() } else { builder }.build();
        let mut run = Run::start(&lab, self);
        deal(kinds, Fault::KillAgent, count, seed, |number, fault, random| run.step(number, fault, random));
        run.finish()
    }
}

/// Calls `step` for `count` faults, in the order that `seed` chooses. `restart` is the kind that restarts an agent.
fn deal<F: Copy + PartialEq>(
    kinds: &[F],
    restart: F,
    count: usize,
    seed: u64,
    mut step: impl FnMut(usize, F, &mut Rng),
) {
    let (mut random, mut deck) = (Rng::with_seed(seed), Vec::new());
    for number in 0..count {
        // Each kind of fault is used once before any repeats, so that a short run has them all.
        if deck.is_empty() {
            deck.extend(kinds);
            // A restart would hide a memory leak, so no agent is killed in the second half of the run.
            if number > count / 2 && kinds.iter().any(|fault| *fault != restart) {
                deck.retain(|fault| *fault != restart);
            }
            random.shuffle(&mut deck);
        }
        step(number, deck.pop().expect("there is a kind of fault"), &mut random);
    }
}

impl Protection {
    fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Guard => "guard",
            Self::Off => "off",
        }
    }

    /// The value of `--lock-table`.
    fn lock_mode(self) -> &'static str {
        if self == Self::Lock { "auto" } else { self.name() }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.protection.name(), if self.ha { "-ha" } else { "" })
    }
}
