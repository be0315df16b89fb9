//! An agent's state, as its thread publishes it after each round.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use twinat_netlink::{Difference, ObjectKind};

use super::scheduler::Trigger;
use crate::peer::SitesHealth;
use crate::profile::Config;
use crate::status::{LearnedReport, PathReport, PeerReport, Protection, Reachability, Repair, peer_fault};
use crate::text::escape;

/// The upper bounds of the reconcile histogram, in seconds.
pub(super) const DURATION_BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5, f64::INFINITY];
/// No more of one repair's findings are logged and shown.
const MAX_DAMAGE_SHOWN: usize = 8;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub config: Config,
    /// Why it is not ready.
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
    pub protection: Protection,
    pub peer: PeerReport,
    pub reachability: Vec<Reachability>,
    pub paths: Vec<PathReport>,
    pub learned: Vec<LearnedReport>,
    pub sites: SitesHealth,
    pub conntrack_deleted: u64,
    pub stats: Stats,
}

/// What an agent has done since it started.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// By trigger, and by whether they succeeded.
    pub(super) reconciles: BTreeMap<(Trigger, bool), u64>,
    /// How many reconciles fell into each of `DURATION_BUCKETS`.
    pub(super) durations: [u64; DURATION_BUCKETS.len()],
    pub(super) total_duration: Duration,
    /// Seconds since 1970.
    pub(super) last_success: Option<f64>,
    pub(super) repairs: BTreeMap<ObjectKind, u64>,
    pub(super) last_repair: Option<Repair>,
    pub reloads: u64,
    pub failed_reloads: u64,
    /// Why the latest settings are not in force.
    pub reload_error: Option<String>,
}

impl Snapshot {
    /// Whether those who wait for a change should wake: the faults differ, its own or the peer's, or a reload was handled.
    pub(super) fn is_news_after(&self, former: &Snapshot) -> bool {
        self.faults != former.faults
            || peer_fault(&self.peer, &self.reachability) != peer_fault(&former.peer, &former.reachability)
            || self.stats.reloads != former.stats.reloads
            || self.stats.failed_reloads != former.stats.failed_reloads
    }
}

impl Stats {
    pub(super) fn count_reconcile(&mut self, trigger: Trigger, succeeded: bool, took: Duration) {
        *self.reconciles.entry((trigger, succeeded)).or_default() += 1;
        self.durations[DURATION_BUCKETS.partition_point(|&bound| bound < took.as_secs_f64())] += 1;
        self.total_duration += took;
    }

    pub(super) fn note_success(&mut self) {
        self.last_success = Some(timestamp());
    }

    /// Counts what was repaired, and returns the first few findings, escaped.
    pub(super) fn note_repair(&mut self, drift: &[Difference]) -> &[String] {
        for difference in drift {
            *self.repairs.entry(difference.object).or_default() += 1;
        }
        let mut damage: Vec<_> =
            drift.iter().take(MAX_DAMAGE_SHOWN).map(|found| escape(&found.detail).into_owned()).collect();
        if drift.len() > MAX_DAMAGE_SHOWN {
            damage.push(format!("and {} more", drift.len() - MAX_DAMAGE_SHOWN));
        }
        &self.last_repair.insert(Repair { time: timestamp(), damage }).damage
    }
}

/// Seconds since 1970.
fn timestamp() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
