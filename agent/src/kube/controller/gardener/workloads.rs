//! Reads the VPN pods of one end, and the workloads that make them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::{Resource, ResourceExt};
use nat_core::Side;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::resources::{SEED_APPS, SHOOT_APPS, SHOOT_NAMESPACE};
use super::shoot;
use crate::kube::cluster::{ApiError, Cluster};
use crate::kube::objects::Kind;
use crate::kube::pod::{Exemption, Pod, PodCondition, settings};

/// No more of one kind are read. A shoot's owner can make any number with vpn-shoot's label, and of any size.
const MAX_OBJECTS: u32 = 16;
const MAX_LIST_BYTES: usize = 2 << 20;

/// Where one end's pods are.
pub struct Workloads {
    cluster: Cluster,
    namespace: String,
    selector: String,
}

/// A ReplicaSet or a StatefulSet.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Workload {
    metadata: ObjectMeta,
    spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct WorkloadSpec {
    replicas: u32,
    template: Pod,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct WorkloadStatus {
    replicas: u32,
    conditions: Vec<PodCondition>,
}

impl Workloads {
    pub async fn of(side: Side, seed: &Cluster, control_plane: &str) -> anyhow::Result<Self> {
        let (cluster, namespace, apps) = match side {
            Side::Seed => (seed.clone(), control_plane, &SEED_APPS[..]),
            Side::Shoot => (shoot::connect(seed, control_plane).await?, SHOOT_NAMESPACE, &SHOOT_APPS[..]),
        };
        // The control plane's other components are `app=kubernetes` too.
        let selector = format!("app in ({}),role notin (controller-manager,scheduler)", apps.join(","));
        Ok(Workloads { cluster, namespace: namespace.into(), selector })
    }

    /// Those that are not on their way out.
    pub async fn pods(&self) -> Result<Vec<Pod>, ApiError> {
        let pods = self.list::<Pod>(Kind::POD, "status.phase!=Failed,status.phase!=Succeeded").await?.into_iter();
        Ok(pods.filter(|pod| pod.meta().deletion_timestamp.is_none() && is_an_end(pod)).map(Pod::trimmed).collect())
    }

    /// Says which workload has fewer pods than it wants, if one has.
    pub async fn shortage(&self) -> Result<Option<String>, ApiError> {
        for kind in [Kind::REPLICA_SET, Kind::STATEFUL_SET] {
            let is_short = |of: &Workload| of.status.replicas < of.spec.replicas && is_an_end(&of.spec.template);
            if let Some(Workload { metadata, status, .. }) = self.list(kind, "").await?.into_iter().find(is_short) {
                let cause = status.conditions.first().map_or("a policy may refuse those with twinat", |of| &of.message);
                return Ok(Some(format!(
                    "the {} {} gets no new pod: {cause}",
                    kind.name,
                    metadata.name.unwrap_or_default()
                )));
            }
        }
        Ok(None)
    }

    pub async fn evict(&self, pod: &Pod) -> Result<(), ApiError> {
        self.cluster.evict(&Kind::POD.named(&self.namespace, &pod.name_any()), &pod.uid().0).await
    }

    async fn list<T: DeserializeOwned + Clone>(&self, kind: Kind, fields: &str) -> Result<Vec<T>, ApiError> {
        let params = ListParams::default().labels(&self.selector).fields(fields).limit(MAX_OBJECTS);
        self.cluster.list_bounded(kind, &self.namespace, &params, MAX_LIST_BYTES).await
    }
}

fn is_an_end(pod: &Pod) -> bool {
    settings::is_vpn_pod(pod) && Exemption::before_injection(pod).is_none()
}
