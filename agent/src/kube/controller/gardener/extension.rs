//! The fields of Gardener's `Extension` that twinat reads and writes, and what follows from them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use nat_core::Side;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::health::PeerSummary;
use super::provider_config::ProviderConfig;
use crate::kube::controller::settings::Settings;
use crate::kube::inject::Options;
use crate::kube::objects::{Kind, Object};
use crate::text::digest;

const TYPE: &str = "twinat";
pub const FINALIZER: &str = "extensions.gardener.cloud/twinat";
/// The annotation by which gardenlet asks for an operation.
pub const OPERATION: &str = "gardener.cloud/operation";
/// Gardener merges a condition of this type into the Shoot's.
pub const HEALTH_CONDITION: &str = "SystemComponentsHealthy";
/// The name of the copy of a pull secret, in the control plane and in the shoot.
pub const PULL_SECRET: &str = "twinat-pull";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Extension {
    pub metadata: ObjectMeta,
    spec: Spec,
    pub status: ExtensionStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    class: Option<String>,
    provider_config: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtensionStatus {
    pub last_operation: Option<LastOperation>,
    pub last_error: Value,
    observed_generation: Option<i64>,
    pub conditions: Vec<Value>,
    /// It is read by [`Extension::report`], since another type of extension keeps something else here.
    provider_status: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct LastOperation {
    pub r#type: Operation,
    pub state: OperationState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Create,
    Delete,
    Migrate,
    Restore,
    #[serde(other)]
    Reconcile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperationState {
    Processing,
    Succeeded,
    #[serde(other)]
    Error,
}

/// What twinat keeps in `status.providerStatus`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// Of the seed end's agent.
    pub version: Option<String>,
    pub plan_id: Option<String>,
    pub peer: Option<PeerSummary>,
    /// It stays after the fault is over.
    pub last_fault: Option<String>,
    pub seed_fallback: Option<Fallback>,
    pub shoot_fallback: Option<Fallback>,
}

/// An end goes without twinat, because that kept its pod from starting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    pub since: Time,
    pub cause: String,
    /// What was tried: see [`Extension::attempt`]. Anything else is tried at once.
    pub attempt: String,
}

impl Extension {
    /// Whether it is twinat's, and a shoot's.
    pub fn is_ours(&self) -> bool {
        self.spec.r#type == TYPE && self.spec.class.as_ref().is_none_or(|class| class == "shoot")
    }

    /// Drops the large parts that twinat never reads.
    pub fn trimmed(mut self) -> Self {
        self.metadata.managed_fields = None;
        self.metadata.annotations.iter_mut().for_each(|all| all.retain(|key, _| key == OPERATION));
        if !self.is_ours() {
            (self.spec.provider_config, self.status) = Default::default();
        }
        self
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn object(&self) -> Object {
        Kind::EXTENSION.named(self.namespace(), self.metadata.name.as_deref().unwrap_or_default())
    }

    pub fn provider_config(&self) -> ProviderConfig {
        ProviderConfig::parse(&self.spec.provider_config)
    }

    pub fn report(&self) -> Report {
        Report::deserialize(&self.status.provider_status).unwrap_or_default()
    }

    pub fn health(&self) -> Option<&Value> {
        self.status.conditions.iter().find(|condition| condition["type"] == HEALTH_CONDITION)
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
    }

    /// The value of the annotation `gardener.cloud/operation`.
    pub fn request(&self) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(OPERATION)?)
    }

    /// The operation that is asked for, or unfinished.
    pub fn due_operation(&self) -> Option<Operation> {
        let is_migrated = LastOperation { r#type: Operation::Migrate, state: OperationState::Succeeded };
        match (self.request(), self.status.last_operation) {
            (Some("migrate"), _) => Some(Operation::Migrate),
            // The shoot is in another seed now, and must not be touched from this one.
            (request, Some(last)) if last == is_migrated && request != Some("restore") => None,
            _ if self.metadata.deletion_timestamp.is_some() => self.has_finalizer().then_some(Operation::Delete),
            (Some("restore"), _) => Some(Operation::Restore),
            (Some("wait-for-state"), _) => None,
            (_, None) => Some(Operation::Create),
            (_, Some(last)) if last.state != OperationState::Succeeded => Some(last.r#type),
            (Some("reconcile"), _) => Some(Operation::Reconcile),
            _ => (self.status.observed_generation != self.metadata.generation).then_some(Operation::Reconcile),
        }
    }

    /// Whether the shoot is to have twinat, from this seed.
    pub fn is_active(&self) -> bool {
        let has_left = self.status.last_operation.is_some_and(|last| last.r#type == Operation::Migrate);
        self.metadata.deletion_timestamp.is_none() && !has_left && self.request() != Some("migrate")
    }

    /// What the pods of one end get. `None` if they go without twinat.
    pub fn injection(&self, side: Side, settings: &Settings) -> Option<Options> {
        if !self.is_active() || self.fallback(side, settings).is_some() {
            return None;
        }
        let copy = |secret: &Option<String>| secret.as_ref().map(|_| PULL_SECRET.into());
        if side == Side::Seed {
            return Some(Options {
                image: settings.image.clone(),
                pull_secret: copy(&settings.pull_secret),
                ..Options::default()
            });
        }
        let config = Some(self.provider_config()).filter(|config| !config.is_shoot_end_off)?;
        Some(Options {
            image: settings.shoot_image.clone(),
            pull_secret: copy(&settings.shoot_pull_secret),
            overrides: config.shoot_settings,
            no_fast_path: settings.no_fast_path,
        })
    }

    /// The fallback that holds for this end.
    pub fn fallback(&self, side: Side, settings: &Settings) -> Option<Fallback> {
        self.report().fallback(side).take().filter(|fallback| fallback.attempt == self.attempt(side, settings))
    }

    /// A digest of all that an operator or an owner could change to make twinat start at this end.
    pub fn attempt(&self, side: Side, settings: &Settings) -> String {
        let inputs = match side {
            Side::Seed => format!("{} {:?}", settings.image, settings.pull_secret),
            Side::Shoot => {
                format!("{} {:?} {}", settings.shoot_image, settings.shoot_pull_secret, self.spec.provider_config)
            }
        };
        format!("{:08x}", digest(&inputs))
    }
}

impl Report {
    pub fn fallback(&mut self, side: Side) -> &mut Option<Fallback> {
        if side == Side::Seed { &mut self.seed_fallback } else { &mut self.shoot_fallback }
    }
}

impl k8s_openapi::Resource for Extension {
    const API_VERSION: &'static str = Kind::EXTENSION.api_version;
    const GROUP: &'static str = "extensions.gardener.cloud";
    const KIND: &'static str = Kind::EXTENSION.name;
    const VERSION: &'static str = "v1alpha1";
    const URL_PATH_SEGMENT: &'static str = "extensions";
    type Scope = k8s_openapi::NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Extension {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
