//! The Prometheus metrics. docs/metrics.md describes them.

use std::collections::BTreeMap;
use std::fmt;

use nat_core::SiteId;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use twinat_netlink::ObjectKind;

use super::observer::Observer;
use super::scheduler::Trigger;
use super::snapshot::{DURATION_BUCKETS, Snapshot};
use crate::dataplane::SiteBytes;
use crate::status::{PeerState, Protection, ReachabilityState, Readings};
use crate::stderr::lost_lines;
use crate::text::escape;

type Labels = Vec<(&'static str, String)>;

/// The metrics of `twinat run`.
pub fn of_agent(agent: &Observer) -> String {
    encode(Scrape { agents: vec![AgentState::new(Vec::new(), agent)], pods_programmed: None })
}

/// The metrics of `twinat node`, from each pod's namespace, name and agent.
pub fn of_node<'a>(pods: impl IntoIterator<Item = (&'a str, &'a str, &'a Observer)>, programmed: usize) -> String {
    let labelled = |(namespace, pod, agent): (&str, &str, _)| {
        AgentState::new(vec![("vpn_namespace", namespace.into()), ("vpn_pod", pod.into())], agent)
    };
    encode(Scrape { agents: pods.into_iter().map(labelled).collect(), pods_programmed: Some(programmed) })
}

#[derive(Debug)]
struct Scrape {
    agents: Vec<AgentState>,
    pods_programmed: Option<usize>,
}

#[derive(Debug)]
struct AgentState {
    labels: Labels,
    snapshot: Snapshot,
    kernel: Readings,
    site_bytes: BTreeMap<SiteId, SiteBytes>,
}

/// The samples of one metric of one agent.
#[derive(Default)]
struct Samples(Vec<(Labels, f64)>);

struct Metric {
    name: &'static str,
    kind: MetricType,
    help: &'static str,
    read: fn(&AgentState, &mut Samples),
}

macro_rules! metrics {
    ($($kind:ident $name:literal $help:literal $read:expr;)+) => {
        &[$(Metric { name: $name, kind: $kind, help: $help, read: $read }),+]
    };
}

