//! What an agent shows of itself to other threads.

use std::collections::BTreeMap;
use std::sync::{Mutex, Weak};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

use super::{Config, Trigger};
use crate::config::Settings;
use crate::desired::counted;
use crate::kernel::conntrack::Conntrack;
use crate::kernel::nft::{Nft, Object};
use crate::kernel::{Error, Rtnl};
use crate::status::{
    ConnectionCount, LearnedReport, LockReport, PathReport, PeerReport, PlanReport, Readings, Repair, Status,
    TunnelReport,
};

/// The upper bounds of the reconcile histogram, in seconds.
pub const DURATION_BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5, f64::INFINITY];

/// An agent's state at the end of its last round.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub config: Config,
    /// Why it is not ready.
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
    pub locked: bool,
    pub peer: PeerReport,
    pub paths: Vec<PathReport>,
    pub learned: Vec<LearnedReport>,
    pub conntrack_deleted: u64,
    pub stats: Stats,
}

/// What an agent has done since it started.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// By trigger, and by whether they succeeded.
    pub reconciles: BTreeMap<(Trigger, bool), u64>,
    /// How many reconciles fell into each of `DURATION_BUCKETS`.
    pub durations: [u64; DURATION_BUCKETS.len()],
    pub total_duration: Duration,
    /// Seconds since 1970.
    pub last_success: Option<f64>,
    pub repairs: BTreeMap<Object, u64>,
    pub last_repair: Option<Repair>,
    pub reloads: u64,
    pub failed_reloads: u64,
    /// Why the latest settings are not in force.
    pub reload_error: Option<String>,
}

/// Watches an agent from any thread, in any namespace.
#[derive(Clone)]
pub struct Observer {
    snapshot: watch::Receiver<Snapshot>,
    gauges: Weak<Mutex<Gauges>>,
}

/// Sockets for reading the kernel's counters, so that a scrape never waits for the agent, nor the agent for a scrape.
pub(super) struct Gauges {
    nft: Nft,
    rtnl: Rtnl,
    conntrack: Conntrack,
}

impl Observer {
    pub(super) fn new(snapshot: watch::Receiver<Snapshot>, gauges: Weak<Mutex<Gauges>>) -> Self {
        Observer { snapshot, gauges }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.borrow().clone()
    }

    /// The snapshot, and the kernel's counters as they are now. What cannot be read is left out.
    pub fn read(&self) -> (Snapshot, Readings) {
        let snapshot = self.snapshot();
        let gauges = self.gauges.upgrade();
        let readings = gauges.and_then(|gauges| Some(gauges.lock().ok()?.read(&snapshot.config.settings)));
        (snapshot, readings.unwrap_or_default())
    }

    pub fn status(&self) -> Status {
        let (Snapshot { config, faults, warnings, locked, peer, paths, learned, stats, .. }, readings) = self.read();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            side: config.settings.side,
            topology: config.settings.topology,
            ready: faults.is_empty(),
            faults,
            warnings,
            plan: PlanReport::new(&config.settings.plan),
            settings: config.raw.portable(config.settings.compat).to_json(),
            lock: LockReport { mode: config.settings.lock, held: locked },
            last_repair: stats.last_repair,
            reload_error: stats.reload_error,
            peer,
            paths,
            learned,
            readings,
        }
    }

    /// Waits until the faults change or a reload is handled. False once the agent has ended.
    pub async fn changed(&mut self) -> bool {
        self.snapshot.changed().await.is_ok()
    }
}

impl Stats {
    pub(super) fn count_reconcile(&mut self, trigger: Trigger, succeeded: bool, took: Duration) {
        *self.reconciles.entry((trigger, succeeded)).or_default() += 1;
        self.durations[DURATION_BUCKETS.partition_point(|&bound| bound < took.as_secs_f64())] += 1;
        self.total_duration += took;
    }
}

impl Gauges {
    pub fn open() -> Result<Self, Error> {
        Ok(Gauges { nft: Nft::open()?, rtnl: Rtnl::open()?, conntrack: Conntrack::open()? })
    }

    fn read(&mut self, settings: &Settings) -> Readings {
        let counters = self.nft.counters().unwrap_or_default();
        let connections = counted(&settings.plan).into_iter().filter_map(|series| {
            let total = *counters.connections.get(&series.alias.network().into())?;
            Some(ConnectionCount { class: series.class, real: series.real, total })
        });
        let links = self.rtnl.links().unwrap_or_default().into_iter().filter(|link| settings.is_tunnel(&link.name));
        let mut tunnels: Vec<_> = links.map(TunnelReport::from).collect();
        // A tunnel that does not exist is down, which an alert must be able to see.
        for pattern in &settings.tunnels {
            if !tunnels.iter().any(|tunnel| pattern.matches(&tunnel.device)) {
                tunnels.push(TunnelReport { device: pattern.stem().into(), ..TunnelReport::default() });
            }
        }
        let connections = connections.collect();
        Readings { connections, drops: counters.drops, tunnels, conntrack: self.conntrack.usage().ok() }
    }
}

/// Seconds since 1970.
pub(super) fn timestamp() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
