//! What Gardener says about a shoot, and the way into its API server.

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::resources::ACCESS_SECRET;
use crate::kube::cluster::Cluster;
use crate::kube::objects::Kind;

/// From the `Cluster` object that has the name of the control-plane namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShootState {
    /// It is asleep, or falling asleep. Its VPN, its API server and its resource manager may all be gone.
    pub is_hibernated: bool,
    pub is_deleted: bool,
    /// It is deleted without waiting for anything.
    pub is_force_deleted: bool,
    /// Gardener has given up on it, until its owner asks for a retry.
    pub has_failed: bool,
    /// Gardener has found a webhook in it that can keep system pods from being created. Calling that may need the VPN.
    pub has_problematic_webhooks: bool,
}

impl ShootState {
    pub async fn read(seed: &Cluster, namespace: &str) -> anyhow::Result<Self> {
        let cluster: Value = seed.get(&Kind::GARDENER_CLUSTER.cluster_wide(namespace)).await?.unwrap_or_default();
        let shoot = &cluster["spec"]["shoot"];
        let is_deleted = !shoot["metadata"]["deletionTimestamp"].is_null();
        let force = shoot["metadata"]["annotations"]["confirmation.gardener.cloud/force-deletion"].as_str();
        let mut constraints = shoot["status"]["constraints"].as_array().into_iter().flatten();
        Ok(ShootState {
            has_problematic_webhooks: constraints.any(|constraint| constraint["reason"] == "ProblematicWebhooks"),
            is_hibernated: shoot["spec"]["hibernation"]["enabled"] == true,
            is_deleted,
            is_force_deleted: is_deleted && force.is_some_and(|text| crate::config::Value::parse(text) == Ok(true)),
            has_failed: shoot["status"]["lastOperation"]["state"] == "Failed",
        })
    }

    /// Whether its VPN is meant to work.
    pub fn is_awake(self) -> bool {
        !self.is_hibernated && !self.is_deleted
    }
}

/// Connects with the token that Gardener's resource manager puts into twinat's Secret, and renews there.
pub async fn connect(seed: &Cluster, namespace: &str) -> anyhow::Result<Cluster> {
    let secret: Option<Secret> = seed.get(&Kind::SECRET.named(namespace, ACCESS_SECRET)).await?;
    let data = secret.and_then(|secret| secret.data).unwrap_or_default();
    let (token, authorities) = data
        .get("token")
        .zip(data.get("bundle.crt"))
        .with_context(|| format!("the Secret {ACCESS_SECRET} has no token yet"))?;
    Cluster::with_token(&format!("https://kube-apiserver.{namespace}.svc"), &authorities.0, str::from_utf8(&token.0)?)
}
