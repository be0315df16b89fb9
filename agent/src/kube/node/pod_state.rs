//! What a pod's task is told about its pod, and what it reports back.

use std::sync::Arc;
use std::time::SystemTime;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::api::Reason;
use super::lifecycle::LabelState;
use super::sandbox::Sandbox;
use crate::daemon::Observer;
use crate::kube::events::MAX_MESSAGE;
use crate::kube::pod::{Pod, PodCondition};
use crate::profile::Config;
use crate::text::shortened;

/// A pod as the API server last showed it.
#[derive(Clone)]
pub struct PodUpdate {
    pub pod: Arc<Pod>,
    pub labels: LabelState,
    /// Another installation of node agents has put its name on the pod.
    pub is_anothers: bool,
}

/// The result of reconciling a pod.
#[derive(Clone)]
pub struct PodReport {
    /// `None` if twinat no longer manages the pod.
    pub state: Option<PodState>,
    pub sandbox: Option<Sandbox>,
    pub api_server: Option<String>,
    pub config: Option<Config>,
    /// `None` unless a daemon runs for the pod.
    pub observer: Option<Observer>,
}

/// Whether a pod is programmed, and why. This becomes its condition `twinat/Programmed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodState {
    pub programmed: bool,
    pub reason: Reason,
    pub message: String,
    /// When the grace period began, if the pod is in it.
    pub grace_start: Option<SystemTime>,
}

impl PodState {
    pub fn new(reason: Reason, message: impl std::fmt::Display) -> Self {
        // A message may quote an annotation, and is stored in etcd.
        let message = shortened(&format!("{message:#}"), MAX_MESSAGE);
        let programmed = matches!(reason, Reason::Programmed | Reason::NotNeeded);
        PodState { programmed, reason, message, grace_start: None }
    }

    pub fn condition(&self) -> PodCondition {
        let mut condition = PodCondition::new(self.programmed, self.reason, self.message.clone());
        condition.last_probe_time = self.grace_start.and_then(|start| start.try_into().ok()).map(Time);
        condition
    }
}
