//! Leader election by a Lease. kube has none of its own.

use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tracing::warn;

use crate::kube::cluster::{ApiError, Cluster};
use crate::kube::objects::Object;

/// Another replica takes over once it has seen no renewal for this long. It goes by its own clock.
const LEASE_TIME: Duration = Duration::from_secs(15);
/// The leader stops if it could not renew for this long, which is before another can take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);

pub struct Election<'a> {
    cluster: &'a Cluster,
    lease: Object,
    identity: &'a str,
    /// The Lease's last version, and when that was first seen.
    seen: (Value, Instant),
    /// When the last successful renewal was begun.
    renewed_at: Instant,
}

/// The fields of a Lease that is held from now on.
pub fn held_by(identity: &str, duration: Duration) -> Value {
    json!({"holderIdentity": identity, "leaseDurationSeconds": duration.as_secs(), "renewTime": MicroTime(Timestamp::now())})
}

impl<'a> Election<'a> {
    pub fn new(cluster: &'a Cluster, lease: Object, identity: &'a str) -> Self {
        Election { cluster, lease, identity, seen: (Value::Null, Instant::now()), renewed_at: Instant::now() }
    }

    /// Returns once this replica leads.
    pub async fn win(&mut self) {
        while self.try_to_hold().await != Some(true) {
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Returns once this replica no longer leads.
    pub async fn hold(&mut self) {
        loop {
            let deadline = self.renewed_at + RENEW_DEADLINE;
            let renewal = async {
                tokio::time::sleep(INTERVAL).await;
                self.try_to_hold().await
            };
            if let Err(_) | Ok(Some(false)) = tokio::time::timeout_at(deadline.into(), renewal).await {
                return;
            }
        }
    }

    /// Whether this replica holds the Lease now. `None` if that is unknown.
    async fn try_to_hold(&mut self) -> Option<bool> {
        let start = Instant::now();
        match self.take_or_renew().await {
            Ok(true) => self.renewed_at = start,
            Ok(false) => return Some(false),
            Err(cause) if cause.is_conflict() => return None,
            Err(cause) => {
                warn!("cannot use {}: {cause}", self.lease);
                return None;
            }
        }
        Some(true)
    }

    async fn take_or_renew(&mut self) -> Result<bool, ApiError> {
        let spec = held_by(self.identity, LEASE_TIME);
        let Some(lease) = self.cluster.get::<Value>(&self.lease).await? else {
            return self.cluster.create(&self.lease, json!({"spec": spec})).await.map(|_| true);
        };
        let version = &lease["metadata"]["resourceVersion"];
        if *version != self.seen.0 {
            self.seen = (version.clone(), Instant::now());
        }
        if lease["spec"]["holderIdentity"] != self.identity && self.seen.1.elapsed() < LEASE_TIME {
            return Ok(false);
        }
        self.cluster
            .merge(&self.lease, &json!({"metadata": {"resourceVersion": version}, "spec": spec}))
            .await
            .map(|_| true)
    }
}
