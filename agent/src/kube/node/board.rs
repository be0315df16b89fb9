//! What the node agent shows: its pods' reports, as `/status`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use super::api::{Mode, NodeStatus, PodName, PodStatus, PodSummary, Reason};
use super::finder::Place;
use super::pod::Condition;
use crate::daemon::http::Pages;
use crate::daemon::{Config, Observer};
use crate::text::escape;

/// A message goes into etcd, and may quote an annotation.
const MAX_MESSAGE: usize = 1024;

pub struct Board {
    node: String,
    mode: Mode,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// The first lists have come.
    pub listed: bool,
    /// Every pod of those lists has had its first turn.
    settled: bool,
    pub api_error: Option<String>,
    /// `None` before a pod's first turn.
    pub pods: BTreeMap<PodName, watch::Receiver<Option<Report>>>,
}

#[derive(Clone)]
pub struct Report {
    /// `None` for a pod that is no concern of twinat's any more.
    pub verdict: Option<Verdict>,
    pub place: Option<Place>,
    pub api_server: Option<String>,
    pub config: Option<Config>,
    pub observer: Option<Observer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub programmed: bool,
    pub reason: Reason,
    pub message: String,
    /// When the grace period began.
    pub since: Option<SystemTime>,
}

impl Verdict {
    pub fn new(reason: Reason, message: impl std::fmt::Display) -> Self {
        let mut message = escape(&format!("{message:#}")).into_owned();
        if message.len() > MAX_MESSAGE {
            message.replace_range(message.floor_char_boundary(MAX_MESSAGE - 3).., "...");
        }
        Verdict { programmed: matches!(reason, Reason::Programmed | Reason::NotNeeded), reason, message, since: None }
    }

    pub fn condition(&self) -> Condition {
        let mut condition = Condition::new(self.programmed, self.reason, self.message.clone());
        condition.last_probe_time = self.since.and_then(|since| since.try_into().ok()).map(Time);
        condition
    }
}

impl Board {
    pub fn new(node: &str, mode: Mode) -> Self {
        Board { node: node.into(), mode, state: Mutex::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pods(&self) -> Vec<(PodSummary, Report)> {
        let summarise = |(name, report): (&PodName, &watch::Receiver<Option<Report>>)| {
            let report = report.borrow().clone()?;
            let Verdict { programmed, reason, message, .. } = report.verdict.clone()?;
            let snapshot = report.observer.as_ref().map(Observer::snapshot);
            let config = snapshot.as_ref().map(|snapshot| &snapshot.config).or(report.config.as_ref());
            let (side, plan_id) = config.map(|of| (of.settings.side, of.settings.plan.id().to_string())).unzip();
            let peer = snapshot.map(|snapshot| snapshot.peer.state);
            Some((PodSummary { pod: name.clone(), programmed, reason, message, side, plan_id, peer }, report))
        };
        self.state().pods.iter().filter_map(summarise).collect()
    }

    fn pod_status(&self, name: &str) -> Result<PodStatus, String> {
        let name: PodName = name.replace("%2F", "/").replace("%2f", "/").parse()?;
        let found = self.pods().into_iter().find(|(summary, _)| summary.pod == name);
        let (summary, report) =
            found.ok_or_else(|| format!("{name} is not a selected pod on the node {}", self.node))?;
        let (netns, resolv_conf) = report.place.map(|place| (place.netns, place.resolv_conf)).unzip();
        Ok(PodStatus {
            summary,
            netns,
            resolv_conf: resolv_conf.unwrap_or_default(),
            api_server: report.api_server,
            status: report.observer.as_ref().map(Observer::status),
        })
    }
}

impl Pages for Board {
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
            state.listed && state.api_error.is_none()
        };
        let mut registry = Registry::with_prefix("twinat_node");
        registry.register("pod_condition", "Whether the pod's condition twinat/Programmed is true", conditions);
        registry.register("api_up", "Whether the API server is being watched", ConstGauge::new(i64::from(api_up)));

        let programmed = pods.iter().filter(|(pod, _)| pod.programmed && pod.reason != Reason::NotNeeded).count();
        let ends = pods.iter().filter_map(|(PodSummary { pod, .. }, report)| {
            Some((pod.namespace.as_str(), pod.name.as_str(), report.observer.as_ref()?))
        });
        let mut text = crate::metrics::of_node(ends, programmed);
        prometheus_client::encoding::text::encode_registry(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn faults(&self) -> Vec<String> {
        let mut state = self.state();
        state.settled |= state.listed && state.pods.values().all(|report| report.borrow().is_some());
        match (state.settled, state.listed) {
            (true, _) => Vec::new(),
            (false, true) => vec!["the pods are being programmed".into()],
            (false, false) => vec![state.api_error.clone().unwrap_or_else(|| "waiting for the API server".into())],
        }
    }

    fn status(&self, query: Option<&str>) -> Result<String, String> {
        let json = match query.unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("pod=")) {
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
}
