//! What an agent shows of itself to other threads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use nat_core::{Site, SiteId};
use tokio::sync::watch;
use twinat_netlink::conntrack::Conntrack;
use twinat_netlink::route::{Link, Rtnl};

use super::site_traffic::{Counters, SiteTraffic};
use super::snapshot::Snapshot;
use crate::dataplane::routes::ROUTE_PROTOCOL;
use crate::dataplane::rules::connection_series;
use crate::dataplane::{Error, FastPath, SiteBytes, TableClient};
use crate::intent::Intent;
use crate::peer::SiteHealth;
use crate::profile::Profile;
use crate::status::{
    ConnectionCount, ConntrackUsage, LockReport, NetworkReport, PeerReport, PeerState, PlanReport, Protection,
    ReachabilityState, Readings, SiteReport, Status, TunnelReport,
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
    fast_path: FastPath,
    site_traffic: SiteTraffic,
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

    /// Empty if the counters cannot be read, and where there are no sites.
    pub(super) fn site_bytes(&self, intent: &Intent) -> BTreeMap<SiteId, SiteBytes> {
        let counters = self.counters.upgrade().filter(|_| intent.mutual().is_some());
        counters.and_then(|counters| counters.lock().ok()?.site_bytes(intent).ok()).unwrap_or_default()
    }

    /// Conntrack's numbers for the connections on the fast path.
    pub fn cached_flows(&self) -> Vec<u32> {
        let flows = self.counters.upgrade().and_then(|counters| Some(counters.lock().ok()?.fast_path.flows()));
        flows.unwrap_or_default().into_iter().map(|flow| flow.0).collect()
    }

    pub fn status(&self) -> Status {
        let (
            Snapshot { config, faults, warnings, protection, peer, reachability, paths, learned, sites, stats, .. },
            readings,
        ) = self.read();
        let counters = self.counters.upgrade();
        let dropped = counters.and_then(|counters| counters.lock().ok()?.table.dropped(&config.intent).ok());
        let (plan, settings) = match &config.profile {
            Profile::SeedShoot(end) => {
                (PlanReport::new(&end.shared.plan), config.raw.portable(end.shared.compat).to_json())
            }
            Profile::Sites(_) => (plan_of_sites(&config.intent), config.raw.to_json()),
        };
        let own_site = config.sites().map(|settings| settings.plan.site(settings.site));
        let sites = self.site_reports(&config.intent, &sites);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            side: config.seed_shoot().map(|settings| settings.end.side),
            topology: config.seed_shoot().map(|settings| settings.shared.topology),
            site: own_site.map(|site| site.name.to_string()),
            networks: own_site.map(networks).unwrap_or_default(),
            ready: faults.is_empty(),
            faults,
            warnings,
            plan,
            settings,
            lock: LockReport { mode: config.intent.lock, held: protection == Protection::Lock, protection },
            last_repair: stats.last_repair,
            reload_error: stats.reload_error,
            peer: PeerReport { state: sites.iter().map(peer_state).fold(peer.state, Ord::max), ..peer },
            reachability,
            sites,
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

    fn site_reports(&self, intent: &Intent, sites: &[Arc<SiteHealth>]) -> Vec<SiteReport> {
        let bytes = self.site_bytes(intent);
        let report = |health: &Arc<SiteHealth>| {
            let plan = &intent.mutual()?.plan;
            let id = plan.find(health.name.as_str())?;
            Some(SiteReport {
                name: health.name.to_string(),
                state: health.state,
                since: health.since,
                detail: health.detail.clone(),
                has_agent: plan.site(id).has_agent,
                mismatch: health.mismatch,
                networks: networks(plan.site(id)),
                received_bytes: bytes.get(&id).map_or(0, |bytes| bytes.received),
                sent_bytes: bytes.get(&id).map_or(0, |bytes| bytes.sent),
            })
        };
        sites.iter().filter_map(report).collect()
    }
}

impl CounterReader {
    pub fn open(fast_path: FastPath, intent: &Intent) -> Result<Self, Error> {
        let mut reader = CounterReader {
            table: TableClient::open()?,
            rtnl: Rtnl::open(ROUTE_PROTOCOL)?,
            conntrack: Conntrack::open()?,
            fast_path,
            site_traffic: SiteTraffic::default(),
        };
        // The rules of an earlier agent have counted on.
        let inherited = reader.site_counters(intent).unwrap_or_default().into_iter();
        reader.site_traffic = SiteTraffic::starting_at(inherited.map(|(id, at)| (intent.site(id).name.clone(), at)));
        Ok(reader)
    }

    fn site_bytes(&mut self, intent: &Intent) -> Result<BTreeMap<SiteId, SiteBytes>, Error> {
        let counters = self.site_counters(intent)?.into_iter();
        Ok(counters.map(|(id, counters)| (id, self.site_traffic.add(&intent.site(id).name, counters))).collect())
    }

    fn site_counters(&mut self, intent: &Intent) -> Result<Vec<(SiteId, Counters)>, Error> {
        let cached = self.fast_path.site_bytes();
        let both = |(id, by_rules)| (id, [by_rules, cached.get(&intent.site(id).name).copied().unwrap_or_default()]);
        Ok(self.table.site_bytes(intent)?.into_iter().map(both).collect())
    }

    fn read(&mut self, intent: &Intent) -> Readings {
        let usage = self.conntrack.usage().ok();
        Readings {
            connections: self.connections(intent),
            drops: self.table.drops().unwrap_or_default(),
            tunnels: self.tunnels(intent),
            conntrack: usage.map(|usage| ConntrackUsage { entries: usage.entries, limit: usage.limit }),
            fast_path: self.fast_path.report(),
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
        for pattern in intent.needed_tunnels() {
            if !tunnels.iter().any(|tunnel| pattern.matches(&tunnel.device)) {
                tunnels.push(TunnelReport { device: pattern.stem().into(), ..TunnelReport::default() });
            }
        }
        tunnels
    }
}

fn plan_of_sites(intent: &Intent) -> PlanReport {
    PlanReport {
        id: intent.plan_id.to_string(),
        translate: intent.translates,
        reason: intent.description.reason.clone(),
        warnings: intent.description.warnings.iter().map(ToString::to_string).collect(),
        ..PlanReport::default()
    }
}

fn networks(site: &Site) -> Vec<NetworkReport> {
    site.networks.iter().map(|network| NetworkReport { real: network.real, alias: network.alias }).collect()
}

fn peer_state(site: &SiteReport) -> PeerState {
    match site.state {
        _ if site.mismatch => PeerState::Mismatch,
        ReachabilityState::Reachable => PeerState::Agree,
        ReachabilityState::Lost | ReachabilityState::NeverHeard => PeerState::Silent,
    }
}
