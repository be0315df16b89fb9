//! The few fields of a pod that twinat reads.
//!
//! The node agent caches every pod of its node. With k8s-openapi's complete `Pod` that would take far more memory.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use super::names::{CONDITION, CONFIG_ANNOTATION};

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
    reason: String,
    message: String,
    /// During the grace period, the time at which it began.
    pub last_probe_time: Option<Time>,
    pub last_transition_time: Option<Time>,
}

/// A pod's UID, which its cgroup is named after.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodUid(pub String);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ObservedState {
    phase: String,
    conditions: Vec<PodCondition>,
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
            annotations.retain(|key, _| key == CONFIG_ANNOTATION);
        }
        self.status.conditions.retain(|condition| condition.r#type == CONDITION);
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