/// Each entry is a type, a name, a help text, and a function that adds one agent's samples.
const METRICS: &[Metric] = metrics! {
    Gauge "ready" "Whether this end's rules were applied and read back."
        |agent, out| out.add([], agent.snapshot.faults.is_empty());
    Gauge "translating" "Whether the tunnel carries aliases."
        |agent, out| out.add([], agent.snapshot.config.intent.translates);
    Gauge "plan_info" "The plan in force." |agent, out| {
        let intent = &agent.snapshot.config.intent;
        out.add([("id", &intent.plan_id), ("side", &intent.local().name), ("topology", &intent.description.topology)], 1);
    };
    Gauge "table_locked" "Whether the kernel refuses other programs' changes to the table."
        |agent, out| out.add([], agent.snapshot.protection == Protection::Lock);
    Gauge "table_protection" "What keeps other programs' changes from doing harm: 1 for the kind in force." |agent, out| {
        for kind in Protection::ALL {
            out.add([("kind", &kind.name())], kind == agent.snapshot.protection);
        }
    };
    Counter "connections_total" "Connections to the shoot's aliases." |agent, out| {
        for count in &agent.kernel.connections {
            let real = count.real.map(|real| real.to_string()).unwrap_or_default();
            out.add([("class", &count.class), ("real", &real)], count.total as f64);
        }
    };
    Counter "dropped_packets_total" "Packets that twinat's rules dropped or rejected."
        |agent, out| agent.kernel.drops.iter().for_each(|(why, &count)| out.add([("reason", &why.name())], count as f64));
    Counter "reconciles_total" "Comparisons of the rules or the routes with the desired ones." |agent, out| {
        for (trigger, succeeded) in Trigger::ALL.into_iter().flat_map(|trigger| [(trigger, true), (trigger, false)]) {
            let count = agent.snapshot.stats.reconciles.get(&(trigger, succeeded)).copied().unwrap_or(0);
            out.add([("trigger", &trigger.name()), ("result", &result(succeeded))], count as f64);
        }
    };
    Gauge "last_reconcile_success_timestamp_seconds" "When a comparison last found or left the state right."
        |agent, out| out.add([], agent.snapshot.stats.last_success.unwrap_or(0.0));
    Counter "drift_repairs_total" "Objects that another program changed, and twinat repaired." |agent, out| {
        for object in ObjectKind::ALL {
            out.add([("object", &object.name())], agent.snapshot.stats.repairs.get(&object).copied().unwrap_or(0) as f64);
        }
    };
    Counter "config_reloads_total" "Attempts to change the settings." |agent, out| {
        out.add([("result", &result(true))], agent.snapshot.stats.reloads as f64);
        out.add([("result", &result(false))], agent.snapshot.stats.failed_reloads as f64);
    };
    Gauge "conntrack_entries" "Tracked connections in the namespace."
        |agent, out| agent.kernel.conntrack.iter().for_each(|usage| out.add([], usage.entries));
    Gauge "conntrack_limit" "The most connections that the kernel tracks."
        |agent, out| agent.kernel.conntrack.iter().for_each(|usage| out.add([], usage.limit));
    Counter "conntrack_deleted_total" "Tracked connections that were deleted because they disagreed with the plan."
        |agent, out| out.add([], agent.snapshot.conntrack_deleted as f64);
    Gauge "fast_path" "Whether the fast path runs."
        |agent, out| agent.kernel.fast_path.iter().for_each(|fast_path| out.add([], fast_path.active));
    Gauge "fast_path_flows" "Connections in the fast path's cache."
        |agent, out| agent.kernel.fast_path.iter().for_each(|fast_path| out.add([], fast_path.flows));
    Counter "fast_path_packets_total" "Packets that the fast path forwarded."
        |agent, out| agent.kernel.fast_path.iter().for_each(|fast_path| out.add([], fast_path.packets as f64));
    Gauge "tunnel_up" "Whether the tunnel device is up and has a carrier."
        |agent, out| agent.kernel.tunnels.iter().for_each(|tunnel| out.add([("device", &tunnel.device)], tunnel.up));
    Counter "tunnel_bytes_total" "Bytes through the tunnel device." |agent, out| {
        for tunnel in &agent.kernel.tunnels {
            for (direction, bytes) in [("receive", tunnel.received_bytes), ("transmit", tunnel.sent_bytes)] {
                out.add([("device", &tunnel.device), ("direction", &direction)], bytes as f64);
            }
        }
    };
    Gauge "peer_state" "How this end's plan compares with the other end's: 1 for the current state." |agent, out| {
        for state in PeerState::ALL.into_iter().filter(|_| agent.snapshot.config.intent.mutual().is_none()) {
            out.add([("state", &state.name())], state == agent.snapshot.peer.state);
        }
    };
    Gauge "peer_reachable" "Whether traffic gets to the peer and back. Absent while no agent was ever heard there." |agent, out| {
        for peer in agent.snapshot.reachability.iter().filter(|peer| peer.state != ReachabilityState::NeverHeard) {
            out.add([("peer", &peer.peer)], !peer.is_lost());
        }
        for site in agent.snapshot.sites.iter().filter(|site| site.state != ReachabilityState::NeverHeard) {
            out.add([("peer", &site.name)], site.state == ReachabilityState::Reachable);
        }
    };
    Gauge "site_mismatch" "Whether the site's agent has another name, or maps an alias differently."
        |agent, out| agent.snapshot.sites.iter().for_each(|site| out.add([("site", &site.name)], site.mismatch));
    Counter "site_bytes_total" "Bytes that came from the site's addresses, or went to them." |agent, out| {
        let plan = agent.snapshot.config.intent.mutual().map(|mutual| &mutual.plan);
        for site in agent.snapshot.sites.iter() {
            let Some(bytes) = plan.and_then(|plan| agent.site_bytes.get(&plan.find(site.name.as_str())?)) else { continue };
            for (direction, bytes) in [("receive", bytes.received), ("transmit", bytes.sent)] {
                out.add([("site", &site.name), ("direction", &direction)], bytes as f64);
            }
        }
    };
    Gauge "path_up" "Whether the path is healthy."
        |agent, out| agent.snapshot.paths.iter().for_each(|path| out.add([("path", &path.path)], path.up));
    Gauge "path_active" "Whether the routes take the path."
        |agent, out| agent.snapshot.paths.iter().for_each(|path| out.add([("path", &path.path)], path.active));
    Gauge "path_rtt_seconds" "The round-trip time of the path's latest echo." |agent, out| {
        for path in &agent.snapshot.paths {
            if let Some(rtt) = path.rtt_seconds {
                out.add([("path", &path.path)], rtt);
            }
        }
    };
    Counter "failovers_total" "Moves to the path because another failed."
        |agent, out| agent.snapshot.paths.iter().for_each(|path| out.add([("path", &path.path)], path.failovers as f64));
};

