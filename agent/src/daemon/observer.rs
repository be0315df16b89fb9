//! What an agent shows of itself to other threads.

use std::sync::{Mutex, Weak};

use tokio::sync::watch;
use twinat_netlink::conntrack::Conntrack;
use twinat_netlink::route::{Link, Rtnl};

use super::snapshot::Snapshot;
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::dataplane::rules::connection_series;
use crate::dataplane::{Error, TableClient};
use crate::intent::Intent;
use crate::status::{
    ConnectionCount, ConntrackUsage, LockReport, PlanReport, Protection, Readings, Status, TunnelReport,
};

/// Watches an agent from any thread, in any namespace.
#[derive(Clone)]
pub struct Observer {
    snapshot: watch::Receiver<Snapshot>,
    counters: Weak<Mutex<CounterReader>>,
}

/// Reads the kernel's counters over sockets of its own, so that a scrape and the agent never wait for each other.
pub(super) struct CounterReader {
    table: TableClient,
    rtnl: Rtnl,
    conntrack: Conntrack,
}

impl Observer {
    pub(super) fn new(snapshot: watch::Receiver<Snapshot>, counters: Weak<Mutex<CounterReader>>) -> Self {
        Observer { snapshot, counters }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.borrow().clone()
    }

    /// The snapshot, and the kernel's counters as they are now. What cannot be read is left out.
    pub(super) fn read(&self) -> (Snapshot, Readings) {
        let snapshot = self.snapshot();
        let counters = self.counters.upgrade();
        let readings = counters.and_then(|counters| Some(counters.lock().ok()?.read(&snapshot.config.intent)));
        (snapshot, readings.unwrap_or_default())
    }

    pub fn status(&self) -> Status {
        let (
            Snapshot { config, faults, warnings, protection, peer, reachability, paths, learned, stats, .. },
            readings,
        ) = self.read();
        let counters = self.counters.upgrade();
        let dropped = counters.and_then(|counters| counters.lock().ok()?.table.dropped(&config.intent).ok());
        let settings = config.seed_shoot().expect("only seed and shoot ends run so far");
        let shared = &settings.shared;
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            side: settings.end.side,
            topology: shared.topology,
            ready: faults.is_empty(),
            faults,
            warnings,
            plan: PlanReport::new(&shared.plan),
            settings: config.raw.portable(shared.compat).to_json(),
            lock: LockReport { mode: config.intent.lock, held: protection == Protection::Lock, protection },
            last_repair: stats.last_repair,
            reload_error: stats.reload_error,
            peer,
            reachability,
            paths,
            learned,
            dropped: dropped.unwrap_or_default(),
            readings,
        }
    }

    /// Waits until its own or the peer's faults change, or a reload is handled. False once the agent has ended.
    pub async fn changed(&mut self) -> bool {
        self.snapshot.changed().await.is_ok()
    }
}

impl CounterReader {
    pub fn open() -> Result<Self, Error> {
        Ok(CounterReader {
            table: TableClient::open()?,
            rtnl: Rtnl::open(ROUTE_PROTOCOL)?,
            conntrack: Conntrack::open()?,
        })
    }

    fn read(&mut self, intent: &Intent) -> Readings {
        let usage = self.conntrack.usage().ok();
        Readings {
            connections: self.connections(intent),
            drops: self.table.drops().unwrap_or_default(),
            tunnels: self.tunnels(intent),
            conntrack: usage.map(|usage| ConntrackUsage { entries: usage.entries, limit: usage.limit }),
        }
    }

    fn connections(&mut self, intent: &Intent) -> Vec<ConnectionCount> {
        let totals = self.table.connections(intent).unwrap_or_default();
        let counts = connection_series(intent).into_iter().filter_map(|series| {
            let total = *totals.get(&series.alias.network().into())?;
            Some(ConnectionCount { class: series.class.into(), real: series.real, total })
        });
        counts.collect()
    }

    fn tunnels(&mut self, intent: &Intent) -> Vec<TunnelReport> {
        let links = self.rtnl.links().unwrap_or_default();
        let carries = intent.missing_carrier(&links).is_none();
        let report = |Link { name, running, mtu, received_bytes, sent_bytes, .. }| TunnelReport {
            device: name,
            up: running && carries,
            mtu,
            received_bytes,
            sent_bytes,
        };
        let mut tunnels: Vec<_> = links.into_iter().filter(|link| intent.is_tunnel(&link.name)).map(report).collect();
        // A tunnel that does not exist is reported as down, so that an alert can see it.
        for pattern in &intent.tunnels {
            if !tunnels.iter().any(|tunnel| pattern.matches(&tunnel.device)) {
                tunnels.push(TunnelReport { device: pattern.stem().into(), ..TunnelReport::default() });
            }
        }
        tunnels
    }
}
