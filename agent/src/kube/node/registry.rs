//! The latest report of each pod's task, served as `/status`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use super::api::{Mode, NodeStatus, PodName, PodStatus, PodSummary, Reason};
use super::pod_state::{PodReport, PodState};
use crate::daemon::Observer;
use crate::daemon::http::Pages;

pub struct PodRegistry {
    node: String,
    mode: Mode,
    state: Mutex<RegistryState>,
}

#[derive(Default)]
struct RegistryState {
    /// Every watch has delivered its first list.
    synced: bool,
    /// Every pod of those lists has been reconciled once. Pods that come later do not make the agent unready again.
    ready: bool,
    api_error: Option<String>,
    /// A report is `None` until its pod has been reconciled once.
    pods: BTreeMap<PodName, watch::Receiver<Option<PodReport>>>,
}

impl PodRegistry {
    pub fn new(node: &str, mode: Mode) -> Self {
        PodRegistry { node: node.into(), mode, state: Mutex::default() }
    }

    pub fn insert(&self, pod: PodName, reports: watch::Receiver<Option<PodReport>>) {
        self.state().pods.insert(pod, reports);
    }

    pub fn remove(&self, pod: &PodName) {
        self.state().pods.remove(pod);
    }

    /// Records that the pods of the watches' first lists are all registered.
    pub fn mark_synced(&self) {
        self.state().synced = true;
    }

    pub fn set_api_error(&self, error: Option<String>) {
        self.state().api_error = error;
    }

    fn state(&self) -> MutexGuard<'_, RegistryState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pods that twinat manages and has reconciled at least once.
    fn pods(&self) -> Vec<(PodSummary, PodReport)> {
        let state = self.state();
        let pods = state.pods.iter().filter_map(|(name, reports)| {
            let report = reports.borrow().clone()?;
            Some((summarise(name, &report)?, report))
        });
        pods.collect()
    }

    fn pod(&self, name: &str) -> Result<(PodSummary, PodReport), String> {
        // The slash is the only character of a pod's name that a client would percent-encode.
        let name: PodName = name.replace("%2F", "/").replace("%2f", "/").parse()?;
        let found = self.pods().into_iter().find(|(summary, _)| summary.pod == name);
        found.ok_or_else(|| format!("{name} is not a selected pod on the node {}", self.node))
    }

    fn pod_status(&self, name: &str) -> Result<PodStatus, String> {
        let (summary, report) = self.pod(name)?;
        let (netns, resolv_conf) = report.sandbox.map(|sandbox| (sandbox.netns, sandbox.resolv_conf)).unzip();
        Ok(PodStatus {
            summary,
            netns,
            resolv_conf: resolv_conf.unwrap_or_default(),
            api_server: report.api_server,
            status: report.observer.as_ref().map(Observer::status),
        })
    }
}

impl Pages for PodRegistry {
    fn metrics(&self) -> String {
        let pods = self.pods();
        let conditions = Family::<[(&str, String); 3], Gauge>::default();
        for (PodSummary { pod, programmed, reason, .. }, _) in &pods {
            let PodName { namespace, name } = pod.clone();
            let labels = [("vpn_namespace", namespace), ("vpn_pod", name), ("reason", reason.to_string())];
            conditions.get_or_create(&labels).set((*programmed).into());
        }
        let api_up = {
            let state = self.state();
            state.synced && state.api_error.is_none()
        };
        let mut registry = Registry::with_prefix("twinat_node");
        registry.register("pod_condition", "Whether the pod's condition twinat/Programmed is true", conditions);
        registry.register("api_up", "Whether the API server is being watched", ConstGauge::new(i64::from(api_up)));

        let programmed = pods.iter().filter(|(pod, _)| pod.programmed && pod.reason != Reason::NotNeeded).count();
        let daemons = pods.iter().filter_map(|(PodSummary { pod, .. }, report)| {
            Some((pod.namespace.as_str(), pod.name.as_str(), report.observer.as_ref()?))
        });
        let mut text = crate::daemon::metrics::of_node(daemons, programmed);
        prometheus_client::encoding::text::encode_registry(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn faults(&self) -> Vec<String> {
        let mut state = self.state();
        if state.synced && state.pods.values().all(|report| report.borrow().is_some()) {
            state.ready = true;
        }
        match (state.ready, state.synced) {
            (true, _) => Vec::new(),
            (false, true) => vec!["the pods are being programmed".into()],
            (false, false) => vec![state.api_error.clone().unwrap_or_else(|| "waiting for the API server".into())],
        }
    }

    fn status(&self, query: Option<&str>) -> Result<String, String> {
        let json = match named_pod(query) {
            Some(name) => serde_json::to_string(&self.pod_status(name)?),
            None => {
                let api_error = self.state().api_error.clone();
                serde_json::to_string(&NodeStatus {
                    version: env!("CARGO_PKG_VERSION").into(),
                    node: self.node.clone(),
                    mode: self.mode,
                    faults: self.faults(),
                    api_error,
                    pods: self.pods().into_iter().map(|(summary, _)| summary).collect(),
                })
            }
        };
        json.map_err(|error| error.to_string())
    }

    fn cached_flows(&self, query: Option<&str>) -> Result<Vec<u32>, String> {
        let (_, report) = self.pod(named_pod(query).ok_or("name a pod with ?pod=NAMESPACE/NAME")?)?;
        Ok(report.observer.as_ref().map(Observer::cached_flows).unwrap_or_default())
    }
}

fn named_pod(query: Option<&str>) -> Option<&str> {
    query?.split('&').find_map(|pair| pair.strip_prefix("pod="))
}

fn summarise(name: &PodName, report: &PodReport) -> Option<PodSummary> {
    let PodState { programmed, reason, message, .. } = report.state.clone()?;
    let snapshot = report.observer.as_ref().map(Observer::snapshot);
    // The settings in force, or without a daemon those that the pod asks for.
    let config = snapshot.as_ref().map(|snapshot| &snapshot.config).or(report.config.as_ref());
    Some(PodSummary {
        pod: name.clone(),
        programmed,
        reason,
        message,
        side: config.and_then(|config| Some(config.seed_shoot()?.end.side)),
        plan_id: config.map(|config| config.intent.plan_id.to_string()),
        peer: snapshot.as_ref().map(|snapshot| snapshot.peer.state),
        peer_lost: snapshot.iter().flat_map(|snapshot| &snapshot.reachability).any(|peer| peer.is_lost()),
    })
}