/// This is the classic text format, which every scraper reads, and not OpenMetrics. There a counter's `# TYPE` line
/// has the `_total` too, so the names above carry it, and all samples are written as they are.
fn encode(scrape: Scrape) -> String {
    let mut registry = Registry::with_prefix("twinat");
    registry.register_collector(Box::new(scrape));
    let mut text = String::new();
    prometheus_client::encoding::text::encode_registry(&mut text, &registry).expect("a string takes any text");
    text
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut family = encoder.encode_descriptor("build_info", "The agent's version.", None, Gauge)?;
        family.encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?.encode_gauge(&1)?;
        let help = "Lines of the log that standard error did not take.";
        encoder.encode_descriptor("log_lines_lost_total", help, None, Counter)?.encode_gauge(&(lost_lines() as i64))?;
        if let Some(pods) = self.pods_programmed {
            let help = "Pods on this node whose rules are in force.";
            encoder.encode_descriptor("node_pods_programmed", help, None, Gauge)?.encode_gauge(&(pods as i64))?;
        }

        for Metric { name, kind, help, read } in METRICS {
            let mut samples = Vec::new();
            for agent in &self.agents {
                let mut own = Samples::default();
                read(agent, &mut own);
                samples
                    .extend(own.0.into_iter().map(|(labels, value)| ([agent.labels.clone(), labels].concat(), value)));
            }
            if samples.is_empty() {
                continue;
            }
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let mut sample = family.encode_family(&labels)?;
                if value.fract() == 0.0 { sample.encode_gauge(&(value as i64)) } else { sample.encode_gauge(&value) }?;
            }
        }

        let help = "How long a comparison took, with its repair.";
        let mut family = encoder.encode_descriptor("reconcile_duration_seconds", help, None, Histogram)?;
        for AgentState { labels, snapshot: Snapshot { stats, .. }, .. } in &self.agents {
            let buckets: Vec<_> = DURATION_BUCKETS.into_iter().zip(stats.durations).collect();
            let (sum, count) = (stats.total_duration.as_secs_f64(), stats.durations.iter().sum());
            family.encode_family(labels)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

impl AgentState {
    fn new(labels: Labels, agent: &Observer) -> Self {
        let (snapshot, kernel) = agent.read();
        AgentState { labels, site_bytes: agent.site_bytes(&snapshot.config.intent), snapshot, kernel }
    }
}

impl Samples {
    fn add<const N: usize>(&mut self, labels: [(&'static str, &dyn fmt::Display); N], value: impl Into<f64>) {
        self.0.push((labels.map(|(name, text)| (name, escape(&text.to_string()).into_owned())).into(), value.into()));
    }
}

fn result(succeeded: bool) -> &'static str {
    if succeeded { "success" } else { "failure" }
}
