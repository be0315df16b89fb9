//! The few fields of a pod that twinat reads.
//!
//! The node agent caches every pod of its node. With k8s-openapi's complete `Pod` that would take far more memory.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use super::names::{CONDITION, CONFIG_ANNOTATION, INIT_CONTAINER, INJECTED, OWNER_CONDITION, SIDECAR_CONTAINER};

const READY: &str = "Ready";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: ObjectMeta,
    pub spec: PodSpec,
    status: ObservedState,
}

/// None of this changes in a pod's life.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    readiness_gates: Vec<ReadinessGate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    env: Vec<EnvVar>,
    ports: Vec<ContainerPort>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    container_port: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    name: String,
    value: String,
    pub value_from: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCondition {
    r#type: String,
    status: String,
    pub reason: String,
    pub message: String,
    /// During the grace period, the time at which it began.
    pub last_probe_time: Option<Time>,
    pub last_transition_time: Option<Time>,
}

/// A pod's UID, which its cgroup is named after.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodUid(pub String);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObservedState {
    phase: String,
    conditions: Vec<PodCondition>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    ready: bool,
    state: ContainerState,
}

/// One of these is set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<StateDetail>,
    running: Option<StateDetail>,
    terminated: Option<StateDetail>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct StateDetail {
    reason: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReadinessGate {
    condition_type: String,
}

impl Pod {
    pub fn uid(&self) -> PodUid {
        PodUid(self.metadata.uid.clone().unwrap_or_default())
    }

    /// The text of the annotation `twinat/config`.
    pub fn config_annotation(&self) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(CONFIG_ANNOTATION)?)
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(&self.spec.init_containers)
    }

    pub fn has_container(&self, name: &str) -> bool {
        self.containers().any(|container| container.name == name)
    }

    pub fn has_container_with_prefix(&self, prefix: &str) -> bool {
        self.containers().any(|container| container.name.starts_with(prefix))
    }

    /// The name of each container that sets the variable, and its value there. An empty value counts as unset.
    pub fn variable_values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.containers().filter_map(move |container| {
            let value = container.variable(name)?.value.trim();
            (!value.is_empty()).then_some((container.name.as_str(), value))
        })
    }

    /// The condition `twinat/Programmed`.
    pub fn condition(&self) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == CONDITION)
    }

    /// The installation of node agents that keeps the pod, if one has said so.
    pub fn owner(&self) -> Option<&str> {
        Some(&self.status.conditions.iter().find(|condition| condition.r#type == OWNER_CONDITION)?.message)
    }

    /// What tells one injection from another, if the pod was injected.
    pub fn injection_digest(&self) -> Option<&str> {
        let digest = self.metadata.annotations.as_ref()?.get(INJECTED)?;
        self.has_container(SIDECAR_CONTAINER).then_some(digest)
    }

    /// The first port of the container `twinat`.
    pub fn agent_port(&self) -> Option<u16> {
        Some(self.containers().find(|container| container.name == SIDECAR_CONTAINER)?.ports.first()?.container_port)
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.status.pod_ip.parse().ok()
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == READY && condition.is_true())
    }

    pub fn is_running(&self) -> bool {
        self.status.phase == "Running" && self.metadata.deletion_timestamp.is_none()
    }

    /// Whether a Deployment or the like makes a new pod when this one goes.
    pub fn has_controller(&self) -> bool {
        self.metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true))
    }

    /// How one of the injected containers holds the pod up, if one does. Waiting for its turn does not count.
    pub fn injection_trouble(&self) -> Option<String> {
        let statuses = self.status.init_container_statuses.iter();
        let mut ours =
            statuses.filter(|status| [INIT_CONTAINER, SIDECAR_CONTAINER].contains(&&*status.name) && !status.ready);
        ours.find_map(|ContainerStatus { name, state, .. }| {
            match state.waiting.as_ref().or(state.terminated.as_ref()) {
                Some(detail) if ["PodInitializing", "ContainerCreating", "Completed"].contains(&&*detail.reason) => {
                    None
                }
                Some(StateDetail { reason, message }) => Some(format!("the container {name} has {reason}: {message}")),
                None => state.running.as_ref().map(|_| format!("the container {name} does not become ready")),
            }
        })
    }

    pub fn has_readiness_gate(&self) -> bool {
        self.spec.readiness_gates.iter().any(|gate| gate.condition_type == CONDITION)
    }

    /// Whether the pod has stopped for good.
    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Drops the large parts that twinat never reads.
    pub fn trimmed(mut self) -> Pod {
        self.metadata.managed_fields = None;
        if let Some(annotations) = &mut self.metadata.annotations {
            annotations.retain(|key, _| key == CONFIG_ANNOTATION || key == INJECTED);
        }
        self.status.conditions.retain(|condition| [CONDITION, OWNER_CONDITION, READY].contains(&&*condition.r#type));
        self
    }
}

impl Container {
    /// If two variables have the same name, the kubelet uses the last.
    pub fn variable(&self, name: &str) -> Option<&EnvVar> {
        self.env.iter().rfind(|variable| variable.name == name)
    }
}

impl PodCondition {
    pub fn new(is_true: bool, reason: impl ToString, message: String) -> Self {
        let status = if is_true { "True" } else { "False" }.into();
        PodCondition {
            r#type: CONDITION.into(),
            status,
            reason: reason.to_string(),
            message,
            ..PodCondition::default()
        }
    }

    pub fn owned_by(owner: &str) -> Self {
        PodCondition { r#type: OWNER_CONDITION.into(), ..PodCondition::new(true, "NodeAgent", owner.into()) }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn has_reason(&self, reason: impl ToString) -> bool {
        self.reason == reason.to_string()
    }
}

impl k8s_openapi::Resource for Pod {
    const API_VERSION: &'static str = "v1";
    const GROUP: &'static str = "";
    const KIND: &'static str = "Pod";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "pods";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Pod {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
