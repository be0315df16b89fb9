//! The few fields of a pod that the agent reads.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};

use super::api::{PodName, Reason};

pub const ENABLED_LABEL: &str = "twinat/enabled";
pub const CONFIG_ANNOTATION: &str = "twinat/config";
pub const CONDITION: &str = "twinat/Programmed";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    status: Status,
}

/// None of this changes in a pod's life.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    readiness_gates: Vec<Gate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    env: Vec<Variable>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variable {
    name: String,
    pub value: String,
    pub value_from: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    reason: String,
    pub message: String,
    /// In the grace period: when that began.
    pub last_probe_time: Option<Time>,
    pub last_transition_time: Option<Time>,
}

/// A pod's UID, which its cgroup is named after.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uid(pub String);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gate {
    condition_type: String,
}

impl Pod {
    pub fn uid(&self) -> Uid {
        Uid(self.metadata.uid.clone().unwrap_or_default())
    }

    pub fn name(&self) -> PodName {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        PodName { namespace: namespace.clone().unwrap_or_default(), name: name.clone().unwrap_or_default() }
    }

    pub fn annotation(&self) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(CONFIG_ANNOTATION)?)
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(&self.spec.init_containers)
    }

    pub fn condition(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == CONDITION)
    }

    pub fn has_readiness_gate(&self) -> bool {
        self.spec.readiness_gates.iter().any(|gate| gate.condition_type == CONDITION)
    }

    /// It will never run again.
    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Drops the bulk that is never read.
    pub fn trimmed(mut self) -> Pod {
        self.metadata.managed_fields = None;
        self.metadata.annotations.iter_mut().for_each(|all| all.retain(|key, _| key == CONFIG_ANNOTATION));
        self.status.conditions.retain(|condition| condition.r#type == CONDITION);
        self
    }
}

impl Container {
    /// Of two with one name the kubelet takes the last.
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.env.iter().rfind(|variable| variable.name == name)
    }
}

impl Condition {
    pub fn new(is_true: bool, reason: Reason, message: String) -> Self {
        let status = if is_true { "True" } else { "False" }.into();
        Condition { r#type: CONDITION.into(), status, reason: reason.to_string(), message, ..Condition::default() }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn is(&self, reason: Reason) -> bool {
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
